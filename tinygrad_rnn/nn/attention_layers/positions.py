"""Attention ignores order, so a position has to be written into the vector that stands there."""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ...core.tensor import Array, Tensor, as_tensor
from ...engine.functions import astype
from .. import init
from ..module import Module, Parameter


def sinusoids(positions: ArrayLike, size: int) -> Array:
    """Positions (…) to rows (…, size): sin and cos in turn, at wavelengths from 2π to 10,000·2π."""
    columns = np.arange(size)
    angles = np.multiply.outer(positions, 10_000.0 ** (-2 * (columns // 2) / size))
    table: Array = np.where(columns % 2, np.cos(angles), np.sin(angles))
    return table


class SinusoidalPositions(Module):
    """x + sinusoids. It has no parameters, and no longest length."""

    def forward(self, x: ArrayLike, start: int = 0) -> Tensor:
        """(…, T, D) to (…, T, D). The first row stands at position `start`."""
        x = as_tensor(x)
        table = sinusoids(np.arange(start, start + x.shape[-2]), x.shape[-1])
        return x + Tensor(table, name="positions", dtype=np.result_type(x.dtype, 1.0))


class LearnedPositions(Module):
    """x + a trained vector for each position up to `max_length`. `scale` is their first spread."""

    def __init__(
        self,
        max_length: int,
        size: int,
        *,
        scale: float = 1.0,
        rng: init.Seed = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        init.require_sizes(max_length=max_length, size=size)
        self.W = Parameter(
            np.random.default_rng(rng).normal(0, scale, (max_length, size)), dtype=dtype
        )

    def forward(self, x: ArrayLike, start: int = 0) -> Tensor:
        """(…, T, size) to (…, T, size). The first row stands at position `start`."""
        x = astype(x, self.W.dtype)
        stop = start + x.shape[-2]
        if stop > len(self.W):
            raise ValueError(
                f"The sequence has {stop} positions, but only {len(self.W)} were learned. Shorten "
                "it, raise max_length, or use sinusoidal or rotary positions, which have no end."
            )
        return x + self.W[start:stop]


def rotate(x: ArrayLike, start: int = 0) -> Tensor:
    """Rotary positions: turn each pair of features by an angle that grows with the position.

    x is (…, T, D) with D even, and its first row stands at position `start`. Done to queries and
    keys alike, it makes q·k depend on how far apart they are, not on where.
    """
    x = as_tensor(x)
    sin, cos, quarter_turn = _rotations(start, *x.shape[-2:], x.dtype)
    return x * cos + (x @ quarter_turn) * sin


@functools.lru_cache(maxsize=4)  # every layer's queries and keys ask for the same ones
def _rotations(start: int, length: int, size: int, dtype: np.dtype[Any]) -> tuple[Array, ...]:
    table = sinusoids(np.arange(start, start + length), size).astype(dtype)
    quarter_turn, even = np.zeros((size, size), dtype), np.arange(0, size, 2)
    quarter_turn[even, even + 1], quarter_turn[even + 1, even] = 1, -1  # (a, b) becomes (−b, a)
    return table[:, 0::2].repeat(2, axis=1), table[:, 1::2].repeat(2, axis=1), quarter_turn
