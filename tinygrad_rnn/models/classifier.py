"""Many to one: read a whole sequence, and name its class from the last state."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .. import nn
from ..core.tensor import Tensor
from ..engine.functions import concatenate
from ..engine.nested import leaves
from ..nn.init import MakeCell, Seed, shared_options
from .encoders import WordVectors


class SequenceClassifier(nn.Module):
    """tokens (B, T) → logits (B, classes). It reads h, the first tensor of the cell's state.

    With `embedding=FeatureVectors`, each token is several ids: (B, T, features).
    """

    def __init__(
        self,
        vocabulary_size: int,
        classes: int,
        embedding_size: int = 64,
        hidden_size: int = 64,
        cell: MakeCell = nn.LSTMCell,
        *,
        embedding: type[WordVectors] = WordVectors,
        bidirectional: bool = False,
        dropout: float = 0.0,
        word_dropout: float = 0.0,
        rng: Seed = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        shared = shared_options(rng, dtype)
        self.embedding = embedding(vocabulary_size, embedding_size, word_dropout, **shared)
        self.rnn = nn.Recurrent(cell, embedding_size, hidden_size, 1, bidirectional, **shared)
        self.head = nn.Linear(self.rnn.output_size, classes, **shared)
        self.dropout = nn.Dropout(dropout, rng=shared["rng"])

    def summarise(self, xs: Tensor, lengths: ArrayLike | None = None) -> Tensor:
        """Word vectors (B, T, D) → the state after each sequence's last word, (B, H)."""
        _, states = self.rnn(self.dropout(xs), lengths=lengths)
        last = [leaves(state)[0] for state in states]  # one per direction
        return concatenate(last, axis=-1).named("summary") if len(last) > 1 else last[0]

    def classify(self, xs: Tensor, lengths: ArrayLike | None = None) -> Tensor:
        """Word vectors (B, T, D) → logits (B, classes)."""
        return self.head(self.dropout(self.summarise(xs, lengths))).named("y")

    def forward(self, tokens: ArrayLike, lengths: ArrayLike | None = None) -> Tensor:
        """Logits (B, classes). `lengths` (B,) counts the real tokens of each sequence."""
        return self.classify(self.embedding(tokens), lengths)
