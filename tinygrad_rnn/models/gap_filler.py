"""Bidirectional: guess every token of a sequence from the others."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .. import nn
from ..core.tensor import Tensor
from ..engine.functions import concatenate
from ..nn.init import MakeCell, Seed, shared_options


class GapFiller(nn.Module):
    """tokens (B, T) → logits (B, T, V), where the logits at t never depend on token t.

    The guess at t joins the forward state at t − 1 and the backward state at t + 1. Neither has
    read token t, so one pass treats every position as the gap. That needs a single layer: a second
    one would carry token t across from the other direction.
    """

    def __init__(
        self,
        vocabulary_size: int,
        embedding_size: int = 64,
        hidden_size: int = 128,
        cell: MakeCell = nn.LSTMCell,
        *,
        bidirectional: bool = True,
        dropout: float = 0.0,
        rng: Seed = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        shared = shared_options(rng, dtype)
        self.embedding = nn.Embedding(vocabulary_size, embedding_size, scale=0.3, **shared)
        self.rnn = nn.Recurrent(cell, embedding_size, hidden_size, 1, bidirectional, **shared)
        self.mix = nn.Linear(self.rnn.output_size, embedding_size, **shared)
        self.head = nn.Linear(embedding_size, vocabulary_size, **shared)
        self.dropout = nn.Dropout(dropout, rng=shared["rng"])

    def guess(self, xs: Tensor, lengths: ArrayLike | None = None) -> Tensor:
        """The logits, from word vectors (B, T, D)."""
        hs, _ = self.rnn(self.dropout(xs), lengths=lengths)  # zeros past each length
        H = self.rnn.hidden_size
        edge = np.zeros((len(hs), 1, H), hs.dtype)
        around = concatenate([edge, hs[:, :-1, :H]], axis=1).named("before")
        if self.rnn.bidirectional:
            after = concatenate([hs[:, 1:, H:], edge], axis=1).named("after")
            around = concatenate([around, after], axis=-1)
        y = self.head(self.mix(self.dropout(around)))  # narrow first, since V is large
        return y.named("y")

    def forward(self, tokens: ArrayLike, lengths: ArrayLike | None = None) -> Tensor:
        """Logits (B, T, V). `lengths` (B,) counts the real tokens of each sequence."""
        return self.guess(self.embedding(tokens), lengths)
