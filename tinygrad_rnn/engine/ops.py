"""Every built-in op: those of core/ops.py, and the rest of that table, in the same form."""

import copyreg
import math
import pkgutil
from inspect import Parameter, Signature
from typing import Any

import numpy as np

from ..core.ops import *  # noqa: F403
from ..core.ops import SparseGradient as SparseGradient
from ..core.ops import sigmoid as sigmoid
from ..core.ops import softmax as softmax
from ..core.ops import spread
from ..core.tensor import Binary, Op, Tensor, Unary
from . import contraction, decompositions, kernels


def _call(op: Op, *operands: Any, **args: Any) -> Any:
    """An op that NumPy has no name for, used as a NumPy function is: arrays give an array."""
    records = any(isinstance(x, Tensor) for x in operands)
    return (op if records else op.forward)(*operands, **args)


def _silu_rule(g: Any, out: Any, x: Any) -> Any:
    gate = _call(sigmoid, x)
    return g * (gate + out * (1 - gate))


# fmt: off
# Functions of one number
abs      = Unary("abs",      np.abs,           lambda g, out, x: g * np.sign(x),
                 notation="|{0}|", doc="abs(x): the size of each entry. The slope at 0 is 0.")
sin      = Unary("sin",      np.sin,           lambda g, out, x: g * np.cos(x),
                 doc="sin(x): the sine of each entry, in radians.")
cos      = Unary("cos",      np.cos,           lambda g, out, x: -g * np.sin(x),
                 doc="cos(x): the cosine of each entry, in radians.")
log1p    = Unary("log1p",    np.log1p,         lambda g, out, x: g / (1 + x),
                 doc="log1p(x): log(1 + x), exact even where 1 + x would round to 1.")
expm1    = Unary("expm1",    np.expm1,         lambda g, out, x: g * np.exp(x),
                 doc="expm1(x): eˣ − 1, exact even where eˣ would round to 1.")
softplus = Unary("softplus", kernels.softplus, lambda g, out, x: g * _call(sigmoid, x),
                 doc="softplus(x): log(1 + eˣ), a smooth relu that is always positive.")
silu     = Unary("silu",     lambda x: x * _call(sigmoid, x), _silu_rule,
                 doc="silu(x): x·σ(x), an activation that is also called swish.")
normal_cdf = Unary("normal_cdf", kernels.normal_cdf,
                 lambda g, out, x: g * np.exp(-0.5 * x * x) / math.sqrt(math.tau),
                 symbol="Φ", doc="The chance that a standard normal number is below x.")
astype   = Op("astype", lambda x, dtype: x.astype(dtype), lambda g, out, x, dtype: g,
                 kind="elementwise", doc="The same numbers in another dtype.")

# Choices, hard and soft. A tie shares the gradient equally.
maximum   = Binary("maximum", np.maximum, lambda g, out, a, b: g * (a > b) + g * (a == b) / 2,
                                          lambda g, out, a, b: g * (b > a) + g * (a == b) / 2,
                   doc="maximum(a, b): the larger of each pair of entries.")
minimum   = Binary("minimum", np.minimum, lambda g, out, a, b: g * (a < b) + g * (a == b) / 2,
                                          lambda g, out, a, b: g * (b < a) + g * (a == b) / 2,
                   doc="minimum(a, b): the smaller of each pair of entries.")
clip      = Op("clip", np.clip, lambda g, out, x, low, high: g * (out == x),
                                lambda g, out, x, low, high: g * ((out != x) & (out != high)),
                                lambda g, out, x, low, high: g * ((out != x) & (out == high)),
                   kind="elementwise", decomposition=decompositions.clip,
                   doc="x, held between low and high.")
gap       = Binary("gap", kernels.gap, lambda g, out, a, b: g,
                                       lambda g, out, a, b: -g,
                   symbol="−", doc="a − b, except that equal infinities are a tie and give 0.")
logaddexp = Binary("logaddexp", np.logaddexp,
                   lambda g, out, a, b: g * _call(sigmoid, _call(gap, a, b)),
                   lambda g, out, a, b: g * _call(sigmoid, _call(gap, b, a)),
                   doc="logaddexp(a, b): log(eᵃ + eᵇ), which adds probabilities kept as logs.")

# No derivative
sign          = Unary("sign",   np.sign,   None,               doc="−1, 0 or 1.")
invert        = Unary("invert", np.invert, None, symbol="not", doc="~x")
bitwise_and   = Binary("bitwise_and",   np.bitwise_and,   None, None,
                       symbol="and", notation="{0} and {1}", doc="a & b")
bitwise_or    = Binary("bitwise_or",    np.bitwise_or,    None, None,
                       symbol="or",  notation="{0} or {1}",  doc="a | b")
equal         = Binary("equal",         np.equal,         None, None,
                       symbol="=",   notation="{0} == {1}",  doc="a == b")
not_equal     = Binary("not_equal",     np.not_equal,     None, None, symbol="≠", doc="a != b")
less          = Binary("less",          np.less,          None, None, symbol="<", doc="a < b")
less_equal    = Binary("less_equal",    np.less_equal,    None, None, symbol="≤", doc="a <= b")
greater       = Binary("greater",       np.greater,       None, None, symbol=">", doc="a > b")
greater_equal = Binary("greater_equal", np.greater_equal, None, None, symbol="≥", doc="a >= b")
dropout_mask  = Op("dropout_mask", kernels.dropout_mask, None,
                   kind="elementwise", symbol="mask", doc="A random mask in the shape of x.")
# fmt: on


# Reductions and products
def _extreme_rule(g: Any, out: Any, x: Any, **axes: Any) -> Any:
    winners = (x == spread(out, x, **axes)).astype(g.dtype)
    return winners * spread(g / winners.sum(**axes), x, **axes)


def _logsumexp_rule(g: Any, out: Any, x: Any, **axes: Any) -> Any:
    weights = _call(softmax, _call(gap, x, spread(out, x, **axes)), axis=axes["axis"])
    return spread(g, x, **axes) * weights


def _norm_rule(g: Any, out: Any, x: Any, **axes: Any) -> Any:
    return spread(g, x, **axes) * (x / spread(out + (out == 0), x, **axes))  # 0 is a kink


def _einsum_left(g: Any, out: Any, a: Any, b: Any, subscripts: str) -> Any:
    return _call(einsum, g, b, subscripts="{2},{1}->{0}".format(*contraction.terms(subscripts)))


def _einsum_right(g: Any, out: Any, a: Any, b: Any, subscripts: str) -> Any:
    return _call(einsum, a, g, subscripts="{0},{2}->{1}".format(*contraction.terms(subscripts)))


# fmt: off
max       = Op("max", np.max, _extreme_rule, kind="reduction", doc="The largest along `axis`.")
min       = Op("min", np.min, _extreme_rule, kind="reduction", doc="The smallest along `axis`.")
logsumexp = Op("logsumexp", kernels.logsumexp, _logsumexp_rule,
               kind="reduction", doc="log Σ eˣ along `axis`.")
norm      = Op("norm", kernels.norm_along, _norm_rule,
               kind="reduction", symbol="‖ ‖", notation="‖{0}‖", doc="√Σ x² along `axis`.")
cumsum    = Op("cumsum", np.cumsum,
               lambda g, out, x, axis: np.flip(np.cumsum(np.flip(g, axis), axis), axis),
               kind="along_axis", decomposition=decompositions.cumsum, doc="Running sums.")
einsum    = Op("einsum", contraction.contract, _einsum_left, _einsum_right,
               kind="product", notation="einsum({subscripts}; {0}, {1})",
               doc="A sum of products. Each letter is in two of the three terms, or in all.")
# fmt: on


# Moving numbers about
def _pad(x: Any, widths: Any, mode: Any, fill: float = 0) -> Any:
    return (
        np.pad(x, widths, constant_values=fill) if mode == "constant" else np.pad(x, widths, mode)
    )


def _pad_rule(g: Any, out: Any, x: Any, widths: Any, mode: Any, fill: float) -> Any:
    for axis, (n, ends) in enumerate(zip(x.shape, widths, strict=True)):
        leading, shape = (slice(None),) * axis, (*g.shape[:axis], n, *g.shape[axis + 1 :])
        if any(ends) and mode == "constant":
            g = g[(*leading, slice(ends[0], ends[0] + n))]
        elif any(ends):  # the border holds copies, whose gradients go back to the originals
            g = _call(scatter, g, indices=[(*leading, np.pad(range(n), ends, mode))], shape=shape)
    return g


def _take_rule(g: Any, out: Any, x: Any, ids: Any, axis: int) -> Any:
    return _call(add_along_axis, g, ids, axis=axis, size=x.shape[axis])


def _diag_rule(g: Any, out: Any, x: Any, k: int) -> Any:
    return np.diag(g, k) if x.ndim == 1 else SparseGradient(g, kernels.diagonal_index(x.shape, k))


# fmt: off
broadcast_to = Op("broadcast_to", lambda x, shape: np.broadcast_to(x, shape),
                  lambda g, out, x, shape: g,
                  kind="rearrangement", symbol="broadcast", doc="Copies of x that fill a shape.")
flip    = Op("flip", np.flip, lambda g, out, x, axis: np.flip(g, axis),
             kind="rearrangement", decomposition=decompositions.flip, doc="Last to first.")
roll    = Op("roll", np.roll, lambda g, out, x, shift, axis: np.roll(g, -shift, axis),
             kind="rearrangement", decomposition=decompositions.roll,
             notation="roll({0}, {shift})", doc="Entries moved round by `shift` places.")
pad     = Op("pad", _pad, _pad_rule,
             kind="rearrangement", decomposition=decompositions.pad,
             notation="pad({0}, {widths}, {mode})", doc="x with a border.")
tril    = Op("tril", np.tril, lambda g, out, x, k: np.tril(g, k),
             kind="rearrangement", decomposition=decompositions.tril, doc="The lower triangle.")
triu    = Op("triu", np.triu, lambda g, out, x, k: np.triu(g, k),
             kind="rearrangement", decomposition=decompositions.triu, doc="The upper triangle.")
diag    = Op("diag", np.diag, _diag_rule,
             kind="rearrangement", decomposition=decompositions.diag,
             doc="A matrix's diagonal, or the diagonal matrix of a vector.")
take_along_axis = Op("take_along_axis", np.take_along_axis, _take_rule, None,
             kind="along_axis", decomposition=decompositions.take_along_axis,
             doc="The entries that each row's ids name.")
add_along_axis  = Op("add_along_axis", kernels.add_along_axis,
             lambda g, out, x, ids, axis, size: np.take_along_axis(g, ids, axis), None,
             kind="along_axis", decomposition=decompositions.add_along_axis,
             doc="Zeros, with each entry added where its id points.")
scatter = Op("scatter", kernels.scatter,
             joint=lambda g, out, *xs, indices, shape: [g[index] for index in indices],
             doc="Zeros, with each input added at its index.")
# fmt: on

BUILT_IN = frozenset(op for op in globals().values() if isinstance(op, Op))


def _pickled(op: Op) -> Any:
    """Lambdas cannot be pickled, so a built-in op is pickled by its name."""
    if op in BUILT_IN:
        return pkgutil.resolve_name, (f"{__name__}:{op.name}",)
    return op.__reduce_ex__(2)


for _class in (Op, Unary, Binary):
    copyreg.pickle(_class, _pickled)

for _op in BUILT_IN:  # so that a notebook shows tanh(x), and not tanh(*operands)
    if _names := {Unary: "x", Binary: "ab"}.get(type(_op)):
        vars(_op)["__signature__"] = Signature(
            [Parameter(n, Parameter.POSITIONAL_ONLY) for n in _names]
        )
