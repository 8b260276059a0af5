"""Running a compiled loop: which rows each core takes, and where every array lies in memory."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..tensor import Array
from . import cache, cores
from .differentiate import RowStep
from .lower import lower
from .schedule import schedule
from .simd import vector_of
from .statements import Buffer
from .write import Writer

# A call is a tuple of arrays: the layout, the timetable, these five, and then the loop's inputs.
_KEPT, _SCRATCH, _OUTPUTS, _GRADIENTS, _TOTALS, _INPUTS = range(2, 8)
# A count of rows is one of: 1; this core's sequences; its rows; all sequences; all their steps.
_COUNTS = {
    "shared": 0,
    "one": 0,
    "carry": 1,
    "now": 1,
    "kept": 2,
    "all": 2,
    "sequence": 3,
    "step": 4,
}
_SLACK = 64  # numbers to spare: for alignment, and for the last vector of a weight's gradient
_ROWS = {"sequence": "step", "state": "sequence", "row": "sequence", "shared": "shared"}


class Share(NamedTuple):
    """One core's part of a run."""

    timetable: Array
    forward: Array  # layouts: (which array of the call, offset, row length) for each buffer
    backward: Array
    kept: int
    scratch: int


class Sizes(NamedTuple):
    shares: list[Share]
    outputs: list[tuple[int, int]]  # where each lies in one flat array
    gradients: list[tuple[int, int] | None]
    output_size: int
    gradient_size: int
    totals_size: int  # the weights' gradients come first


class Kernel:
    """The machine code for a step, and the plan of its memory."""

    def __init__(self, step: RowStep, title: str) -> None:
        self.dtype, bits = step.dtype, step.dtype.itemsize * 8
        self.lanes = vector_of(bits).count
        program = lower(step, self.lanes)
        writer = Writer(*schedule(program), self.lanes, set(cache.words(bits)))
        self.source, self.constants = writer.source, program.constants
        self.functions = cache.compile_loop(self.source, bits, title)
        self.work = sum(  # multiply-adds for each row, or their like
            s.target.size * (s.reads[0].shape[1] if s.is_product else 32) for s in program.forward
        )
        self._plan_memory(step, writer.arrays)
        self.sizes = functools.lru_cache(16)(self._sizes)

    def _plan_memory(self, step: RowStep, arrays: list[list[Buffer]]) -> None:
        """Every offset is a sum of counts of rows times row lengths. Work out those lengths."""
        ends = {name: np.zeros(5, np.int64) for name in ("kept", 0, 1, "output", "gradient")}

        def take(area: Any, rows: Any, length: int) -> list[Array]:
            start = ends[area].copy()
            ends[area][_COUNTS[rows]] += length
            return [start, ends[area].copy()]

        ys = len(step.outputs) - sum(x.role == "state" for x in step.inputs)
        spans = {
            ("output", i): take("output", "step" if i < ys else "sequence", y.size)
            for i, y in enumerate(step.outputs)
        }
        for shared in (True, False):
            for i, x in enumerate(step.inputs):
                if (x.role == "shared") == shared and (x.gradient or x.role == "state"):
                    spans["gradient", i] = take("gradient", _ROWS[x.role], x.node.size)
            if shared:
                self.totals_size = int(take("gradient", "shared", _SLACK)[1][0])

        one, table, kept = np.eye(5, dtype=np.int64)[0], [], {}
        for function, buffers in enumerate(arrays):
            entries = {}
            for buffer in sorted(buffers, key=lambda buffer: self._pitch(buffer) % self.lanes > 0):
                pitch, home = self._pitch(buffer), buffer.home
                if home and home[0] == "input":
                    which, start = _INPUTS + home[1], 0 * one
                elif home:
                    gradient = _TOTALS if buffer.rows == "shared" else _GRADIENTS
                    which, start = _OUTPUTS if home[0] == "output" else gradient, spans[home][0]
                elif buffer.rows == "kept":
                    if buffer not in kept:
                        kept[buffer] = take("kept", "kept", pitch)[0]
                    which, start = _KEPT, kept[buffer]
                else:
                    which, start = _SCRATCH, take(function, buffer.rows, pitch)[0]
                entries[buffer] = [which * one, start, pitch * one]
            table.append([row for buffer in buffers for row in entries[buffer]])
        self._layouts = [np.array(rows, np.int64).reshape(-1, 5) for rows in table]
        self._ends = np.array(list(ends.values()))
        self._spans, self._span_table = (
            list(spans),
            np.array(list(spans.values())).reshape(-1, 2, 5),
        )
        self._input_count = len(step.inputs)

    def _pitch(self, buffer: Buffer) -> int:
        if buffer.home or buffer.tight or buffer.size < self.lanes:
            return buffer.size
        pitch = -(-buffer.size // self.lanes) * self.lanes
        # Rows that lie a large power of two apart would all compete for one corner of the cache.
        return pitch + 16 if pitch % 128 == 0 else pitch

    def _sizes(
        self, batch: int, steps: int, reverse: bool, lengths: bytes | None, most: int
    ) -> Sizes:
        length = np.full(batch, steps) if lengths is None else np.frombuffer(lengths, np.int64)
        count = cores.worth_using(most, batch, int(length.sum()) * self.work)
        order, shares = np.argsort(-length, kind="stable"), []
        for core in range(count):
            own = (
                order[core::count]
                if lengths
                else order[batch * core // count : batch * (core + 1) // count]
            )
            timetable = _timetable(own, length[own], steps, reverse)
            counts = np.array([1, len(own), timetable[2], batch, batch * steps])
            kept, forward, backward, outputs, gradients = (self._ends @ counts).tolist()
            layouts = (layout @ counts for layout in self._layouts)
            shares.append(
                Share(timetable, *layouts, kept + _SLACK, max(forward, backward) + _SLACK)
            )
        spans = dict(
            zip(self._spans, map(tuple, (self._span_table @ counts).tolist()), strict=True)
        )
        return Sizes(
            shares,
            [span for (area, _), span in spans.items() if area == "output"],
            [spans.get(("gradient", i)) for i in range(self._input_count)],
            outputs,
            gradients,
            self.totals_size,
        )

    def forward(
        self, sizes: Sizes, inputs: Sequence[Array], padded: bool
    ) -> tuple[Array, list[Array]]:
        """The outputs, flat, and what each core keeps for the backward pass."""
        dtype, calls, kept = self.dtype, [], []
        out = (np.zeros if padded else np.empty)(sizes.output_size, dtype)
        for share in sizes.shares:
            kept.append(np.empty(share.kept, dtype))
            scratch = np.empty(share.scratch, dtype)
            calls.append(
                (
                    share.forward,
                    share.timetable,
                    kept[-1],
                    scratch,
                    out,
                    out,
                    out,
                    *inputs,
                    *self.constants,
                )
            )
        cores.run(self.functions[0], calls, False)
        return out, kept

    def backward(
        self, sizes: Sizes, inputs: Sequence[Array], kept: list[Array], g: Array, wants_d_x: bool
    ) -> Array:
        """The gradients, flat. Each core sums its own for the weights."""
        dtype, calls = self.dtype, list[tuple[Array, ...]]()
        gradients = np.zeros(sizes.gradient_size, dtype)
        for share, own in zip(sizes.shares, kept, strict=True):
            totals = np.zeros(sizes.totals_size, dtype) if calls else gradients
            scratch = np.empty(share.scratch, dtype)
            calls.append(
                (
                    share.backward,
                    share.timetable,
                    own,
                    scratch,
                    g,
                    gradients,
                    totals,
                    *inputs,
                    *self.constants,
                )
            )
        cores.run(self.functions[1], calls, wants_d_x)
        for call in calls[1:]:
            gradients[: sizes.totals_size] += call[_TOTALS]
        return gradients


def _timetable(order: Array, lengths: Array, steps: int, reverse: bool) -> Array:
    """steps, sequences and rows; then where the next three lists start; then the lists.

    first[t] is the first row of step t. place[r] is row r's place in a (B, T, …) array. order[b]
    is the caller's number for sequence b. A reversed sequence is simply laid out backwards.
    """
    running = np.arange(steps)[:, None] < lengths
    t, b = running.nonzero()
    first = np.concatenate([[0], running.sum(1).cumsum()])
    place = order[b] * steps + (lengths[b] - 1 - t if reverse else t)
    head = [steps, len(order), len(t), 6, 7 + steps, 7 + steps + len(t)]
    return np.concatenate([head, first, place, order], dtype=np.int64)
