"""The machine code for one step, and the calls that run it forward and backward."""

from collections.abc import Sequence

import numpy as np

from ...core.tensor import Array
from ..codegen import cache
from ..codegen.simd import register_of, vector_of
from ..codegen.writer import Writer
from ..passes.differentiation import RowGraph
from ..passes.lowering import lower
from ..passes.scheduling import schedule
from . import cores, pool
from .memory import TOTALS, MemoryMap, Sizes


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
        self._memory = MemoryMap(step, writer.arrays, lanes)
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
            scratch = pool.empty(scratch_size, dtype)
            kept.append(own := pool.empty(kept_size, dtype))
            calls.append((layout, timetable, own, scratch, out, out, out, *inputs))
        cores.run(self._forward, calls, False)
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
            core, scratch = len(calls), pool.empty(scratch_size, dtype)
            totals = np.zeros(sizes.totals_size, dtype) if core else gradients
            calls.append((layout, timetable, kept[core], scratch, g, gradients, totals, *inputs))
        cores.run(self._backward, calls, wants_d_x)
        for call in calls[1:]:
            gradients[: sizes.totals_size] += call[TOTALS]
        return gradients
