"""NumPy's own functions on tensors: each records its op, answers a plain question, or raises."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from . import functions, ops
from .nested import leaves, map_leaves
from .tensor import Op, Tensor

_UFUNCS: dict[Any, Callable[..., Tensor]] = {
    **{op.forward: op for op in vars(ops).values() if isinstance(op, Op)},
    np.matmul: ops.matmul,
    np.square: lambda x: x * x,
    np.positive: lambda x: x,
}


_SAME_NAME = """sum mean max min clip concatenate stack reshape transpose swapaxes expand_dims
    squeeze broadcast_to var std dot outer split hstack vstack ravel"""
_FUNCTIONS: dict[Any, Callable[..., Tensor]] = {
    **{getattr(np, name): getattr(functions, name) for name in _SAME_NAME.split()},
    np.amax: functions.max,
    np.amin: functions.min,
    np.where: ops.where,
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
    if function in (np.shape, np.ndim) and inputs:  # asked at every step, so answered at once
        return getattr(inputs[0], function.__name__)
    if function in _FUNCTIONS:
        return _FUNCTIONS[function](*inputs, **args)
    tensors = [x for x in leaves((inputs, args)) if isinstance(x, Tensor)]
    if function not in _ABOUT_SHAPE | _ABOUT_VALUES and any(x.requires_grad for x in tensors):
        raise _cannot_record(function.__name__)

    def numbers(x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        return x.value if function in _ABOUT_SHAPE else x._read()

    return function(*map_leaves(numbers, inputs), **map_leaves(numbers, args))


def _cannot_record(name: str) -> Exception:
    return TypeError(
        f"NumPy's {name} cannot record a gradient. Write it with this library's ops, declare it "
        "with tr.op, or pass `tensor.data` if you want the numbers alone."
    )
