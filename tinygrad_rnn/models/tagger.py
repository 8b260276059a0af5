"""Many to many, aligned: a label for every step, be it a video frame or a word."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .. import nn
from ..core.tensor import Tensor
from ..nn.init import Seed


class SequenceTagger(nn.Module):
    """inputs (B, T, …) → logits (B, T, classes).

    `encoder` is any module that turns each step's input into `encoder.output_size` numbers.
    """

    def __init__(
        self,
        encoder: Any,
        classes: int,
        hidden_size: int = 64,
        cell: Callable[..., Any] = nn.LSTMCell,
        *,
        bidirectional: bool = False,
        dropout: float = 0.0,
        rng: Seed = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        rng = np.random.default_rng(rng)
        shared: dict[str, Any] = {"rng": rng, "dtype": dtype}
        self.encoder = encoder
        self.rnn = nn.Recurrent(cell, encoder.output_size, hidden_size, 1, bidirectional, **shared)
        self.head = nn.Linear(self.rnn.output_size, classes, **shared)
        self.dropout = nn.Dropout(dropout, rng=rng)

    def forward(self, inputs: Any, lengths: Any = None) -> Tensor:
        hs, _ = self.rnn(self.dropout(self.encoder(inputs)), lengths=lengths)  # (B, T, H)
        y: Tensor = self.head(self.dropout(hs))
        return y.named("y")
