"""Attention alone: the Transformer as encoder, as decoder, and as both.

Keywords that a model does not name, such as `window`, `linear`, `hidden_size` and `norm_first`,
go to `nn.TransformerStack`.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .. import nn
from ..core.tensor import Array, Tensor, as_tensor
from ..engine.context import no_grad
from ..nn.attention_layers.masks import blank, blank_ids
from ..nn.attention_layers.multihead import positions_seen
from ..nn.attention_layers.transformer import BlockCache
from ..nn.init import Seed, shared_options
from .decoding import beam_search, greedy
from .encoders import patches

POSITIONS = ("sinusoidal", "learned", "rotary", None)


class _Trunk(nn.Module):
    """What encoder and decoder share: embedding, positions, blocks."""

    def __init__(
        self,
        vocabulary_size: int | nn.Module,
        size: int = 64,
        num_heads: int = 4,
        num_layers: int = 2,
        *,
        positions: str | None = "sinusoidal",
        max_length: int = 512,
        rng: Seed = None,
        dtype: DTypeLike = np.float32,
        **stack: Any,
    ) -> None:
        if positions not in POSITIONS:
            raise ValueError(f"Unknown positions {positions!r}. Use one of {POSITIONS}.")
        shared = shared_options(rng, dtype)
        self.embedding = (
            vocabulary_size
            if isinstance(vocabulary_size, nn.Module)
            else nn.Embedding(vocabulary_size, size, **shared)
        )
        self.positions: nn.SinusoidalPositions | nn.LearnedPositions | None = None
        if positions == "sinusoidal":
            self.positions = nn.SinusoidalPositions()
        elif positions == "learned":
            self.positions = nn.LearnedPositions(max_length, size, **shared)
        rotary = positions == "rotary"
        self.stack = nn.TransformerStack(
            size, num_heads, num_layers, rotary=rotary, **stack, **shared
        )

    def embed(self, inputs: ArrayLike, lengths: ArrayLike | None, start: int = 0) -> Tensor:
        """The inputs as vectors (B, T, D), with their positions from `start` added in."""
        if isinstance(self.embedding, nn.Embedding):
            x = self.embedding(blank_ids(inputs, lengths))
        else:
            real = nn.padding_mask(lengths, np.shape(inputs)[:-1])
            x = self.embedding(blank(as_tensor(inputs), real))
        return self.positions(x.named("x"), start) if self.positions else x.named("x")

    @property
    def weights(self) -> Array:
        """The last call's self-attention weights, (B, layers, H, T, keys)."""
        return self.stack.weights


class TransformerEncoder(_Trunk):
    """tokens (B, T) → a vector for each, (B, T, D), that has seen the whole sequence.

    In place of a vocabulary size, it takes any module that turns inputs into vectors. `positions`
    is "sinusoidal", "learned" (up to `max_length`), "rotary" or None. Other keywords go to
    `nn.TransformerStack`.
    """

    def forward(self, inputs: ArrayLike, lengths: ArrayLike | None = None) -> Tensor:
        """Vectors (B, T, D), zero past `lengths` (B,)."""
        return self.stack(self.embed(inputs, lengths), lengths)


class TransformerDecoder(_Trunk):
    """tokens (B, T) → logits (B, T, V) for each next token, from the tokens so far.

    It is called like a recurrent model, and its state is the key-value cache: pass it back with
    the tokens that follow, and the earlier ones are not computed again.
    """

    def __init__(
        self,
        vocabulary_size: int,
        size: int = 64,
        num_heads: int = 4,
        num_layers: int = 2,
        *,
        rng: Seed = None,
        dtype: DTypeLike = np.float32,
        **options: Any,
    ) -> None:
        shared = shared_options(rng, dtype)
        options |= shared
        super().__init__(vocabulary_size, size, num_heads, num_layers, causal=True, **options)
        self.head = nn.Linear(size, vocabulary_size, **shared)

    def forward(
        self,
        tokens: ArrayLike,
        state: list[BlockCache] | None = None,
        lengths: ArrayLike | None = None,
        memory: ArrayLike | None = None,
        memory_lengths: ArrayLike | None = None,
    ) -> tuple[Tensor, list[BlockCache] | None]:
        """Logits (B, T, V) and the cache. With cross=True, `memory` is an encoder's output.

        A padded batch cannot be continued, so with `lengths` and no state, no cache is returned.
        """
        cache = None
        if state or lengths is None:  # a copy, so that the caller's state can be used again
            old = state or [{} for _ in self.stack.blocks]
            cache = [{part: dict(kept) for part, kept in block.items()} for block in old]
        x = self.embed(tokens, lengths, positions_seen(state[0]["self"] if state else None))
        hs = self.stack(x, lengths, memory, memory_lengths, cache)
        return self.head(hs).named("y"), cache


class Transformer(nn.Module):
    """source (B, S) and the target so far (B, T) → logits (B, T, V) for each next target token.

    The first two sizes are those of the vocabularies. The rest, and the keywords, are as in
    `TransformerEncoder`, and serve both halves.
    """

    def __init__(
        self, source_size: int, target_size: int, *sizes: int, rng: Seed = None, **options: Any
    ) -> None:
        rng = np.random.default_rng(rng)
        self.encoder = TransformerEncoder(source_size, *sizes, rng=rng, **options)
        self.decoder = TransformerDecoder(target_size, *sizes, cross=True, rng=rng, **options)

    def forward(
        self,
        source: ArrayLike,
        target: ArrayLike,
        source_lengths: ArrayLike | None = None,
        target_lengths: ArrayLike | None = None,
    ) -> Tensor:
        """Logits (B, T, V). `target` begins with a start token; the lengths are each (B,)."""
        memory = self.encoder(source, source_lengths)
        return self.decoder(target, None, target_lengths, memory, source_lengths)[0]

    @no_grad()
    def translate(
        self,
        source: ArrayLike,
        start: int,
        end: int,
        max_length: int,
        lengths: ArrayLike | None = None,
        width: int = 1,
    ) -> list[list[int]]:
        """The tokens between `start` and `end` for each source: greedy, or by a beam of `width`."""

        def step(tokens: Array, state: Any) -> tuple[Tensor, Any]:
            cache, *memory = state
            logits, cache = self.decoder(tokens[:, None], cache, None, *memory)
            return logits[:, 0], (cache, *memory)

        encoded = self.encoder(source, lengths)
        state = None, encoded, None if lengths is None else np.asarray(lengths)
        first = np.full(len(encoded), start)
        if width == 1:
            return greedy(step, state, first, end, max_length)
        return [best.tokens for best, *_ in beam_search(step, state, first, end, max_length, width)]


class PatchClassifier(nn.Module):
    """images (B, height, width) → logits (B, classes). Square patches are the encoder's words."""

    def __init__(
        self,
        image_shape: tuple[int, int],
        patch: int,
        classes: int,
        size: int = 64,
        num_heads: int = 4,
        num_layers: int = 2,
        *,
        rng: Seed = None,
        dtype: DTypeLike = np.float32,
        **options: Any,
    ) -> None:
        nn.init.require_sizes(patch=patch)
        shared = shared_options(rng, dtype)
        self.shape, self.patch = tuple(image_shape), patch
        count = len(patches(np.zeros(image_shape), patch))
        options = {"positions": "learned", "max_length": count, **shared, **options}
        embedding = nn.Linear(patch * patch, size, **shared)
        self.encoder = TransformerEncoder(embedding, size, num_heads, num_layers, **options)
        self.head = nn.Linear(size, classes, **shared)

    def forward(self, images: ArrayLike) -> Tensor:
        """Logits (B, classes), from the mean of the patches' vectors."""
        if np.shape(images)[-2:] != self.shape:
            raise ValueError(
                f"This model reads images of {self.shape}, not {np.shape(images)}. Resize them."
            )
        hs = self.encoder(patches(images, self.patch).named("patches"))  # (B, patches, D)
        return self.head(hs.mean(-2)).named("y")
