"""Products other than `@`."""

from collections.abc import Container, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...core.tensor import Tensor, as_tensor
from .. import contraction, errors, ops
from .shapes import ravel, reshape, squeeze, transpose


def dot(a: ArrayLike, b: ArrayLike) -> Tensor:
    """The product of vectors and matrices, as `a @ b`. Either may also be one number."""
    if np.ndim(b) > 2:
        raise TypeError("dot with a stack of matrices cannot record a gradient. Use `a @ b`.")
    return ops.matmul(a, b) if np.ndim(a) and np.ndim(b) else ops.multiply(a, b)


def outer(a: ArrayLike, b: ArrayLike) -> Tensor:
    """The matrix whose entry [i, j] is a[i]·b[j]. For a batch, use `einsum`."""
    return reshape(a, (-1, 1)) * ravel(b)


def einsum(subscripts: str, *operands: ArrayLike, optimize: Any = None) -> Tensor:
    """A sum of products, with a letter for each axis: `einsum("bi,bj->bij", v, k)`.

    Letters that the result lacks are summed over, and `...` stands for any leading axes.
    Operands are multiplied two at a time, from the left, whatever `optimize` says.
    """
    if not isinstance(subscripts, str):
        raise errors.CannotRecord('einsum with no string of letters first, such as "ij,jk->ik",')
    xs = [as_tensor(x) for x in operands]
    terms, output, sizes = contraction.parse(subscripts, tuple(x.shape for x in xs))
    factors = [_one_axis_each(x, term, sizes) for x, term in zip(xs, terms, strict=True)]
    product, letters = None, ""
    for i, (x, term) in enumerate(factors):
        later = output + "".join(term for _, term in factors[i + 1 :])
        x, term = _summed(x, term, keeping=letters + later)
        if product is None:
            product, letters = x, term
        else:
            kept = "".join(c for c in dict.fromkeys(later) if c in letters + term)
            product, letters = ops.einsum(product, x, subscripts=f"{letters},{term}->{kept}"), kept
    return as_tensor(contraction.arranged(product, letters, output))


def _one_axis_each(x: Tensor, term: str, sizes: Mapping[str, int]) -> tuple[Tensor, str]:
    """Take the diagonal of a repeated letter, and drop an axis of size 1 that broadcasts."""
    for letter in [c for c in dict.fromkeys(term) if term.count(c) > 1]:
        order = np.argsort([c == letter for c in term], kind="stable").tolist()
        x = x if order == sorted(order) else transpose(x, order)
        x = x[(..., *[np.arange(x.shape[-1])] * term.count(letter))]
        term = term.replace(letter, "") + letter
    ones = tuple(i for i, c in enumerate(term) if x.shape[i] != sizes[c])
    return squeeze(x, ones) if ones else x, _without(term, ones)


def _summed(x: Tensor, term: str, keeping: Container[str]) -> tuple[Tensor, str]:
    axes = tuple(i for i, c in enumerate(term) if c not in keeping)
    return ops.sum(x, axis=axes, keepdims=False) if axes else x, _without(term, axes)


def _without(term: str, axes: Container[int]) -> str:
    return "".join(c for i, c in enumerate(term) if i not in axes)
