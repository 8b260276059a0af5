"""The Transformer's block: attention moves information between positions, a small network works
on each position alone, and both add their result to x, which leaves the gradient a direct path.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ...core.tensor import Array, Tensor, as_tensor
from ...engine.functions import astype
from ...engine.ops import relu
from .. import init
from ..layers import Dropout, Linear
from ..module import Module
from ..norms import LayerNorm
from .masks import blank, padding_mask
from .multihead import Cache, MultiHeadAttention

BlockCache = dict[str, Cache]  # for its "self" and its "cross" attention


class FeedForward(Module):
    """activation(x·W₁ + b₁)·W₂ + b₂, at each position alone. By default it widens x four times."""

    def __init__(
        self,
        size: int,
        hidden_size: int | None = None,
        activation: Callable[[Tensor], Tensor] = relu,
        *,
        rng: init.Seed = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        rng, hidden_size = np.random.default_rng(rng), hidden_size or 4 * size
        self.widen = Linear(size, hidden_size, rng=rng, dtype=dtype)
        self.narrow = Linear(hidden_size, size, rng=rng, dtype=dtype)
        self.activation = activation

    def forward(self, x: ArrayLike) -> Tensor:
        """(…, size) to (…, size)."""
        return self.narrow(self.activation(self.widen(x)))


class TransformerBlock(Module):
    """Self-attention, then attention to another sequence if `cross`, then FeedForward.

    With `norm_first` each part is x + part(norm(x)), which trains more easily; without, it is
    norm(x + part(x)), as in the original and in BERT. Other keywords go to the self-attention.
    """

    def __init__(
        self,
        size: int,
        num_heads: int,
        hidden_size: int | None = None,
        dropout: float = 0.0,
        *,
        causal: bool = False,
        cross: bool = False,
        norm_first: bool = True,
        activation: Callable[[Tensor], Tensor] = relu,
        eps: float = 1e-5,
        rng: init.Seed = None,
        dtype: DTypeLike = np.float32,
        **attention: Any,
    ) -> None:
        shared = init.shared_options(rng, dtype)
        self.causal, self.cross, self.norm_first = causal, cross, norm_first
        self.self_attention = MultiHeadAttention(size, num_heads, **attention, **shared)
        self.self_norm = LayerNorm(size, eps, dtype=dtype)
        if cross:
            self.cross_attention = MultiHeadAttention(size, num_heads, **shared)
            self.cross_norm = LayerNorm(size, eps, dtype=dtype)
        self.feed_forward = FeedForward(size, hidden_size, activation, **shared)
        self.feed_norm = LayerNorm(size, eps, dtype=dtype)
        self.dropout = Dropout(dropout, rng=shared["rng"])

    def forward(
        self,
        x: ArrayLike,
        lengths: ArrayLike | None = None,
        memory: ArrayLike | None = None,
        memory_lengths: ArrayLike | None = None,
        cache: BlockCache | None = None,
    ) -> Tensor:
        """(B, T, D) to (B, T, D). `memory` is the other sequence; `cache` is updated in place."""
        if self.cross != (memory is not None):
            raise ValueError(
                "A block built with cross=True needs the encoder's output as `memory`, and any "
                "other block takes none."
            )
        own, other = (None if cache is None else cache.setdefault(k, {}) for k in ("self", "cross"))

        def look_within(x: Tensor) -> Tensor:
            return self.self_attention(x, lengths=lengths, causal=self.causal, cache=own)[0]

        def look_across(x: Tensor) -> Tensor:
            return self.cross_attention(x, memory, lengths=memory_lengths, cache=other)[0]

        x = astype(x, self.self_norm.gamma.dtype)
        x = blank(x, padding_mask(lengths, x.shape[:-1]))
        x = self._residual(x, look_within, self.self_norm)
        if self.cross:
            x = self._residual(x, look_across, self.cross_norm)
        return self._residual(x, self.feed_forward, self.feed_norm).named("h")

    def _residual(self, x: Tensor, part: Callable[[Tensor], Tensor], norm: LayerNorm) -> Tensor:
        y = x + self.dropout(part(norm(x) if self.norm_first else x))
        return y if self.norm_first else norm(y)


class TransformerStack(Module):
    """Blocks, one after another. Other keywords go to each block.

    `window` is one for all, or one per layer with None for full attention: [64, 64, None].
    """

    def __init__(
        self,
        size: int,
        num_heads: int,
        num_layers: int,
        *,
        window: int | Sequence[int | None] | None = None,
        rng: init.Seed = None,
        dtype: DTypeLike = np.float32,
        **block: Any,
    ) -> None:
        init.require_sizes(num_layers=num_layers)
        windows = window if isinstance(window, Sequence) else [window] * num_layers
        if len(windows) != num_layers:
            raise ValueError(
                f"There are {len(windows)} windows for {num_layers} layers. Give one per layer, "
                "with None for full attention."
            )
        rng = np.random.default_rng(rng)
        self.blocks = [
            TransformerBlock(size, num_heads, window=each, rng=rng, dtype=dtype, **block)
            for each in windows
        ]
        first = self.blocks[0]
        self.norm = LayerNorm(size, first.self_norm.eps, dtype=dtype) if first.norm_first else None

    def forward(
        self,
        x: ArrayLike,
        lengths: ArrayLike | None = None,
        memory: ArrayLike | None = None,
        memory_lengths: ArrayLike | None = None,
        cache: Sequence[BlockCache] | None = None,
    ) -> Tensor:
        """(B, T, D) to (B, T, D), zero past each length. `cache` has a dict for each block."""
        caches: Sequence[BlockCache | None] = cache if cache else [None] * len(self.blocks)
        for block, own in zip(self.blocks, caches, strict=True):
            x = block(x, lengths, memory, memory_lengths, own)
        y = self.norm(x) if self.norm else as_tensor(x)
        return blank(y, padding_mask(lengths, y.shape[:-1]))

    @property
    def weights(self) -> Array:
        """The last call's self-attention weights, (B, layers, H, T, keys)."""
        layers = [block.self_attention.weights for block in self.blocks]
        keys = max(layer.shape[-1] for layer in layers)  # a windowed layer's cache is shorter
        widths = [[(0, 0)] * (w.ndim - 1) + [(keys - w.shape[-1], 0)] for w in layers]
        return np.stack(list(map(np.pad, layers, widths, strict=True)), axis=-4)

    @property
    def cross_weights(self) -> Array:
        """The last call's weights on `memory`, (B, layers, H, T, keys)."""
        return np.stack([block.cross_attention.weights for block in self.blocks], axis=-4)
