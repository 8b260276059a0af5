"""Follow the batch axis through the step.

If the sequences of a batch never meet, the step can be compiled for one of them. The code then
serves any batch size, skips padding, and can be shared out between cores.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...engine import ops
from ...engine.axes import InputAxes, input_axes, is_described
from ...engine.storage import Shape
from ..trace.graph import StepNode, placeholder
from ..trace.tracer import StepGraph


@dataclass
class Batching:
    """With no batch axis, all of x counts as one row, and `size` is None."""

    size: int | None = None
    axis: dict[StepNode, int] = field(default_factory=dict)  # of each node that varies
    per_row: set[tuple[StepNode, int]] = field(default_factory=set)  # (user, slot) of fixed inputs

    def row_shape(self, node: StepNode, axis: int | None = None) -> Shape:
        axis = self.axis.get(node, axis)
        return tuple(1 if i == axis else n for i, n in enumerate(node.shape))

    def row_args(self, node: StepNode) -> Mapping[str, Any]:
        is_told_shape = node.op in (ops.reshape, ops.broadcast_to)
        return {"shape": self.row_shape(node)} if is_told_shape else node.args

    def of_inputs(self, node: StepNode) -> InputAxes:
        return [
            self.axis.get(x, 0 if (node, slot) in self.per_row else None)
            for slot, x in enumerate(node.inputs)
        ]


def find_batch(step: StepGraph) -> Batching:
    """The batch is the first axis of x, if the whole step treats it as one."""
    if not step.x.shape:
        return Batching()
    size, ends = step.x.shape[0], step.ys + step.new_states
    batching = Batching(size, dict.fromkeys([*step.sequences, *step.states], 0))
    if any(node.shape[:1] != (size,) for node in (*batching.axis, *ends)):
        return Batching()
    if size == 1:  # one sequence has no other to meet, so the axes only shape the code
        for node in step.body:
            _follow(node, batching)
        return batching
    apart = all(_follow(node, batching) and _runs_row_by_row(node, batching) for node in step.body)
    return batching if apart and not any(map(batching.axis.get, ends)) else Batching()


def _follow(node: StepNode, batching: Batching) -> bool:
    """Note the axis of a result that lines up with its inputs' batch axes, if there is one."""
    for axis in (i for i, n in enumerate(node.shape) if n == batching.size):
        lined_up = input_axes(node, axis) if is_described(node) else _guess(node, axis)
        slots = list(enumerate(zip(node.inputs, lined_up or (), strict=False)))
        if slots and all(own == batching.axis.get(x, own) for _, (x, own) in slots):
            fixed = {slot: own for slot, (x, own) in slots if not x.varies and own is not None}
            if batching.size == 1:  # as the same step would be compiled for a larger batch
                is_row = [not getattr(x.value, "is_parameter", False) for x in node.inputs]
                fixed = {slot: own for slot, own in fixed.items() if own == 0 and is_row[slot]}
            batching.axis[node] = axis
            batching.per_row.update((node, slot) for slot in fixed)
            return not any(fixed.values())  # a fixed input has its rows on its first axis
    return False


def _guess(node: StepNode, axis: int) -> InputAxes:
    """An op of no kind may broadcast its inputs and then drop last axes. A probe will check."""
    widest = max(len(x.shape) for x in (node, *node.inputs))
    places = [(x, axis - widest + len(x.shape)) for x in node.inputs]
    return [i if i >= 0 and x.shape[i] == node.shape[axis] else None for x, i in places]


@np.errstate(all="ignore")
def _runs_row_by_row(node: StepNode, batching: Batching) -> bool:
    """Whether an op does to one row alone what it does to each row of the batch.

    Lining up is not enough: tril(h) and h[rows, columns] treat each row by its place.
    """
    assert node.op is not None
    if not is_described(node):
        return _treats_rows_alike(node, batching)
    moves, rows, count = node.op.kind == "rearrangement", [], 1
    for x, axis in zip(node.inputs, batching.of_inputs(node), strict=True):
        row = placeholder(batching.row_shape(x, axis), x.dtype)
        if moves:  # number the entries, to see where each goes
            row = np.arange(count, count := count + row.size, dtype=float).reshape(row.shape)
        rows.append(x.value if x.is_number else row)
    try:
        alone = node.op.forward(*rows, **batching.row_args(node))
    except ValueError, IndexError, TypeError:  # as when it takes the batch's size for granted
        return False
    fits: bool = np.shape(alone) == batching.row_shape(node)
    if not (fits and moves):
        return fits
    copies = [np.broadcast_to(row, x.shape) for row, x in zip(rows, node.inputs, strict=True)]
    whole = node.op.forward(*copies, **node.args)
    return np.array_equal(whole, np.broadcast_to(alone, node.shape), equal_nan=True)


@np.errstate(all="ignore")
def _treats_rows_alike(node: StepNode, batching: Batching) -> bool:
    """Try an op of no kind and its rules on a random batch, and on the last row of it alone."""
    op, rng = node.op, np.random.default_rng(0)
    assert op is not None
    axes = [batching.axis[node], *batching.of_inputs(node)]

    def results(g: Any, *xs: Any) -> list[Any]:
        out = op.forward(*xs, **node.args)
        if op.joint:
            return [out, *op.joint(g, out, *xs, **node.args)]
        return [out, *(rule and rule(g, out, *xs, **node.args) for rule in op.rules)]

    def last(array: Any, axis: int | None) -> Any:
        return array if axis is None else np.take(array, [-1], axis)

    batch = [
        x.value if x.is_number else rng.uniform(0.1, 0.9, x.shape).astype(x.dtype)
        for x in (node, *node.inputs)
    ]
    try:
        return all(
            np.shape(alone) == last(whole, axis).shape
            and np.allclose(last(whole, axis), alone, rtol=1e-4, atol=1e-6, equal_nan=True)
            for whole, alone, axis in zip(
                results(*batch), results(*map(last, batch, axes, strict=True)), axes, strict=True
            )
            if axis is not None and not isinstance(whole, ops.SparseGradient | None)
        )
    except ValueError, IndexError:  # the op takes the batch's size for granted
        return False
