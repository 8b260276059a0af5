"""NumPy's signatures for the ops that take static arguments, and functions made of other ops."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from . import ops
from .ops import Axis
from .tensor import Tensor, as_tensor


def sum(x: Any, axis: Axis = None, keepdims: bool = False) -> Tensor:
    return ops.sum.apply((as_tensor(x),), {"axis": axis, "keepdims": keepdims})


def mean(x: Any, axis: Axis = None, keepdims: bool = False) -> Tensor:
    return ops.mean.apply((as_tensor(x),), {"axis": axis, "keepdims": keepdims})


def max(x: Any, axis: Axis = None, keepdims: bool = False) -> Tensor:
    return ops.max(x, axis=axis, keepdims=keepdims)


def min(x: Any, axis: Axis = None, keepdims: bool = False) -> Tensor:
    return ops.min(x, axis=axis, keepdims=keepdims)


def var(x: Any, axis: Axis = None, *, ddof: int = 0, keepdims: bool = False) -> Tensor:
    centred = ops.subtract(x, mean(x, axis, keepdims=True))
    squares = sum(centred * centred, axis, keepdims)
    return squares / (centred.size // (squares.size or 1) - ddof)


def std(x: Any, axis: Axis = None, *, ddof: int = 0, keepdims: bool = False) -> Tensor:
    variance = var(x, axis, ddof=ddof, keepdims=keepdims)
    return ops.where(variance == 0, 0, ops.sqrt(variance))  # equal numbers are a kink, as in abs


def dot(a: Any, b: Any) -> Tensor:
    if np.ndim(b) > 2:
        raise TypeError("dot with a stack of matrices cannot record a gradient. Use `a @ b`.")
    return ops.matmul(a, b) if np.ndim(a) and np.ndim(b) else ops.multiply(a, b)


def outer(a: Any, b: Any) -> Tensor:
    return reshape(a, (-1, 1)) * ravel(b)


def softmax(x: Any, axis: Axis = -1) -> Tensor:
    return ops.softmax(x, axis=axis)


def log_softmax(x: Any, axis: Axis = -1) -> Tensor:
    return ops.log_softmax(x, axis=axis)


def gelu(x: Any) -> Tensor:
    """x·Φ(x), with the exact normal distribution function Φ."""
    return ops.multiply(x, ops.normal_cdf(x))


def clip(
    x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Tensor:
    low = next(bound for bound in (a_min, min, -math.inf) if bound is not None)
    high = next(bound for bound in (a_max, max, math.inf) if bound is not None)
    return ops.clip(x, low, high)


def concatenate(xs: Iterable[Any], axis: int | None = 0) -> Tensor:
    if axis is None:
        xs, axis = map(ravel, xs), 0
    return ops.concatenate.apply(tuple(xs), {"axis": axis})


def stack(xs: Iterable[Any], axis: int = 0) -> Tensor:
    return ops.stack(*xs, axis=axis)


def hstack(xs: Sequence[Any]) -> Tensor:
    return concatenate(xs, axis=1 if np.ndim(xs[0]) > 1 else None)


def vstack(xs: Sequence[Any]) -> Tensor:
    return concatenate([x if np.ndim(x) > 1 else reshape(x, (1, -1)) for x in xs])


def split(x: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """Slices of x, such as the four gates of one wide product."""
    x = as_tensor(x)
    ends = np.cumsum([part.shape[axis] for part in np.split(x.value, indices_or_sections, axis)])
    leading = (slice(None),) * (axis % x.ndim)
    return [x[(*leading, slice(start, end))] for start, end in pairwise([0, *ends.tolist()])]


def ravel(x: Any) -> Tensor:
    return reshape(x, -1)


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
