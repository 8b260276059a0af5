"""Transformer-XL: a Transformer that reads a segment at a time, and remembers the ones before.

It is a cell. Its input is a segment of S positions, and its state is a cache of the last M vectors
that entered each layer. The cache is read but detached, so no gradient passes between segments.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ...core.tensor import Array, Tensor
from ...engine.functions import astype, concatenate
from .. import init
from ..layers import Dropout, Linear
from ..module import Module, Parameter
from ..norms import LayerNorm
from ..operands import prepared_by
from .masks import causal_mask
from .multihead import join_heads, require_heads, split_heads
from .positions import sinusoids
from .soft import masked_softmax
from .transformer import FeedForward


class RelativeAttention(Module):
    """score = ((q + u)·k + (q + v)·r) / √d, where r encodes how far back the key lies.

    A cached vector was made at some position of an earlier segment. Absolute positions would
    repeat in every segment; distances stay true.
    """

    def __init__(
        self, size: int, num_heads: int, *, rng: init.Seed = None, dtype: DTypeLike = np.float32
    ) -> None:
        require_heads(size, num_heads)
        rng = np.random.default_rng(rng)
        self.num_heads = num_heads
        self.query, self.key, self.value, self.distance, self.output = (
            Linear(size, size, bias=False, rng=rng, dtype=dtype) for _ in range(5)
        )
        self.u, self.v = (
            Parameter(np.zeros((num_heads, 1, size // num_heads)), dtype=dtype) for _ in range(2)
        )
        self.weights: Array | None = None  # of the last call: an array, so it holds no graph

    def forward(
        self, x: ArrayLike, context: ArrayLike, real: Array | None = None
    ) -> tuple[Tensor, Tensor]:
        """x (B, S, D) looks back over context = [cache, x], (B, K, D), where `real` (B, K) allows.

        Returns the output (B, S, D) and the weights (B, H, S, K).
        """
        H, (S, D), K = self.num_heads, np.shape(x)[-2:], np.shape(context)[-2]
        q = split_heads(self.query(x), H).named("Q")
        k = split_heads(self.key(context), H).named("K")
        v = split_heads(self.value(context), H).named("V")
        table = Tensor(sinusoids(np.arange(K - 1, -2, -1), D), name="distances", dtype=q.dtype)
        r = split_heads(self.distance(table), H).named("R")
        scale = 1 / math.sqrt(D // H)
        by_content = ((q + self.u) * scale) @ k.swapaxes(-1, -2)
        by_distance = by_key(((q + self.v) * scale) @ r.swapaxes(-1, -2))
        mask = causal_mask(S, K)
        if real is not None and not real.all():
            mask = mask & real[..., None, None, :]
        weights = masked_softmax((by_content + by_distance).named("scores"), mask)
        self.weights = weights.value
        return self.output(join_heads((weights @ v).named("context"))), weights


def by_key(scores: Tensor) -> Tensor:
    """Scores (…, S, K + 1) for the distances K − 1, …, 0, −1 to scores (…, S, K) for the keys.

    Each query stands one place after the last, so its row must slide one place. Cutting the same
    numbers into rows that are one shorter does just that. What wraps around lands on the future.
    """
    *batch, S, columns = scores.shape
    flat = scores.reshape(*batch, S * columns)
    return flat[..., S - 1 : S * columns - 1].reshape(*batch, S, columns - 1)


class XLBlock(Module):
    """A Transformer block whose keys and values come from [cache, x]."""

    def __init__(self, size: int, heads: int, hidden: int | None, dropout: float, **shared: Any):
        self.self_attention = RelativeAttention(size, heads, **shared)
        self.feed_forward = FeedForward(size, hidden, **shared)
        self.self_norm, self.feed_norm = (LayerNorm(size, **shared) for _ in range(2))
        self.dropout = Dropout(dropout, rng=shared["rng"])

    def forward(self, x: Tensor, cache: Tensor, real: Array) -> Tensor:
        context = self.self_norm(concatenate([cache, x], axis=-2))
        attended, _ = self.self_attention(context[..., cache.shape[-2] :, :], context, real)
        x = x + self.dropout(attended)
        return (x + self.dropout(self.feed_forward(self.feed_norm(x)))).named("h")


class XLState(NamedTuple):
    """What Transformer-XL remembers: the last M vectors that entered each layer."""

    cache: list[Tensor]  # for each layer, (B, M, D)
    filled: Array | Tensor  # (B, M): False where the stream has not yet reached


class TransformerXLCell(Module):
    """A Transformer that reads a segment at a time, and sees `memory_length` positions before it.

    Unroll it over (B, segments, S, D) with axis=1. No gradient passes between segments.
    """

    def __init__(
        self,
        size: int,
        num_heads: int,
        num_layers: int,
        memory_length: int,
        hidden_size: int | None = None,
        dropout: float = 0.0,
        *,
        rng: init.Seed = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        init.require_sizes(num_layers=num_layers)
        if not isinstance(memory_length, (int, np.integer)) or memory_length < 0:
            raise ValueError(f"memory_length must be a whole number from 0, not {memory_length!r}.")
        rng = np.random.default_rng(rng)
        self.size, self.memory_length = size, memory_length
        self.blocks = [
            XLBlock(size, num_heads, hidden_size, dropout, rng=rng, dtype=dtype)
            for _ in range(num_layers)
        ]
        self.norm = LayerNorm(size, dtype=dtype)

    def initial_state(self, x: ArrayLike) -> XLState:
        """An empty cache, for a segment x (B, S, D)."""
        shape = (*np.shape(x)[:-2], self.memory_length)
        empty = np.zeros((*shape, self.size), self.norm.gamma.dtype)
        cache = [Tensor(empty, name="cache") for _ in self.blocks]
        return XLState(cache, np.zeros(shape, bool))

    def _operands(self, x: ArrayLike, state: XLState | None = None) -> tuple[Tensor, XLState]:
        x = astype(x, self.norm.gamma.dtype)
        if x.ndim < 2 or x.shape[-1] != self.size or not x.shape[-2]:
            raise ValueError(
                f"A segment is (batch, positions, {self.size}) or (positions, {self.size}) with at "
                f"least one position, not {x.shape}. To unroll segments, give axis=-3."
            )
        return x, self.initial_state(x) if state is None else state

    @prepared_by(_operands)
    def forward(self, x: Tensor, state: XLState) -> tuple[Tensor, XLState]:
        """A segment (B, S, D) and the cache to the outputs (B, S, D) and the next cache."""
        old, filled = state
        real = np.concatenate([np.asarray(filled), np.ones(x.shape[:-1], bool)], axis=-1)
        newest = slice(max(real.shape[-1] - self.memory_length, 0), None)
        new = []
        for block, cache in zip(self.blocks, old, strict=True):
            new.append(concatenate([cache, x], axis=-2)[..., newest, :].named("cache").detach())
            x = block(x, cache, real)
        return self.norm(x), XLState(new, real[..., newest])

    @property
    def weights(self) -> Array:
        """The last segment's weights, (B, layers, H, S, M + S)."""
        layers = [block.self_attention.weights for block in self.blocks]
        if layers[0] is None:
            raise ValueError("This cell has no weights yet. Call it on a segment first.")
        return np.stack([layer for layer in layers if layer is not None], axis=-4)
