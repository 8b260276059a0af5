"""The table of ops and their derivatives.

A rule takes g = ∂L/∂out, the output and the inputs, and returns ∂L/∂input. It uses operators and
NumPy's functions only. Handed arrays, it computes a gradient; handed tensors, it records a graph
of that computation, which is all that higher derivatives need. The walk undoes broadcasting.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from . import kernels
from .tensor import op

Axis = int | tuple[int, ...] | None

# fmt: off
# Arithmetic
add      = op("add",      np.add,      lambda g, out, a, b: g,
                                       lambda g, out, a, b: g,            symbol="+")
subtract = op("subtract", np.subtract, lambda g, out, a, b: g,
                                       lambda g, out, a, b: -g,           symbol="−")
multiply = op("multiply", np.multiply, lambda g, out, a, b: g * b,
                                       lambda g, out, a, b: g * a,        symbol="⊙")
divide   = op("divide",   np.divide,   lambda g, out, a, b: g / b,
                                       lambda g, out, a, b: g * out / -b, symbol="÷")
negative = op("negative", np.negative, lambda g, out, x: -g,              symbol="−")
# Adding a comparison turns a zero base into 1, where 0⁻¹ or log 0 would spoil a slope of 0.
power    = op("power",    np.power,
              lambda g, out, x, n: g * n * (x + ((x == 0) & (n == 0))) ** (n - 1),
              lambda g, out, x, n: g * out * np.log(x + (x == 0)),        symbol="^")

# Functions of one number
exp     = op("exp",     np.exp,          lambda g, out, x: g * out)
log     = op("log",     np.log,          lambda g, out, x: g / x)
sqrt    = op("sqrt",    np.sqrt,         lambda g, out, x: g / (2 * out),       symbol="√")
abs     = op("abs",     np.abs,          lambda g, out, x: g * np.sign(x))
sin     = op("sin",     np.sin,          lambda g, out, x: g * np.cos(x))
cos     = op("cos",     np.cos,          lambda g, out, x: -g * np.sin(x))
tanh    = op("tanh",    np.tanh,         lambda g, out, x: g * (1 - out * out))
sigmoid = op("sigmoid", kernels.sigmoid, lambda g, out, x: g * out * (1 - out), symbol="σ")
relu    = op("relu",    kernels.relu,    lambda g, out, x: g * (x > 0))
normal_cdf = op("normal_cdf", kernels.normal_cdf,
                lambda g, out, x: g * np.exp(-0.5 * x * x) / math.sqrt(math.tau), symbol="Φ")

# Choices. A tie shares the gradient equally.
maximum = op("maximum", np.maximum, lambda g, out, a, b: g * (a > b) + g * (a == b) / 2,
                                    lambda g, out, a, b: g * (b > a) + g * (a == b) / 2)
minimum = op("minimum", np.minimum, lambda g, out, a, b: g * (a < b) + g * (a == b) / 2,
                                    lambda g, out, a, b: g * (b < a) + g * (a == b) / 2)
where   = op("where",   np.where,   None,
                                    lambda g, out, mask, a, b: np.where(mask, g, 0),
                                    lambda g, out, mask, a, b: np.where(mask, 0, g))
clip    = op("clip",    np.clip,    lambda g, out, x, low, high: g * (out == x),
                                    lambda g, out, x, low, high: g * ((out != x) & (out != high)),
                                    lambda g, out, x, low, high: g * ((out != x) & (out == high)))

# No derivative
stop_gradient = op("stop_gradient", np.asarray,       None,       symbol="stop")
sign          = op("sign",          np.sign,          None)
invert        = op("invert",        np.invert,        None,       symbol="not")
bitwise_and   = op("bitwise_and",   np.bitwise_and,   None, None, symbol="and")
bitwise_or    = op("bitwise_or",    np.bitwise_or,    None, None, symbol="or")
less          = op("less",          np.less,          None, None, symbol="<")
less_equal    = op("less_equal",    np.less_equal,    None, None, symbol="≤")
greater       = op("greater",       np.greater,       None, None, symbol=">")
greater_equal = op("greater_equal", np.greater_equal, None, None, symbol="≥")
equal         = op("equal",         np.equal,         None, None, symbol="=")
not_equal     = op("not_equal",     np.not_equal,     None, None, symbol="≠")
dropout_mask  = op("dropout_mask",  kernels.dropout_mask, None,   symbol="mask")
# fmt: on


# The matrix product: for matrices, ∂a = g·bᵀ and ∂b = aᵀ·g. The rest is vectors and batches.
def _matmul_left(g: Any, out: Any, a: Any, b: Any) -> Any:
    if b.ndim == 2:
        return kernels.matmul(g, b.T)
    if b.ndim == 1:
        return g[..., None] * b
    return (g[..., None, :] if a.ndim == 1 else g) @ b.swapaxes(-1, -2)


def _matmul_right(g: Any, out: Any, a: Any, b: Any) -> Any:
    if a.ndim == b.ndim == 2:
        return kernels.matmul(a.T, g)
    if b.ndim == 1:
        return g[..., None] * a
    if a.ndim == 1:
        return a[:, None] * g[..., None, :]
    if b.ndim == 2:  # one product for the whole batch
        return kernels.rows(a).T @ kernels.rows(g)
    return a.swapaxes(-1, -2) @ g


matmul = op("matmul", kernels.matmul, _matmul_left, _matmul_right, symbol="·")


# Reductions
def _spread(g: Any, x: Any, axis: Axis, keepdims: bool) -> Any:
    """Copy a reduced array back along the axes of x that were reduced."""
    g = g if keepdims or axis is None else np.expand_dims(g, axis)
    return kernels.broadcast_to(g, x.shape)


def _mean_rule(g: Any, out: Any, x: Any, **axes: Any) -> Any:
    return _spread(g * (out.size / (x.size or 1)), x, **axes)


def _extreme_rule(g: Any, out: Any, x: Any, **axes: Any) -> Any:
    winners = (x == _spread(out, x, **axes)).astype(g.dtype)
    return winners * _spread(g / winners.sum(**axes), x, **axes)


# fmt: off
sum   = op("sum",  kernels.sum,   lambda g, out, x, **axes: _spread(g, x, **axes), symbol="Σ")
mean  = op("mean", kernels.mean,  _mean_rule)
max   = op("max",  np.max,        _extreme_rule)
min   = op("min",  np.min,        _extreme_rule)
softmax      = op("softmax", kernels.softmax,
                  lambda g, out, x, axis: out * (g - kernels.sum(g * out, axis, True)))
log_softmax  = op("log_softmax", kernels.log_softmax,
                  lambda g, out, x, axis: g - np.exp(out) * kernels.sum(g, axis, True))
# fmt: on


# Moving numbers about: the gradient moves back the way they came.
class Patch(NamedTuple):
    """A gradient that is zero except at `index`. Dense zeros per step would make BPTT O(T²)."""

    values: Any
    index: Any


def _concatenate_rule(g: Any, out: Any, *xs: Any, axis: int) -> list[Any]:
    shares, start, leading = [], 0, (slice(None),) * (axis % g.ndim)
    for x in xs:
        shares.append(g[(*leading, slice(start, start + x.shape[axis]))])
        start += x.shape[axis]
    return shares


def _stack_rule(g: Any, out: Any, *xs: Any, axis: int) -> list[Any]:
    leading = (slice(None),) * (axis % g.ndim)
    return [g[(*leading, i)] for i in range(len(xs))]


# fmt: off
getitem    = op("getitem", lambda x, index: x[index],
                lambda g, out, x, index: Patch(g, index), symbol="[ ]")
scatter    = op("scatter", kernels.scatter,
                joint=lambda g, out, *xs, indices, shape: [g[index] for index in indices])
reshape    = op("reshape", lambda x, shape: x.reshape(shape),
                lambda g, out, x, shape: g.reshape(x.shape))
transpose  = op("transpose", lambda x, axes: x.transpose(axes),
                lambda g, out, x, axes: g.transpose([axes.index(i) for i in range(x.ndim)]),
                symbol="ᵀ")
broadcast_to = op("broadcast_to", lambda x, shape: np.broadcast_to(x, shape),
                lambda g, out, x, shape: g, symbol="broadcast")
astype     = op("astype", lambda x, dtype: x.astype(dtype), lambda g, out, x, dtype: g)
concatenate  = op("concatenate", lambda *xs, axis: np.concatenate(xs, axis),
                  joint=_concatenate_rule, symbol="[ , ]")
stack        = op("stack", lambda *xs, axis: np.stack(xs, axis), joint=_stack_rule)
# fmt: on
