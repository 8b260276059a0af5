"""The backward walk's bookkeeping: shaping shares of gradient, and adding some up in bulk.

Nothing here changes what is summed, so a first reading of the walk can skip this file.
"""

import functools
from collections import defaultdict
from typing import Any

import numpy as np

from . import errors, kernels, ops
from .ops import Patch
from .tensor import Tensor, as_tensor


def fit(share: Any, g: Any, node: Tensor, slot: int) -> Any:
    """Undo broadcasting and promotion: an entry that was copied collects from all its copies."""
    value = node.seen[slot + 1]
    if share is None:
        raise errors.rule_returned_none(node, slot)
    if type(share) is not type(g):
        share = as_tensor(share) if isinstance(g, Tensor) else as_tensor(share).value
    if (extra := share.ndim - value.ndim) > 0:
        share = kernels.sum(share, tuple(range(extra)), keepdims=False)
    if share.shape != value.shape:
        if (copied := _copied_axes(value.shape, share.shape)) is None:
            raise errors.rule_shape(share, value, node, slot)
        share = kernels.sum(share, copied, keepdims=True)
    if share.dtype != value.dtype:
        errors.require_floating(node.inputs[slot])
        share = share.astype(value.dtype)
    return share


@functools.lru_cache(maxsize=256)
def _copied_axes(before: tuple[int, ...], after: tuple[int, ...]) -> tuple[int, ...] | None:
    """The axes along which broadcasting makes one shape into the other, or None if it cannot."""
    if len(before) != len(after):
        return None
    axes = tuple(i for i, n in enumerate(before) if n != after[i])
    return axes if all(before[i] == 1 for i in axes) else None


class Bulk(defaultdict[Tensor, list[Any]]):
    """For each tensor, the shares that are cheaper to add up together than one by one.

    An entry is a Patch from indexing, or a pair (node, g) for a use of a weight in `… @ W` or
    `… + b`. Over all the steps, Σₜ xₜᵀ·gₜ is one product of their rows, so W's rule runs once.
    """

    def settle(self, x: Tensor, total: Any) -> Any:
        """`total`, which may be None, plus all that waits for x."""
        patches, uses, parts = [], defaultdict(list), []
        for entry in self.pop(x):
            if type(entry) is Patch:
                patches.append(entry)
            else:
                uses[entry[0].op, entry[1].ndim].append(entry)
        if patches:
            values, indices = zip(*patches, strict=True)
            scatter = ops.scatter if isinstance(values[0], Tensor) else kernels.scatter
            parts.append(scatter(*values, indices=indices, shape=x.shape))
        for (op, _), alike in uses.items():
            node, g = alike[0][0], _all_rows([g for _, g in alike])
            left = _all_rows([use.seen[1] for use, _ in alike]) if op is ops.matmul else None
            parts.append(fit(op.rules[1](g, None, left, node.seen[2]), g, node, 1))
        for part in parts:
            total = part if total is None else total + part
        if x.op and type(total) is np.ndarray:
            total.setflags(write=False)  # its rules will pass it on, but a leaf may keep its own
        return total


def is_plain_weight(node: Tensor) -> bool:
    """Whether a node is `… @ W` or `… + b`, with a matrix W or a vector b."""
    out, _, weight = node.seen
    if node.op is ops.matmul:
        return bool(weight.ndim == 2)
    return bool(weight.ndim == 1 and len(weight) == out.shape[-1])


def _all_rows(arrays: list[Any]) -> Any:
    rows = arrays if arrays[0].ndim == 2 else [kernels.rows(array) for array in arrays]
    return rows[0] if len(rows) == 1 else np.concatenate(rows)
