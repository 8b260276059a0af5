"""A language model on Transformer-XL: recurrence between segments, attention within reach."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .. import nn
from ..core.tensor import Tensor
from ..nn.init import Seed, shared_options


class TransformerXL(nn.Module):
    """A cell: a segment of tokens (B, S), state → logits (B, S, V), state.

    So `tr.unroll(model, tokens.reshape(B, -1, S), axis=1)` reads a long text. Other keywords go to
    `nn.TransformerXLCell`.
    """

    def __init__(
        self,
        vocabulary_size: int,
        size: int = 64,
        num_heads: int = 4,
        num_layers: int = 2,
        memory_length: int = 64,
        *,
        rng: Seed = None,
        dtype: DTypeLike = np.float32,
        **cell: Any,
    ) -> None:
        shared = shared_options(rng, dtype)
        self.embedding = nn.Embedding(vocabulary_size, size, **shared)
        self.cell = nn.TransformerXLCell(
            size, num_heads, num_layers, memory_length, **cell, **shared
        )
        self.head = nn.Linear(size, vocabulary_size, **shared)

    def initial_state(self, tokens: ArrayLike) -> nn.XLState:
        """An empty cache, for a segment of tokens (B, S)."""
        return self.cell.initial_state(np.empty((*np.shape(tokens), 0)))

    def forward(
        self, tokens: ArrayLike, state: nn.XLState | None = None
    ) -> tuple[Tensor, nn.XLState]:
        """Logits (B, S, V) for each next token, and the cache for the next segment."""
        hs, new = self.cell(self.embedding(tokens).named("e"), state)
        return self.head(hs).named("y"), new
