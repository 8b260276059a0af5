"""One to many: an image goes in at the first step, and words come out at every step."""

from collections.abc import Sized
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .. import nn
from ..core.tensor import Array, Tensor
from ..engine.context import no_grad
from ..engine.functions import concatenate
from ..nn.init import MakeCell, Seed, shared_options
from .decoding import greedy
from .encoders import Encoder


class Captioner(nn.Module):
    """Step 1 reads the image. Each later step reads only the word before it, and its own state.

    `encoder` is any module that turns an image into `encoder.output_size` numbers.
    """

    def __init__(
        self,
        encoder: Encoder,
        vocabulary_size: int,
        hidden_size: int = 128,
        cell: MakeCell = nn.LSTMCell,
        *,
        dropout: float = 0.0,
        rng: Seed = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        shared = shared_options(rng, dtype)
        self.encoder = encoder
        self.embedding = nn.Embedding(vocabulary_size, encoder.output_size, **shared)
        self.rnn = nn.Recurrent(cell, encoder.output_size, hidden_size, **shared)
        self.head = nn.Linear(hidden_size, vocabulary_size, **shared)
        self.dropout = nn.Dropout(dropout, rng=shared["rng"])

    def forward(self, images: ArrayLike, captions: ArrayLike) -> Tensor:
        """Logits (B, T, V) for the words of `captions` (B, T), each given the true ones before."""
        image = self.dropout(self.encoder(images)).named("image")  # (B, D)
        words = self.embedding(np.asarray(captions)[:, :-1])  # (B, T − 1, D)
        hs, _ = self.rnn(concatenate([image[:, None], words], axis=1))
        return self.head(hs).named("y")

    @no_grad()
    def caption(self, images: ArrayLike, end: int, max_length: int = 20) -> list[list[int]]:
        """Each image's words, up to the token `end`, with the model reading its own output."""

        def step(words: Array, state: Any) -> tuple[Tensor, Any]:
            x = self.encoder(images) if state is None else self.embedding(words)
            hs, state = self.rnn(x[:, None], state)
            return self.head(hs[:, 0]), state

        return greedy(step, None, np.zeros(len(cast(Sized, images)), int), end, max_length)
