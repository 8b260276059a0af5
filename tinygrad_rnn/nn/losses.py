"""Losses. In a mask, True means "use this"; whatever is masked out may hold anything."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ..core.tensor import Array, Tensor, as_tensor
from ..engine.functions import log_softmax, where
from .layers import checked_ids

Reduction = Literal["mean", "sum", "none"]


def cross_entropy(
    logits: ArrayLike,
    targets: ArrayLike,
    mask: ArrayLike | None = None,
    reduction: Reduction = "mean",
) -> Tensor:
    """−log softmax(logits)[target], for logits (…, classes) and integer targets (…).

    Only the places where `mask` (…) is True count, also in the mean. Reduction "none" keeps the
    shape (…), with zeros at the others.
    """
    logits, targets = as_tensor(logits), np.asarray(targets)
    if logits.ndim == 0 or targets.shape != logits.shape[:-1]:
        raise ValueError(
            f"cross_entropy got logits {logits.shape} and targets {targets.shape}. Classes go on "
            f"the last axis, so give integer targets of shape {logits.shape[:-1]}."
        )
    mask = _full_mask(mask, targets.shape)
    if mask is not None:
        targets = np.where(mask, targets, 0)
    targets = checked_ids(targets, logits.shape[-1], "class")
    with np.errstate(invalid=None if mask is None else "ignore"):
        losses = -log_softmax(logits)[(*np.indices(targets.shape, sparse=True), targets)]
    return _reduce(losses if mask is None else where(mask, losses, 0), mask, reduction)


def mse(
    predictions: ArrayLike,
    targets: ArrayLike,
    mask: ArrayLike | None = None,
    reduction: Reduction = "mean",
) -> Tensor:
    """The mean squared error, (prediction − target)², for two arrays of one shape.

    Only the places where `mask` is True count; a mask (B, T) covers every feature of (B, T, D).
    Reduction "none" keeps the shape, with zeros at the others.
    """
    predictions = as_tensor(predictions)
    if np.shape(targets) not in (predictions.shape, ()):
        raise ValueError(
            f"mse got predictions {predictions.shape} and targets {np.shape(targets)}. Reshape "
            "one to match: broadcasting would compare each prediction with the wrong targets."
        )
    mask = _full_mask(mask, predictions.shape)
    errors = predictions - as_tensor(targets).astype(np.result_type(predictions.dtype, 1.0))
    return _reduce((errors if mask is None else where(mask, errors, 0)) ** 2, mask, reduction)


def _full_mask(mask: ArrayLike | None, shape: tuple[int, ...]) -> Array | None:
    if mask is None:
        return None
    mask = np.asarray(mask, dtype=bool)
    try:
        return np.broadcast_to(mask.reshape(mask.shape + (1,) * (len(shape) - mask.ndim)), shape)
    except ValueError:
        raise ValueError(
            f"A mask of shape {mask.shape} does not fit losses of shape {shape}. Give it their "
            "shape, or their leading axes."
        ) from None


def _reduce(losses: Tensor, mask: Array | None, reduction: Reduction) -> Tensor:
    if reduction == "none":
        return losses
    if reduction == "sum":
        return losses.sum() if losses.ndim else losses
    if reduction != "mean":
        raise ValueError(f"Unknown reduction {reduction!r}. Use 'mean', 'sum' or 'none'.")
    if mask is None and losses.size:
        return losses.mean() if losses.ndim else losses
    return losses.sum() / max(0 if mask is None else int(mask.sum()), 1)
