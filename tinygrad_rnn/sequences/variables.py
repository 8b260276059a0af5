"""The user's own names for tensors: the variables that they were stored in, or else read from."""

from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterator, Mapping, Sequence

from ..core.tensor import Tensor
from ..engine.context import Step
from ..engine.origins.listing import Listing
from ..engine.origins.scopes import NOWHERE, Differentiation, Invocation, Pass, Scope
from ..engine.origins.statements import Value, is_name

Execution = tuple[Scope, int]  # one running of one instruction


class Variables:
    """`nodes` is `ancestors(y)`, and `steps` has their steps.

    `of[node]` lists a node's variables, from the innermost function out: in `h = step(x, h)`, the
    one that `step` returns and then h. The variables inside the `closed` calls are left out.
    """

    def __init__(
        self,
        nodes: Sequence[Tensor],
        steps: Mapping[Tensor, Step],
        closed: Container[Invocation] = (),
    ) -> None:
        self._steps, self._closed = steps, closed
        self._frames: dict[Scope, tuple[Scope, Invocation | None]] = {}
        self._paths: dict[Hashable, int] = {}
        self._path_of: dict[Invocation | None, int] = {None: -1}
        self._last: dict[Execution, Tensor] = {}  # the last that each made, however deep within
        self._last_calls: set[Invocation | None] = set()  # as `map` may make others before
        placed = [node for node in nodes if node.scope is not NOWHERE and node.scope.listing]
        for node in reversed(placed):
            inner = None
            for execution, call in self._executions(node) if not node.is_cut else ():
                if self._last.setdefault(execution, node) is not node:
                    break
                self._last_calls.add(inner)
                inner = call
        made_by = {node: (self._frame(node.scope)[0], node.at) for node in placed if node.op}
        self._gives_several = {
            made_by[x]
            for node, execution in made_by.items()
            for x in node.inputs
            if made_by.get(x, execution) != execution and self._last[made_by[x]] is not x
        }
        self.handed_to = defaultdict[str, list[Tensor]](list)  # as by `a, b = b, c`
        self.of = {node: names for node in placed if (names := self._stored_in(node))}
        self._add_read_from(placed)

    def names(self) -> dict[Tensor, str]:
        """One variable for each node: the first that no other line uses in the same step."""
        sites = defaultdict[tuple[str, Step | None], set[Hashable]](set)
        for node, names in self.of.items():
            for name in names:
                sites[name, self._steps.get(node)].add(self.site(node) if node.op else node)
        shared = {(name, step and step.loop) for (name, step), at in sites.items() if len(at) > 1}
        found = {}
        for node, names in self.of.items():
            loop = (step := self._steps.get(node)) and step.loop
            found[node] = next((name for name in names if (name, loop) not in shared), names[0])
        return found

    def site(self, node: Tensor) -> tuple[int, int]:
        """The same for nodes that one instruction made, on being reached by the same calls."""
        call = self._frame(node.scope)[1]
        unknown, each = [], call
        while each not in self._path_of and each:
            unknown.append(each)
            each = self._frame(each.outer or NOWHERE)[1]
        for inner in reversed(unknown):
            key = self._path_of[each], inner.at, inner.listing
            self._path_of[each := inner] = self._paths.setdefault(key, len(self._paths))
        return self._path_of[call], node.at

    def _frame(self, innermost: Scope) -> tuple[Scope, Invocation | None]:
        """The pass or call of the user's that a scope lies in, and that call."""
        if (found := self._frames.get(innermost)) is None:
            own = (x for x in innermost.chain() if isinstance(x, Invocation) or _is_written(x))
            calls = (x for x in innermost.chain() if isinstance(x, Invocation))
            found = self._frames[innermost] = next(own, NOWHERE), next(calls, None)
        return found

    def _executions(self, node: Tensor) -> Iterator[tuple[Execution, Invocation]]:
        """The instruction that made a node, then the one that called its function, and so on."""
        (scope, call), at = self._frame(node.scope), node.at
        while call:
            yield (scope, at), call
            at, (scope, call) = call.at, self._frame(call.outer or NOWHERE)

    def _stored_in(self, node: Tensor) -> list[str]:
        names, ways, is_direct = list[str](), [tuple[int, ...]()], node.is_cut
        for execution, call in self._executions(node):
            # What the library returns is the last thing that it made, if it returns one thing.
            is_last = self._last.get(execution) is node and execution not in self._gives_several
            ways = ways if is_direct else [way for way in ways if is_last and not way]
            if not (ways and call.listing) or isinstance(node.scope, Differentiation):
                break
            stored, returned = call.listing.statements.names, call.listing.statements.returned
            results, whole = [(execution[1], way) for way in ways], (execution[1], ())
            names += [name for result in results for name in stored.get(result, ())]
            names = [] if call in self._closed else names
            passed_on = [outer + way for outer in returned.get(whole, ()) for way in ways if way]
            ways = [way for result in results for way in returned.get(result, ())] + passed_on
            is_direct = call.is_direct and call in self._last_calls
        # A weight is known by what it is called where it is kept, not in a function that makes it.
        return names if node.op else names[::-1]

    def _add_read_from(self, placed: list[Tensor]) -> None:
        """After `f, i, o = gates`, or for an array, the variable shows only where it is used."""
        read: dict[Tensor, tuple[bool, str]] = {}
        for node in placed:
            (scope, call), listing = self._frame(node.scope), node.scope.listing
            if call in self._closed:
                continue
            if not (listing and node.op and self._last.get((scope, node.at)) is node):
                continue
            for x, value in zip(node.inputs, _operands(node, listing), strict=False):
                if not (found := self._read_as(x, node, value, listing)):
                    continue
                if not (x.op and x in self.of):
                    read[x] = min(read.get(x, found), found, key=lambda each: each[0])
                elif not found[0] and found[1] not in self.of[x]:
                    self._add_alias(x, node, found[1])
        for x, (is_argument, name) in read.items():
            known = self.of.get(x, [])
            self.of[x] = known + [name] * (name not in known and not (known and is_argument))
        if results := {x: name for x, (_, name) in read.items() if x.op}:
            self._name_counterparts(placed, results)

    def _name_counterparts(self, placed: list[Tensor], read: dict[Tensor, str]) -> None:
        """The last step's result may be read by nothing, but is called what the others are."""
        alike, counts = defaultdict[Hashable, list[Tensor]](list), Counter[Hashable]()
        for node in placed:
            if node.op and (step := self._steps.get(node)):
                counts[key := (self.site(node), node.op, step)] += 1
                alike[key[:2], counts[key]].append(node)
        for nodes in alike.values():
            if len(names := {read[x] for x in nodes if x in read}) == 1:
                self.of |= {x: [*names] for x in nodes if x not in self.of}

    def _add_alias(self, x: Tensor, reader: Tensor, name: str) -> None:
        made, read = self._steps.get(x), self._steps.get(reader)
        if made and made == read:
            self.of[x].append(name)
        elif made and read and made.loop is read.loop:
            self.handed_to[name].append(x)

    def _read_as(
        self, x: Tensor, reader: Tensor, value: Value, listing: Listing
    ) -> tuple[bool, str] | None:
        """Whether the name is only that of a function's argument, and the name."""
        is_weight = x.op is None and x.requires_grad
        if not (name := value.label if is_weight else value.variable) or not is_name(name):
            return None
        if value.variable not in listing.arguments:
            return False, name
        # In softplus(u), u is whatever was handed in. In step(x, h), they are an input and a state.
        is_state = self._steps.get(x) != self._steps.get(reader) and x in self._steps
        return (True, name) if is_state or (x.op is None and len(listing.arguments) > 1) else None


def _is_written(scope: Scope) -> bool:
    return isinstance(scope, Pass) and not scope.loop.is_hidden


def _operands(node: Tensor, listing: Listing) -> Sequence[Value]:
    """The expressions that gave a node its inputs, where the instruction is just that op."""
    statements, instruction = listing.statements, listing.flow.instructions[node.at].opname
    given = statements.operands.get(node.at, ())
    if instruction.startswith(("BINARY_", "UNARY_")):
        return given
    if instruction == "LOAD_ATTR":  # W.T
        return given[:1]
    if not (instruction.startswith("CALL") and given and node.op):
        return ()
    callee, *arguments = given
    if callee.label != node.op.name:
        return ()
    if not arguments and callee.results and not callee.variable:  # h.sum()
        return statements.operands[callee.results[0][0]]
    if arguments and arguments[0].items:  # concatenate([h, x], axis=-1)
        return arguments[0].items if len(arguments[0].items) == len(node.inputs) else ()
    return arguments if len(arguments) == len(node.inputs) and not node.args else ()
