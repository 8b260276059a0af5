"""The op of one piece. For one step of a whole sequence, that is the op without its time axis."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from tinygrad_rnn.core.tensor import Array, Op
from tinygrad_rnn.engine import ops
from tinygrad_rnn.engine.axes import along

from ..graph import patterns
from ..graph.pieces import Piece, Use
from ..graph.slices import moves_steps


class Operation(NamedTuple):
    """`op(*inputs, **args)` gives `out`: the piece's value, but for axes of size 1."""

    op: Op
    args: Mapping[str, Any]
    out: Array
    inputs: list[Any]
    uses: list[list[Use]]  # for each input: one use, or one for each step of a sequence


def seen(use: Use) -> Any:
    """The numbers that a use read."""
    whole = use.node.saved[use.slot + 1] if use.node.saved else use.node.value
    return use.part[0].take(whole, use.part[1]) if use.part else whole


def is_total(piece: Piece) -> bool:
    """Whether a piece stands for several adds, as the total of each step's loss does."""
    return patterns.adds(piece.op) and any(use.node is not piece.tensor for use in piece.uses)


def is_random(piece: Piece) -> bool:
    return piece.op is ops.dropout_mask


def sends_gradient(piece: Piece, use: Use) -> bool:
    if use.is_cut or not use.source.tensor.requires_grad:
        return False
    op = use.node.op
    return piece.op is None or (op is not None and bool(op.joint or op.rules[use.slot]))


def operation(piece: Piece) -> Operation:
    node, out, first = piece.tensor, piece.value, piece.uses[0]
    if piece.op is None or _only_moves(piece):  # a gathered sequence, a cut or a stack
        value = out if piece.gathers else seen(first)
        return Operation(ops.reshape, {"shape": out.shape}, out, [value], [piece.uses])
    if patterns.indexes(piece.op) and len(piece.uses) == 1 and (piece.part or first.part):
        index = _step_index(piece)
        return Operation(piece.op, {"index": index}, seen(first)[index], [seen(first)], [[first]])
    if not piece.part:
        slots = [[use for use in piece.uses if use.slot == i] for i in range(len(node.inputs))]
        return Operation(piece.op, node.args, out, list(node.saved[1:]), slots)
    inputs, slots = [seen(use) for use in piece.uses], [[use] for use in piece.uses]
    if out.ndim < node.ndim and _needs_time_axis(piece):
        pairs = zip(inputs, piece.uses, strict=True)
        inputs = [np.expand_dims(x, use.part[0].axis) if use.part else x for x, use in pairs]
        out = np.expand_dims(out, piece.part[0].axis)
        return Operation(piece.op, node.args, out, inputs, slots)
    return Operation(piece.op, _step_arguments(piece), out, inputs, slots)


def _only_moves(piece: Piece) -> bool:
    if not piece.part or len(piece.uses) > 1:
        return False
    return patterns.joins(piece.op) or moves_steps(piece.tensor, piece.part[0].axis)


def _needs_time_axis(piece: Piece) -> bool:
    """Whether what the steps share lines up with a sequence's axes, as c[:, None] does in H + c."""
    assert piece.part and piece.op
    node = piece.tensor
    if not piece.op.kind or "subscripts" in node.args:
        return False
    after_time = 2 if patterns.is_product(piece.op) else node.ndim - 1 - piece.part[0].axis
    shared = (use for use in piece.uses if not use.part)
    return any(np.ndim(seen(use)) > after_time for use in shared)


def _step_arguments(piece: Piece) -> Mapping[str, Any]:
    node, read = piece.tensor, piece.uses[0].part
    if patterns.transposes(node.op) and read and piece.value.ndim < node.ndim:
        time = read[0].axis
        return {"axes": tuple(i - (i > time) for i in node.args["axes"] if i != time)}
    if patterns.changes_no_number(node.op) and "shape" in node.args:
        return {"shape": piece.value.shape}
    return (node if piece.alone is None else piece.alone).args


def _step_index(piece: Piece) -> Any:
    """The index that takes a piece out of the one step that it reads, or out of a whole table."""
    node, read = piece.tensor, piece.uses[0].part
    x, index = node.saved[1], node.args["index"]
    if read is None and isinstance(index, np.ndarray) and index.dtype.kind in "iu":
        return piece.of(index)
    drops_time = read is not None and len(read[0].entries[read[1]]) == 1
    if read and drops_time:
        with suppress(IndexError, ValueError):  # arrays of ids may reach across the time axis
            rest = _without_axis(patterns.index_parts(index), x.ndim, read[0].axis)
            if np.asarray(seen(piece.uses[0])[rest]).tobytes() == piece.value.tobytes():
                return rest
    # Failing that, each entry's position along each axis. A step's rows count from its first.
    ranges = [np.arange(n) for n in x.shape]
    if read:
        ranges[read[0].axis] = np.cumsum(read[0].labels == read[1]) - 1
    axes = [i for i in range(x.ndim) if not (read and drops_time and i == read[0].axis)]
    return tuple(
        piece.of(np.broadcast_to(along(ranges[i], i, x.ndim), x.shape)[index]) for i in axes
    )


def _without_axis(parts: tuple[Any, ...], ndim: int, axis: int) -> tuple[Any, ...]:
    """An index without the part that it has for this axis, if it has one."""
    real = [i for i, part in enumerate(parts) if part is not None and part is not ...]
    dots = next((i for i, part in enumerate(parts) if part is ...), len(parts))
    axes = {i: n + (ndim - len(real)) * (i > dots) for n, i in enumerate(real)}
    return tuple(part for i, part in enumerate(parts) if axes.get(i) != axis)
