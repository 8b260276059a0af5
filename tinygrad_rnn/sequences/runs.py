"""Which runs of plain loops are time.

Time is a loop whose passes use the same weights, or hand on a state. A loop over layers is not,
since each pass brings its own weights. Nor is one over examples, round a loop that is time.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..core.tensor import Tensor
from ..engine import ops
from ..engine.context import ModuleCall
from ..engine.origins.scopes import Invocation, Pass, Run, Scope

_SUMS = (ops.add, ops.subtract)


class Weight(NamedTuple):
    leaf: Tensor  # it hashes by identity
    entry: tuple[int, ...]  # a matrix W[i] of a stack is a weight of its own


def time_loops(nodes: Sequence[Tensor]) -> dict[Run, RunInGraph]:
    by_scope, runs = defaultdict[Scope, list[Tensor]](list), dict[Run, RunInGraph]()
    for node in nodes:
        if node.op is not None:
            by_scope[node.scope].append(node)
    for scope, made in by_scope.items():
        around = [(each, each.run) for each in scope.chain() if isinstance(each, Pass) and each.run]
        for i, (each, run) in enumerate(around):
            if run not in runs:
                runs[run] = RunInGraph(each, [outer for _, outer in around[i + 1 :]])
            runs[run].parts.append((each, made))

    found: dict[Run, RunInGraph] = {}
    stepped: dict[Tensor, Hashable] = {x: s.step for s, xs in by_scope.items() for x in xs}
    streams = set[Tensor]()  # the ops of those with a state, whose every step takes new data
    hosts = set[Run]()  # of a plain loop that is time
    # Inner loops end first, and a loop ends before those that read its steps.
    for run, ran in sorted(runs.items(), key=lambda item: item[1].ending):
        ran.streams = streams
        if ran.is_time(stepped, holds_time=run in hosts):
            found[run] = ran
            hosts.update(ran.around)
            streams.update(ran.position if ran.around and ran.states and ran.takes_data() else ())
            stepped |= {node: (run, position) for node, position in ran.position.items()}
    # Within a step, a loop with no state of its own is only a short way to write several lines.
    inner = (r for r, x in found.items() if x.first.step or not found.keys().isdisjoint(x.around))
    maps = {run for run in inner if not found[run].states}
    return {run: each for run, each in found.items() if run not in maps}


class RunInGraph:
    """The ops that one run of a plain loop has in a graph."""

    def __init__(self, first: Pass, around: list[Run]) -> None:
        self.first, self.around = first, around
        self.parts: list[tuple[Pass, list[Tensor]]] = []  # the ops of each scope, by their pass
        self.streams = set[Tensor]()

    @property
    def ending(self) -> tuple[int, int]:
        return max(made[-1].order for _, made in self.parts), -len(self.around)

    @cached_property
    def position(self) -> dict[Tensor, int]:
        return {node: each.position for each, made in self.parts for node in made}

    def is_time(self, stepped: dict[Tensor, Hashable], holds_time: bool) -> bool:
        """`stepped` has the steps of the loops that are known to be time."""
        holds_time |= any(made[0].step is not each.step for each, made in self.parts)
        passes = {each.position for each, _ in self.parts}
        if len(passes) == 1:
            return not holds_time and self._would_hand_on()
        if self._recurs():
            return False
        is_shared = any(len(users) > 1 for users in self._weights.values())
        own = {weight: users for weight, users in self._weights.items() if len(users) == 1}
        if self.states:
            own = {weight: users for weight, users in own.items() if weight in self._layers}
        passes -= {min(passes)} if self.states else set()  # whose state may be a constant
        if passes <= set().union(*own.values()) and not (is_shared and self.states):
            return False
        if holds_time:  # one number that no inner step reads is a score, such as a running mean
            inner = {x for x, node in self._handed_on if stepped.get(node) != self.first.step}
            return any(x.size > 1 or x in inner for x in self.states)
        if self.states:
            return True
        read = {stepped.get(x) for x, _ in self._reads if x not in self.position}
        follows = len(read - {None}) > 1  # the steps of an earlier loop
        looks_up = any(w.entry and w.leaf.is_parameter for w, _ in self._uses_of_weights)
        return is_shared or follows or looks_up or bool(self._handed_on)

    @cached_property
    def _reads(self) -> list[tuple[Tensor, Tensor]]:
        """(input, node), wherever a node reads something that its own pass did not make."""
        at = self.position
        return [(x, node) for node, t in at.items() for x in node.inputs if at.get(x) != t]

    @cached_property
    def _handed_on(self) -> list[tuple[Tensor, Tensor]]:
        """Leaving out what one sequence inside it hands to the next: those are chunks."""
        own = {x for x in self.position if x.step is self.first.step and x not in self.streams}
        return [(x, node) for x, node in self._reads if x in own and node in own]

    def takes_data(self) -> bool:
        """Whether the last pass reads some constant or entry that the one before it does not."""
        data = defaultdict[int, set[Hashable]](set)
        last = sorted({each.position for each, _ in self.parts})[-2:]
        for node, t in self.position.items():
            if t in last:
                constants = (x for x in node.inputs if not (x.op or x.requires_grad))
                data[t].update(x._array.tobytes() for x in constants)
                if (
                    node.op is ops.getitem
                    and Weight(node.inputs[0], _entry(node)) not in self._layers
                ):
                    data[t].add(repr(node.args))
        return not data[last[-1]] <= data[last[0]]

    @cached_property
    def states(self) -> list[Tensor]:
        """What the passes hand on, other than a running total, to which they only add."""
        used = set[Tensor]()
        for node in sorted(self.position, key=lambda node: -node.order):
            if node.op not in _SUMS or node in used:
                used.update(node.inputs)
        return [x for x, node in self._handed_on if node.op not in _SUMS or x in used]

    @cached_property
    def _uses_of_weights(self) -> list[tuple[Weight, Tensor]]:
        """Each with the node that reads it. Beside parameters, other leaves are only inputs."""
        uses = [(Weight(x, _entry(node)), node) for x, node in self._reads if x.op is None]
        parameters = [(weight, node) for weight, node in uses if weight.leaf.is_parameter]
        return parameters or [(weight, node) for weight, node in uses if weight.leaf.requires_grad]

    @cached_property
    def _weights(self) -> dict[Weight, set[int]]:
        """The passes that use each weight. A row of a table is data, as a token's embedding is."""
        found = defaultdict[Weight, set[int]](set)
        for weight, node in self._uses_of_weights:
            if not weight.entry or weight in self._layers:
                found[weight].add(self.position[node])
        return found

    @cached_property
    def _layers(self) -> set[Weight]:
        """The weights that are surely no inputs: parameters, and factors such as W in h·W."""
        factors = set[Tensor]()
        for node in sorted(self.position, key=lambda node: -node.order):
            multiplies = node.op is ops.multiply or (node.op and node.op.kind == "product")
            turns = node.op is ops.transpose and node in factors
            if turns or (multiplies and all(x.requires_grad for x in node.inputs)):
                factors.update(node.inputs)
        return {
            weight
            for weight, node in self._uses_of_weights
            if (weight.entry and node.ndim > 1 and (node in factors or weight.leaf.is_parameter))
            or (not weight.entry and (weight.leaf.is_parameter or weight.leaf in factors))
        }

    def _recurs(self) -> bool:
        """Whether a pass calls the loop's own function again, as over the children of a tree."""
        own = next(_functions(self.first))
        for each, made in self.parts:
            calls = list(_functions(made[0].scope, each))
            if calls and calls[-1].listing is own.listing:
                return True
        return False

    def _would_hand_on(self) -> bool:
        """For a lone pass: whether it binds a variable to a tensor that the next pass would read.

        Not if its weights come with the loop's item, as in `for layer in layers: h = layer(h)`.
        """
        loop, listing = self.first.loop, self.first.listing
        if not (loop.carried and listing):
            return False
        at = {node: node.scope.instruction(node.at, self.first) for node in self.position}
        statements, made_at = listing.statements, set(at.values())
        for weight, node in self._uses_of_weights:
            operands = statements.operands.get(at[node], ())[:2]
            if listing.flow.instructions[at[node]].opname.startswith("BINARY"):
                slot = 1 if weight.entry else int(node.inputs[0] is not weight.leaf)
                operands = operands[slot:] if weight in self._layers else ()
            if operands and loop.targets & operands[0].mentions:
                return False
        names = (names for (i, _), names in statements.names.items() if i in made_at)
        return any(not loop.carried.isdisjoint(each) for each in names)

    @cached_property
    def length(self) -> int:
        """A last pass that is cut short, as by `break`, counts if the graph has a part of it."""
        finished = self.first.run.finished if self.first.run else 0
        return max(finished, *(each.position + 1 for each, _ in self.parts))

    @property
    def name(self) -> str:
        """That of the module which the loop is written in, as `tr.steps` has it."""
        (_, first), (_, last) = self.parts[0], self.parts[-1]
        ours, theirs = (list(_modules(made[0].call)) for made in (first, last))
        module = next((call for call in ours if call in theirs and first is not last), None)
        return (module and (module.path or module.kind)) or "loop"

    @property
    def reads_backwards(self) -> bool:
        """Whether the passes take all the entries of a sequence, from its last to its first."""
        picks, loop = defaultdict[Tensor, list[tuple[int, ...]]](list), self.first.loop
        for x, node in sorted(self._reads, key=lambda read: read[1].order):
            # In `for token in tokens`, E[token] is no position, even if the tokens count down.
            is_position = not loop.is_over_items or node.at == loop.head
            picks[x].append(_entry(node) if is_position else ())
        count = self.length
        falling = [(t,) for t in reversed(range(count))]
        sequences = (x for x in picks if count in x.shape and not x.is_parameter)
        return count > 1 and any(list(dict.fromkeys(picks[x])) == falling for x in sequences)


def _entry(node: Tensor) -> tuple[int, ...]:
    """The whole numbers in the index, if the node is `x[t]`, `x[:, t]` or the like."""
    index = node.args["index"] if node.op is ops.getitem else ()
    parts = index if isinstance(index, tuple) else (index,)
    return tuple(int(part) for part in parts if isinstance(part, (int, np.integer)))


def _functions(scope: Scope, within: Scope | None = None) -> Iterator[Scope]:
    """The calls round a scope, innermost first. A comprehension or a lambda is part of its line."""
    for each in scope.chain():
        if each is within:
            return
        is_named = each.listing and not each.listing.name.startswith("<")
        if isinstance(each, Invocation) and (
            is_named or each.outer is None or not each.outer.listing
        ):
            yield each


def _modules(call: ModuleCall | None) -> Iterator[ModuleCall]:
    while call:
        yield call
        call = call.outer
