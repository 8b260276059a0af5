"""Encoder-decoder: one network reads the source, another writes the target, one loss for both."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .. import nn
from ..core.tensor import Array, Tensor
from ..engine.context import no_grad
from ..engine.functions import concatenate
from ..engine.nested import map_leaves
from ..engine.ops import tanh
from ..nn.init import MakeCell, Seed, shared_options
from .decoding import Candidate, beam_search, greedy

ATTENTIONS = ("none", "dot", "additive")


class DecoderState(NamedTuple):
    """What the decoder carries from token to token."""

    cells: Any  # the decoder's own state, which starts as the context vector
    memory: Tensor  # the encoder's outputs (B, S, H), which only attention reads
    lengths: Array


class Seq2Seq(nn.Module):
    """source (B, S) → logits (B, T, V). Targets end with the token `end`.

    The encoder reads both ways, with half of `hidden_size` each. Its last states, joined, are the
    context vector that the decoder starts from. Without attention, that is all the decoder knows.
    `attention` is "none", "dot" or "additive". The decoder first reads the token `start`.
    """

    def __init__(
        self,
        source_vocabulary_size: int,
        target_vocabulary_size: int,
        embedding_size: int = 64,
        hidden_size: int = 128,
        cell: MakeCell = nn.LSTMCell,
        *,
        start: int,
        end: int,
        attention: str = "dot",
        encoder_layers: int = 1,
        dropout: float = 0.0,
        rng: Seed = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        if attention not in ATTENTIONS:
            raise ValueError(f"Unknown attention {attention!r}. Choose one of {ATTENTIONS}.")
        self.rng = np.random.default_rng(rng)
        shared = shared_options(self.rng, dtype)
        self.start, self.end, self.attention = start, end, attention
        D, half = embedding_size, math.ceil(hidden_size / 2)
        H = 2 * half
        self.source_embedding = nn.Embedding(source_vocabulary_size, D, scale=D**-0.5, **shared)
        self.target_embedding = nn.Embedding(target_vocabulary_size, D, scale=D**-0.5, **shared)
        self.gain = math.sqrt(D)  # brings those small vectors to the size that a cell expects
        self.encoder = nn.Recurrent(cell, D, half, encoder_layers, True, dropout, **shared)
        self.decoder = nn.Recurrent(cell, D, H, **shared)
        if attention == "additive":
            self.additive = nn.AdditiveAttention(H, H, min(H, 64), **shared)
        self.mix = nn.Linear(H if attention == "none" else 2 * H, H, **shared)
        self.head = nn.Linear(H, D, **shared)
        self.dropout = nn.Dropout(dropout, rng=self.rng)

    def encode(self, source: ArrayLike, lengths: ArrayLike | None = None) -> DecoderState:
        """Read the source (B, S), and return the state that the decoder starts from."""
        xs = self.dropout(self.source_embedding(source) * self.gain)
        lengths = np.full(len(xs), xs.shape[1]) if lengths is None else np.asarray(lengths)
        memory, states = self.encoder(xs, lengths=lengths)
        context = map_leaves(lambda *both: concatenate(both, -1).named("context"), *states[-2:])
        return DecoderState([context], memory, lengths)

    def decode(
        self, previous: ArrayLike, state: DecoderState
    ) -> tuple[Tensor, DecoderState, Tensor | None]:
        """The tokens before (B, T) → logits (B, T, V), the next state, and weights (B, T, S)."""
        xs = self.dropout(self.target_embedding(previous) * self.gain)
        hs, cells = self.decoder(xs, state.cells)
        weights = None
        if self.attention != "none":
            read, weights = self.attend(hs, state.memory, state.lengths)
            hs = concatenate([hs, read], axis=-1)
        # Each word scores by its own embedding, so reading a word also teaches how to write it.
        y = self.head(self.dropout(tanh(self.mix(hs)))) @ self.target_embedding.W.T
        return y.named("y"), state._replace(cells=cells), weights

    def attend(self, hs: Tensor, memory: Tensor, lengths: Array) -> tuple[Tensor, Tensor]:
        """Each decoder state is a query. The encoder's outputs are both the keys and the values."""
        if self.attention == "additive":
            return self.additive(hs, memory, memory, lengths=lengths)
        mask = np.arange(memory.shape[1]) < lengths[:, None, None]  # (B, 1, S)
        return nn.attention(hs, memory, memory, mask, scale=1.0)

    def forward(
        self,
        source: ArrayLike,
        target: ArrayLike,
        lengths: ArrayLike | None = None,
        teacher_forcing: float | None = None,
    ) -> Tensor:
        """Logits for each token of `target` (B, T). `lengths` are those of the source.

        Each step reads the true token before it with probability `teacher_forcing`, and otherwise
        the model's own guess. The default is 1 in training, and 0 after `eval()`.
        """
        ratio = float(self.training) if teacher_forcing is None else teacher_forcing
        if not 0 <= ratio <= 1:
            raise ValueError(f"teacher_forcing is a probability from 0 to 1, not {ratio}.")
        state = self.encode(source, lengths)
        return self.decode(self.decoder_inputs(target, state, ratio), state)[0]

    @no_grad()
    def decoder_inputs(self, target: ArrayLike, state: DecoderState, ratio: float) -> Array:
        """The token that each step reads. A guess has no gradient, so all are settled up front."""
        previous: Array = np.roll(target, 1, axis=1)
        previous[:, 0] = self.start
        for t in range(1, previous.shape[1] if ratio < 1 else 0):
            logits, state = self.step(previous[:, t - 1], state)
            forced = ratio > 0 and self.rng.random(len(previous)) < ratio
            previous[:, t] = np.where(forced, previous[:, t], logits.argmax(-1))
        return previous

    def step(self, tokens: Array, state: DecoderState) -> tuple[Tensor, DecoderState]:
        """One token of each sequence (B,) → logits (B, V) and the state, for `greedy` and beams."""
        logits, state, _ = self.decode(tokens[:, None], state)
        return logits[:, 0], state

    @no_grad()
    def translate(
        self,
        source: ArrayLike,
        lengths: ArrayLike | None = None,
        max_length: int = 50,
        beam: int = 1,
    ) -> list[list[int]]:
        """Each source's translation, without `end`: greedy, or the best of a beam search."""
        if beam != 1:
            return [found[0].tokens for found in self.candidates(source, lengths, max_length, beam)]
        state = self.encode(source, lengths)
        return greedy(self.step, state, self._starts(state), self.end, max_length)

    @no_grad()
    def candidates(
        self,
        source: ArrayLike,
        lengths: ArrayLike | None = None,
        max_length: int = 50,
        beam: int = 4,
    ) -> list[list[Candidate]]:
        """Each source's `beam` likeliest translations, as far as a beam search can tell."""
        state = self.encode(source, lengths)
        return beam_search(self.step, state, self._starts(state), self.end, max_length, beam)

    def _starts(self, state: DecoderState) -> Array:
        return np.full(len(state.memory), self.start)

    @no_grad()
    def alignment(
        self, source: ArrayLike, target: ArrayLike, lengths: ArrayLike | None = None
    ) -> Array:
        """Where in the source the decoder looks as it writes each target token: (B, T, S)."""
        state = self.encode(source, lengths)
        _, _, weights = self.decode(self.decoder_inputs(target, state, 1), state)
        if weights is None:
            raise ValueError("This model has no attention. Build it with 'dot' or 'additive'.")
        return weights.value
