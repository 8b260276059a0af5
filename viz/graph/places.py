"""Where each tensor stands in time: in one step, along a whole sequence, or outside every loop.

Loops that advance together, as in a stack or in both directions, share their columns and form one
phase. A loop that starts from another's result, as a decoder does, is the next phase.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from networkx.utils import UnionFind

from tinygrad_rnn.core.tensor import Array, Tensor
from tinygrad_rnn.engine.context import Loop, ModuleCall, Step
from tinygrad_rnn.sequences.recorded import enclosing, steps_of
from tinygrad_rnn.sequences.variables import Variables

from . import patterns
from .alignment import line_up
from .fixed import fixed_nodes
from .helpers import helper_calls, inner_gradients
from .patterns import signature
from .slices import Slicer, TimeAxis, moved_axis

MOST_OPEN_OPS = 24  # in a loop within a step. A longer one is one box
Neighbours = dict[Tensor, Step | None]  # a tensor's inputs or users, with their steps


class Place(NamedTuple):
    phase: int
    position: int


class Placement:
    def __init__(
        self, nodes: Sequence[Tensor], seed: Array | None, keep: Collection[Tensor]
    ) -> None:
        self.slicer = Slicer(nodes, seed)
        self.step: dict[Tensor, Step] = {}
        self.inner: dict[Tensor, Loop] = {}  # the loop within its step that a tensor was made in
        self.time: dict[Tensor, TimeAxis] = {}
        self.reads: dict[Tensor, dict[int, TimeAxis]] = {}  # by slot; other inputs are read whole
        self.shifts: dict[tuple[Tensor, int], int] = {}  # step t reads step t + shift of this slot
        self.joined: dict[Tensor, dict[int, int]] = {}  # for a stack of steps: position → slot
        self.inputs: set[Tensor] = set()  # entries of a sequence that has no past worth drawing
        self._rank: dict[Loop, int] = {}  # in the order that they began
        self._together = UnionFind()  # the loops that share their columns
        self._earliest: dict[Loop, Loop] = {}  # for each root of those sets, its first loop
        self._latest: dict[Tensor, Loop] = {}  # the last loop that a tensor depends on
        self._start: dict[Loop, Place] = {}
        self._read_whole = {x for n in nodes if not patterns.indexes(n.op) for x in n.inputs}

        self.recorded = steps_of(nodes)
        self.helpers = helper_calls(nodes, keep)
        variables = Variables(nodes, self.recorded, set(self.helpers.values())).names()
        self.names = variables | {node: node.name for node in nodes if node.name}
        self._take_outermost(self.recorded)
        self.gradients = inner_gradients(nodes, self.step)
        self._aligned = line_up(self.step)
        for step in self.step.values():
            self._rank.setdefault(step.loop, len(self._rank))
        self.fixed = fixed_nodes(nodes, self.step, self.names) if self.step else {}
        for node in self.fixed:
            self.step.pop(node)
            self.inner.pop(node, None)
        calls = {node.call for node in self.step}
        self._hosts = {outer for call in calls for outer in call_chain(call)}  # they hold steps
        if self.step:
            self._follow_sequences(nodes)
            self._adopt_repeats(nodes)
            self._order_phases()
            self._keep_modules_whole(nodes)

    def place(self, loop: Loop, position: int) -> Place:
        phase, offset = self._start[loop]
        return Place(phase, offset + position)

    def _take_outermost(self, found: dict[Tensor, Step]) -> None:
        """Of nested loops, draw the outermost one that has more than one step here."""
        chains = {step: list(enclosing(step))[::-1] for step in dict.fromkeys(found.values())}
        positions = defaultdict[Loop, set[int]](set)
        for chain in chains.values():
            for step in chain:
                positions[step.loop].add(step.position)
        nests = {step.loop for chain in chains.values() for step in chain[:-1]}
        skipped = {loop for loop in nests if len(positions[loop]) == 1}
        for node in sorted(found, key=lambda node: node.order):
            chain = [step for step in chains[found[node]] if step.loop not in skipped]
            if chain and not node.is_cut:
                self.step[node] = chain[0]
                if len(chain) > 1:
                    self.inner[node] = chain[1].loop
        sizes = Counter(loop for node, loop in self.inner.items() if node.op)
        if max(sizes.values(), default=0) <= MOST_OPEN_OPS:
            self.inner.clear()

    def _group(self, loop: Loop) -> Loop:
        root: Loop = self._together[loop]
        return self._earliest.get(root, root)

    def _unite(self, loops: Iterable[Loop]) -> None:
        groups = set(map(self._group, loops))
        self._together.union(*groups)
        first = min(groups, key=self._rank.__getitem__)
        self._earliest[self._together[first]] = first

    def _follow_sequences(self, nodes: Sequence[Tensor]) -> None:
        picks = defaultdict[tuple[Tensor, int, Loop], list[tuple[Tensor, int]]](list)
        for node in nodes:
            step, pick = self.step.get(node), patterns.picked(node)
            if step and pick and node.inputs[0] not in self.step:
                picks[node.inputs[0], pick[0], step.loop].append((node, pick[1]))
        first_picks = {found[0][0]: (key, found) for key, found in picks.items()}
        needs = defaultdict[Loop, set[Loop]](set)

        for node in nodes:
            earlier = [self._latest[x] for x in node.inputs if x in self._latest]
            if step := self.step.get(node):
                self._latest[node] = step.loop
                needs[step.loop].update(earlier)
                self._unite_with_sources(node, step)
                if node in first_picks:
                    (sequence, axis, loop), found = first_picks[node]
                    self._read_by_step(sequence, axis, loop, found)
            elif earlier:
                self._latest[node] = max(earlier, key=self._rank.__getitem__)
                self._pass_on(node)
        for a, b in pairwise(self._rank):  # the two directions of one layer
            if a.reverse != b.reverse and a.length == b.length and a not in needs[b]:
                self._unite([a, b])

    def _unite_with_sources(self, node: Tensor, step: Step) -> None:
        for other in filter(None, map(self.step.get, node.inputs)):
            if (pair := (other.loop, step.loop)) in self._aligned:
                self._aligned.remove(pair)
                self._unite(pair)

    def _read_by_step(
        self, sequence: Tensor, axis: int, loop: Loop, picks: list[tuple[Tensor, int]]
    ) -> None:
        offsets = {index - self.step[node].position for node, index in picks}
        if sequence.is_parameter or (len(picks) == 1 and loop.length > 1 and offsets != {0}):
            return
        if sequence not in self._latest and patterns.is_raw(sequence):
            # A table of weights is read in any order, or has other uses too.
            is_whole = len(offsets) == 1 and sequence not in self._read_whole
            if not sequence.requires_grad or is_whole:
                self.inputs.update(node for node, _ in picks)
        elif offsets == {0} and sequence.shape[axis] == loop.length:
            if known := self.time.get(sequence):
                if known.lies_as(axis, np.arange(loop.length)):
                    self._unite([known.loop, loop])
            else:
                self._claim(sequence, TimeAxis(loop, axis, np.arange(loop.length)))
        elif sequence.inputs and (known := self.time.get(sequence.inputs[0])):
            time = moved_axis(sequence, known)  # as of xs[::-1], read from its start
            at, positions = [i for _, i in picks], [self.step[x].position for x, _ in picks]
            if time and time.axis == axis and time.labels[at].tolist() == positions:
                self.time[sequence], self.reads[sequence] = time, {0: known}

    def _claim(self, sequence: Tensor, time: TimeAxis) -> None:
        """Split what was computed for all steps before the loop, such as their embeddings."""
        todo = [(sequence, time)]
        while todo:
            node, time = todo.pop()
            is_placed = node in self.time or node in self._latest
            if is_placed or not node.op or patterns.is_raw(node) or self._module_mixes(node, time):
                continue
            if _is_along(node, time.axis):
                ends = np.cumsum([x.shape[time.axis] for x in node.inputs])[:-1]
                parts = enumerate(np.split(time.labels, ends))
                reads = {slot: TimeAxis(time.loop, time.axis, part) for slot, part in parts}
            elif patterns.is_lookup(node) and node.inputs[0].op is None:
                reads = {}
            elif found := self.slicer.input_axes(node, time):
                reads = {i: time.on(axis) for i, axis in enumerate(found) if axis is not None}
            else:
                continue
            self.time[node], self.reads[node] = time, reads
            todo += [(node.inputs[slot], read) for slot, read in reads.items()]

    def _module_mixes(self, result: Tensor, time: TimeAxis) -> bool:
        """Whether the module that made a sequence mixed its steps, as a convolution does."""
        module = next((call for call in call_chain(result.call) if call not in self._hosts), None)
        todo, seen = [(result, time)], set[Tensor]()
        while todo and module:
            node, time = todo.pop()
            if node in seen or node.op is None or module not in call_chain(node.call):
                continue
            seen.add(node)
            if not (patterns.is_lookup(node) or _is_along(node, time.axis)):
                if (axes := self.slicer.input_axes(node, time)) is None:
                    return True
                pairs = zip(node.inputs, axes, strict=True)
                todo += [(x, time.on(axis)) for x, axis in pairs if axis is not None]
        return False

    def _join(self, node: Tensor, steps: list[Step]) -> None:
        """A stack of one tensor from each step of a loop is a sequence."""
        positions = [step.position for step in steps]
        loop, axis = steps[0].loop, node.args["axis"] % node.ndim
        if len(steps) == 1:
            self.step[node] = steps[0]
        elif len(set(positions)) == len(steps) and all(step.loop is loop for step in steps):
            sizes = [x.shape[axis] if x.ndim == node.ndim else 1 for x in node.inputs]
            self.time[node] = TimeAxis(loop, axis, np.repeat(positions, sizes))
            self.joined[node] = {position: slot for slot, position in enumerate(positions)}

    def _pass_on(self, node: Tensor) -> None:
        """Give an op after a loop a time axis, if it treats each step apart."""
        if patterns.joins(node.op) and all(x in self.step for x in node.inputs):
            self._join(node, [self.step[x] for x in node.inputs])
            return
        group = self._group(self._latest[node])
        loops = enumerate(map(self._latest.get, node.inputs))
        own = [slot for slot, loop in loops if loop and self._group(loop) is group]
        alone = group.length == 1 and node.ndim and not patterns.hides_steps(node.op)
        if alone and all(node.inputs[slot] in self.step for slot in own):
            self.step[node] = self.step[node.inputs[own[0]]]
        if not all(node.inputs[slot] in self.time for slot in own):
            return
        given = self.time[node.inputs[own[0]]]
        if _is_along(node, given.axis):
            self._shift(node, given)
        elif time := moved_axis(node, given):
            # A second flip undoes the first. Any other move in time, such as a roll, gets a box.
            if patterns.is_view(node.op) or (np.diff(time.labels) == 1).all():
                self.time[node], self.reads[node] = time, {0: given}
        elif time := self.slicer.output_axis(node, own[0], given):
            self._line_up(node, time, own)

    def _line_up(self, node: Tensor, time: TimeAxis, own: list[int]) -> None:
        reads = {}
        for slot, axis in enumerate(self.slicer.input_axes(node, time) or ()):
            x = node.inputs[slot]
            if (known := self.time.get(x)) and known.lies_as(axis, time.labels):
                reads[slot] = known
            elif slot in own:
                return
            elif axis is not None and x not in self._latest:
                reads[slot] = time.on(axis)
        self._unite([time.loop, *(read.loop for read in reads.values())])
        self.time[node], self.reads[node] = time, reads
        for slot, read in reads.items():
            self._claim(node.inputs[slot], read)

    def _shift(self, node: Tensor, given: TimeAxis) -> None:
        """A sequence padded back to full length, as in [zeros, hs[:-1]], has moved in time."""
        if node.shape[given.axis] != given.loop.length:
            return
        reads, start = {}, 0
        for slot, x in enumerate(node.inputs):
            labels = np.arange(start, start := start + x.shape[given.axis])
            known = self.time.get(x) or TimeAxis(given.loop, given.axis, labels)
            if known.axis != given.axis or len(shifts := set(known.labels - labels)) != 1:
                return
            reads[slot], self.shifts[node, slot] = known, int(shifts.pop())
        self.time[node] = TimeAxis(given.loop, given.axis, np.arange(start))
        self.reads[node] = reads

    def _adopt_repeats(self, nodes: Sequence[Tensor]) -> None:
        """What is done once for each step, before or after the loop, joins that step."""
        loose = [n for n in nodes if not (n in self.step or n in self.time)]
        loose = [n for n in loose if not (n.is_parameter or n.is_cut or n in self.fixed)]
        self._adopt(loose, self._steps_of_inputs)
        users = {n: list[Tensor]() for n in reversed(loose) if n not in self._latest}
        for node in nodes:
            for x in filter(users.__contains__, node.inputs):
                users[x].append(node)
        self._adopt(users, lambda node: {user: self.step.get(user) for user in users[node]})

    def _steps_of_inputs(self, node: Tensor) -> Neighbours:
        found = {x: self.step.get(x) for x in node.inputs if x in self._latest}
        for x in found:
            if (time := self.time.get(x)) and (label := time.step_picked(node)) is not None:
                found[x] = Step(time.loop, label)
        return found

    def _adopt(self, nodes: Iterable[Tensor], neighbours: Callable[[Tensor], Neighbours]) -> None:
        """Put each node in its neighbours' step, and keep it there if other steps have its like."""
        kind_of: dict[Tensor, int] = {}
        kinds: dict[Hashable, int] = {}
        alike = defaultdict[int, dict[Tensor, list[Step]]](dict)
        for node in nodes:
            near = neighbours(node)
            steps = [step for step in near.values() if step]
            if len(steps) == len(near) and len({step.position for step in steps}) == 1:
                first = next(iter(near))
                slot = next((i for i, x in enumerate(first.inputs) if x is node), None)
                beside = kind_of.get(first, (signature(first), first.ndim))
                kind = signature(node), node.ndim, slot, beside
                kind_of[node] = kinds.setdefault(kind, len(kinds))
                alike[kind_of[node]][node] = steps
                self.step[node] = steps[0]
        for repeats in alike.values():
            is_repeated = self._is_repeated({steps[0] for steps in repeats.values()})
            for node, steps in repeats.items():
                if is_repeated:
                    self._unite(step.loop for step in steps)
                else:
                    del self.step[node]

    def _is_repeated(self, steps: set[Step]) -> bool:
        """Whether these are several steps of one loop, or of loops that advance together."""
        loops, positions = {step.loop for step in steps}, {step.position for step in steps}
        together = len(set(map(self._group, loops))) == 1
        return together and len(positions) > 1 and len(steps) > len(loops)

    def _keep_modules_whole(self, nodes: Sequence[Tensor]) -> None:
        """A module that mixes a sequence's steps, as attention does, is not split over them."""
        phases = {node: self.place(time.loop, 0).phase for node, time in self.time.items()}
        last = defaultdict[ModuleCall | None, float](int)
        for node in nodes:
            if node in self._latest and node not in self.step:
                mixes = self.place(self._latest[node], 0).phase + 0.5
                last[node.call] = max(last[node.call], phases.get(node, mixes))
        calls = {node.call for node in (*self.step, *phases) if node.call}
        hosts = {call.outer for call in calls} | {node.call for node in self.step} | {None}
        for node, phase in phases.items():
            if node.call not in hosts and phase < last[node.call]:
                del self.time[node]

    def _order_phases(self) -> None:
        """Chunks of one stream, which use the same weights in turn, count on from each other."""
        weights = defaultdict[Loop, set[Tensor]](set)
        follows = defaultdict[Loop, set[Loop]](set)
        group_of = {loop: self._group(loop) for loop in self._rank}
        for node, step in self.step.items():
            group = group_of[step.loop]
            for x in node.inputs:
                if x.op is None and x.requires_grad and x not in self.step and x.ndim != 1:
                    weights[group].add(x)
                source = self.step.get(x) or (self.recorded.get(x) if x.is_cut else None)
                if source and source.loop in self._rank:
                    follows[group].add(group_of[source.loop])
        last, end = Loop("before the first"), Place(-1, 0)
        for group in dict.fromkeys(group_of.values()):
            is_next = last in follows[group] and last.name == group.name and not group.reverse
            goes_on = is_next and not weights[group].isdisjoint(weights[last])
            self._start[group] = start = end if goes_on else Place(end.phase + 1, 0)
            last, end = group, Place(start.phase, start.position + group.length)
        self._start = {loop: self._start[group] for loop, group in group_of.items()}


def call_chain(call: ModuleCall | None) -> tuple[ModuleCall, ...]:
    """A call and those around it, outermost first."""
    return (*call_chain(call.outer), call) if call else ()


def _is_along(node: Tensor, axis: int) -> bool:
    return patterns.concatenates(node.op) and node.args["axis"] % node.ndim == axis
