"""The compiler's instruction set: the ops that it turns into code itself.

Any other op, ours or a user's, is traced through its decomposition or its forward function until
only these are left. That gives values only. Every derivative comes from the op's own rules.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.tensor import Op, Tensor
from ...engine import ops
from ..trace.graph import Traced

# Functions that generated code can call, although the engine has no op for them.
_NAMES = "floor ceil rint trunc tan sinh cosh arcsin arccos arctan arcsinh arctanh erfc"
_EXTRA = {name: Op(name, getattr(np, name, np.asarray), None) for name in _NAMES.split()}

# fmt: off
# What generated code calls each op. Its truth values are the numbers 0 and 1.
ELEMENTWISE: dict[Op | None, str] = {
    op: op.name for op in (
        ops.add, ops.subtract, ops.multiply, ops.divide, ops.negative, ops.power, ops.sqrt,
        ops.exp, ops.expm1, ops.log, ops.log1p, ops.logaddexp, ops.sin, ops.cos, ops.tanh,
        ops.sigmoid, ops.relu, ops.sign, ops.maximum, ops.minimum, ops.where, ops.astype,
        ops.equal, ops.not_equal, ops.less, ops.less_equal, ops.greater, ops.greater_equal,
        ops.invert, *_EXTRA.values(),
    )
}
# fmt: on
ELEMENTWISE |= {ops.abs: "absolute", ops.bitwise_and: "multiply", ops.bitwise_or: "maximum"}
REDUCTIONS: dict[Op | None, str] = {ops.sum: "sum", ops.max: "max", ops.min: "min"}
VIEWS = {ops.getitem, ops.reshape, ops.transpose, ops.broadcast_to}
INSTRUCTIONS = {*ELEMENTWISE, *REDUCTIONS, *VIEWS}
INSTRUCTIONS |= {ops.matmul, ops.concatenate, ops.stack, ops.scatter}

_NUMPY: dict[Any, Callable[..., Any]] = {
    **{op.forward: op for op in _EXTRA.values() if isinstance(op.forward, np.ufunc)},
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
    np.round: lambda x, decimals=0: _EXTRA["rint"](x * 10.0**decimals) / 10.0**decimals,
    np.copy: lambda x: x,
    np.result_type: lambda *xs: np.result_type(*(getattr(x, "dtype", x) for x in xs)),
}


class Symbol(Traced):
    """A tensor that also takes the NumPy functions that ops are written with."""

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

    def round(self, decimals: int = 0) -> Any:
        return _NUMPY[np.round](self, decimals)


def _normal_cdf(x: Any) -> Any:
    """In float64 the forward function loops in Python over C's erfc, so call that directly."""
    return None if x.dtype == np.float32 else _EXTRA["erfc"](x / -math.sqrt(2)) / 2


def _power(x: Any, n: Any) -> Any:
    """Small whole and half powers by multiplying."""
    if isinstance(n, Tensor) or abs(n) > 8 or n * 2 != round(n * 2):
        return None
    if n <= 0:
        return 1 / _power(x, -n) if n else np.ones(x.shape, x.dtype)
    if n <= 1:
        return x if n == 1 else ops.sqrt(x)
    if n % 1:  # as in C, −∞ to such a power is ∞
        return ops.where(x == -math.inf, math.inf, ops.sqrt(x) * _power(x, n - 0.5))
    return _power(x, n - 1) * x


# Quicker instructions for special cases of an op. Each gives None in the general case.
SPECIAL_CASES: dict[Op, Callable[..., Any]] = {ops.normal_cdf: _normal_cdf, ops.power: _power}
