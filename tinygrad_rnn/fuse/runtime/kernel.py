"""The machine code for one step, and the calls that run it forward and backward."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.tensor import Array
from ..codegen import cache
from ..codegen.simd import register_of, vector_of
from ..codegen.writer import Writer
from ..passes.differentiation import RowGraph
from ..passes.lowering import lower
from ..passes.scheduling import schedule
from . import cores
from .memory import TOTALS, Memory, Sizes

_MOST_SCRATCH_BYTES = 2**27


class _Scratch(threading.local):
    """Scratch memory, reused from call to call. Nothing in it outlives a call."""

    def __init__(self) -> None:
        self.arrays: dict[int, Array] = {}

    def take(self, core: int, size: int) -> Array:
        array = self.arrays.get(core)
        if array is None or len(array) < size:
            array = np.empty(size, np.uint8)
            if size <= _MOST_SCRATCH_BYTES:
                self.arrays[core] = array
        return array

    def forget(self) -> None:
        self.arrays.clear()


_scratch = _Scratch()


class Kernel:
    def __init__(self, step: RowGraph, title: str) -> None:
        self.dtype, bits = step.dtype, step.dtype.itemsize * 8
        lanes = register_of(bits).count
        program = lower(step, lanes)
        # An attention memory (B, S, H) is as long as its source, which changes with every batch.
        variable_sizes = any(
            x.role == "row" and np.count_nonzero(np.array(x.node.shape) > 1) > 1
            for x in step.inputs
        )
        writer = Writer(
            schedule(program), vector_of(bits).count, cache.namespace(bits), variable_sizes
        )
        self.source = writer.source
        self.extras = [*program.constants, np.array(list(writer.sizes), np.int64)]
        self._forward, self._backward = cache.compile_loop(self.source, bits, title)
        self._memory = Memory(step, writer.arrays, lanes)
        self._work = sum(  # multiply-adds for each row, or their like
            s.target.size * (s.reads[0].shape[1] if s.is_product else 32) for s in program.forward
        )

    def sizes(self, lengths: Array, steps: int, reverse: bool) -> Sizes:
        count = cores.worth_using(len(lengths), int(lengths.sum()) * self._work)
        return self._memory.sizes(lengths, steps, reverse, count)

    def forward(self, sizes: Sizes, inputs: Sequence[Array], out: Array) -> list[Array]:
        """Fill in the outputs, and return what each core keeps for the backward pass."""
        dtype, calls = self.dtype, []
        kept: list[Array] = []
        for timetable, layout, _, kept_size, scratch_size in sizes.shares:
            scratch = _scratch.take(len(kept), scratch_size * dtype.itemsize)
            kept.append(own := np.empty(kept_size, dtype))
            calls.append((layout, timetable, own, scratch, out, out, out, *inputs))
        self._run(self._forward, calls, False)
        return kept

    def backward(
        self, sizes: Sizes, inputs: Sequence[Array], kept: list[Array], g: Array, wants_d_x: bool
    ) -> Array:
        """The gradients, flat. Each core sums its own for the weights."""
        dtype = self.dtype
        calls: list[tuple[Array, ...]] = []
        of_x = sizes.gradients[0]
        gradients = np.zeros(of_x.start if of_x and not wants_d_x else sizes.gradient_size, dtype)
        for timetable, _, layout, _, scratch_size in sizes.shares:
            scratch = _scratch.take(core := len(calls), scratch_size * dtype.itemsize)
            totals = np.zeros(sizes.totals_size, dtype) if core else gradients
            calls.append((layout, timetable, kept[core], scratch, g, gradients, totals, *inputs))
        self._run(self._backward, calls, wants_d_x)
        for call in calls[1:]:
            gradients[: sizes.totals_size] += call[TOTALS]
        return gradients

    def _run(self, function: Any, calls: list[tuple[Array, ...]], flag: bool) -> None:
        if len(calls) == 1:
            return function(id(calls[0]), int(flag))  # type: ignore[no-any-return]
        try:
            cores.run(function, calls, flag)
        except BaseException:  # after Ctrl-C, another core may still be writing there
            _scratch.forget()
            raise
