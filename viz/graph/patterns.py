"""What pictures ask about an op. No other file of viz/ tells one op from another.

What holds for a class of ops is read from the declaration. The rest is about particular built-in
ops, as a running total is about `add`, and an op of a user's is never one of those.
"""

from typing import Any

import numpy as np

from tinygrad_rnn.core.tensor import Op, Tensor
from tinygrad_rnn.engine import ops

# Classes of ops. None stands for a leaf.


def is_product(op: Op | None) -> bool:
    return op is not None and op.kind == "product"


def is_reduction(op: Op | None) -> bool:
    return op is not None and op.kind == "reduction"


def is_rearrangement(op: Op | None) -> bool:
    return op is not None and op.kind == "rearrangement"


def hides_steps(op: Op | None) -> bool:
    return op is not None and bool(op.hides_steps)


def named_axes(node: Tensor) -> tuple[int, ...] | None:
    """The axes that the op was told to work along, counted from 0; None if it was not told."""
    named, rank = node.args.get("axis", ""), max(x.ndim for x in (node, *node.inputs))
    axes = np.arange(rank) if named is None else np.ravel(named)
    return tuple(sorted(i % (rank or 1) for i in axes.tolist())) if axes.dtype.kind == "i" else None


# Arithmetic


def adds(op: Op | None) -> bool:
    return op is ops.add


def subtracts(op: Op | None) -> bool:
    return op is ops.subtract


def multiplies(op: Op | None) -> bool:
    return op is ops.multiply


def scales(op: Op | None) -> bool:
    return op in (ops.multiply, ops.divide, ops.negative)


def sums(op: Op | None) -> bool:
    return op is ops.sum


def sums_or_averages(op: Op | None) -> bool:
    return op in (ops.sum, ops.mean)


def makes_total(op: Op | None) -> bool:
    """Whether an op can lie between the steps' losses and their total."""
    return op in (ops.add, ops.divide, ops.multiply, ops.stack, ops.sum, ops.mean)


def is_matmul(op: Op | None) -> bool:
    return op is ops.matmul


def is_power(op: Op | None) -> bool:
    return op is ops.power


def gives_log_probabilities(op: Op | None) -> bool:
    return op is ops.log_softmax


def is_exp(op: Op | None) -> bool:
    return op is ops.exp


def is_gate(op: Op | None) -> bool:
    return op is ops.sigmoid


def squashes(op: Op | None) -> bool:
    return op in (ops.sigmoid, ops.tanh)


# Handing numbers on


def is_view(op: Op | None) -> bool:
    """Whether an op is only another way to look at a tensor, which a picture may see through.

    Other rearrangements, such as roll and tril, are part of a model's equations.
    """
    return op in (ops.reshape, ops.transpose, ops.getitem, ops.astype)


def reshapes(op: Op | None) -> bool:
    return op in (ops.reshape, ops.transpose)


def transposes(op: Op | None) -> bool:
    return op is ops.transpose


def broadcasts(op: Op | None) -> bool:
    return op is ops.broadcast_to


def casts(op: Op | None) -> bool:
    return op is ops.astype


def changes_no_number(op: Op | None) -> bool:
    return op in (ops.astype, ops.reshape, ops.broadcast_to)


def concatenates(op: Op | None) -> bool:
    return op is ops.concatenate


def joins(op: Op | None) -> bool:
    return op in (ops.concatenate, ops.stack)


def masks(op: Op | None) -> bool:
    return op is ops.where


def stops_gradient(op: Op | None) -> bool:
    return op is ops.stop_gradient


def indexes(op: Op | None) -> bool:
    return op is ops.getitem


def index_parts(index: Any) -> tuple[Any, ...]:
    return index if isinstance(index, tuple) else (index,)


def is_lookup(node: Tensor) -> bool:
    """Whether the node indexes by arrays, as an embedding does, and not only by slices."""
    return indexes(node.op) and any(
        isinstance(part, (np.ndarray, list)) for part in index_parts(node.args["index"])
    )


def picked(node: Tensor) -> tuple[int, int] | None:
    """(axis, index) if the node is `x[:, t]` or the like: one whole entry of one axis."""
    if not indexes(node.op):
        return None
    parts, shape = index_parts(node.args["index"]), node.inputs[0].shape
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


def is_raw(x: Tensor) -> bool:
    """Whether x is data as it was given, at most cut up, cast or masked."""
    while x.requires_grad and x.op is not None and not is_lookup(x):
        if not (is_view(x.op) or masks(x.op)):
            return False
        x = x.inputs[masks(x.op)]
    return not x.requires_grad or (x.op is None and not x.is_parameter)
