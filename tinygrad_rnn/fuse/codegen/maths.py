"""exp, tanh and their kin on whole vectors, to within a few units in the last place.

The C library takes one number at a time. Here a function is cut down to a short range, where a
Taylor series does the rest in all lanes at once. These are values only: no derivatives.
"""

import math
from collections.abc import Callable, Sequence
from operator import methodcaller

from .simd import Simd

_MANTISSA = {32: 23, 64: 52}
_BIAS = {32: 127, 64: 1023}
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.1219444005469057e-4  # few digits first: n·high is exact
_PI_PARTS = (3.140625, 9.67502593994140625e-4, 1.509957990978376432e-7)


def _series(x: Simd, coefficients: Sequence[float]) -> Simd:
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _clamp(x: Simd, low: float, high: float) -> Simd:
    x = x.choose(x.test("<", low), low, x)  # NaN fails both tests, and so passes through
    return x.choose(x.test(">", high), high, x)


def _two_to(n: Simd) -> Simd:
    """2ⁿ for whole n. Adding a huge number leaves n in the lowest bits, to shift into place."""
    mantissa = _MANTISSA[n.bits]
    return (n + (2.0**mantissa + _BIAS[n.bits])).on_bits("shl", mantissa)


def _split_exp(x: Simd) -> tuple[Simd, Simd, Simd]:
    """n, 2ⁿ and p such that eˣ = 2ⁿ·(1 + p)."""
    huge = 2.0 ** _MANTISSA[x.bits] * 1.5 + _BIAS[x.bits]
    rounded = x * (1 / math.log(2)) + huge
    n = rounded - huge
    r = x - n * _LN2_HIGH - n * _LN2_LOW
    terms = [1 / math.factorial(k) for k in range(2, 8 if x.bits == 32 else 14)]
    square = r * r  # two short series, of even and odd powers, run side by side
    p = r + square * (_series(square, terms[::2]) + r * _series(square, terms[1::2]))
    return n, rounded.on_bits("shl", _MANTISSA[x.bits]), p


def exp(x: Simd) -> Simd:
    limit = 105 if x.bits == 32 else 750
    n, _, p = _split_exp(_clamp(x, -limit, limit))
    half = (n * 0.5).llvm("floor")  # in two factors, 2ⁿ overflows and underflows as it should
    return (p + 1) * _two_to(half) * _two_to(n - half)


def sigmoid(x: Simd) -> Simd:
    bound = _BIAS[x.bits] * math.log(2)
    _, scale, p = _split_exp(_clamp(-x, -40, bound + 0.7))  # at the top 2ⁿ is ∞, and the result 0
    return 1 / ((p + 1) * scale + 1)


def tanh(x: Simd) -> Simd:
    _, scale, p = _split_exp(_clamp(x + x, -40, 40))
    grown = scale * p + (scale - 1)  # e²ˣ − 1, with no digits lost near 0
    return grown / (grown + 2)


def log(x: Simd) -> Simd:
    mantissa, bias = _MANTISSA[x.bits], _BIAS[x.bits]
    tiny = x.test("<", 2.0 ** (1 - bias))
    normal = x.choose(tiny, x * 2.0**mantissa, x)
    # x = 2ⁿ·m with m near 1. The exponent's bits become a float by the trick of `_two_to`.
    exponent = normal.on_bits("lshr", mantissa).on_bits("or_", (bias + mantissa) << mantissa)
    n = exponent - (2.0**mantissa + bias) - x.choose(tiny, mantissa, 0)
    m = normal.on_bits("and_", (1 << mantissa) - 1).on_bits("or_", bias << mantissa)
    high = m.test(">", math.sqrt(2))
    m, n = x.choose(high, m * 0.5, m), x.choose(high, n + 1, n)
    s = (m - 1) / (m + 1)
    terms = [2 / (2 * k + 1) for k in range(5 if x.bits == 32 else 11)]
    result = n * _LN2_HIGH + (s * _series(s * s, terms) + n * _LN2_LOW)
    result = x.choose(x.test("<", math.inf), result, x)
    return x.choose(x.test("<", 0), math.nan, x.choose(x.test("==", 0), -math.inf, result))


def log1p(x: Simd) -> Simd:
    whole = 1 + x
    corrected = log(whole) * x.choose(x.test("==", math.inf), 1, x / (whole - 1))
    return x.choose(whole.test("==", 1), x, corrected)


def expm1(x: Simd) -> Simd:
    n, _, p = _split_exp(x)
    return x.choose(n.test("==", 0), p, exp(x) - 1)


def _wave(name: str, phase: float) -> Callable[[Simd], Simd]:
    def wave(x: Simd) -> Simd:
        if x.bits == 64:
            return x.libm(name)
        n = (x * (1 / math.pi) + phase).llvm("rint")
        r = x
        for part in _PI_PARTS:
            r = r - (n - phase) * part
        y = r * _series(r * r, [(-1) ** k / math.factorial(2 * k + 1) for k in range(7)])
        quick = x.choose((n * 0.5).test("==", (n * 0.5).llvm("floor")), y, -y)
        before = x.builder.block
        with x.builder.if_then(x.any(x.llvm("fabs").test(">", 4000)), likely=False):
            exact, far = x.libm(name), x.builder.block  # three parts of π no longer suffice
        result = x.builder.phi(x.ir.type)
        result.add_incoming(quick.ir, before)
        result.add_incoming(exact.ir, far)
        return x.like(result)

    return wave


def maximum(a: Simd, b: Simd) -> Simd:
    return a.choose(a.test("!=", a), a, a.choose(a.test(">", b), a, b))


def minimum(a: Simd, b: Simd) -> Simd:
    return a.choose(a.test("!=", a), a, a.choose(a.test("<", b), a, b))


def logaddexp(a: Simd, b: Simd) -> Simd:
    gap = a.choose(a.test("==", b), 0, a - b)  # ∞ − ∞ would be NaN
    return maximum(a, b) + log1p(exp(-gap.llvm("fabs")))


# What generated code may call, under NumPy's names. Truth values are the numbers 0 and 1.
FUNCTIONS: dict[str, Callable[..., Simd]] = {
    **{f.__name__: f for f in (exp, expm1, log, log1p, logaddexp, sigmoid, tanh, maximum, minimum)},
    **{name: methodcaller("llvm", name) for name in ("sqrt", "floor", "ceil", "rint", "trunc")},
    **{name: methodcaller("libm", name) for name in ("tan", "sinh", "cosh", "erfc")},
    **{f"arc{f}": methodcaller("libm", f"a{f}") for f in ("sin", "cos", "tan", "sinh", "tanh")},
    "power": lambda x, n: x.libm("pow", n),
    "absolute": lambda x: x.llvm("fabs"),
    "sin": _wave("sin", 0),
    "cos": _wave("cos", 0.5),
    "relu": lambda x: x.choose(x.test("<", 0), 0, x),
    "sign": lambda x: x.choose(x.test(">", 0), 1, x.choose(x.test("<", 0), -1, x)),
    "where": lambda mask, a, b: mask.choose(mask.test("!=", 0), a, b),
}
