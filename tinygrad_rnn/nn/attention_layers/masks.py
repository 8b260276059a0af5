"""Who may look at whom. In every mask, True means "use this"."""

from typing import Any

import numpy as np

from ...core.tensor import Array, Tensor
from ...engine.ops import where


def distances(queries: int, keys: int) -> Array:
    """(queries, keys): how far back each key lies. The last query stands at the last key."""
    return np.subtract.outer(np.arange(keys - queries, keys), np.arange(keys))


def causal_mask(queries: int, keys: int | None = None) -> Array:
    """Each query sees its own position and those before it."""
    keys = queries if keys is None else keys
    return np.tri(queries, keys, keys - queries, dtype=bool)


def padding_mask(lengths: Any, shape: tuple[int, ...]) -> Array | None:
    """A mask of shape (…, T) that is True before each length, or None if nothing is padded."""
    if lengths is None:
        return None
    lengths, (*batch, total) = np.asarray(lengths), shape
    if lengths.ndim and lengths.shape != (tuple(batch) or (1,)):
        raise ValueError(
            f"lengths has shape {lengths.shape}, but the input is a batch of {tuple(batch)}. "
            "Give one length per sequence."
        )
    wrong = lengths[(lengths < 0) | (lengths > total) | (lengths != np.floor(lengths))]
    if wrong.size:
        raise ValueError(
            f"A length of {wrong[0]} does not fit an input with {total} positions. "
            f"Give whole lengths from 0 to {total}."
        )
    mask = np.broadcast_to(
        np.arange(total) < lengths.reshape(*lengths.shape[: len(batch)], 1), shape
    )
    return None if mask.all() else mask


def checked_mask(mask: Any, shape: tuple[int, ...]) -> Array | None:
    """A caller's mask as booleans, with as many axes as the `shape` that it broadcasts to."""
    if mask is None:
        return None
    array: Array = np.asarray(mask)
    if array.dtype != bool and not np.isin(array, (0, 1)).all():
        raise ValueError(
            "A mask holds True where attention may look and False elsewhere, but this one holds "
            "other numbers. For a mask of 0 and −∞, pass `mask == 0`."
        )
    sizes = zip(array.shape[::-1], shape[::-1], strict=False)
    if array.ndim > len(shape) or any(size not in (1, full) for size, full in sizes):
        raise ValueError(
            f"A mask of shape {array.shape} does not broadcast to {shape}, whose last axis is the "
            "keys. To hide the same keys from every query of a sequence, use mask[:, None, :]."
        )
    return array.astype(bool, copy=False).reshape((1,) * (len(shape) - array.ndim) + array.shape)


def both(a: Array | None, b: Array | None) -> Array | None:
    """What two masks both allow. None allows everything."""
    return b if a is None else a if b is None else a & b


def blank(x: Tensor, keep: Array | None) -> Tensor:
    """Zero the rows of x (…, T, D) that `keep` (…, T) leaves out. A weight of 0 cannot hide NaN."""
    return x if keep is None or keep.all() else where(keep[..., None], x, 0)
