"""Ops written in simpler ops, for a compiler that cannot follow their forward functions.

Each takes tensors and gives the op's value. None is differentiated: the op's own rule is used.
"""

import math
from typing import Any

import numpy as np

from . import kernels


def identity(x: Any) -> Any:
    return x


def clip(x: Any, low: Any, high: Any) -> Any:
    return np.minimum(np.maximum(x, low), high)


def mean(x: Any, axis: Any, keepdims: bool) -> Any:
    total = x.sum(axis, keepdims=keepdims)
    return total / (x.size // total.size)


def softmax(x: Any, axis: Any) -> Any:
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights * (1 / weights.sum(axis, keepdims=True))


def log_softmax(x: Any, axis: Any) -> Any:
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def cumsum(x: Any, axis: int) -> Any:
    """After each round, an entry holds the sum of twice as many entries up to it."""
    x, span = x + 0 if x.dtype == bool else x, 1  # truth values are counted
    while span < x.shape[axis]:
        later = _cut(x, axis, span, None) + _cut(x, axis, None, -span)
        x, span = np.concatenate([_cut(x, axis, None, span), later], axis), 2 * span
    return x


def flip(x: Any, axis: tuple[int, ...]) -> Any:
    return x[tuple(slice(None, None, -1 if i in axis else None) for i in range(x.ndim))]


def roll(x: Any, shift: int, axis: int) -> Any:
    start = -shift % x.shape[axis]
    return (
        np.concatenate([_cut(x, axis, start, None), _cut(x, axis, 0, start)], axis) if start else x
    )


def pad(x: Any, widths: tuple[tuple[int, int], ...], mode: Any, fill: float) -> Any:
    for axis, ends in enumerate(widths):
        if any(ends) and mode == "constant":
            shapes = [(*x.shape[:axis], n, *x.shape[axis + 1 :]) for n in ends]
            before, after = (np.full(shape, fill, x.dtype) for shape in shapes)
            x = np.concatenate([part for part in (before, x, after) if part.size], axis)
        elif any(ends):
            x = x[(slice(None),) * axis + (np.pad(np.arange(x.shape[axis]), ends, mode),)]
    return x


def tril(x: Any, k: int) -> Any:
    return np.where(np.tril(np.ones(x.shape[-2:], bool), k), x, 0)


def triu(x: Any, k: int) -> Any:
    return np.where(np.triu(np.ones(x.shape[-2:], bool), k), x, 0)


def diag(x: Any, k: int) -> Any:
    if x.ndim == 2:
        return x[kernels.diagonal_index(x.shape, k)]
    x = pad(x, ((0, abs(k)),), "constant", 0)
    return np.where(np.eye(len(x), k=k, dtype=bool), x[:, None] if k > 0 else x, 0)


def take_along_axis(x: Any, indices: Any, axis: int) -> Any:
    """Compiled code cannot raise, so an index that is out of range gives NaN."""
    size = x.shape[axis]
    taken = np.where(_one_hot(indices, axis, size), np.expand_dims(x, axis), 0).sum(axis + 1)
    return np.where((indices >= -size) & (indices < size), taken, math.nan)


def add_along_axis(values: Any, indices: Any, axis: int, size: int) -> Any:
    return np.where(_one_hot(indices, axis, size), np.expand_dims(values, axis + 1), 0).sum(axis)


def _one_hot(indices: Any, axis: int, size: int) -> Any:
    """A new axis after `axis`, true at each index. Negative ones count from the end."""
    places = np.arange(size).reshape((size,) + (1,) * (indices.ndim - axis - 1))
    indices = np.expand_dims(indices, axis + 1)
    return (indices == places) | (indices == places - size)


def _cut(x: Any, axis: int, start: int | None, stop: int | None) -> Any:
    return x[(slice(None),) * axis + (slice(start, stop),)]
