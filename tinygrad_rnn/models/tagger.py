"""Many to many, aligned: a label for every step, be it a video frame or a word."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .. import nn
from ..core.tensor import Tensor
from ..nn.init import MakeCell, Seed, shared_options
from .encoders import Encoder


class SequenceTagger(nn.Module):
    """inputs (B, T, …) → logits (B, T, classes).

    `encoder` is any module that turns each step's input into `encoder.output_size` numbers.
    """

    def __init__(
        self,
        encoder: Encoder,
        classes: int,
        hidden_size: int = 64,
        cell: MakeCell = nn.LSTMCell,
        *,
        bidirectional: bool = False,
        dropout: float = 0.0,
        rng: Seed = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        shared = shared_options(rng, dtype)
        self.encoder = encoder
        self.rnn = nn.Recurrent(cell, encoder.output_size, hidden_size, 1, bidirectional, **shared)
        self.head = nn.Linear(self.rnn.output_size, classes, **shared)
        self.dropout = nn.Dropout(dropout, rng=shared["rng"])

    def forward(self, inputs: ArrayLike, lengths: ArrayLike | None = None) -> Tensor:
        """Logits (B, T, classes). `lengths` (B,) counts the real steps of each sequence."""
        hs, _ = self.rnn(self.dropout(self.encoder(inputs)), lengths=lengths)  # (B, T, H)
        return self.head(self.dropout(hs)).named("y")
