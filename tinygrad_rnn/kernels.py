"""Forward functions that NumPy lacks, or that need care to be stable or quick. No derivatives."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .tensor import Array


@np.errstate(over="ignore")  # exp overflows to infinity, and 1/∞ is the right answer
def sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-1.0 * x))


def relu(x: Array) -> Any:
    return np.maximum(x, 0)


def normal_cdf(x: Array) -> Any:
    if np.result_type(x) != np.float32:
        twice = np.vectorize(math.erfc, otypes=[np.float64])(x / -math.sqrt(2))
        return (twice / 2).astype(np.result_type(x, 1.0))
    # Abramowitz and Stegun 26.2.17 is as exact as float32, and far quicker than a Python loop.
    t = 1 / (1 + 0.2316419 * np.abs(x))
    series = 0.31938153 + t * (
        -0.356563782 + t * (1.781477937 + t * (1.330274429 * t - 1.821255978))
    )
    tail = np.exp(-0.5 * x * x) * t * series / math.sqrt(math.tau)
    return np.where(x < 0, tail, 1 - tail)


def _shifted(x: Array, axis: Any) -> Any:
    """Softmax ignores a shift, and exp cannot overflow once the largest entry is 0."""
    x = x if x.dtype.kind == "f" else x.astype(np.float64)
    return x - x.max(axis, keepdims=True, initial=-np.inf)


def softmax(x: Array, axis: Any) -> Any:
    weights = np.exp(_shifted(x, axis))
    weights /= weights.sum(axis, keepdims=True)
    return weights


def log_softmax(x: Array, axis: Any) -> Any:
    shifted = _shifted(x, axis)
    if shifted.size:
        shifted -= np.log(np.exp(shifted).sum(axis, keepdims=True))
    return shifted


def rows(x: Any) -> Any:
    """A batch of matrices as one tall matrix."""
    return x if x.ndim == 2 else x.reshape((math.prod(x.shape[:-1]), x.shape[-1]))


def matmul(a: Any, b: Any) -> Any:
    """a @ b. NumPy would multiply a batch by one matrix item by item, which is slower."""
    if getattr(a, "ndim", 0) > 2 and getattr(b, "ndim", 0) == 2:
        return (rows(a) @ b).reshape((*a.shape[:-1], b.shape[1]))
    return np.matmul(a, b)


def scatter(*patches: Array, indices: Sequence[Any], shape: tuple[int, ...]) -> Array:
    """Zeros, with each patch added at its index. An entry picked twice gets both."""
    total = np.zeros(shape, np.result_type(*{patch.dtype for patch in patches}))
    for patch, index in zip(patches, indices, strict=True):
        parts = index if isinstance(index, tuple) else (index,)
        if all(isinstance(part, (int, slice)) or part is ... or part is None for part in parts):
            total[index] += patch
        elif isinstance(index, np.ndarray) and index.dtype.kind in "iu":
            # Rows of a table, as in an embedding. `add.at` is quick only on flat arrays.
            width = math.prod(shape[1:])
            cells = index.astype(np.intp).reshape(-1, 1) * width + np.arange(width)
            np.add.at(total.reshape(-1), cells.reshape(-1), patch.reshape(-1))
        else:
            np.add.at(total, index, patch)
    return total


def dropout_mask(x: Array, rate: float, rng: Any) -> Any:
    """0 with probability `rate`, and otherwise the factor that keeps the mean unchanged."""
    return (rng.random(x.shape, dtype=np.float32) >= rate) * x.dtype.type(1 / (1 - rate))
