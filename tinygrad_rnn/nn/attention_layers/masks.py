"""Who may look at whom. In every mask, True means "use this"."""

import numpy as np
from numpy.typing import ArrayLike

from ...core.tensor import Array, Tensor
from ...engine.ops import where
from ...sequences.lengths import real_places


def distances(queries: int, keys: int) -> Array:
    """(queries, keys): how far back each key lies. The last query stands at the last key."""
    return np.subtract.outer(np.arange(keys - queries, keys), np.arange(keys))


def causal_mask(queries: int, keys: int | None = None) -> Array:
    """(queries, keys): True where a query may see a key, at its own position or before it.

    The last query stands at the last key. `keys` defaults to `queries`.
    """
    keys = queries if keys is None else keys
    return np.tri(queries, keys, keys - queries, dtype=bool)


def padding_mask(lengths: ArrayLike | None, shape: tuple[int, ...]) -> Array | None:
    """A mask of shape (…, T) that is True before each length, or None if nothing is padded."""
    return None if lengths is None else real_places(lengths, shape, "positions")


def checked_mask(mask: ArrayLike, shape: tuple[int, ...]) -> Array:
    """A caller's mask as booleans, with as many axes as the `shape` that it broadcasts to."""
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


def blank_ids(tokens: ArrayLike, lengths: ArrayLike | None) -> ArrayLike:
    """Ids (…, T) with 0 past each length, where even an unknown id may stand."""
    real = padding_mask(lengths, np.shape(tokens))
    return tokens if real is None else np.where(real, tokens, 0)
