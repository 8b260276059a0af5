"""Vectors of numbers that fill one CPU register, and how to write LLVM instructions for them."""

from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba.core import cgutils

_FEATURES = binding.get_host_cpu_features()
REGISTER_BYTES = 64 if _FEATURES.get("avx512f") else 32 if _FEATURES.get("avx") else 16

INT32, INT64 = ir.IntType(32), ir.IntType(64)


def register_of(bits: int) -> Any:
    """LLVM's type for a register full of floats."""
    number = ir.FloatType() if bits == 32 else ir.DoubleType()
    return ir.VectorType(number, REGISTER_BYTES * 8 // bits)


def vector_of(bits: int) -> Any:
    """The vectors of generated loops fill two registers. While one waits, the other computes."""
    register = register_of(bits)
    return ir.VectorType(register.element, register.count * (2 if REGISTER_BYTES < 64 else 1))


def splat(builder: Any, number: Any, count: int) -> Any:
    """One number in every lane."""
    empty = ir.Constant(ir.VectorType(number.type, count), ir.Undefined)
    first = builder.insert_element(empty, number, INT32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(INT32, count), None))


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Call one of LLVM's functions, or the C library's."""
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _arithmetic(instruction: str, swap: bool = False) -> Callable[[Simd, Any], Simd]:
    def method(self: Simd, other: Any) -> Simd:
        a, b = (self.like(other), self) if swap else (self, self.like(other))
        # "contract" allows a·b + c in one instruction. NaN and infinity keep their meaning.
        return self.like(getattr(self.builder, instruction)(a.ir, b.ir, flags=["contract"]))

    return method


class Simd:
    """A vector in the function being built. Arithmetic on it writes the instructions."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.ir, self.count = builder, value, value.type.count
        self.bits = 32 if value.type.element == ir.FloatType() else 64
        self.suffix = f"v{self.count}f{self.bits}"

    def like(self, value: Any) -> Simd:
        if isinstance(value, (int, float)):
            value = ir.Constant(self.ir.type, [float(value)] * self.count)
        return value if isinstance(value, Simd) else Simd(self.builder, value)

    __add__, __radd__ = _arithmetic("fadd"), _arithmetic("fadd", swap=True)
    __sub__, __rsub__ = _arithmetic("fsub"), _arithmetic("fsub", swap=True)
    __mul__, __rmul__ = _arithmetic("fmul"), _arithmetic("fmul", swap=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv"), _arithmetic("fdiv", swap=True)

    def __neg__(self) -> Simd:
        return self.like(self.builder.fneg(self.ir))

    def test(self, relation: str, other: Any) -> Any:
        """One bit per lane. As in NumPy, only != holds for NaN."""
        compare = self.builder.fcmp_unordered if relation == "!=" else self.builder.fcmp_ordered
        return compare(relation, self.ir, self.like(other).ir)

    def choose(self, bits: Any, yes: Any, no: Any) -> Simd:
        return self.like(self.builder.select(bits, self.like(yes).ir, self.like(no).ir))

    def llvm(self, name: str) -> Simd:
        """One of LLVM's own functions of vectors, such as sqrt."""
        return self.like(call(self.builder, f"llvm.{name}.{self.suffix}", self.ir.type, self.ir))

    def libm(self, name: str, *others: Simd) -> Simd:
        """A function of the C library, lane by lane: exact but slow."""
        builder, result, name = self.builder, self.ir, name + "f" * (self.bits == 32)
        for lane in map(INT32, range(self.count)):
            numbers = [builder.extract_element(x.ir, lane) for x in (self, *others)]
            answer = call(builder, name, self.ir.type.element, *numbers)
            result = builder.insert_element(result, answer, lane)
        return self.like(result)

    def on_bits(self, instruction: str, operand: int) -> Simd:
        """An integer instruction on the floats' bit patterns."""
        integers = ir.VectorType(ir.IntType(self.bits), self.count)
        pattern = self.builder.bitcast(self.ir, integers)
        changed = getattr(self.builder, instruction)(pattern, integers([operand] * self.count))
        return self.like(self.builder.bitcast(changed, self.ir.type))

    def shuffle(self, other: Simd, lanes: list[int]) -> Simd:
        """The chosen lanes of this vector followed by the other."""
        order = ir.Constant(ir.VectorType(INT32, self.count), lanes)
        return self.like(self.builder.shuffle_vector(self.ir, other.ir, order))

    def any(self, bits: Any) -> Any:
        whole = ir.IntType(self.count)
        return self.builder.icmp_unsigned("!=", self.builder.bitcast(bits, whole), whole(0))


def load(builder: Any, address: Any, vector: Any) -> Simd:
    return Simd(builder, builder.load(builder.bitcast(address, vector.as_pointer()), align=4))


def store(x: Simd, address: Any) -> None:
    x.builder.store(x.ir, x.builder.bitcast(address, x.ir.type.as_pointer()), align=4)
