"""Where every array of a compiled loop lies, and which rows each core works on."""

from typing import Any, NamedTuple

import numpy as np

from ...core.tensor import Array
from ..passes.differentiation import RowGraph
from ..passes.statements import INPUT_ROWS, Buffer

# A call is a tuple of arrays: the layout, the timetable, these five, and then the loop's inputs.
KEPT, SCRATCH, OUTPUTS, GRADIENTS, TOTALS, INPUTS = range(2, 8)
_SLACK = 64  # numbers to spare: for alignment, and for the last vector of a weight's gradient

# Every offset is a weighted sum of five counts, so it is planned once as its five weights.
_ONE, _OWN_SEQUENCES, _OWN_ROWS, _SEQUENCES, _STEPS = np.eye(5, dtype=np.int64)
_COUNT = {"shared": _ONE, "one": _ONE, "carry": _OWN_SEQUENCES, "now": _OWN_SEQUENCES}
_COUNT |= {"kept": _OWN_ROWS, "all": _OWN_ROWS, "sequence": _SEQUENCES, "step": _STEPS}


class Share(NamedTuple):
    """One core's part of a run."""

    timetable: Array
    forward: Array  # layouts: (which array of the call, offset, row length) for each buffer
    backward: Array
    kept: int
    scratch: int


class Sizes(NamedTuple):
    """The outputs lie in one flat array. So do the gradients, the weights' first and x's last."""

    shares: list[Share]
    outputs: list[slice]
    gradients: list[slice | None]
    output_size: int
    gradient_size: int
    totals_size: int


class MemoryMap:
    def __init__(self, step: RowGraph, arrays: list[list[Buffer]], lanes: int) -> None:
        self.lanes, self.input_count = lanes, len(step.inputs)
        self.ends = dict.fromkeys(("kept", "forward", "backward", "out", "grad"), 0 * _ONE)
        self.spans: dict[Any, tuple[Array, Array]] = {}
        for i, y in enumerate(step.outputs):
            self._take(("output", i), "out", "step" if i < step.y_count else "sequence", y.size)
        for shared in (True, False):
            for i, x in reversed(list(enumerate(step.inputs))):
                if (x.role == "shared") == shared and (x.gradient or x.role == "state"):
                    self._take(("gradient", i), "grad", INPUT_ROWS[x.role], x.node.size)
            if shared:
                self.ends["grad"] = self.ends["grad"] + _SLACK * _ONE
                self.totals_size = int(self.ends["grad"][0])
        self.homes = list(self.spans)
        self.home_table = np.array(list(self.spans.values()))
        self.layouts = [*map(self._layout, ("forward", "backward"), arrays, strict=True)]
        self.end_table = np.array(list(self.ends.values()))

    def _take(self, thing: Any, area: str, rows: Any, length: int) -> Array:
        if thing not in self.spans:
            start = self.ends[area]
            self.ends[area] = start + length * _COUNT[rows]
            self.spans[thing] = start, self.ends[area]
        return self.spans[thing][0]

    def _layout(self, function: str, buffers: list[Buffer]) -> Array:
        entries = {}
        for buffer in sorted(buffers, key=lambda b: self._pitch(b) % self.lanes > 0):  # to align
            pitch, home = self._pitch(buffer), buffer.home
            if home is None:
                which, area = (KEPT, "kept") if buffer.rows == "kept" else (SCRATCH, function)
                start = self._take(buffer, area, buffer.rows, pitch)
            elif home[0] == "input":
                which, start = INPUTS + home[1], 0 * _ONE
            else:
                gradient = TOTALS if buffer.rows == "shared" else GRADIENTS
                which, start = OUTPUTS if home[0] == "output" else gradient, self.spans[home][0]
            entries[buffer] = which * _ONE, start, pitch * _ONE
        return np.array([entries[buffer] for buffer in buffers], np.int64).reshape(-1, 5)

    def _pitch(self, buffer: Buffer) -> int:
        if buffer.home or buffer.tight or buffer.size < self.lanes:
            return buffer.size
        pitch = -(-buffer.size // self.lanes) * self.lanes
        # Rows that lie a large power of two apart would all compete for one corner of the cache.
        return pitch + 16 if pitch % 128 == 0 else pitch

    def sizes(self, lengths: Array, steps: int, reverse: bool, cores: int) -> Sizes:
        batch, order, shares = len(lengths), np.argsort(-lengths, kind="stable"), []
        for core in range(cores):
            own = order[core::cores]
            timetable = _timetable(own, lengths[own], steps, reverse)
            counts = np.array([1, len(own), timetable[2], batch, batch * steps])
            kept, *scratch, outputs, gradients = (self.end_table @ counts).tolist()
            forward, backward = (layout @ counts for layout in self.layouts)
            shares.append(Share(timetable, forward, backward, kept + _SLACK, max(scratch) + _SLACK))
        bounds = (self.home_table @ counts).tolist()
        spans = {home: slice(*ends) for home, ends in zip(self.homes, bounds, strict=True)}
        of_outputs = [span for (area, _), span in spans.items() if area == "output"]
        of_gradients = [spans.get(("gradient", i)) for i in range(self.input_count)]
        return Sizes(shares, of_outputs, of_gradients, outputs, gradients, self.totals_size)


def _timetable(order: Array, lengths: Array, steps: int, reverse: bool) -> Array:
    """The counts of steps, sequences and rows; where three lists start; and those lists.

    first[t] is the first row of step t. place[r] is row r's place in a (B, T, …) array. order[b]
    is the caller's number for sequence b. A reversed sequence is simply laid out backwards.
    """
    t, b = (np.arange(steps)[:, None] < lengths).nonzero()
    first = t.searchsorted(np.arange(steps + 1))
    place = order[b] * steps + (lengths[b] - 1 - t if reverse else t)
    head = [steps, len(order), len(t), 6, 7 + steps, 7 + steps + len(t)]
    return np.concatenate([head, first, place, order], dtype=np.int64)
