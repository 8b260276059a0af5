"""Layers that bring each vector, the last axis, to a standard size."""

import math

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..core.tensor import Tensor
from ..engine.errors import at_this_step
from ..engine.functions import as_floating, astype
from ..engine.ops import maximum, sqrt, stop_gradient
from . import init
from .module import Module, parameter_if


class LayerNorm(Module):
    """y = γ ⊙ (x − mean) / √(variance + ε) + β, over the last axis of (…, size).

    Without `elementwise_affine`, γ stays 1 and β stays 0. Without `bias`, β does.
    """

    def __init__(
        self,
        size: int,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        rng: init.Seed = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        init.require_sizes(size=size)
        self.eps = eps
        self.gamma = parameter_if(elementwise_affine, np.ones(size), dtype)
        self.beta = parameter_if(elementwise_affine and bias, np.zeros(size), dtype)

    def forward(self, x: ArrayLike) -> Tensor:
        """(…, size) to (…, size)."""
        x = _checked(self, x)
        centred = x - x.mean(-1, keepdims=True)
        variance = (centred * centred).mean(-1, keepdims=True)
        return centred / sqrt(variance + self.eps) * self.gamma + self.beta


class RMSNorm(Module):
    """y = γ ⊙ x / √(mean(x²) + ε), over the last axis of (…, size): LayerNorm with no centring.

    By default ε is the precision of float32, or of float64 if x is that, as in PyTorch.
    Without `elementwise_affine`, γ stays 1.
    """

    def __init__(
        self,
        size: int,
        eps: float | None = None,
        elementwise_affine: bool = True,
        *,
        rng: init.Seed = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        init.require_sizes(size=size)
        if eps is not None and not 0 <= eps < math.inf:
            raise ValueError(f"eps must be at least 0 and finite, not {eps}.")
        self.eps = eps
        self.gamma = parameter_if(elementwise_affine, np.ones(size), dtype)

    def forward(self, x: ArrayLike) -> Tensor:
        """(…, size) to (…, size)."""
        x = _checked(self, x)
        root_eps = self._root_eps(x.dtype)
        # Dividing x and √ε by the largest of them changes nothing, but keeps the squares in range.
        largest = maximum(abs(stop_gradient(x)).max(-1, keepdims=True), root_eps)
        x, eps = x / largest, (root_eps / largest) ** 2
        return x / sqrt((x * x).mean(-1, keepdims=True) + eps) * self.gamma

    def _root_eps(self, dtype: np.dtype[np.floating]) -> float:
        """√ε, but never 0, so that a row of zeros gives zeros."""
        eps = np.finfo(np.promote_types(dtype, np.float32)).eps if self.eps is None else self.eps
        return max(math.sqrt(eps), float(np.finfo(dtype).tiny))


def _checked(norm: LayerNorm | RMSNorm, x: ArrayLike) -> Tensor:
    """x in the weights' dtype. A layer with no weights has no dtype of its own."""
    x = astype(x, norm.gamma.dtype) if norm.gamma.is_parameter else as_floating(x)
    if x.shape[-1:] != norm.gamma.shape:
        raise ValueError(
            f"{type(norm).__name__}({norm.gamma.size}) cannot take shape {x.shape}"
            f"{at_this_step()}. Give it the size of its input's last axis."
        )
    return x
