"""The functions with which a generated loop finds its arrays and calls the matrix product."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from . import simd
from .language import Rows, Vector
from .simd import INT64

OUTER_ROWS = 128  # a weight's gradient is summed over this many rows at a time


def _read_int64(builder: Any, address: Any, offset: Any) -> Any:
    return builder.load(builder.inttoptr(builder.add(address, offset), INT64.as_pointer()))


def _data(builder: Any, call: Any, index: Any) -> Any:
    """Where the numbers of `call[index]` are, given the id of that tuple of arrays.

    This is PyArray_DATA(PyTuple_GET_ITEM(call, index)). Passing the arrays one by one would cost
    more than a short loop takes to run.
    """
    items = builder.add(call, INT64(tuple.__basicsize__))
    array = _read_int64(builder, items, builder.mul(index, INT64(8)))
    return _read_int64(builder, array, INT64(object.__basicsize__))


@intrinsic  # type: ignore[untyped-decorator]
def timetable(context: Any, call: Any) -> Any:
    """The sizes and the row numbers that `memory._timetable` describes."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        table = builder.inttoptr(_data(builder, values[0], INT64(1)), INT64.as_pointer())
        head = [builder.load(builder.gep(table, [INT64(i)])) for i in range(6)]
        lists = [builder.gep(table, [start]) for start in head[3:]]
        return context.make_tuple(builder, signature.return_type, head[:3] + lists)

    return types.Tuple([types.int64] * 3 + [types.CPointer(types.int64)] * 3)(call), code


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def sizes(context: Any, call: Any, count: Any) -> Any:
    """The numbers in the last array of a call."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        length = _read_int64(builder, values[0], INT64(object.__basicsize__))
        table = _data(builder, values[0], builder.sub(length, INT64(1)))
        numbers = [_read_int64(builder, table, INT64(8 * i)) for i in range(count.literal_value)]
        return cgutils.pack_array(builder, numbers)

    return types.UniTuple(types.int64, count.literal_value)(call, count), code


def _call(builder: Any, name: str, bits: int, *arguments: Any) -> None:
    simd.call(builder, f"tinygrad_rnn_{name}{bits}", ir.VoidType(), *arguments)


@intrinsic  # type: ignore[untyped-decorator]
def view(context: Any, array: Any, row: Any, column: Any) -> Any:
    """array[row:, column:]"""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, pitch = cgutils.unpack_tuple(builder, values[0], 2)
        skipped = builder.add(builder.mul(values[1], pitch), values[2])
        return builder.insert_value(values[0], builder.gep(address, [skipped]), 0)

    return array(array, types.int64, types.int64), code


@intrinsic  # type: ignore[untyped-decorator]
def with_rows_of(context: Any, array: Any, pitch: Any) -> Any:
    """The same memory, cut into rows of another length."""
    return array(array, types.int64), lambda _, builder, __, xs: builder.insert_value(*xs, 1)


@intrinsic  # type: ignore[untyped-decorator]
def pack(context: Any, panels: Any, w: Any, shape: Any, strides: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        target, source, shape, strides = (cgutils.unpack_tuple(builder, x, 2) for x in values)
        _call(builder, "pack", w.bits, target[0], source[0], *strides, *shape)

    return types.none(panels, w, shape, strides), code


def _product(add: bool) -> Any:
    def typed(context: Any, c: Any, a: Any, panels: Any, sizes: Any) -> Any:
        def code(context: Any, builder: Any, signature: Any, values: Any) -> None:
            out, left, right = (cgutils.unpack_tuple(builder, x, 2) for x in values[:3])
            sizes = cgutils.unpack_tuple(builder, values[3])
            _call(
                builder,
                "multiply",
                c.bits,
                *out,
                *left,
                INT64(1),
                right[0],
                *sizes,
                INT64(int(add)),
            )

        return types.none(c, a, panels, sizes), code

    return intrinsic(typed)


@intrinsic  # type: ignore[untyped-decorator]
def add_outer_products(context: Any, c: Any, a: Any, g: Any, spare: Any, sizes: Any) -> Any:
    """c += aᵀ·g. What spills past the end of a row of c is zero, and harms nothing."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        out, left, right, panels = (cgutils.unpack_tuple(builder, x, 2) for x in values[:4])
        rows, height, width = cgutils.unpack_tuple(builder, values[4])
        most, one = INT64(OUTER_ROWS), INT64(1)
        with cgutils.for_range_slice(builder, INT64(0), rows, most) as (top, _):
            rest = builder.sub(rows, top)
            depth = builder.select(builder.icmp_signed("<", rest, most), rest, most)
            a_top, g_top = (builder.gep(x, [builder.mul(top, pitch)]) for x, pitch in (left, right))
            _call(builder, "pack", c.bits, panels[0], g_top, right[1], one, depth, width)
            transposed = a_top, one, left[1]
            _call(
                builder, "multiply", c.bits, *out, *transposed, panels[0], height, depth, width, one
            )

    return types.none(c, a, g, spare, sizes), code


def for_dtype(bits: int) -> dict[str, Any]:
    """This file's functions, for one dtype."""
    vector = simd.vector_of(bits)

    def arrays(context: Any, call: Any, count: Any) -> Any:
        """The first array of a call lists the others: (which array, offset, row length)."""

        def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            layout, found = _data(builder, values[0], INT64(0)), []
            for i in range(count.literal_value):
                which, offset, pitch = (
                    _read_int64(builder, layout, INT64(24 * i + k)) for k in (0, 8, 16)
                )
                data = _data(builder, values[0], which)
                aligned = builder.and_(builder.add(data, INT64(63)), INT64(-64))
                is_workspace = builder.icmp_signed("<", which, INT64(4))
                start = builder.inttoptr(
                    builder.select(is_workspace, aligned, data), vector.element.as_pointer()
                )
                found.append(
                    cgutils.make_anonymous_struct(builder, [builder.gep(start, [offset]), pitch])
                )
            return cgutils.pack_array(builder, found)

        if not isinstance(count, types.IntegerLiteral):
            return None
        return types.UniTuple(Rows(bits), count.literal_value)(call, count), code

    def filled(context: Any, number: Any) -> Any:
        def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return simd.splat(builder, values[0], vector.count)

        return Vector(bits)(types.Float(f"float{bits}")), code

    return {
        "arrays": intrinsic(prefer_literal=True)(arrays),
        "filled": intrinsic(filled),
        "product": _product(add=False),
        "add_product": _product(add=True),
        **{f.__name__: f for f in (timetable, sizes, view, with_rows_of, pack, add_outer_products)},
    }
