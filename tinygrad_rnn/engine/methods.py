"""The spelling of ops on a Tensor: Python's operators and ndarray's methods. No maths here.

Ops are built on Tensor, so its class cannot name them. The last lines give it these members.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..core.tensor import Array, Op, Tensor
from . import errors, functions, interop, ops
from .backward import gradients
from .context import Step, now
from .origins.scopes import SourceLine
from .storage import copy_arguments

_PLAIN = (np.ndarray, np.generic, float)


def _unary(op: Op) -> Callable[[Any], Tensor]:
    def method(self: Tensor) -> Tensor:
        return op.apply((self,))

    method.__name__, method.__doc__ = op.name, op.__doc__
    return method


def _binary(op: Op) -> Callable[[Any, ArrayLike], Tensor]:
    return lambda self, other: op.apply((self, other))


def _reflected(op: Op) -> Callable[[Any, ArrayLike], Tensor]:
    return lambda self, other: op.apply((other, self))


def _augmented(op: Op) -> Callable[[Any, ArrayLike], Tensor]:
    """`x -= y` makes a new node, except that under `no_grad` it updates a trainable leaf."""

    def method(self: Tensor, other: ArrayLike) -> Tensor:
        result = op(self, other)
        if self.requires_grad and self.op is None and not now.recording:
            self.data = result._array
            return self
        is_update = self.op is None and self.grad is not None and isinstance(other, _PLAIN)
        if self.is_parameter or is_update:
            raise errors.parameter_rebound(self)
        return result

    return method


def _equality(op: Op) -> Callable[[Any, Any], Any]:
    def method(self: Tensor, other: Any) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else op(self, other)

    return method


class Methods:
    """The part of Tensor that makes it behave like an ndarray."""

    __add__, __radd__, __iadd__ = _binary(ops.add), _reflected(ops.add), _augmented(ops.add)
    __sub__, __rsub__ = _binary(ops.subtract), _reflected(ops.subtract)
    __mul__, __rmul__ = _binary(ops.multiply), _reflected(ops.multiply)
    __truediv__, __rtruediv__ = _binary(ops.divide), _reflected(ops.divide)
    __isub__, __imul__ = _augmented(ops.subtract), _augmented(ops.multiply)
    __itruediv__ = _augmented(ops.divide)
    __pow__, __rpow__ = _binary(ops.power), _reflected(ops.power)
    __matmul__, __rmatmul__ = _binary(ops.matmul), _reflected(ops.matmul)
    __neg__, __abs__, __invert__ = _unary(ops.negative), _unary(ops.abs), _unary(ops.invert)
    __lt__, __le__ = _binary(ops.less), _binary(ops.less_equal)
    __gt__, __ge__ = _binary(ops.greater), _binary(ops.greater_equal)
    __eq__, __ne__ = _equality(ops.equal), _equality(ops.not_equal)
    __and__, __rand__ = _binary(ops.bitwise_and), _reflected(ops.bitwise_and)
    __or__, __ror__ = _binary(ops.bitwise_or), _reflected(ops.bitwise_or)
    __hash__ = object.__hash__  # by identity, so that tensors can be keys of a dict

    exp, log, sqrt, abs = _unary(ops.exp), _unary(ops.log), _unary(ops.sqrt), _unary(ops.abs)
    sin, cos, tanh = _unary(ops.sin), _unary(ops.cos), _unary(ops.tanh)
    log1p, expm1, softplus = _unary(ops.log1p), _unary(ops.expm1), _unary(ops.softplus)
    sigmoid, relu, silu = _unary(ops.sigmoid), _unary(ops.relu), _unary(ops.silu)
    gelu, clip, astype, dot = functions.gelu, functions.clip, functions.astype, functions.dot
    sum, mean, max, min = functions.sum, functions.mean, functions.max, functions.min
    var, std, norm, cumsum = functions.var, functions.std, functions.norm, functions.cumsum
    softmax, log_softmax, logsumexp = functions.softmax, functions.log_softmax, functions.logsumexp
    ravel, flatten = functions.ravel, functions.ravel
    swapaxes, squeeze = functions.swapaxes, functions.squeeze

    def backward(self: Any, grad: ArrayLike | None = None) -> None:
        """Add ∂self/∂leaf to every leaf's `.grad`. A non-scalar needs its own gradient, `grad`."""
        gradients.backward(self, grad)

    def reshape(self, *shape: int | Sequence[int]) -> Tensor:
        """The same entries in another shape: `x.reshape(2, -1)` or `x.reshape((2, -1))`."""
        return functions.reshape(self, _listed(shape))

    def transpose(self, *axes: int | Sequence[int] | None) -> Tensor:
        """The axes in the order given, or else reversed. `swapaxes` exchanges two."""
        return functions.transpose(self, _listed(axes) if axes else None)

    @property
    def T(self) -> Tensor:
        """The transpose: all the axes, reversed."""
        return functions.transpose(self)

    @property
    def step(self: Any) -> Step | None:
        """The step that `tr.steps` or `tr.unroll` was in when this tensor was made."""
        return None if self.is_parameter else self.scope.step  # a weight outlives its step

    @property
    def line(self: Any) -> SourceLine | None:
        """The line of the user's program that made this tensor, if it was recorded."""
        line: SourceLine | None = self.scope.line(self.at)
        return line

    def __pos__(self) -> Self:
        return self

    def __getitem__(self, index: Any) -> Tensor:
        return ops.getitem.apply((self,), copy_arguments({"index": index}))

    def __setitem__(self, index: Any, value: Any) -> None:
        raise errors.item_write()

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __len__(self: Any) -> int:
        return len(self._value)

    # The ways for numbers to leave the graph.

    def item(self: Any) -> Any:
        """The one entry, as a Python number. No gradient passes through it."""
        return self.value.item()

    def tolist(self: Any) -> Any:
        """The entries, as nested lists of Python numbers."""
        return self.value.tolist()

    def argmax(self: Any, axis: SupportsIndex | None = None, *, keepdims: bool = False) -> Any:
        """The place of the largest entry along `axis`, as plain NumPy integers."""
        return self.value.argmax(axis, keepdims=keepdims)

    def argmin(self: Any, axis: SupportsIndex | None = None, *, keepdims: bool = False) -> Any:
        """The place of the smallest entry along `axis`, as plain NumPy integers."""
        return self.value.argmin(axis, keepdims=keepdims)

    def any(self: Any, axis: functions.Axis = None, *, keepdims: bool = False) -> Any:
        """Whether some entry along `axis` is true, as plain NumPy truth values."""
        return self.value.any(axis, keepdims=keepdims)

    def all(self: Any, axis: functions.Axis = None, *, keepdims: bool = False) -> Any:
        """Whether every entry along `axis` is true, as plain NumPy truth values."""
        return self.value.all(axis, keepdims=keepdims)

    def __bool__(self: Any) -> bool:
        return bool(self.value)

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
        parts = [np.array2string(self._array, separator=", ", prefix=kind + "(")]
        parts += [f"dtype={self.dtype}"] if self.dtype != np.float64 else []
        parts += [f"name={self.name!r}"] if self.name else []
        parts += [f"op={self.op.name}"] if self.op else ["requires_grad=True"] * self.requires_grad
        return f"{kind}({', '.join(parts)})"

    def __reduce__(self: Any) -> tuple[Any, ...]:
        """A copy or a pickle is a leaf: it takes the numbers and leaves the graph behind."""
        state = {"name": self.name, "requires_grad": self.requires_grad and self.op is None}
        return type(self), (self.value,), (None, state | {"grad": self.grad})

    # NumPy calls these three when one of its functions meets a Tensor.

    def __array__(self: Any, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if self.requires_grad and now.recording:
            raise errors.leaves_graph(self)
        return np.array(self.value, dtype=dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **args: Any) -> Any:
        return interop.call_ufunc(ufunc, method, inputs, args)

    def __array_function__(self, function: Any, types: Any, inputs: Any, args: Any) -> Any:
        return interop.call_function(function, inputs, args)


def _listed(sizes: tuple[Any, ...]) -> Any:
    return sizes[0] if len(sizes) == 1 else sizes


for _name, _member in vars(Methods).items():
    if callable(_member) or isinstance(_member, property):
        setattr(Tensor, _name, _member)
