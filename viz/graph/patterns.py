"""What pictures ask about an op. No other file of viz/ tells one op from another.

What holds for a class of ops is read from the declaration. The rest is about particular built-in
ops, as a running total is about `add`, and an op of a user's is never one of those.
"""

from collections.abc import Callable, Container, Hashable
from typing import Any

import numpy as np

from tinygrad_rnn.core.tensor import Kind, Op, Tensor
from tinygrad_rnn.engine import ops

OpTest = Callable[[Op | None], bool]  # None stands for a leaf


def _of_kind(kind: Kind) -> OpTest:
    return lambda op: op is not None and op.kind == kind


def _one_of(*these: Op) -> OpTest:
    return frozenset(these).__contains__


is_product = _of_kind("product")
is_reduction = _of_kind("reduction")
is_rearrangement = _of_kind("rearrangement")

adds = _one_of(ops.add)
subtracts = _one_of(ops.subtract)
multiplies = _one_of(ops.multiply)
scales = _one_of(ops.multiply, ops.divide, ops.negative)
sums = _one_of(ops.sum)
sums_or_averages = _one_of(ops.sum, ops.mean)
makes_total = _one_of(ops.add, ops.divide, ops.multiply, ops.stack, ops.sum, ops.mean)  # of losses
is_power = _one_of(ops.power)
gives_log_probabilities = _one_of(ops.log_softmax)
is_gate = _one_of(ops.sigmoid)
squashes = _one_of(ops.sigmoid, ops.tanh)

# A view is only another way to look at a tensor, so a picture may see through it. Other
# rearrangements, such as roll and tril, are part of a model's equations.
is_view = _one_of(ops.reshape, ops.transpose, ops.getitem, ops.astype)
reshapes = _one_of(ops.reshape, ops.transpose)
transposes = _one_of(ops.transpose)
indexes = _one_of(ops.getitem)
casts = _one_of(ops.astype)
broadcasts = _one_of(ops.broadcast_to)
changes_no_number = _one_of(ops.astype, ops.reshape, ops.broadcast_to)
concatenates = _one_of(ops.concatenate)
joins = _one_of(ops.concatenate, ops.stack)
masks = _one_of(ops.where)
stops_gradient = _one_of(ops.stop_gradient)


def signature(node: Tensor, shared: Container[Tensor] | None = None) -> Hashable:
    """What a node has in common with its counterparts in other steps: its op and its weights.

    The weights are its parameters, or only those that are `shared`.
    """
    weights = [x for x in node.inputs if (x.is_parameter if shared is None else x in shared)]
    return node.op, *map(id, weights)


def hides_steps(op: Op | None) -> bool:
    return op is not None and bool(op.hides_steps)


def named_axes(node: Tensor) -> tuple[int, ...] | None:
    """The axes that the op was told to work along, counted from 0; None if it was not told."""
    if (named := node.args.get("axis", "")) is None:
        return tuple(range(node.inputs[0].ndim))
    axes = named if isinstance(named, (tuple, list)) else [named]
    if not all(isinstance(i, (int, np.integer)) for i in axes):
        return None
    return tuple(sorted(int(i) % max(node.ndim, node.inputs[0].ndim, 1) for i in axes))


def index_parts(index: Any) -> tuple[Any, ...]:
    return index if isinstance(index, tuple) else (index,)


def is_lookup(node: Tensor) -> bool:
    """Whether the node indexes by arrays, as an embedding does, and not only by slices."""
    parts = index_parts(node.args["index"]) if indexes(node.op) else ()
    return any(isinstance(part, (np.ndarray, list)) for part in parts)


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


def only_changes_axes(node: Tensor) -> bool:
    """Whether the node is `v[:, None]`, `y[..., 0]` of a column or the like: the same entries."""
    if not (indexes(node.op) or node.op is ops.reshape) or is_lookup(node):
        return False
    before, after = ([n for n in x.shape if n != 1] for x in (node.inputs[0], node))
    slices = [x for x in index_parts(node.args.get("index")) if isinstance(x, slice)]
    return before == after and all(x.step in (None, 1) for x in slices)


def is_raw(x: Tensor) -> bool:
    """Whether x is data as it was given, at most cut up, cast or masked."""
    while x.requires_grad and x.op is not None and not is_lookup(x):
        if not (is_view(x.op) or masks(x.op)):
            return False
        x = x.inputs[masks(x.op)]
    return not x.requires_grad or (x.op is None and not x.is_parameter)
