"""The small vector language that generated loops are written in, taught to Numba.

    for j in lanes(100, 8):      j stands for eight neighbouring columns; the last time, for four
        h[b, j] = tanh(z[b, j])  so every value is a vector, and a lone number fills all its lanes

Arrays are bare addresses with a row length: nothing is counted, checked or allocated in a loop.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from . import maths, simd
from .simd import INT32, INT64, Simd


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, bits: int) -> None:
        self.bits = bits
        super().__init__(f"Vector{bits}")


class Rows(types.Type):  # type: ignore[misc]
    """A matrix: its address, and the distance from one row to the next."""

    def __init__(self, bits: int) -> None:
        self.bits = bits
        super().__init__(f"Rows{bits}")


class Lanes(types.Type):  # type: ignore[misc]
    """Columns: the first, how many are left, and the gap between them."""

    def __init__(self, ragged: bool, spaced: bool = False) -> None:
        self.ragged, self.spaced = ragged, spaced
        super().__init__(f"Lanes({ragged}, {spaced})")


class LaneRange(types.SimpleIteratorType):  # type: ignore[misc]
    def __init__(self, ragged: bool) -> None:
        super().__init__(f"LaneRange({ragged})", Lanes(ragged))


def _represent(kind: type, llvm_type: Callable[[Any], Any]) -> None:
    class Model(models.PrimitiveModel):  # type: ignore[misc]
        def __init__(self, manager: Any, numba_type: Any) -> None:
            super().__init__(manager, numba_type, llvm_type(numba_type))

    register_model(kind)(Model)


def _address_type(bits: int) -> Any:
    return simd.vector_of(bits).element.as_pointer()


_represent(Vector, lambda kind: simd.vector_of(kind.bits))
_represent(Rows, lambda kind: ir.LiteralStructType([_address_type(kind.bits), INT64]))
_represent(Lanes, lambda kind: ir.ArrayType(INT64, 3))
_represent(LaneRange, lambda kind: ir.LiteralStructType([INT64.as_pointer(), INT64, INT64]))


def _define(function: Any, result: Callable[..., Any], *patterns: tuple[Any, ...]) -> Any:
    """Teach Numba a function: `result` gives its type, and the decorated function its code."""

    def register(code: Callable[..., Any]) -> None:
        def typed(*kinds: Any) -> Any:
            fits = (
                len(p) == len(kinds) and all(map(isinstance, kinds, p, strict=True))
                for p in patterns
            )
            return result(*kinds) if any(fits) else None

        typers = [lambda a: typed(a), lambda a, b: typed(a, b), lambda a, b, c: typed(a, b, c)]
        type_callable(function)(lambda context: typers[len(patterns[0]) - 1])
        for pattern in patterns:
            lower_builtin(function, *pattern)(code)

    return register


# Arithmetic


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, bits: int) -> Simd:
    if not isinstance(kind, Vector):
        number = context.cast(builder, value, kind, types.Float(f"float{bits}"))
        value = simd.splat(builder, number, simd.vector_of(bits).count)
    return Simd(builder, value)


def _first_vector(*kinds: Any) -> Any:
    return next(kind for kind in kinds if isinstance(kind, Vector))


def _code_for(formula: Callable[..., Simd]) -> Callable[..., Any]:
    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits, pairs = signature.return_type.bits, zip(values, signature.args, strict=True)
        return formula(*(_as_vector(context, builder, *pair, bits) for pair in pairs)).ir

    return code


def _comparison(relation: str) -> Callable[[Simd, Simd], Simd]:
    return lambda a, b: a.choose(a.test(relation, b), 1, 0)


_RELATIONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_OPERATORS = {name: getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "iadd")}
_PAIRS = (Vector, Vector), (Vector, types.Number), (types.Number, Vector)
for _name, _formula in (_OPERATORS | {k: _comparison(r) for k, r in _RELATIONS.items()}).items():
    _define(getattr(operator, _name), _first_vector, *_PAIRS)(_code_for(_formula))
_define(operator.neg, _first_vector, (Vector,))(_code_for(operator.neg))


def _function(formula: Callable[..., Simd]) -> Any:
    def typed(context: Any, *kinds: Any) -> Any:
        def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            spread = signature.return_type(*kinds)
            return _code_for(formula)(
                context, builder, spread, cgutils.unpack_tuple(builder, *values)
            )

        return _first_vector(*kinds)(types.StarArgTuple.from_types(kinds)), code

    return intrinsic(typed)


def _across(combine: Callable[[Simd, Simd], Simd]) -> Callable[[Simd], Simd]:
    """Combine all the lanes, and leave the answer in each of them."""

    def formula(x: Simd) -> Simd:
        for level in range(x.count.bit_length() - 1):
            x = combine(x, x.shuffle(x, [lane ^ (1 << level) for lane in range(x.count)]))
        return x

    return formula


# Columns


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def lanes(context: Any, size: Any, width: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        position = cgutils.alloca_once(builder, INT64)
        builder.store(INT64(0), position)
        return cgutils.make_anonymous_struct(builder, [position, *values])

    even = isinstance(size, types.IntegerLiteral) and size.literal_value % width.literal_value == 0
    return LaneRange(ragged=not even)(types.int64, types.int64), code


@lower_builtin("iternext", LaneRange)  # type: ignore[untyped-decorator]
@iternext_impl(RefType.UNTRACKED)  # type: ignore[untyped-decorator]
def _next_lanes(context: Any, builder: Any, signature: Any, values: Any, result: Any) -> None:
    position, size, width = cgutils.unpack_tuple(builder, values[0], 3)
    first = builder.load(position)
    builder.store(builder.add(first, width), position)
    result.set_valid(builder.icmp_signed("<", first, size))
    result.yield_(cgutils.pack_array(builder, [first, builder.sub(size, first), INT64(1)]))


@_define(operator.add, lambda offset, j: j, (types.Integer, Lanes))  # type: ignore[untyped-decorator]
def _shift(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    offset, j = values
    return builder.insert_value(j, builder.add(offset, builder.extract_value(j, 0)), 0)


@_define(operator.mul, lambda gap, j: Lanes(True, True), (types.Integer, Lanes))  # type: ignore[untyped-decorator]
def _space(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    gap, (first, left, _) = values[0], cgutils.unpack_tuple(builder, values[1])
    return cgutils.pack_array(builder, [builder.mul(gap, first), left, gap])


def _inside(builder: Any, j: Any, count: int) -> Any:
    """A bit for each lane that has not run past the end."""
    left = simd.splat(builder, builder.trunc(builder.extract_value(j, 1), INT32), count)
    return builder.icmp_signed("<", left.type(list(range(count))), left)


@intrinsic  # type: ignore[untyped-decorator]
def within(context: Any, j: Any, x: Any, otherwise: Any) -> Any:
    """x, with a harmless number in the lanes past the end."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rest = _as_vector(context, builder, values[2], otherwise, x.bits)
        return builder.select(_inside(builder, values[0], rest.count), values[1], rest.ir)

    return x(j, x, otherwise), code


# Reading and writing


class _Place:
    """Where `array[row, column]` or `array[column]` points."""

    def __init__(self, builder: Any, kinds: Any, values: Any) -> None:
        self.builder, self.vector = builder, simd.vector_of(kinds[0].bits)
        address, pitch = cgutils.unpack_tuple(builder, values[0], 2)
        self.kind, self.j = kinds[1], values[1]
        if isinstance(self.kind, types.BaseTuple):
            (row, self.j), self.kind = cgutils.unpack_tuple(builder, self.j, 2), self.kind[1]
            address = builder.gep(address, [builder.mul(row, pitch)])
        self.single = not isinstance(self.kind, Lanes)
        first = self.j if self.single else builder.extract_value(self.j, 0)
        self.address = builder.gep(address, [first])

    def _is_full(self) -> Any:
        left = self.builder.extract_value(self.j, 1)
        return self.builder.icmp_signed(">=", left, INT64(self.vector.count))

    def _each_lane(self, visit: Callable[[Any, Any], Any]) -> None:
        builder, (_, left, gap) = self.builder, cgutils.unpack_tuple(self.builder, self.j)
        count = builder.select(self._is_full(), INT64(self.vector.count), left)
        with cgutils.for_range(builder, count) as lane:
            visit(lane.index, builder.gep(self.address, [builder.mul(lane.index, gap)]))

    def _masked(self, verb: str, x: Simd) -> Any:
        address = self.builder.bitcast(self.address, self.vector.as_pointer())
        place = address, INT32(4), _inside(self.builder, self.j, x.count)
        name = f"llvm.masked.{verb}.{x.suffix}.p0"
        if verb == "load":
            return simd.call(self.builder, name, self.vector, *place, x.ir)
        return simd.call(self.builder, name, ir.VoidType(), x.ir, *place)

    def read(self) -> Any:
        builder, zeros = self.builder, self.vector(None)
        if self.single:
            return simd.splat(builder, builder.load(self.address), self.vector.count)
        if not self.kind.ragged:
            return simd.load(builder, self.address, self.vector).ir
        if not self.kind.spaced:
            return self._masked("load", Simd(builder, zeros))
        found = cgutils.alloca_once_value(builder, zeros)
        self._each_lane(
            lambda lane, address: builder.store(
                builder.insert_element(builder.load(found), builder.load(address), lane), found
            )
        )
        return builder.load(found)

    def write(self, x: Simd) -> None:
        builder = self.builder
        if self.single:
            builder.store(builder.extract_element(x.ir, INT32(0)), self.address)
        elif not self.kind.ragged:
            simd.store(x, self.address)
        elif self.kind.spaced:
            self._each_lane(lambda lane, to: builder.store(builder.extract_element(x.ir, lane), to))
        else:  # a masked store is slow on some CPUs, so only the last one is masked
            with builder.if_else(self._is_full(), likely=True) as (full, partial):
                with full:
                    simd.store(x, self.address)
                with partial:
                    self._masked("store", x)


@_define(operator.getitem, lambda array, index: Vector(array.bits), (Rows, types.Type))  # type: ignore[untyped-decorator]
def _read(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return _Place(builder, signature.args, values).read()


@_define(operator.setitem, lambda *kinds: types.none, (Rows, types.Type, types.Type))  # type: ignore[untyped-decorator]
def _write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array, _, kind = signature.args
    x = _as_vector(context, builder, values[2], kind, array.bits)
    _Place(builder, signature.args, values).write(x)
    return context.get_dummy_value()


FUNCTIONS: dict[str, Any] = {
    **{name: _function(formula) for name, formula in maths.FUNCTIONS.items()},
    "sum_of_lanes": _function(_across(operator.add)),
    "max_of_lanes": _function(_across(maths.maximum)),
    "min_of_lanes": _function(_across(maths.minimum)),
    "lanes": lanes,
    "within": within,
}
