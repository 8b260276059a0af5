"""Functions that work along an axis. `axis=None` is all axes; `keepdims` leaves each as size 1."""

import math
from typing import Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import ArrayLike

from ...core.tensor import Tensor, as_tensor
from .. import errors, ops
from .elementwise import as_floating
from .shapes import Axis, ravel, squeeze


def sum(x: ArrayLike, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """The sum along `axis`, or of all entries. With `keepdims`, the axis stays, with size 1."""
    return ops.sum.apply((as_tensor(x),), {"axis": axis, "keepdims": keepdims})


def mean(x: ArrayLike, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """The mean along `axis`, or of all entries."""
    return ops.mean.apply((as_tensor(x),), {"axis": axis, "keepdims": keepdims})


def max(x: ArrayLike, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """The largest entry along `axis`, or of all. Tied entries share the gradient equally."""
    return ops.max(x, axis=axis, keepdims=keepdims)


def min(x: ArrayLike, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """The smallest entry along `axis`, or of all. Tied entries share the gradient equally."""
    return ops.min(x, axis=axis, keepdims=keepdims)


def var(x: ArrayLike, axis: Axis = None, *, ddof: int = 0, keepdims: bool = False) -> Tensor:
    """The variance along `axis`: Σ (x − mean)² / (n − ddof)."""
    centred = ops.subtract(x, mean(x, axis, keepdims=True))
    squares = sum(centred * centred, axis, keepdims)
    return squares / (centred.size // (squares.size or 1) - ddof)


def std(x: ArrayLike, axis: Axis = None, *, ddof: int = 0, keepdims: bool = False) -> Tensor:
    """The standard deviation along `axis`: the square root of `var`."""
    variance = var(x, axis, ddof=ddof, keepdims=keepdims)
    return ops.where(variance == 0, 0, ops.sqrt(variance))  # equal numbers are a kink, as in abs


def softmax(x: ArrayLike, axis: Axis = -1) -> Tensor:
    """eˣ / Σ eˣ along `axis`: scores as positive weights that sum to 1."""
    return ops.softmax(x, axis=axis)


def log_softmax(x: ArrayLike, axis: Axis = -1) -> Tensor:
    """The logarithm of `softmax`, finite even where the softmax would round to 0."""
    return ops.log_softmax(x, axis=axis)


def logsumexp(
    x: ArrayLike, axis: Axis = None, b: ArrayLike | None = None, keepdims: bool = False
) -> Tensor:
    """log Σ eˣ along `axis`, with no overflow. With weights `b`, it is log Σ b·eˣ."""
    x = as_floating(x)
    if b is None:
        return ops.logsumexp(x, axis=axis, keepdims=keepdims)
    if isinstance(b, bool):
        raise TypeError(f"logsumexp's third argument is the weights b. Write keepdims={b}.")
    b = b if type(b) in (int, float) else as_tensor(b)
    top = ops.stop_gradient(max(ops.where(ops.not_equal(b, 0), x, -math.inf), axis, True))
    top = ops.where(abs(top) < math.inf, top, 0)
    # An entry of weight 0 may lie far above the others, and 0·∞ would spoil the sum.
    ceiling = ops.where(ops.equal(b, 0), np.floor(np.log(np.finfo(x.dtype).max)), math.inf)
    total = ops.log(sum(b * ops.exp(ops.minimum(x - top, ceiling)), axis, keepdims=True)) + top
    return total if keepdims else squeeze(total, axis)


def cumsum(x: ArrayLike, axis: int | None = None) -> Tensor:
    """Running sums along `axis`, or along all entries in one row."""
    x = ravel(x) if axis is None else as_tensor(x)
    return ops.cumsum(x, axis=normalize_axis_index(axis or 0, x.ndim))


def norm(
    x: ArrayLike,
    ord: float | Literal["fro"] | None = None,
    axis: Axis = None,
    keepdims: bool = False,
) -> Tensor:
    """The length √Σ x² along `axis`, or of all entries, as `np.linalg.norm`. The slope at 0 is 0.

    Along one axis, `ord=p` gives (Σ |x|ᵖ)^(1/p). Along two, `ord` may be "fro", ±1 or ±∞.
    """
    x = as_floating(x)
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    if ord is None or (ord, len(axes)) in ((2, 1), ("fro", 2)):
        return ops.norm(x, axis=axis, keepdims=keepdims)
    if len(axes) == 1 and not isinstance(ord, str):
        lengths = _vector_norm(abs(x), ord, axes[0])
    elif len(axes) == 2 and ord in (1, -1, math.inf, -math.inf) and not isinstance(ord, str):
        summed, compared = axes if abs(ord) == 1 else axes[::-1]
        lengths = (max if ord > 0 else min)(sum(abs(x), summed, True), compared, True)
    else:
        raise errors.CannotRecord(f"norm with ord={ord!r} along {len(axes)} axes")
    return lengths if keepdims else squeeze(lengths, axes)


def _vector_norm(sizes: Tensor, p: float, axis: int) -> Tensor:
    if p in (0, 1):
        return sum(sizes if p else ops.sign(sizes), axis, keepdims=True)
    top = (max if p > 0 else min)(sizes, axis, keepdims=True)
    if math.isinf(p):
        return top
    # Dividing by the entry that counts most keeps the powers in range. It cancels, so is constant.
    scale = ops.stop_gradient(ops.where((top > 0) & (top < math.inf), top, 1))
    return ops.where(top == 0, 0, scale * sum((sizes / scale) ** p, axis, True) ** (1 / p))
