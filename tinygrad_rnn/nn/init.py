"""What the constructors of layers share: their options, a check of sizes, and starting values."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..core.tensor import Array
from ..sequences.unrolling import Cell

type Seed = int | np.random.Generator | None
MakeCell = Callable[..., Cell]  # such as the class LSTMCell


def shared_options(rng: Seed, dtype: DTypeLike) -> dict[str, Any]:
    """Keywords for the parts of a model. They share one generator, so no two start the same."""
    return {"rng": np.random.default_rng(rng), "dtype": dtype}


def require_sizes(**sizes: int) -> None:
    for name, size in sizes.items():
        if not isinstance(size, (int, np.integer)) or size < 1:
            raise ValueError(f"{name} must be a whole number of at least 1, not {size!r}.")


def glorot(
    rng: np.random.Generator, inputs: int, outputs: int, shape: tuple[int, ...] | None = None
) -> Array:
    """Uniform weights that keep the variance of values and of gradients about level."""
    bound = np.sqrt(6 / (inputs + outputs))
    return rng.uniform(-bound, bound, shape or (inputs, outputs))


def orthogonal(rng: np.random.Generator, size: int) -> Array:
    """A rotation: every singular value is 1, so its powers neither vanish nor explode."""
    q, r = np.linalg.qr(rng.standard_normal((size, size)))
    return np.ascontiguousarray(q * np.sign(np.diag(r)))


def gate(rng: np.random.Generator, input_size: int, hidden_size: int) -> Array:
    """Weights for [h, x]·W: the rows for h come first."""
    return np.concatenate([orthogonal(rng, hidden_size), glorot(rng, input_size, hidden_size)])
