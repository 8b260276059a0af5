"""Functions that treat each entry alone."""

import math

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ...core.tensor import Tensor, as_tensor
from .. import ops


def gelu(x: ArrayLike) -> Tensor:
    """x·Φ(x), with the exact normal distribution function Φ."""
    return ops.multiply(x, ops.normal_cdf(x))


def where(condition: ArrayLike, x: ArrayLike, y: ArrayLike) -> Tensor:
    """x where the condition is true, and y elsewhere. Only the chosen entry gets a gradient."""
    return ops.where.apply((condition, x, y))


def clip(
    x: ArrayLike,
    a_min: ArrayLike | None = None,
    a_max: ArrayLike | None = None,
    *,
    min: ArrayLike | None = None,
    max: ArrayLike | None = None,
) -> Tensor:
    """x, held between two bounds, of which either may be None. Beyond them its gradient is 0."""
    low = next(bound for bound in (a_min, min, -math.inf) if bound is not None)
    high = next(bound for bound in (a_max, max, math.inf) if bound is not None)
    return ops.clip(x, low, high)


def astype(x: ArrayLike, dtype: DTypeLike) -> Tensor:
    """x in another dtype. Only floating point carries a gradient."""
    if not isinstance(x, Tensor):
        return Tensor(x, dtype=dtype)
    if x.dtype == dtype:
        return x
    dtype = np.dtype(dtype)
    return ops.astype(x if dtype.kind == "f" else ops.stop_gradient(x), dtype=dtype)


def as_floating(x: ArrayLike) -> Tensor:
    """x, with whole numbers and truth values turned into float64."""
    x = as_tensor(x)
    return x if x.dtype.kind == "f" else astype(x, np.float64)
