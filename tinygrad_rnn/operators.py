"""The spelling of ops on a Tensor: Python's operators and ndarray's methods. No maths here."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Self

import numpy as np

import tinygrad_rnn as tr

from . import errors
from .context import now

if TYPE_CHECKING:
    from .tensor import Array, Tensor


_PLAIN = (np.ndarray, np.generic, float)


def _method(name: str) -> Callable[..., Tensor]:
    """`x.name(…)` is `tr.name(x, …)`. It is looked up late, because ops are built on Tensor."""
    return lambda self, *others, **args: getattr(tr, name)(self, *others, **args)


def _of_value(name: str) -> Any:
    return property(attrgetter(f"_value.{name}"))


def _question(name: str) -> Callable[..., Any]:
    """An ndarray method whose answer has no derivative."""
    return lambda self, *others, **args: getattr(self._read(), name)(*others, **args)


def _operator(name: str) -> Callable[[Any, Any], Tensor]:
    return lambda self, other: getattr(tr.ops, name).apply((self, other))


def _unary(name: str) -> Callable[[Any], Tensor]:
    return lambda self: getattr(tr.ops, name)(self)


def _reflected(name: str) -> Callable[[Any, Any], Tensor]:
    return lambda self, other: getattr(tr.ops, name).apply((other, self))


def _augmented(name: str) -> Callable[[Any, Any], Tensor]:
    """`x -= y` makes a new node, except that under `no_grad` it updates a trainable leaf."""

    def method(self: Tensor, other: Any) -> Tensor:
        result: Tensor = getattr(tr.ops, name)(self, other)
        if self.requires_grad and self.op is None and not now.recording:
            self.data = result.value
            return self
        is_update = self.op is None and self.grad is not None and isinstance(other, _PLAIN)
        if self.is_parameter or is_update:
            raise errors.parameter_rebound(self)
        return result

    return method


def _equality(name: str) -> Callable[[Any, Any], Any]:
    def method(self: Tensor, other: Any) -> Any:
        if other is None or isinstance(other, str):
            return NotImplemented
        return getattr(tr.ops, name)(self, other)

    return method


class Operators:
    """The part of Tensor that makes it behave like an ndarray."""

    __slots__ = ()
    _value: Array
    is_parameter = False

    __add__, __radd__, __iadd__ = _operator("add"), _reflected("add"), _augmented("add")
    __sub__, __rsub__ = _operator("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _operator("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _operator("divide"), _reflected("divide")
    __isub__, __imul__ = _augmented("subtract"), _augmented("multiply")
    __itruediv__ = _augmented("divide")
    __pow__, __rpow__ = _operator("power"), _reflected("power")
    __matmul__, __rmatmul__ = _operator("matmul"), _reflected("matmul")
    __neg__, __abs__, __invert__ = _unary("negative"), _unary("abs"), _unary("invert")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _equality("equal"), _equality("not_equal")
    __and__, __rand__ = _operator("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _operator("bitwise_or"), _reflected("bitwise_or")
    __hash__ = object.__hash__  # by identity, so that tensors can be keys of a dict

    exp, log, sqrt, abs = _method("exp"), _method("log"), _method("sqrt"), _method("abs")
    sin, cos, tanh = _method("sin"), _method("cos"), _method("tanh")
    sigmoid, relu, gelu = _method("sigmoid"), _method("relu"), _method("gelu")
    sum, mean, max, min = _method("sum"), _method("mean"), _method("max"), _method("min")
    softmax, log_softmax = _method("softmax"), _method("log_softmax")
    clip, astype, dot = _method("clip"), _method("astype"), _method("dot")
    var, std, ravel, flatten = _method("var"), _method("std"), _method("ravel"), _method("ravel")
    argmax, argmin, any, all = (
        _question("argmax"),
        _question("argmin"),
        _question("any"),
        _question("all"),
    )
    swapaxes, squeeze = _method("swapaxes"), _method("squeeze")

    def reshape(self, *shape: Any) -> Tensor:
        return tr.reshape(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Tensor:
        return tr.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    @property
    def T(self) -> Tensor:
        return tr.transpose(self)

    def __pos__(self) -> Self:
        return self

    def __getitem__(self, index: Any) -> Tensor:
        return tr.ops.getitem(self, index=index)

    def __setitem__(self, index: Any, value: Any) -> None:
        raise errors.item_write()

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def __len__(self) -> int:
        return len(self._value)

    shape: tuple[int, ...] = _of_value("shape")
    ndim: int = _of_value("ndim")
    size: int = _of_value("size")
    dtype: np.dtype[Any] = _of_value("dtype")

    # The ways for numbers to leave the graph.

    def _read(self: Any) -> Array:
        self._report_read()
        value: Array = self.value
        return value

    def item(self) -> Any:
        return self._read().item()

    def tolist(self) -> Any:
        return self._read().tolist()

    def __bool__(self) -> bool:
        return bool(self._read())

    def __float__(self) -> float:
        return float(self.item())

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item(), digits)

    def __int__(self) -> int:
        return int(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __repr__(self: Any) -> str:
        kind = type(self).__name__
        parts = [np.array2string(self.value, separator=", ", prefix=kind + "(")]
        parts += [f"dtype={self.dtype}"] if self.dtype != np.float64 else []
        parts += [f"name={self.name!r}"] if self.name else []
        parts += [f"op={self.op.name}"] if self.op else ["requires_grad=True"] * self.requires_grad
        return f"{kind}({', '.join(parts)})"

    # NumPy calls these three when one of its functions meets a Tensor.

    def __array__(self: Any, dtype: Any = None, copy: bool | None = None) -> Array:
        if self.requires_grad and now.recording:
            raise errors.leaves_graph(self)
        return np.array(self._read(), dtype=dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **args: Any) -> Any:
        return tr.interop.call_ufunc(ufunc, method, inputs, args)

    def __array_function__(self, function: Any, types: Any, inputs: Any, args: Any) -> Any:
        return tr.interop.call_function(function, inputs, args)
