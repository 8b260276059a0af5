"""Whether an op on a whole sequence treats each step apart, and so may have a box in each.

An op's kind usually settles that. Where it does not, the op is run again on each step's slice, and
has to give the recorded output and gradients.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice, product
from typing import Any

import numpy as np

from tinygrad_rnn.core.tensor import Array, Tensor
from tinygrad_rnn.engine import axes as declared
from tinygrad_rnn.engine.axes import InputAxes
from tinygrad_rnn.engine.backward import backpropagate
from tinygrad_rnn.engine.context import setting

from . import patterns
from .time_axis import TimeAxis

MOST_TRIALS = 32  # ways to line up the inputs of one op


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
        axes = self.input_axes(node, time) if node.args and not patterns.is_view(node.op) else None
        if not (node.op and axes and (changes := _without_time(node, time, label, axes))):
            return None
        values = _slices(node.saved[1:], time, label, axes)
        with setting(recording=True, watcher=None):
            inputs = [
                x if i is None else Tensor(v)
                for x, v, i in zip(node.inputs, values, axes, strict=True)
            ]
            out = time.take(node.saved[0], label)
            return node.op.record(out, tuple(inputs), values, {**node.args, **changes})

    def _find(self, node: Tensor, time: TimeAxis) -> InputAxes | None:
        op, has_axis = node.op, "axis" in node.args
        if op is None or op.hides_steps:
            return None
        if patterns.broadcasts(op):
            return [_fitting(node.inputs[0], time, time.axis - node.ndim + node.inputs[0].ndim)]
        axes = declared.input_axes(node, time.axis)
        if op.kind is None or (op.kind in ("reduction", "along_axis") and not has_axis):
            trials = islice(_line_ups(node, time), MOST_TRIALS)
            return next((each for each in trials if self._holds(node, time, each)), None)
        # Rows line up in tril(H), and columns in W·Hᵀ, yet the formula may not hold for one step.
        by_position = patterns.is_rearrangement(op) and not (has_axis or patterns.is_view(op))
        if axes and (by_position or (patterns.is_product(op) and axes[0] is None)):
            return axes if self._holds(node, time, axes) else None
        return axes

    @cached_property
    def _gradients(self) -> dict[Tensor, Array]:
        if self._seed is None:
            return {}
        with setting(watcher=None), np.errstate(all="ignore"):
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
    node: Tensor,
    values: Sequence[Any],
    args: Mapping[str, Any],
    g: Array | None,
    slots: Iterable[int],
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
        elif key == "subscripts" and patterns.is_product(node.op):
            changes[key] = value.replace(value.partition("->")[2][time.axis], "")
        elif patterns.is_rearrangement(node.op) and type(value) is tuple and len(value) == rank:
            changes[key] = value[:t] + value[t + 1 :]  # one for each axis, as pad's widths are
    return changes


def _is_close(found: Array, recorded: Array) -> bool:
    """Equal, but for the rounding that another order of summing brings."""
    if found.shape != recorded.shape or recorded.dtype.kind != "f":
        return np.array_equal(found, recorded)
    size = np.abs(recorded[np.isfinite(recorded)]).max(initial=0)
    return np.allclose(found, recorded, 0, size * np.finfo(recorded.dtype).eps ** 0.5, True)
