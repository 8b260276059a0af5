"""Pass 2: follow the batch axis through the step.

If the sequences of a batch never meet, the step can be compiled for one of them. The code then
serves any batch size, skips padding, and can be shared out between cores.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...engine import ops
from ...engine.ops import SparseGradient
from ..trace.graph import BUILT_IN, Node, is_basic
from ..trace.tracer import StepGraph

Axes = list[int | None]


class _RowsMeet(Exception):
    """An op mixes the sequences of the batch, or loses track of which is which."""


@dataclass
class Batching:
    """With no batch axis, all of x counts as one row, and `size` is None."""

    size: int | None = None
    axis: dict[Node, int] = field(default_factory=dict)  # of each node that varies
    per_row: set[tuple[Node, int]] = field(default_factory=set)  # (user, slot) of fixed inputs

    def row_shape(self, node: Node, axis: int | None = None) -> tuple[int, ...]:
        axis = self.axis.get(node, axis)
        return tuple(1 if i == axis else n for i, n in enumerate(node.shape))


def find_batch(step: StepGraph) -> Batching:
    """The batch is the first axis of x, if the whole step treats it as one."""
    if not step.x.shape:
        return Batching()
    size = step.x.shape[0]
    batching = Batching(size, dict.fromkeys([*step.sequences, *step.states], 0))
    try:
        _require(all(node.shape[:1] == (size,) for node in batching.axis))
        for node in step.body:
            axis, fixed = _follow(node, [batching.axis.get(x) for x in node.inputs], size)
            _require(node.shape[axis : axis + 1] == (size,))
            batching.axis[node] = axis
            batching.per_row.update((node, slot) for slot in fixed)
            if node.op not in BUILT_IN:
                _require(_treats_rows_alike(node, batching))
        for node in (*step.ys, *step.new_states):
            _require(batching.axis.get(node, 0) == 0 and node.shape[:1] == (size,))
    except _RowsMeet:
        return Batching()
    return batching


def _require(condition: Any) -> None:
    if not condition:
        raise _RowsMeet


def _follow(node: Node, axes: Axes, size: int) -> tuple[int, list[int]]:
    """The result's batch axis, and the slots of fixed inputs that have a row per sequence."""
    op, args, x = node.op, node.args, node.inputs[0]
    axis, rank = next(axis for axis in axes if axis is not None), len(x.shape)
    if op in (ops.sum, ops.mean, ops.max, ops.min, ops.softmax, ops.log_softmax):
        reduced = range(rank) if args["axis"] is None else np.atleast_1d(args["axis"]) % rank
        _require(axis not in reduced)
        return axis - sum(1 for i in reduced if i < axis and len(node.shape) < rank), []
    if op in (ops.concatenate, ops.stack):
        joined, fixed = args["axis"] % len(node.shape), [i for i, a in enumerate(axes) if a is None]
        _require({a or 0 for a in axes} == {axis} and (op is ops.stack or joined != axis))
        return axis + (op is ops.stack and joined <= axis), fixed
    if op is ops.transpose:
        return args["axes"].index(axis), []
    if op is ops.reshape:
        before = math.prod(x.shape[:axis])
        fits = [
            i for i, n in enumerate(node.shape) if (math.prod(node.shape[:i]), n) == (before, size)
        ]
        _require(fits)
        return fits[0], []
    if op is ops.getitem:
        return _after_indexing(args["index"], x.shape, axis), []
    _require(op is not ops.scatter)
    if op is ops.matmul:
        return _align(node, axes, _matmul_axes(node), size)
    widest = max(len(x.shape) for x in (node, *node.inputs))  # a user's op may drop last axes
    return _align(node, axes, [range(widest - len(x.shape), widest) for x in node.inputs], size)


def _align(
    node: Node, axes: Axes, becomes: Sequence[Sequence[int | None]], size: int
) -> tuple[int, list[int]]:
    """Broadcasting. `becomes[slot][i]` is the result's axis for axis i of that input."""
    found = {becomes[slot][axis] for slot, axis in enumerate(axes) if axis is not None}
    result, fixed = found.pop(), []
    if found or result is None:
        raise _RowsMeet
    for slot, x in enumerate(node.inputs):
        if axes[slot] is None and result in becomes[slot]:
            axis = becomes[slot].index(result)
            is_shared = size == 1 and (axis > 0 or getattr(x.value, "is_parameter", False))
            if x.shape[axis] == size and not is_shared:
                _require(axis == 0)
                fixed.append(slot)
    return result, fixed


def _matmul_axes(node: Node) -> list[list[int | None]]:
    a, b = (len(x.shape) for x in node.inputs)
    stacked = max(a, b, 2) - 2
    left: Axes = [*range(stacked - (a - 2), stacked), stacked, None] if a > 1 else [None]
    right: Axes = (
        [*range(stacked - (b - 2), stacked), None, len(node.shape) - 1] if b > 1 else [None]
    )
    return [left, right]


def _after_indexing(index: Any, shape: tuple[int, ...], axis: int) -> int:
    parts = list(index) if isinstance(index, tuple) else [index]
    _require(all(np.asarray(p).dtype != bool or np.ndim(p) == 1 for p in parts if not is_basic(p)))
    whole = [slice(None)] * (len(shape) - sum(p is not None and p is not ... for p in parts))
    at = next((i for i, p in enumerate(parts) if p is ...), len(parts))
    parts[at : at + 1] = whole
    place = [i for i, p in enumerate(parts) if p is not None][axis]
    _require(
        isinstance(parts[place], slice) and range(shape[axis])[parts[place]] == range(shape[axis])
    )
    if not is_basic(index):  # NumPy moves the picked axes to the front, unless they are neighbours
        picked = [i for i, p in enumerate(parts) if p is not None and not isinstance(p, slice)]
        _require(picked[0] > place and picked[-1] - picked[0] < len(picked))
    return sum(p is None or isinstance(p, slice) for p in parts[:place])


@np.errstate(all="ignore")
def _treats_rows_alike(node: Node, batching: Batching) -> bool:
    """Try a user's op and its rules on a random batch, and on the last row of it alone."""
    op, rng = node.op, np.random.default_rng(0)
    assert op is not None
    own = [
        batching.axis.get(x, 0 if (node, i) in batching.per_row else None)
        for i, x in enumerate(node.inputs)
    ]
    axes = [batching.axis[node], *own]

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
            np.allclose(last(whole, axis), alone, rtol=1e-4, atol=1e-6, equal_nan=True)
            for whole, alone, axis in zip(
                results(*batch), results(*map(last, batch, axes)), axes, strict=True
            )
            if axis is not None and whole is not None and not isinstance(whole, SparseGradient)
        )
    except (ValueError, IndexError):  # the op takes the batch's size for granted
        return False
