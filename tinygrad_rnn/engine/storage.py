"""A tensor's numbers, kept so that nobody can change what a graph has recorded.

The array that ops see is read-only. `.data` hands out a writable copy, and a change to that copy
becomes a new read-only array when an op next asks. So earlier nodes keep the array that they saw.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import errors
from .context import now

if TYPE_CHECKING:  # methods.py gives these to Tensor once the ops exist. This tells editors so.
    from .methods import Methods
else:
    Methods = object

Array = NDArray[Any]
Shape = tuple[int, ...]
NO_ARGS: Mapping[str, Any] = {}

clock = itertools.count()  # orders the making of tensors, and the writes to them


def _of_value(name: str, doc: str) -> Any:
    return property(attrgetter(f"_value.{name}"), doc=doc)


class Storage(Methods):
    __slots__ = ("__weakref__", "_seed", "_value", "_writable", "_written_at")

    _value: Array
    _writable: Array | None  # the copy that `.data` handed out
    _seed: Array  # once `backward` has started from it, the gradient that it started with
    _written_at: int  # by the clock, or −1 for never

    is_parameter = False
    shape: tuple[int, ...] = _of_value("shape", "The length of each axis.")
    ndim: int = _of_value("ndim", "The number of axes.")
    size: int = _of_value("size", "The number of entries.")
    dtype: np.dtype[Any] = _of_value("dtype", "The type of the entries.")

    @property
    def _array(self) -> Array:
        """The current numbers, for the library's own use: they do not leave the graph."""
        if (copy := self._writable) is not None:
            if copy.tobytes() != self._value.tobytes():
                self.adopt(copy.copy())
            # Let go of the copy, unless somebody still holds it and so may write again.
            still_held = weakref.ref(copy)
            self._writable = copy = None
            self._writable = still_held()
        return self._value

    @property
    def value(self) -> Array:
        """The current numbers, read-only and never copied. No gradient passes through them."""
        if now.watcher is not None:
            now.watcher.read(self)
        return self._array

    @property
    def data(self) -> Array:
        """The numbers, to read or write. A write changes later ops, never a recorded one."""
        if now.watcher is not None:
            now.watcher.read(self)
        if self._writable is None:
            self._writable = self._value.copy()
        return self._writable

    @data.setter
    def data(self, data: ArrayLike) -> None:
        dtype = self.dtype if self.dtype.kind == "f" else None
        value = np.array(errors.require_numbers(data), dtype=dtype)
        if value.shape != self.shape:
            raise errors.data_shape(self, value)
        self.adopt(value)

    def adopt(self, value: Array) -> None:
        """Take a fresh array as the new value, without the copy that `.data = ` makes."""
        self._value, self._writable, self._written_at = np.asarray(value), None, next(clock)
        self._value.setflags(write=False)


def tensors_and_numbers(
    operands: tuple[Any, ...], as_tensor: Callable[[Any], Any]
) -> tuple[tuple[Any, ...], list[Any]]:
    """An op's operands as tensors, for the graph, and as numbers, for its forward function."""
    tensors, values = operands, []
    for x in operands:
        if isinstance(x, Storage):
            values.append(x._value if x._writable is None else x._array)
        else:
            tensors = tuple(map(as_tensor, operands)) if tensors is operands else tensors
            # A Python number stays one, so that float32 * 2.0 is float32, as in NumPy.
            values.append(x if type(x) in (int, float, bool) else tensors[len(values)]._value)
    return tensors, values


def copy_numbers(data: ArrayLike, dtype: DTypeLike | None, needs_gradient: bool) -> Array:
    value = np.array(errors.require_numbers(data), dtype)
    if needs_gradient and value.dtype.kind != "f":
        if dtype is not None:
            raise errors.whole_numbers(value)
        return value.astype(np.float64)
    return value


def copy_arguments(args: dict[str, Any]) -> dict[str, Any]:
    """Copy what the caller might refill later, such as an array of indices."""
    for key, arg in args.items():
        args[key] = _copy(arg)
    return args


def _copy(arg: Any) -> Any:
    if type(arg) in (tuple, list):
        return type(arg)([x if type(x) in (int, slice) else _copy(x) for x in arg])
    return np.array(read_ids(arg)) if isinstance(arg, (np.ndarray, Storage)) else arg


def read_ids(ids: Any, checked: bool = False) -> Any:
    """The numbers of a tensor of ids, on their way into an index. Anything else stays as it is."""
    if not isinstance(ids, Storage) or ids.dtype.kind not in "iu":
        return ids
    if now.watcher is not None:
        now.watcher.read_ids(ids, checked)
    return ids._array
