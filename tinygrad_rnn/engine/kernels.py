"""Forward functions that NumPy lacks, or that need care to be stable or quick. No derivatives."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from .storage import Array

_NEVER_REPEATS = {int, np.intp, slice, type(...), type(None)}  # kinds of index
_ONE, _SATURATED = np.array(1, np.float32), np.array(40, np.float32)
_ONES: dict[str, Array] = {kind: np.ones(1024, kind) for kind in "fd"}


def sigmoid(x: Array) -> Any:
    odds = np.exp(np.minimum(x, _SATURATED))  # past 40 the result is 1, and exp could overflow
    return odds / (odds + _ONE)


def relu(x: Array) -> Any:
    return np.maximum(x, 0)


def softplus(x: Any) -> Any:
    return np.maximum(x, 0) + np.log1p(np.exp(-1.0 * np.abs(x)))  # so exp cannot overflow


@np.errstate(all="ignore")
def gap(a: Any, b: Any) -> Any:
    return np.where(a == b, 0, a - b)


def normal_cdf(x: Array) -> Any:
    if np.result_type(x) != np.float32:
        twice = np.vectorize(math.erfc, otypes=[np.float64])(x / -math.sqrt(2))
        return (twice / 2).astype(np.result_type(x, 1.0))
    # Abramowitz and Stegun 26.2.17 is as exact as float32, and far quicker than a Python loop.
    t = 1 / (1 + 0.2316419 * np.abs(x))
    series = 0 * t
    for coefficient in (1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.31938153):
        series = (series + coefficient) * t
    tail = np.exp(-0.5 * x * x) * series / math.sqrt(math.tau)
    return np.where(x < 0, tail, 1 - tail)


def sum(x: Any, axis: Any, keepdims: bool) -> Any:
    """x.sum. NumPy is slow to add along short rows, or down them; a product with ones is not."""
    if axis is not None and type(x) is ndarray and x.ndim > 1 and x.dtype.char in "fd":
        if axis in (-1, (x.ndim - 1,)) and x.shape[-1] <= 1024 and x.flags.c_contiguous:
            total = rows(x).dot(_ONES[x.dtype.char][: x.shape[-1]])
            return total.reshape(x.shape[:-1] + (1,) * keepdims)
        if axis == tuple(range(x.ndim - 1)) and not keepdims and x.size > 2048:
            return np.ones(x.size // x.shape[-1], x.dtype) @ rows(x)
    return x.sum(axis, keepdims=keepdims)


def mean(x: Array, axis: Any, keepdims: bool) -> Any:
    """np.mean without its several microseconds of preparation."""
    total = sum(x, axis, keepdims)
    return total / (x.size // (total.size or 1))


@np.errstate(all="ignore")
def norm(x: Array) -> float:
    """The Euclidean norm, safe for numbers whose squares would overflow or vanish."""
    if 1e-15 < (result := math.sqrt(np.vdot(x, x))) < math.inf:
        return result
    return float(norm_along(np.asarray(x, float), axis=None, keepdims=False))


@np.errstate(all="ignore")
def norm_along(x: Any, axis: Any, keepdims: bool) -> Any:
    """Euclidean norms. Dividing by the largest entry first keeps the squares in range."""
    if not x.size:
        return x.sum(axis, keepdims=keepdims)
    top = np.abs(x).max(axis, keepdims=True)
    top = np.where((top > 0) & (top < math.inf), top, 1)
    lengths = np.sqrt(sum(np.square(x / top), axis, keepdims))
    return lengths * top.reshape(lengths.shape)


@np.errstate(all="ignore")
def logsumexp(x: Any, axis: Any, keepdims: bool) -> Any:
    """log Σ eˣ = m + log Σ eˣ⁻ᵐ, and with m the largest entry, exp cannot overflow."""
    if not x.size:
        return np.log(x.sum(axis, keepdims=keepdims))
    top = x.max(axis, keepdims=True)
    top = np.where(np.abs(top) < math.inf, top, 0)
    rest = np.log(sum(np.exp(x - top), axis, keepdims))
    return rest + top.reshape(rest.shape)


def broadcast_to(x: Any, shape: tuple[int, ...]) -> Any:
    """np.broadcast_to. For a small array, a real copy is quicker to make and to use."""
    if type(x) is ndarray and math.prod(shape) <= 8192:
        copies = np.empty(shape, x.dtype)
        copies[...] = x
        return copies
    return np.broadcast_to(x, shape)


def _shifted(x: Array, axis: Any) -> Any:
    """Softmax ignores a shift, and exp cannot overflow once the largest entry is 0."""
    x = x if x.dtype.kind == "f" else x.astype(np.float64)
    return np.asarray(x - x.max(axis, keepdims=True, initial=-np.inf))


def softmax(x: Array, axis: Any) -> Any:
    weights = _shifted(x, axis)
    np.exp(weights, out=weights)
    weights /= sum(weights, axis, keepdims=True)
    return weights


def log_softmax(x: Array, axis: Any) -> Any:
    shifted = _shifted(x, axis)
    if shifted.size:
        shifted -= np.log(sum(np.exp(shifted), axis, keepdims=True))
    return shifted


def rows(x: Any) -> Any:
    """A batch of matrices as one tall matrix."""
    return x if x.ndim == 2 else x.reshape((math.prod(x.shape[:-1]), x.shape[-1]))


def matmul(a: Any, b: Any) -> Any:
    """a @ b by the quickest route. NumPy's own would multiply a batch by W item by item."""
    if type(a) is type(b) is ndarray and b.ndim == 2:
        if a.ndim > 2:
            return (rows(a) @ b).reshape((*a.shape[:-1], b.shape[1]))
        if a.ndim and a.size < 2048:  # `dot` starts sooner, but clears its output first
            return a.dot(b)
    return np.matmul(a, b)


def scatter(*patches: Array, indices: Sequence[Any], shape: tuple[int, ...]) -> Array:
    """Zeros, with each patch added at its index. An entry picked twice gets both."""
    total = np.zeros(shape, np.result_type(*{patch.dtype for patch in patches}))
    for patch, index in zip(patches, indices, strict=True):
        if _NEVER_REPEATS.issuperset(map(type, index if type(index) is tuple else (index,))):
            total[index] += patch
        elif isinstance(index, np.ndarray) and index.dtype.kind in "iu":
            # Rows of a table, as in an embedding. `add.at` is quick only on flat arrays.
            width = math.prod(shape[1:])
            cells = index.astype(np.intp).reshape(-1, 1) * width + np.arange(width)
            np.add.at(total.reshape(-1), cells.reshape(-1), patch.reshape(-1))
        else:
            np.add.at(total, index, patch)
    return total


def diagonal_index(shape: tuple[int, ...], k: int) -> tuple[Array, Array]:
    """The rows and the columns of diagonal k of a matrix."""
    rows = np.arange(max(0, -k), min(shape[0], shape[1] - k))
    return rows, rows + k


def add_along_axis(values: Array, indices: Array, axis: int, size: int) -> Array:
    """Zeros, with `size` entries along `axis`, and each value added where its index points."""
    index: list[Any] = list(np.indices(values.shape, sparse=True))
    index[axis] = indices
    shape = (*values.shape[:axis], size, *values.shape[axis + 1 :])
    return scatter(values, indices=[tuple(index)], shape=shape)


def dropout_mask(x: Array, rate: float, rng: Any) -> Any:
    """0 with probability `rate`, and otherwise the factor that keeps the mean unchanged."""
    return (rng.random(x.shape, dtype=np.float32) >= rate) * x.dtype.type(1 / (1 - rate))
