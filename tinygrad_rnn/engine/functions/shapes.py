"""Functions that only move entries about."""

import operator
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Literal, get_args

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import ArrayLike

from ...core.tensor import Array, Tensor, as_tensor
from .. import errors, ops

Axis = int | tuple[int, ...] | None
Ints = int | Sequence[int]
PadMode = Literal["constant", "edge", "reflect", "symmetric", "wrap"]


def concatenate(xs: Iterable[ArrayLike], axis: int | None = 0) -> Tensor:
    """Join tensors end to end along an axis that they have: [h, x] is `concatenate([h, x], -1)`."""
    if axis is None:
        xs, axis = map(ravel, xs), 0
    return ops.concatenate.apply(tuple(xs), {"axis": axis})


def stack(xs: Iterable[ArrayLike], axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis, such as the outputs of all time steps."""
    return ops.stack(*xs, axis=axis)


def hstack(xs: Sequence[ArrayLike]) -> Tensor:
    return concatenate(xs, axis=1 if np.ndim(xs[0]) > 1 else None)


def vstack(xs: Sequence[ArrayLike]) -> Tensor:
    return concatenate([x if np.ndim(x) > 1 else reshape(x, (1, -1)) for x in xs])


def split(x: ArrayLike, indices_or_sections: Ints, axis: int = 0) -> list[Tensor]:
    """Slices of x, such as the four gates of one wide product. Give their number, or the cuts."""
    x = as_tensor(x)
    ends = np.cumsum([part.shape[axis] for part in np.split(x._array, indices_or_sections, axis)])
    leading = (slice(None),) * (axis % x.ndim)
    return [x[(*leading, slice(start, end))] for start, end in pairwise([0, *ends.tolist()])]


def ravel(x: ArrayLike) -> Tensor:
    """All the entries in one row."""
    return reshape(x, -1)


def reshape(x: ArrayLike, shape: Ints) -> Tensor:
    """The same entries in another shape. One size may be −1, for whatever fits."""
    return ops.reshape(as_tensor(x), shape=shape)


def broadcast_to(x: ArrayLike, shape: Ints) -> Tensor:
    """Copies of x that fill a larger shape. Its gradient is the sum over the copies."""
    return ops.broadcast_to(x, shape=shape)


def transpose(x: ArrayLike, axes: Ints | None = None) -> Tensor:
    """The axes in the order that `axes` lists, or else reversed. `swapaxes` exchanges two."""
    x = as_tensor(x)
    order = range(x.ndim)[::-1] if axes is None else np.atleast_1d(axes).tolist()
    return ops.transpose(x, axes=tuple(axis + x.ndim if axis < 0 else axis for axis in order))


def swapaxes(x: ArrayLike, axis1: int, axis2: int) -> Tensor:
    """x with two axes exchanged: `swapaxes(x, -1, -2)` transposes each matrix of a batch."""
    axes = list(range(np.ndim(x)))
    axes[axis1], axes[axis2] = axes[axis2], axes[axis1]
    return transpose(x, axes)


def expand_dims(x: ArrayLike, axis: int | tuple[int, ...]) -> Tensor:
    """x with a new axis of size 1."""
    return reshape(x, np.expand_dims(as_tensor(x)._array, axis).shape)


def squeeze(x: ArrayLike, axis: Axis = None) -> Tensor:
    """x without an axis of size 1, or without all of them."""
    return reshape(x, as_tensor(x)._array.squeeze(axis).shape)


def flip(x: ArrayLike, axis: Axis = None) -> Tensor:
    """The entries from last to first along `axis`, or along every axis."""
    x = as_tensor(x)
    return ops.flip(x, axis=normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim))


def roll(x: ArrayLike, shift: Ints, axis: Ints | None = None) -> Tensor:
    """Move entries `shift` places on along `axis`. Those that leave the end enter at the start."""
    x = as_tensor(x)
    if axis is None:
        return roll(x, shift, 0) if x.ndim == 1 else reshape(roll(ravel(x), shift, 0), x.shape)
    for places, along in np.broadcast(shift, axis):
        x = ops.roll(x, shift=operator.index(places), axis=normalize_axis_index(along, x.ndim))
    return x


def pad(
    x: ArrayLike,
    pad_width: ArrayLike,
    mode: PadMode = "constant",
    *,
    constant_values: ArrayLike = 0,
) -> Tensor:
    """x with a border. `pad_width` is a (before, after) pair for each axis, or one for all.

    The border holds `constant_values`, or in the other modes copies of entries, as in `np.pad`.
    """
    x = as_tensor(x)
    if mode not in get_args(PadMode):
        raise errors.CannotRecord(f"pad with mode={mode!r}")
    widths = _pairs(pad_width, x, "pad_width")
    if widths.dtype.kind not in "iu" or (widths < 0).any():
        raise ValueError(f"pad_width must be whole numbers from 0, not {pad_width!r}.")
    if np.ndim(constant_values) == 0:
        pairs = tuple(map(tuple, widths.tolist()))
        return ops.pad(x, widths=pairs, mode=mode, fill=np.asarray(constant_values).item())
    for side, fill in np.ndenumerate(_pairs(constant_values, x, "constant_values")):
        one_side = np.zeros_like(widths)
        one_side[side] = widths[side]
        x = pad(x, one_side, mode, constant_values=fill) if widths[side] else x
    return x


def _pairs(given: ArrayLike, x: Tensor, argument: str) -> Array:
    try:
        return np.broadcast_to(np.asarray(given), (x.ndim, 2))
    except ValueError:
        raise ValueError(
            f"pad cannot take {argument}={given!r} for shape {x.shape}. Give a pair (before, "
            "after) for each axis, first axis first, as in [(0, 0), (1, 1)]."
        ) from None


def tril(x: ArrayLike, k: int = 0) -> Tensor:
    """Each matrix with zeros above diagonal k. The main diagonal is 0, and higher is positive."""
    return ops.tril(x, k=k)


def triu(x: ArrayLike, k: int = 0) -> Tensor:
    """Each matrix with zeros below diagonal k. The main diagonal is 0, and higher is positive."""
    return ops.triu(x, k=k)


def diag(x: ArrayLike, k: int = 0) -> Tensor:
    """Diagonal k of a matrix; or, for a vector, the matrix that has it as diagonal k."""
    return ops.diag(x, k=k)


def take_along_axis(x: ArrayLike, indices: ArrayLike, axis: int | None = -1) -> Tensor:
    """From each row along `axis`, the entries that the same row of `indices` names.

    `take_along_axis(scores, targets[..., None], -1)` is each example's score for its target.
    """
    x = ravel(x) if axis is None else as_tensor(x)
    return ops.take_along_axis(x, indices, axis=normalize_axis_index(axis or 0, x.ndim))
