"""Follow a time axis through ops, so that an op on a whole sequence can be drawn step by step."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tinygrad_rnn.core.tensor import Array, Tensor
from tinygrad_rnn.engine.context import Loop

_ELEMENTWISE = {
    *("where", "clip", "sigmoid", "relu", "normal_cdf"),
    *("astype", "stop_gradient", "dropout_mask", "broadcast_to"),
}
REDUCTIONS = {"sum", "mean", "max", "min"}
REARRANGEMENTS = {"reshape", "transpose", "getitem", "astype"}


@dataclass(eq=False)
class TimeAxis:
    """Entry i along `axis` belongs to step `labels[i]` of `loop`."""

    loop: Loop
    axis: int
    labels: Array

    @cached_property
    def entries(self) -> dict[int, list[int]]:
        found: dict[int, list[int]] = {}
        for i, label in enumerate(self.labels.tolist()):
            found.setdefault(label, []).append(i)
        return found

    def take(self, array: Any, label: int) -> Array:
        """One step's part of an array."""
        at = self.entries[label]
        return np.asarray(array[(slice(None),) * self.axis + (at if len(at) > 1 else at[0],)])

    def only(self, array: Array, labels: list[int]) -> Array:
        """An array with every step but these set to zero."""
        return np.where(_along(np.isin(self.labels, labels), self.axis, array.ndim), array, 0)

    def on(self, axis: int) -> "TimeAxis":
        return TimeAxis(self.loop, axis, self.labels)


def op_name(node: Tensor) -> str:
    return node.op.name if node.op else ""


def hides_steps(node: Tensor) -> bool:
    return bool(node.op and node.op.hides_steps)


def index_parts(node: Tensor) -> tuple[Any, ...]:
    index = node.args["index"]
    return index if isinstance(index, tuple) else (index,)


def is_lookup(node: Tensor) -> bool:
    """Whether the node indexes by arrays, as an embedding does, and not only by slices."""
    return op_name(node) == "getitem" and any(
        isinstance(part, (np.ndarray, list)) for part in index_parts(node)
    )


def is_raw(x: Tensor) -> bool:
    """Whether x is data as it was given, at most cut up, cast or masked."""
    while x.requires_grad and x.op is not None and not is_lookup(x):
        if x.op.name not in (*REARRANGEMENTS, "where"):
            return False
        x = x.inputs[x.op.name == "where"]
    return not x.requires_grad or (x.op is None and not x.is_parameter)


def picked(node: Tensor) -> tuple[int, int] | None:
    """(axis, index) if the node is `x[:, t]` or the like: one whole entry of one axis."""
    if op_name(node) != "getitem":
        return None
    parts, shape = index_parts(node), node.inputs[0].shape
    found, axis = [], 0
    for part in parts:
        if part is Ellipsis:
            axis += len(shape) - len(parts)
        elif isinstance(part, (int, np.integer)) and not isinstance(part, bool):
            found.append((axis, int(part) % shape[axis]))
        elif not (isinstance(part, slice) and part == slice(None)):
            return None
        axis += 1
    return found[0] if len(found) == 1 else None


def input_axes(node: Tensor, axis: int) -> list[int | None] | None:
    """For each input, the axis that lines up with this axis of the output, or None if every entry
    uses all of it. None in place of the list if the op mixes entries along that axis.
    """
    assert node.op is not None
    name, first = node.op.name, node.inputs[0]

    def broadcast(x: Tensor, offset: int) -> int | None:
        return offset if offset >= 0 and x.shape[offset] == node.shape[axis] else None

    if name == "matmul":
        left, right = node.inputs
        if left.ndim < 2 or (right.ndim > 1 and axis == node.ndim - 1):
            return None
        if right.ndim == 1:
            return [axis, None]
        batch = broadcast(right, axis - node.ndim + right.ndim) if axis < node.ndim - 2 else None
        return [broadcast(left, axis - node.ndim + left.ndim), batch]
    if name in _ELEMENTWISE or isinstance(node.op.forward, np.ufunc):
        return [broadcast(x, axis - node.ndim + x.ndim) for x in node.inputs]
    if name in REDUCTIONS or name in ("softmax", "log_softmax", "concatenate"):
        along = range(first.ndim) if node.args["axis"] is None else np.ravel(node.args["axis"])
        mixed = {i % first.ndim for i in along}
        if node.ndim < first.ndim:
            return [[i for i in range(first.ndim) if i not in mixed][axis]]
        return None if axis in mixed else [axis] * len(node.inputs)
    if name == "stack":
        new = node.args["axis"] % node.ndim
        return None if axis == new else [axis - (axis > new)] * len(node.inputs)
    if name in REARRANGEMENTS:
        for candidate in (i for i, n in enumerate(first.shape) if n == node.shape[axis]):
            entries = np.arange(node.shape[axis])
            if (moved(node, candidate, entries) == _along(entries, axis, node.ndim)).all():
                return [candidate]
    return None


def moved(node: Tensor, axis: int, labels: Array) -> Array:
    """Where a rearrangement sends labels that lie along an axis of its input."""
    assert node.op is not None
    x = node.inputs[0]
    painted = np.broadcast_to(_along(labels.astype(np.int32), axis, x.ndim), x.shape)
    return np.asarray(node.op.forward(painted, **node.args))


def output_axis(node: Tensor, slot: int, time: TimeAxis) -> TimeAxis | None:
    """The output's time axis, given one input's; None if the op mixes the steps."""
    if op_name(node) not in ("reshape", "transpose", "getitem"):
        for axis in range(node.ndim):
            if (axes := input_axes(node, axis)) and axes[slot] == time.axis:
                return time.on(axis)
        return None
    painted = moved(node, time.axis, time.labels)
    for axis in range(node.ndim if node.size else 0):
        labels = np.moveaxis(painted, axis, -1)[(0,) * (node.ndim - 1)]
        if np.ptp(labels) and (painted == _along(labels, axis, node.ndim)).all():
            # Taking each sequence's last output also gives labels, but along the batch.
            kept = not is_lookup(node) or np.array_equal(labels, time.labels)
            return TimeAxis(time.loop, axis, labels.copy()) if kept else None
    return None


def _along(labels: Array, axis: int, ndim: int) -> Array:
    return labels.reshape((-1,) + (1,) * (ndim - axis - 1))
