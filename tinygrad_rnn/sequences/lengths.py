"""`lengths` says how much of each sequence in a batch is real. The rest is padding."""

import numpy as np
from numpy.typing import ArrayLike

from ..core.tensor import Array


def real_places(lengths: ArrayLike, shape: tuple[int, ...], unit: str) -> Array | None:
    """A mask of shape (…, T) that is True before each length, or None if nothing is padded.

    One number serves every sequence. `unit` is what messages call the places along T.
    """
    counts, batch, total = np.asarray(lengths), tuple(shape[:-1]), shape[-1]
    if counts.size == 1 and not batch:
        counts = counts.reshape(())
    if counts.ndim and counts.shape != batch:
        raise ValueError(
            f"lengths has shape {counts.shape}, but the input's batch has shape {batch}. "
            "Give one length per sequence."
        )
    wrong = counts[(counts < 0) | (counts > total) | (counts != np.floor(counts))]
    if wrong.size:
        raise ValueError(
            f"A length of {wrong[0]} does not fit an input with {total} {unit}. "
            f"Give whole lengths from 0 to {total}."
        )
    mask = np.broadcast_to(np.arange(total) < counts[..., None], shape)
    return None if mask.all() else mask
