"""What an op's kind says about its axes: which ones it keeps apart, and which it mixes.

Pictures follow the time axis with this, and the compiler follows the batch axis.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from ..core.tensor import Array, Op
from .contraction import terms
from .storage import Shape

InputAxes = list[int | None]


class Node(Protocol):
    """A Tensor, or any other record of an op."""

    @property
    def op(self) -> Op | None: ...
    @property
    def shape(self) -> Shape: ...
    @property
    def inputs(self) -> Sequence[Node]: ...
    @property
    def args(self) -> Mapping[str, Any]: ...


def is_described(node: Node) -> bool:
    """Whether the op's kind settles its axes. One that works along `axis` must be given it."""
    kind = node.op and node.op.kind
    if kind == "rearrangement" and len(node.inputs) == 1:
        return True
    return kind in ("elementwise", "product") or (kind is not None and "axis" in node.args)


def input_axes(node: Node, axis: int) -> InputAxes | None:
    """For each input, the axis that lines up with this axis of the output, or None if every entry
    uses all of that input. None in place of the list if the op mixes entries along the axis, or
    does not say.
    """
    kind = node.op and node.op.kind
    if kind == "elementwise":
        return [_broadcast(node, axis, x, len(node.shape) - axis) for x in node.inputs]
    if kind == "product":
        return _through_product(node, axis)
    if kind and "axis" in node.args:
        return _beside_named_axes(node, axis)
    if kind == "rearrangement" and len(node.inputs) == 1:
        return _through_moves(node, axis)
    return None


def moved(node: Node, axis: int, labels: Array) -> Array:
    """Where a rearrangement sends labels that lie along an axis of its input.

    The labels are from 0. An entry that comes from no input, such as a border, gets −1.
    """
    assert node.op is not None
    shape, forward = node.inputs[0].shape, node.op.forward
    marks = np.broadcast_to(along(labels + 1.0, axis, len(shape)), shape)  # a border may hold ∞
    blank = forward(np.broadcast_to(0.0, shape), **node.args)
    return np.where(blank == 0, forward(marks, **node.args) - 1, -1).astype(np.int32)


def along(labels: Array, axis: int, ndim: int) -> Array:
    """A vector, shaped to broadcast along one axis."""
    return labels.reshape((-1,) + (1,) * (ndim - axis - 1))


def _broadcast(node: Node, axis: int, x: Node, from_end: int) -> int | None:
    own = len(x.shape) - from_end
    return own if own >= 0 and x.shape[own] == node.shape[axis] else None


def _through_product(node: Node, axis: int) -> InputAxes | None:
    if "subscripts" in node.args:
        *inputs, output = terms(node.args["subscripts"])
        return [term.index(output[axis]) if output[axis] in term else None for term in inputs]
    if len(node.inputs) != 2:
        return None
    a, b = node.inputs
    has_rows, has_columns = len(a.shape) > 1, len(b.shape) > 1
    stacked = len(node.shape) - has_rows - has_columns
    if axis < stacked:
        return [_broadcast(node, axis, x, stacked - axis + 2) for x in (a, b)]
    return [len(a.shape) - 2, None] if has_rows and axis == stacked else [None, len(b.shape) - 1]


def _beside_named_axes(node: Node, axis: int) -> InputAxes | None:
    """An op that takes `axis` works along it alone, and may remove it (sum) or add it (stack)."""
    before, after = max(len(x.shape) for x in node.inputs), len(node.shape)
    rank, named = max(before, after), node.args["axis"]
    mixed = set(range(rank)) if named is None else {i % rank for i in np.ravel(named).tolist()}
    kept = [i for i in range(rank) if i not in mixed]
    if after >= before and axis in mixed:
        return None
    own = kept[axis] if after < before else kept.index(axis) if after > before else axis
    return [_broadcast(node, axis, x, before - own) for x in node.inputs]


def _through_moves(node: Node, axis: int) -> InputAxes | None:
    entries = np.arange(node.shape[axis])
    for candidate in (i for i, n in enumerate(node.inputs[0].shape) if n == len(entries)):
        labels = moved(node, candidate, entries)
        if ((labels == along(entries, axis, len(node.shape))) | (labels < 0)).all():
            return [candidate]
    return None
