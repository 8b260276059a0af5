"""The axis of a whole sequence along which its steps lie."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tinygrad_rnn.core.tensor import Array, Tensor
from tinygrad_rnn.engine.axes import along, moved
from tinygrad_rnn.engine.context import Loop

from . import patterns


@dataclass(eq=False)
class TimeAxis:
    """Entry i along `axis` belongs to step `labels[i]` of `loop`."""

    loop: Loop
    axis: int
    labels: Array

    @cached_property
    def entries(self) -> dict[int, list[int]]:
        found: dict[int, list[int]] = {}
        for i, label in enumerate(self.labels.tolist()):
            found.setdefault(label, []).append(i)
        return found

    def take(self, array: Any, label: int) -> Array:
        """One step's part of an array."""
        at = self.entries[label]
        return np.asarray(array[(slice(None),) * self.axis + (at if len(at) > 1 else at[0],)])

    def only(self, array: Array, labels: list[int]) -> Array:
        """An array with every step but these set to zero."""
        return np.where(along(np.isin(self.labels, labels), self.axis, array.ndim), array, 0)

    def on(self, axis: int) -> "TimeAxis":
        return TimeAxis(self.loop, axis, self.labels)


def moved_axis(node: Tensor, time: TimeAxis) -> TimeAxis | None:
    """The time axis after an op that only shows the steps in another shape or order."""
    if not (patterns.is_view(node.op) or moves_steps(node, time.axis)):
        return None
    everywhere = moved(node, time.axis, time.labels)
    for axis in range(node.ndim if node.size else 0):
        labels = np.moveaxis(everywhere, axis, -1)[(0,) * (node.ndim - 1)]
        if np.ptp(labels) and (everywhere == along(labels, axis, node.ndim)).all():
            # Taking each sequence's last output also gives labels, but along the batch.
            kept = not patterns.is_lookup(node) or np.array_equal(labels, time.labels)
            return TimeAxis(time.loop, axis, labels.copy()) if kept and labels.min() >= 0 else None
    return None


def moves_steps(node: Tensor, axis: int) -> bool:
    """Whether an op moves whole steps about, as a flip along time does, and changes none."""
    moves = patterns.is_rearrangement(node.op) and len(node.inputs) == 1
    return moves and patterns.named_axes(node) == (axis,) and node.shape == node.inputs[0].shape
