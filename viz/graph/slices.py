"""The steps of a whole sequence: the axis that they lie along, and which ops treat them apart.

Such an op may have a box in each step. Its kind usually settles that. Where it does not, the op is
run again on each step's slice, and has to give the recorded output and gradients.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, islice, product
from typing import Any

import numpy as np

from tinygrad_rnn.core.tensor import Array, Tensor
from tinygrad_rnn.engine import axes as declared
from tinygrad_rnn.engine.axes import InputAxes, along, moved
from tinygrad_rnn.engine.backward import backpropagate
from tinygrad_rnn.engine.context import Loop, setting

from . import patterns

MOST_TRIALS = 32  # ways to line up the inputs of one op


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

    def on(self, axis: int) -> TimeAxis:
        return TimeAxis(self.loop, axis, self.labels)

    def step_picked(self, node: Tensor) -> int | None:
        """The step that a node takes out of this sequence, if it is `hs[:, t]` or the like."""
        pick = patterns.picked(node)
        return int(self.labels[pick[1]]) if pick and pick[0] == self.axis else None

    def lies_as(self, axis: int | None, labels: Array) -> bool:
        return axis == self.axis and (labels is self.labels or np.array_equal(labels, self.labels))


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


class Slicer:
    """`nodes` is `ancestors(y)`, and `seed` the gradient of y."""

    def __init__(self, nodes: Sequence[Tensor], seed: Array | None) -> None:
        self._nodes, self._seed = nodes, seed
        self._found: dict[Hashable, InputAxes | None] = {}

    def input_axes(self, node: Tensor, time: TimeAxis) -> InputAxes | None:
        """Each input's time axis, or None for one that steps share. No list if steps are mixed."""
        if (key := (node, time.axis, time.labels.tobytes())) not in self._found:
            self._found[key] = self._find(node, time)
        return self._found[key]

    def output_axis(self, node: Tensor, slot: int, given: TimeAxis) -> TimeAxis | None:
        """The output's time axis, given one input's; None if the op mixes the steps."""
        if patterns.is_view(node.op):  # `moved_axis` follows those
            return None
        for time in (given.on(i) for i, n in enumerate(node.shape) if n == len(given.labels)):
            if (axes := self.input_axes(node, time)) and axes[slot] == given.axis:
                return time
        return None

    def one_step(self, node: Tensor, time: TimeAxis, label: int) -> Tensor | None:
        """The node as if made from one step's slices, if that changes its static arguments."""
        is_sliced = patterns.indexes(node.op) and not patterns.is_lookup(node)
        has_args = is_sliced or (node.args and not patterns.is_view(node.op))
        axes = self.input_axes(node, time) if has_args else None
        if not (node.op and axes and (changes := _without_time(node, time, label, axes))):
            return None
        values = _slices(node.saved[1:], time, label, axes)
        with setting(recording=True, watcher=None):
            operands = zip(node.inputs, values, axes, strict=True)
            inputs = tuple(x if axis is None else Tensor(value) for x, value, axis in operands)
            out = time.take(node.saved[0], label)
            return node.op.record(out, inputs, values, {**node.args, **changes})

    def _find(self, node: Tensor, time: TimeAxis) -> InputAxes | None:
        op, has_axis = node.op, "axis" in node.args
        if op is None or op.hides_steps:
            return None
        if patterns.broadcasts(op):
            return [_fitting(node.inputs[0], time, time.axis - node.ndim + node.inputs[0].ndim)]
        if not declared.is_described(node):
            trials = islice(_line_ups(node, time), MOST_TRIALS)
            return next((each for each in trials if self._holds(node, time, each)), None)
        axes = declared.input_axes(node, time.axis)
        # Rows line up in tril(H), and columns in W·Hᵀ, yet the formula may not hold for one step.
        by_position = patterns.is_rearrangement(op) and not (has_axis or patterns.is_view(op))
        if axes and (by_position or (patterns.is_product(op) and axes[0] is None)):
            return axes if self._holds(node, time, axes) else None
        return axes

    @cached_property
    def _gradients(self) -> dict[Tensor, Array]:
        if self._seed is None:
            return {}
        with setting(watcher=None):
            ops = [node for node in self._nodes if node.op and node.op.kind != "elementwise"]
            return backpropagate(self._nodes[-1], self._seed, [x for x in ops if x.requires_grad])

    def _holds(self, node: Tensor, time: TimeAxis, axes: InputAxes) -> bool:
        """Whether the op, run on each step alone, gives the recorded output and gradients."""
        g = self._gradients.get(node)
        slots = [slot for slot, x in enumerate(node.inputs) if x.requires_grad]
        try:
            _, shares = replay(node, node.saved[1:], node.args, g, slots)
            totals = {slot: 0 * share for slot, share in shares.items() if axes[slot] is None}
            for label in time.entries:
                values = _slices(node.saved[1:], time, label, axes)
                args = {**node.args, **_without_time(node, time, label, axes)}
                g_t = None if g is None else time.take(g, label)
                out, own = replay(node, values, args, g_t, slots)
                pairs = [(out, time.take(node.saved[0], label))]
                for slot, share in shares.items():
                    if (axis := axes[slot]) is None:
                        totals[slot] = totals[slot] + own[slot]
                    else:
                        pairs.append((own[slot], time.on(axis).take(share, label)))
                if not all(_is_close(*pair) for pair in pairs):
                    return False
        except Exception:  # a user's op may fail in any way on a slice
            return False
        return all(_is_close(total, shares[slot]) for slot, total in totals.items())


def replay(
    node: Tensor, values: Sequence[Any], args: Mapping[str, Any], g: Array | None, slots: list[int]
) -> tuple[Array, dict[int, Array]]:
    """Run a node's op on other values: its output, and the shares of `g` that these slots get."""
    assert node.op is not None
    with setting(recording=True, watcher=None), np.errstate(all="ignore"):
        leaves = {i: Tensor(values[i], True) for i in slots}
        out = node.op(*(leaves.get(i, value) for i, value in enumerate(values)), **args)
        found = {} if g is None else backpropagate(out, g, list(leaves.values()))
    return out.value, {i: np.asarray(found[x]) for i, x in leaves.items() if x in found}


def _line_ups(node: Tensor, time: TimeAxis) -> Iterator[InputAxes]:
    """Time may stand as far from an input's end as it does in the output, or from its start."""
    places = [(x, (time.axis - node.ndim + x.ndim, time.axis, -1)) for x in node.inputs]
    options = [dict.fromkeys(_fitting(x, time, axis) for axis in axes) for x, axes in places]
    return map(list, product(*options))


def _fitting(x: Tensor, time: TimeAxis, axis: int) -> int | None:
    return axis if 0 <= axis < x.ndim and x.shape[axis] == len(time.labels) else None


def _slices(values: Sequence[Any], time: TimeAxis, label: int, axes: InputAxes) -> list[Any]:
    pairs = zip(values, axes, strict=True)
    return [x if axis is None else time.on(axis).take(x, label) for x, axis in pairs]


def _without_time(node: Tensor, time: TimeAxis, label: int, axes: InputAxes) -> dict[str, Any]:
    """The static arguments that change when a slice has no time axis."""
    if len(time.entries[label]) > 1:  # several rows, so the axis stays
        return {}
    changes, rank, t = dict[str, Any](), node.ndim, time.axis
    if node.inputs[0].ndim > rank and axes[0] is not None:  # `axis` counts the input's axes
        rank, t = node.inputs[0].ndim, axes[0]
    for key, value in node.args.items():
        if key == "axis" and value is not None and patterns.named_axes(node):
            old = np.ravel(value).tolist()
            new = [i - (i > t) if i >= 0 else i + (i + rank < t) for i in old]
            changes |= {key: tuple(new) if np.ndim(value) else new[0]} if new != old else {}
        elif patterns.indexes(node.op):
            changes[key] = _index_without(patterns.index_parts(value), node.inputs[0].ndim, axes[0])
        elif key == "subscripts" and patterns.is_product(node.op):
            changes[key] = value.replace(value.partition("->")[2][time.axis], "")
        elif patterns.is_rearrangement(node.op) and type(value) is tuple and len(value) == rank:
            changes[key] = value[:t] + value[t + 1 :]  # one for each axis, as pad's widths are
    return changes


def _index_without(parts: tuple[Any, ...], ndim: int, axis: int | None) -> tuple[Any, ...]:
    """An index without the slice that it has for this axis, if it has one."""
    skipped = ndim - sum(x is not None and x is not ... for x in parts)
    at = accumulate((skipped if x is ... else x is not None for x in parts), initial=0)
    return tuple(x for x, i in zip(parts, at, strict=False) if i != axis or type(x) is not slice)


def _is_close(found: Array, recorded: Array) -> bool:
    """Equal, but for the rounding that another order of summing brings."""
    if found.shape != recorded.shape or recorded.dtype.kind != "f":
        return np.array_equal(found, recorded)
    size = np.abs(recorded[np.isfinite(recorded)]).max(initial=0)
    return np.allclose(found, recorded, 0, size * np.finfo(recorded.dtype).eps ** 0.5, True)
