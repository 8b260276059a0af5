"""NumPy's own functions on tensors: each records its op, answers a plain question, or raises."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from . import functions, ops
from .tensor import Op, Tensor

_UFUNCS: dict[Any, Callable[..., Tensor]] = {
    **{op.forward: op for op in vars(ops).values() if isinstance(op, Op)},
    np.matmul: ops.matmul,
    np.square: lambda x: x * x,
    np.positive: lambda x: x,
}


def _dot(a: Any, b: Any) -> Tensor:
    if np.ndim(b) > 2:
        raise TypeError("np.dot with a stack of matrices cannot record a gradient. Use `a @ b`.")
    return ops.matmul(a, b) if np.ndim(a) and np.ndim(b) else ops.multiply(a, b)


_SAME_NAME = """sum mean max min clip concatenate stack reshape transpose swapaxes expand_dims
    squeeze broadcast_to"""
_FUNCTIONS: dict[Any, Callable[..., Tensor]] = {
    **{getattr(np, name): getattr(functions, name) for name in _SAME_NAME.split()},
    np.amax: functions.max,
    np.amin: functions.min,
    np.where: ops.where,
    np.dot: _dot,
}

# Their answers have no derivative, so nothing is lost by leaving the graph.
_ABOUT_SHAPE = {np.shape, np.ndim, np.size, np.zeros_like, np.ones_like}
_ABOUT_VALUES = {np.argmax, np.argmin, np.argsort, np.isnan, np.isinf, np.isfinite, np.all, np.any}
_ABOUT_VALUES |= {np.allclose, np.isclose, np.array_equal}


def call_ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], args: Mapping[str, Any]) -> Any:
    if "out" in args:
        raise TypeError(
            f"np.{ufunc.__name__} cannot record into an existing array, as `array += tensor` asks. "
            "Write `total = total + tensor`, or use `tensor.data` for the numbers alone."
        )
    if method != "__call__" or args:
        raise _cannot_record(f"{ufunc.__name__}({', '.join(args)}=…)" if args else ufunc.__name__)
    return _UFUNCS[ufunc](*inputs) if ufunc in _UFUNCS else call_function(ufunc, inputs, args)


def call_function(function: Any, inputs: Sequence[Any], args: Mapping[str, Any]) -> Any:
    if function in _FUNCTIONS:
        return _FUNCTIONS[function](*inputs, **args)
    if function in _ABOUT_SHAPE:
        return function(inputs[0].value, *inputs[1:], **args)
    if function in _ABOUT_VALUES:
        return function(*(x.data if isinstance(x, Tensor) else x for x in inputs), **args)
    raise _cannot_record(function.__name__)


def _cannot_record(name: str) -> Exception:
    return TypeError(
        f"np.{name} cannot record a gradient. Write it with this library's ops, declare it with "
        "tr.op, or pass `tensor.data` if you want the numbers alone."
    )
