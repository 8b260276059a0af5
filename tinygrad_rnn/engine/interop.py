"""NumPy's own functions on tensors: each records its op, answers a plain question, or raises."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..core.tensor import Tensor
from . import functions, ops
from .errors import CannotRecord
from .nested import leaves, map_leaves

_RECORDING: dict[Any, Callable[..., Tensor]] = {
    **{op.forward: op for op in ops.BUILT_IN if isinstance(op.forward, np.ufunc)},
    **{  # each of our functions that has a namesake in NumPy
        getattr(np, name): function
        for name, function in vars(functions).items()
        if getattr(function, "__module__", "").startswith(functions.__name__) and name in vars(np)
    },
    np.matmul: ops.matmul,
    np.square: lambda x: x * x,
    np.positive: lambda x: x,
    np.amax: functions.max,
    np.amin: functions.min,
    np.linalg.norm: functions.norm,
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
        name = f"{ufunc.__name__}.{method}".removesuffix(".__call__")
        raise CannotRecord(f"{name}({', '.join(args)}=…)" if args else name)
    return call_function(ufunc, inputs, args)


def call_function(function: Any, inputs: Sequence[Any], args: Mapping[str, Any]) -> Any:
    if function in (np.shape, np.ndim) and inputs:  # asked at every step, so answered at once
        return getattr(inputs[0], function.__name__)
    if function in _ABOUT_SHAPE:
        return _on_numbers(function, inputs, args, "_array")
    try:
        if function in _RECORDING:
            return _RECORDING[function](*inputs, **args)
        if function not in _ABOUT_VALUES:
            raise CannotRecord(function.__name__)
    except TypeError:  # or an option that only NumPy has
        if any(isinstance(x, Tensor) and x.requires_grad for x in leaves((inputs, args))):
            raise
    return _on_numbers(function, inputs, args, "value")


def _on_numbers(function: Any, inputs: Any, args: Any, attribute: str) -> Any:
    def numbers(x: Any) -> Any:
        return getattr(x, attribute) if isinstance(x, Tensor) else x

    return function(*map_leaves(numbers, inputs), **map_leaves(numbers, args))
