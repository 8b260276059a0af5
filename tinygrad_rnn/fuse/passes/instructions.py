"""Ops that the compiler has no instruction for, written in those it has. No derivatives."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.tensor import Op, Tensor
from ...engine import functions, kernels, ops
from ..trace.graph import Traced


def _word(name: str, inputs: int = 1) -> Op:
    """A function that generated code can call, although the engine has no op for it."""
    return Op(name, getattr(np, name, np.asarray), *(None,) * inputs)


_MORE = "log1p expm1 floor ceil rint trunc tan sinh cosh arcsin arccos arctan arcsinh arctanh erfc"
WORDS = {name: _word(name) for name in _MORE.split()} | {"logaddexp": _word("logaddexp", 2)}

_NUMPY: dict[Any, Callable[..., Tensor]] = {
    **{op.forward: op for op in WORDS.values() if isinstance(op.forward, np.ufunc)},
    np.reciprocal: lambda x: 1 / x,
    np.exp2: lambda x: ops.exp(x * math.log(2)),
    np.log2: lambda x: ops.log(x) / math.log(2),
    np.log10: lambda x: ops.log(x) / math.log(10),
    np.fabs: ops.abs,
    np.heaviside: lambda x, at_zero: ops.where(x == 0, at_zero, ops.relu(ops.sign(x))),
    np.logical_and: lambda a, b: (a != 0) & (b != 0),
    np.logical_or: lambda a, b: (a != 0) | (b != 0),
    np.logical_not: lambda x: x == 0,
    np.isnan: lambda x: x != x,
    np.isinf: lambda x: ops.abs(x) == math.inf,
    np.isfinite: lambda x: ops.abs(x) < math.inf,
    np.round: lambda x, decimals=0: WORDS["rint"](x * 10.0**decimals) / 10.0**decimals,
    np.copy: lambda x: x,
}


class Symbol(Traced):
    """A tensor that also takes the NumPy functions that users write their own ops with."""

    __slots__ = ()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **args: Any) -> Any:
        if ufunc in _NUMPY and method == "__call__" and not args:
            return _NUMPY[ufunc](*inputs)
        return super().__array_ufunc__(ufunc, method, *inputs, **args)

    def __array_function__(self, function: Any, types: Any, inputs: Any, args: Any) -> Any:
        if function in _NUMPY:
            return _NUMPY[function](*inputs, **args)
        return super().__array_function__(function, types, inputs, args)

    def copy(self) -> Tensor:
        return self

    def round(self, decimals: int = 0) -> Tensor:
        return _NUMPY[np.round](self, decimals)


def _mean(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    total = functions.sum(x, axis, keepdims)
    return ops.divide(total, x.size // total.size)


def _softmax(x: Tensor, axis: Any) -> Tensor:
    weights = ops.exp(x - x.max(axis, keepdims=True))
    return ops.multiply(weights, 1 / weights.sum(axis, keepdims=True))


def _log_softmax(x: Tensor, axis: Any) -> Tensor:
    shifted = x - x.max(axis, keepdims=True)
    return ops.subtract(shifted, ops.log(ops.exp(shifted).sum(axis, keepdims=True)))


def _normal_cdf(x: Any) -> Any:
    return kernels.normal_cdf(x) if x.dtype == np.float32 else WORDS["erfc"](x / -math.sqrt(2)) / 2


def _power(x: Any, n: Any) -> Any:
    """Small whole and half powers by multiplying. None leaves the rest to the C library."""
    if isinstance(n, Tensor) or abs(n) > 8 or n * 2 != round(n * 2):
        return None
    if n <= 0:
        return 1 / _power(x, -n) if n else np.ones(x.shape, x.dtype)
    if n <= 1:
        return x if n == 1 else ops.sqrt(x)
    if n % 1:  # as in C, −∞ to such a power is ∞
        return ops.where(x == -math.inf, math.inf, ops.sqrt(x) * _power(x, n - 0.5))
    return _power(x, n - 1) * x


EXPANSIONS: dict[Op, Callable[..., Any]] = {
    ops.mean: _mean,
    ops.softmax: _softmax,
    ops.log_softmax: _log_softmax,
    ops.normal_cdf: _normal_cdf,
    ops.power: _power,
    ops.clip: lambda x, low, high: ops.minimum(ops.maximum(x, low), high),
    ops.stop_gradient: lambda x: x,
}
