"""The table of ops and their derivatives.

A rule, or vector-Jacobian product, turns g = ∂L/∂out into ∂L/∂input. Handed arrays, it computes a
gradient; handed tensors, it records a graph of that computation, which is all that higher
derivatives need. `kernels` has plain functions of arrays, written to be stable and quick:
`kernels.sum` is a sum, and `kernels.rows` is a reshape to a matrix. Only the compiler uses
`decompositions`. Neither holds a derivative.
"""

from typing import Any, NamedTuple

import numpy as np

from ..engine import decompositions, kernels
from .tensor import Binary, Op, Unary

# fmt: off
# Arithmetic
add      = Binary("add",      np.add,      lambda g, out, a, b: g,
                                           lambda g, out, a, b: g,     symbol="+", doc="a + b")
subtract = Binary("subtract", np.subtract, lambda g, out, a, b: g,
                                           lambda g, out, a, b: -g,    symbol="−", doc="a - b")
multiply = Binary("multiply", np.multiply, lambda g, out, a, b: g * b,
                                           lambda g, out, a, b: g * a, symbol="⊙", doc="a * b")
divide   = Binary("divide",   np.divide,   lambda g, out, a, b: g / b,
                                           lambda g, out, a, b: g * out / -b,
                  symbol="÷", notation="{0} / {1}", doc="a / b")
# Adding a comparison turns a zero base into 1, where 0⁻¹ or log 0 would spoil a slope of 0.
power    = Binary("power",    np.power,
                  lambda g, out, x, n: g * n * (x if np.isscalar(n) and n != 0
                                                else x + ((x == 0) & (n == 0))) ** (n - 1),
                  lambda g, out, x, n: g * out * np.log(x + (x == 0)),
                  symbol="^", notation="{0}^{1}", doc="x ** n")
negative = Unary("negative",  np.negative, lambda g, out, x: -g,
                  symbol="−", notation="−{0}", doc="-x")

# Functions of one number
exp      = Unary("exp",      np.exp,          lambda g, out, x: g * out,
                 doc="exp(x): e to the power of each entry.")
log      = Unary("log",      np.log,          lambda g, out, x: g / x,
                 doc="log(x): the natural logarithm of each entry.")
sqrt     = Unary("sqrt",     np.sqrt,         lambda g, out, x: g / (2 * out),
                 symbol="√", doc="sqrt(x): the square root of each entry.")
tanh     = Unary("tanh",     np.tanh,         lambda g, out, x: g * (1 - out * out),
                 doc="tanh(x): the hyperbolic tangent, which squeezes each entry into (−1, 1).")
sigmoid  = Unary("sigmoid",  kernels.sigmoid, lambda g, out, x: g * out * (1 - out),
                 symbol="σ", doc="sigmoid(x): 1 / (1 + e⁻ˣ), which squeezes entries into (0, 1).")
relu     = Unary("relu",     kernels.relu,    lambda g, out, x: g * (x > 0),
                 doc="relu(x): each entry if it is positive, and otherwise 0.")

# Blocking a gradient: None stands for no derivative.
stop_gradient = Unary("stop_gradient", np.asarray, None,
                 symbol="stop", decomposition=decompositions.identity,
                 doc="stop_gradient(x): the numbers of x, through which no gradient flows back.")
where    = Op("where", np.where, None, lambda g, out, mask, a, b: np.where(mask, g, 0),
                                       lambda g, out, mask, a, b: np.where(mask, 0, g),
                 kind="elementwise", doc="a where the mask is true, and b elsewhere.")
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
    if b.ndim == 2:  # one product over all the rows of the batch
        return kernels.rows(a).T @ kernels.rows(g)
    return a.swapaxes(-1, -2) @ g


def spread(g: Any, x: Any, axis: Any, keepdims: bool) -> Any:
    """Copy a reduced array back along the axes of x that were reduced."""
    g = g if keepdims or axis is None else np.expand_dims(g, axis)
    return kernels.broadcast_to(g, x.shape)


# fmt: off
matmul  = Binary("matmul", kernels.matmul, _matmul_left, _matmul_right, kind="product", symbol="·",
                 doc="matmul(a, b): the matrix product a @ b. Leading axes are a batch.")
sum     = Op("sum", kernels.sum, lambda g, out, x, **axes: spread(g, x, **axes),
             kind="reduction", symbol="Σ", doc="The sum along `axis`.")
mean    = Op("mean", kernels.mean,
             lambda g, out, x, **axes: spread(g * (out.size / (x.size or 1)), x, **axes),
             kind="reduction", decomposition=decompositions.mean, doc="The mean along `axis`.")
softmax = Op("softmax", kernels.softmax,
             lambda g, out, x, axis: out * (g - kernels.sum(g * out, axis, keepdims=True)),
             kind="along_axis", decomposition=decompositions.softmax, doc="eˣ / Σ eˣ along `axis`.")
log_softmax = Op("log_softmax", kernels.log_softmax,
             lambda g, out, x, axis: g - np.exp(out) * kernels.sum(g, axis, keepdims=True),
             kind="along_axis", decomposition=decompositions.log_softmax, symbol="log softmax",
             doc="x − log Σ eˣ along `axis`.")
# fmt: on


# Moving numbers about: the gradient moves back the way that they came.
class SparseGradient(NamedTuple):
    """A gradient that is zero except at `index`. Dense zeros per step would make BPTT O(T²)."""

    values: Any
    index: Any

    def dense(self, shape: tuple[int, ...]) -> Any:
        return kernels.scatter(self.values, indices=[self.index], shape=shape)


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
getitem     = Op("getitem", lambda x, index: x[index],
                 lambda g, out, x, index: SparseGradient(g, index),
                 kind="rearrangement", symbol="[ ]", notation="{0}[{index}]", doc="x[index]")
reshape     = Op("reshape", lambda x, shape: x.reshape(shape),
                 lambda g, out, x, shape: g.reshape(x.shape),
                 kind="rearrangement", doc="The same entries in another shape.")
transpose   = Op("transpose", lambda x, axes: x.transpose(axes),
                 lambda g, out, x, axes: g.transpose([axes.index(i) for i in range(x.ndim)]),
                 kind="rearrangement", symbol="ᵀ", notation="{0}ᵀ", doc="The axes, reordered.")
concatenate = Op("concatenate", lambda *xs, axis: np.concatenate(xs, axis), joint=_concatenate_rule,
                 kind="rearrangement", symbol="[ , ]", notation="[{inputs}]",
                 doc="The inputs end to end along `axis`.")
stack       = Op("stack", lambda *xs, axis: np.stack(xs, axis), joint=_stack_rule,
                 kind="rearrangement", notation="[{inputs}]", doc="The inputs along a new `axis`.")
# fmt: on
