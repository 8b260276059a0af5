"""Run one step of the cell, note its ops, and check that every step would be the same."""

import sys
import traceback
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from types import FrameType
from typing import Any

import numpy as np

from ...core.tensor import Op, Tensor, as_tensor
from ...engine import ops
from ...engine.context import now, setting
from ...engine.nested import leaves, map_leaves
from ...sequences.unrolling import Cell
from .graph import CannotFuse, Recorder, StepNode, Traced, ancestors
from .guard import Guard

# Stand for inputs that are made for all the steps at once, before the loop.
LOOKUP = Op("lookup", ops.getitem.forward, None, None)
MASK = ops.dropout_mask


class StateChanged(Exception):
    """The step returns a state of another shape or dtype than it was given."""


@dataclass(eq=False)
class StepGraph:
    """One time step. Nodes that do not vary are parameters, constants and what they yield."""

    nodes: list[StepNode]
    x: StepNode
    states: list[StepNode]
    ys: list[StepNode]
    new_states: list[StepNode]
    tree: Any  # how the cell nests (y, state), with a Leaf in the place of each tensor
    reads_values: bool  # of a tensor that does not vary

    @property
    def sequences(self) -> list[StepNode]:
        """Inputs with a value for each step."""
        return [self.x, *(node for node in self.nodes if node.op in (LOOKUP, MASK))]

    @property
    def body(self) -> list[StepNode]:
        return [n for n in self.nodes if n.varies and n.op not in (None, LOOKUP, MASK)]

    def structure(self) -> Hashable:
        """Equal for two steps that differ at most in their numbers and their tensors' values."""
        at = {node: i for i, node in enumerate(self.nodes)}
        return (
            *(
                (n.op, n.shape, n.dtype, n.is_number, _frozen(n.args), *map(at.get, n.inputs))
                for n in self.nodes
            ),
            *(tuple(map(at.get, ends)) for ends in (self.ys, self.new_states)),
        )


def trace(cell: Cell, xs: Sequence[Tensor], state: Any) -> tuple[StepGraph, Guard]:
    """The cell's step, seen on two inputs, and a guard that holds for as long as it stays true."""
    guard = Guard(cell)
    step, after = _run(cell, xs[0], state)
    try:
        if signature(after) != signature(state):
            raise StateChanged(after)
        again, _ = _run(cell, xs[1], after)
    finally:
        guard.rewind([node.args["rng"] for node in step.nodes if node.op is MASK])
    if changed := guard.change():
        raise CannotFuse(
            f"the step changes {changed}, but a compiled loop runs no Python between steps. Carry "
            "such things in the state or return them in y. Take noise from nn.Dropout or the input."
        )
    pairs = zip(step.nodes, again.nodes, strict=False)
    if step.structure() != again.structure() or not all(_same(a.value, b.value) for a, b in pairs):
        raise CannotFuse(
            "the cell's ops or constants differ from one step to the next, as they do with a "
            "counter or random numbers. Carry a counter in the state as a Tensor, and take noise "
            "from nn.Dropout or the input."
        )
    guard.is_complete &= not step.reads_values
    return step, guard


def has_constant_start(cell: Any, x: Tensor, state: Any, guard: Guard) -> bool:
    """Whether `initial_state` gives this state whatever x holds: no op, no read, no chance."""
    tracer = _Tracer()
    try:
        with setting(watcher=tracer):
            again = leaves(cell.initial_state(tracer.example(x)))
    except CannotFuse:
        return False
    if len(tracer.nodes) > 1 or tracer.reads_values or tracer.ids or guard.change():
        return False
    pairs = zip(leaves(state), again, strict=False)
    return not any(isinstance(part, Traced) for part in again) and all(_same(*p) for p in pairs)


def signature(state: Any) -> Any:
    """All that a compiled loop takes for granted about a state, but for its kinds of tuple."""
    if isinstance(state, Tensor):
        return state._value.shape, state._value.dtype
    if isinstance(state, (tuple, list)):
        return tuple([signature(part) for part in state])
    if isinstance(state, dict):
        return frozenset((key, signature(part)) for key, part in state.items())
    return type(state), _frozen(state)


def tensors_in(state: Any) -> list[Tensor]:
    """In an order that does not depend on the order of a dict's keys."""
    if isinstance(state, Tensor):
        return [state]
    if isinstance(state, dict):
        state = [state[key] for key in sorted(state, key=repr)]
    if not isinstance(state, (tuple, list)):
        return []
    return [tensor for part in state for tensor in tensors_in(part)]


class _Tracer(Recorder):
    def __init__(self) -> None:
        super().__init__()
        self.reads_values = False
        self.frames: dict[FrameType, None] = {}  # of the code that called the ops
        self.ids: tuple[Tensor, bool] | None = None  # token ids on their way into an index

    def example(self, like: Any) -> Any:
        if not isinstance(like, Tensor):
            return like
        tensor = Traced(like._array, requires_grad=like.dtype.kind == "f")
        self.note(tensor, varies=True)
        return tensor

    def made(self, out: Tensor, op: Op, inputs: Sequence[Tensor], args: Mapping[str, Any]) -> None:
        if not now.recording and any(x.requires_grad for x in inputs):
            raise CannotFuse("the step uses tr.no_grad. Cut the gradient with tr.stop_gradient.")
        operands = self.operands(out, inputs)
        if self.ids is not None:
            (ids, checked), self.ids, index = self.ids, None, args.get("index")
            if op is not ops.getitem or operands[0].varies or not _same(ids._array, index):
                raise _read_error()
            op, operands, args = LOOKUP, (*operands, self.node_of[ids]), {"checked": checked}
        if op is MASK:
            operands = ()
        if op is ops.concatenate and out.size:  # as h[1:] is when a state has one unit
            operands = tuple(x for x in operands if x.size)
        varies = op is MASK or any(x.varies for x in operands)
        self.note(out, op=op, inputs=operands, args=args, varies=varies)
        if varies:
            out.__class__ = Traced
        self.frames[_cell_frame(sys._getframe(1))] = None

    def collect_variables(self) -> None:
        """Borrow the names of the cell's own variables, for the generated code."""
        for frame in self.frames:
            named = {name: frame.f_globals.get(name) for name in frame.f_code.co_names}
            for name, tensor in (*frame.f_locals.items(), *named.items()):
                if isinstance(tensor, Tensor) and (node := self.node_of.get(tensor)):
                    node.variable = node.variable or name
        self.frames.clear()

    def read(self, tensor: Tensor) -> None:
        if (node := self.node_of.get(tensor)) and node.varies:
            raise _read_error()
        self.reads_values = True

    def read_ids(self, ids: Tensor, checked: bool) -> None:
        if self.node_of.get(ids) is self.nodes[0] and self.ids is None:  # x itself
            self.ids = ids, checked
        else:
            self.read(ids)


def _cell_frame(innermost: FrameType) -> FrameType:
    """The innermost frame in a file of the cell itself, or of a `forward` that it has called."""
    stack = (frame for frame, _ in traceback.walk_stack(innermost))
    frames = list(takewhile(lambda frame: frame.f_globals is not globals(), stack))
    entries = [frames[-1], *(frame for frame in frames if frame.f_code.co_name == "forward")]
    files = {frame.f_code.co_filename for frame in entries}
    return next(frame for frame in frames if frame.f_code.co_filename in files)


def _read_error() -> CannotFuse:
    return CannotFuse(
        "the step reads a tensor's value, as a branch (`if`), `.item()`, `.data`, `argmax`, "
        "`detach` or indexing by a tensor does. Choose with tr.where, and cut a gradient with "
        "tr.stop_gradient."
    )


def _run(cell: Cell, x: Tensor, state: Any) -> tuple[StepGraph, Any]:
    tracer = _Tracer()
    x, state = tracer.example(x), map_leaves(tracer.example, state)
    with setting(watcher=tracer, recording=True), np.errstate(all="ignore"):
        result = cell(x, state)
    if tracer.ids is not None:
        raise _read_error()
    if not isinstance(result, tuple) or len(result) != 2:
        raise StateChanged(None)  # the plain loop explains
    y, after = map_leaves(as_tensor, result[0]), result[1]
    given = [tracer.find(tensor) for tensor in (x, *tensors_in(state))]
    ys, new_states = ([tracer.find(t) for t in tensors_in(part)] for part in (y, after))
    tracer.collect_names()
    tracer.collect_variables()
    # A mask that nothing uses stays, since drawing it moves its generator on.
    masks = [node for node in tracer.nodes if node.op is MASK]
    nodes = given + ancestors([*ys, *new_states, *masks], tracer.nodes[len(given) :])
    tree = _numbered((y, after))
    return StepGraph(nodes, given[0], given[1:], ys, new_states, tree, tracer.reads_values), after


class Leaf(int):
    """A tensor's number among the ys and new states, standing in its place in a nested result."""


def _numbered(tree: Any) -> Any:
    """A tensor that stands twice gets two numbers: padding may keep the two places apart."""
    tree = map_leaves(lambda part: Tensor(0) if isinstance(part, Tensor) else part, tree)
    numbers = {tensor: Leaf(i) for i, tensor in enumerate(tensors_in(tree))}
    return map_leaves(lambda part: numbers[part] if isinstance(part, Tensor) else part, tree)


def _frozen(arg: Any) -> Hashable:
    if isinstance(arg, Mapping):
        return tuple([(key, _frozen(part)) for key, part in arg.items()])
    if isinstance(arg, (tuple, list)):
        return type(arg), *map(_frozen, arg)
    if isinstance(arg, np.ndarray):
        return arg.shape, arg.dtype, arg.tobytes()
    return id(arg) if isinstance(arg, np.random.Generator) else repr(arg)


def _same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    a, b = (x._array if isinstance(x, Tensor) else x for x in (a, b))
    return _frozen(a) == _frozen(b)
