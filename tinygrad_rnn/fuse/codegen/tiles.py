"""The innermost loops of the matrix product, which keep a small tile of the result in registers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from . import simd
from .simd import INT32, INT64, Simd

# (rows, vectors). Twelve sums, two vectors of weights and one input fill 16 registers.
_SHAPES = [(rows, vectors) for rows in range(1, 7) for vectors in (1, 2)]
_SHAPES += [(1, 4), (2, 4), (3, 4), (1, 8)]


def _tile(builder: Any, vector: Any, rows: int, vectors: int, values: Any) -> None:
    c, c_row, a, a_row, a_column, panels, panel_size, depth, add = values
    width = vector.count

    def at(address: Any, count: Any, stride: Any, more: int = 0) -> Any:
        return builder.gep(address, [builder.add(builder.mul(count, stride), INT64(more))])

    cells = [(i, v) for i in range(rows) for v in range(vectors)]
    sums = {cell: cgutils.alloca_once_value(builder, vector(None)) for cell in cells}
    for i, v in cells[:: min(vectors, 2)]:
        target = builder.bitcast(at(c, INT64(i), c_row, v * width), cgutils.voidptr_t)
        simd.call(builder, "llvm.prefetch.p0", ir.VoidType(), target, *map(INT32, (0, 3, 1)))
    with cgutils.for_range(builder, depth) as k:
        line = at(panels, k.index, INT64(2 * width))
        weights = [
            simd.load(builder, at(line, INT64(v // 2), panel_size, v % 2 * width), vector)
            for v in range(vectors)
        ]
        for i in range(rows):
            number = builder.load(at(at(a, INT64(i), a_row), k.index, a_column))
            x = Simd(builder, simd.splat(builder, number, width))
            for v, weight in enumerate(weights):
                builder.store((x * weight + builder.load(sums[i, v])).ir, sums[i, v])
    with builder.if_else(builder.icmp_signed("!=", add, INT64(0))) as branches:
        for adding, branch in zip((True, False), branches, strict=True):
            with branch:
                for i, v in cells:
                    target = at(c, INT64(i), c_row, v * width)
                    total = Simd(builder, builder.load(sums[i, v]))
                    simd.store(
                        total + simd.load(builder, target, vector) if adding else total, target
                    )


@intrinsic  # type: ignore[untyped-decorator]
def tile(context: Any, rows: Any, vectors: Any, operands: Any) -> Any:
    """Set or add to a tile of c: some rows of a, times some columns of packed weights."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        done = builder.append_basic_block()
        switch = builder.switch(builder.add(builder.mul(values[0], INT64(16)), values[1]), done)
        for shape in _SHAPES:
            block = builder.append_basic_block()
            switch.add_case(INT64(shape[0] * 16 + shape[1]), block)
            builder.position_at_end(block)
            vector = simd.register_of(operands[0].dtype.bitwidth)
            _tile(builder, vector, *shape, cgutils.unpack_tuple(builder, values[2]))
            builder.branch(done)
        builder.position_at_end(done)

    return types.none(types.int64, types.int64, operands), code


@intrinsic  # type: ignore[untyped-decorator]
def ahead(context: Any, address: Any, count: Any) -> Any:
    """The address `count` numbers further on."""
    return address(address, types.int64), lambda _, builder, __, xs: builder.gep(xs[0], xs[1:])


@intrinsic  # type: ignore[untyped-decorator]
def copy_vector(context: Any, target: Any, source: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        simd.store(
            simd.load(builder, values[1], simd.register_of(source.dtype.bitwidth)), values[0]
        )

    return types.none(target, source), code


@intrinsic  # type: ignore[untyped-decorator]
def transpose_square(context: Any, target: Any, source: Any, source_row: Any) -> Any:
    """Transpose as many vectors as a vector has lanes, into half a panel."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = simd.register_of(source.dtype.bitwidth)
        n = vector.count
        starts = [builder.gep(values[1], [builder.mul(INT64(i), values[2])]) for i in range(n)]
        rows = [simd.load(builder, start, vector) for start in starts]
        for bit in (1 << level for level in range(n.bit_length() - 1)):
            # Swap this bit of the row's number with the same bit of the lane's.
            low = [n + (lane ^ bit) if lane & bit else lane for lane in range(n)]
            high = [n + lane if lane & bit else lane ^ bit for lane in range(n)]
            rows = [
                rows[i & ~bit].shuffle(rows[i | bit], high if i & bit else low) for i in range(n)
            ]
        for i, row in enumerate(rows):
            simd.store(row, builder.gep(values[0], [INT64(2 * n * i)]))

    return types.none(target, source, types.int64), code
