"""NumPy's signatures for the ops that take static arguments, and functions made of other ops."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from . import ops
from .ops import Axis
from .tensor import Tensor, as_tensor


def sum(x: Any, axis: Axis = None, keepdims: bool = False) -> Tensor:
    return ops.sum(x, axis=axis, keepdims=keepdims)


def mean(x: Any, axis: Axis = None, keepdims: bool = False) -> Tensor:
    return ops.mean(x, axis=axis, keepdims=keepdims)


def max(x: Any, axis: Axis = None, keepdims: bool = False) -> Tensor:
    return ops.max(x, axis=axis, keepdims=keepdims)


def min(x: Any, axis: Axis = None, keepdims: bool = False) -> Tensor:
    return ops.min(x, axis=axis, keepdims=keepdims)


def softmax(x: Any, axis: Axis = -1) -> Tensor:
    return ops.softmax(x, axis=axis)


def log_softmax(x: Any, axis: Axis = -1) -> Tensor:
    return ops.log_softmax(x, axis=axis)


def gelu(x: Any) -> Tensor:
    """x·Φ(x), with the exact normal distribution function Φ."""
    return ops.multiply(x, ops.normal_cdf(x))


def clip(x: Any, min: Any = None, max: Any = None) -> Tensor:
    return ops.clip(x, -math.inf if min is None else min, math.inf if max is None else max)


def concatenate(xs: Iterable[Any], axis: int | None = 0) -> Tensor:
    if axis is None:
        return ops.concatenate(*(reshape(x, -1) for x in xs), axis=0)
    return ops.concatenate(*xs, axis=axis)


def stack(xs: Iterable[Any], axis: int = 0) -> Tensor:
    return ops.stack(*xs, axis=axis)


def reshape(x: Any, shape: Any) -> Tensor:
    return ops.reshape(as_tensor(x), shape=shape)


def broadcast_to(x: Any, shape: Any) -> Tensor:
    return ops.broadcast_to(x, shape=shape)


def transpose(x: Any, axes: Any = None) -> Tensor:
    x = as_tensor(x)
    axes = range(x.ndim)[::-1] if axes is None else np.atleast_1d(axes).tolist()
    return ops.transpose(x, axes=tuple(axis + x.ndim if axis < 0 else axis for axis in axes))


def swapaxes(x: Any, axis1: int, axis2: int) -> Tensor:
    axes = list(range(np.ndim(x)))
    axes[axis1], axes[axis2] = axes[axis2], axes[axis1]
    return transpose(x, axes)


def expand_dims(x: Any, axis: int | tuple[int, ...]) -> Tensor:
    return reshape(x, np.expand_dims(as_tensor(x).value, axis).shape)


def squeeze(x: Any, axis: Axis = None) -> Tensor:
    return reshape(x, as_tensor(x).value.squeeze(axis).shape)


def astype(x: Any, dtype: DTypeLike) -> Tensor:
    """`x` in another dtype. Only floating point carries a gradient."""
    if not isinstance(x, Tensor):
        return Tensor(x, dtype=dtype)
    if x.dtype == dtype:
        return x
    dtype = np.dtype(dtype)
    return ops.astype(x if dtype.kind == "f" else ops.stop_gradient(x), dtype=dtype)
