"""Attention: score = query · key,  weights = softmax(scores),  output = Σ weight × value.

Shapes: Q queries and K keys, each a row of D numbers, after any batch axes.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ...core.tensor import Array, Tensor, as_tensor
from ...engine.functions import as_floating, astype, softmax
from ...engine.ops import tanh, where
from .. import init
from ..module import Module, Parameter
from .masks import blank, both, causal_mask, checked_mask, padding_mask


def attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    mask: ArrayLike | None = None,
    causal: bool = False,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    """softmax(q·kᵀ × scale)·v. Returns the output (…, Q, D) and the weights (…, Q, K).

    q is (…, Q, D), and k and v are (…, K, D); v may have another width. `scale` defaults to 1/√D.
    `mask` is True where a query may look, and broadcasts against the weights. `causal` hides later
    keys, with the last query at the last key. A query that may see no key gets weights and output
    of zero.
    """
    if np.ndim(q) == 1:  # a lone query
        output, weights = attention(as_tensor(q)[None], k, v, mask, causal, scale)
        return output[..., 0, :], weights[..., 0, :]
    q, k, v, mask = checked_inputs(q, k, v, mask, causal)
    weights = masked_softmax(dot_scores(q, k, scale), mask)
    return (weights @ v).named("context"), weights


def dot_scores(q: Tensor, k: Tensor, scale: float | None = None) -> Tensor:
    """q·k for every pair. The default scale, 1/√D, keeps the scores' spread the same for any D."""
    scale = 1 / math.sqrt(q.shape[-1]) if scale is None else float(scale)
    return ((q if scale == 1 else q * scale) @ k.swapaxes(-1, -2)).named("scores")


def masked_softmax(scores: Tensor, mask: Array | None) -> Tensor:
    """Softmax over the keys that the mask allows: a score of −∞ is a weight of exactly 0."""
    if mask is None or mask.all():
        return softmax(scores).named("weights")
    sees_any = mask.any(-1, keepdims=True)  # a row of −∞ alone would give 0/0
    number = scores.dtype.type
    penalty = as_tensor(np.where(mask | ~sees_any, number(0), number(-np.inf))).named("mask")
    weights = softmax(scores + penalty)
    return (weights if sees_any.all() else where(sees_any, weights, 0)).named("weights")


def checked_inputs(
    q: ArrayLike, k: ArrayLike, v: ArrayLike, mask: ArrayLike | None = None, causal: bool = False
) -> tuple[Tensor, Tensor, Tensor, Array | None]:
    """Floating-point q, k and v with the rows that nothing uses zeroed, and one joint mask."""
    q, k, v = map(as_floating, (q, k, v))
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ValueError(
            f"Attention got queries {q.shape}, keys {k.shape} and values {v.shape}. Give them as "
            "rows, (…, positions, features): keys as wide as queries, and one value per key."
        )
    queries, keys = q.shape[-2], k.shape[-2]
    past = causal_mask(queries, keys) if causal else None
    if mask is None:
        return q, k, v, past
    batch = np.broadcast_shapes(q.shape[:-2], k.shape[:-2], v.shape[:-2])
    allowed: Any = both(checked_mask(mask, (*batch, queries, keys)), past)
    seen = allowed.any(-2)
    return blank(q, allowed.any(-1)), blank(k, seen), blank(v, seen), allowed


class Memory(NamedTuple):
    """A sequence made ready by `prepare` to be looked at many times, as a decoder does."""

    keys: Tensor
    values: Tensor
    mask: Array | None  # (…, K)


class ScoredAttention(Module):
    """Attention over a sequence, by whichever `score` a subclass defines."""

    W_k: Parameter

    def score(self, queries: Tensor, keys: Tensor) -> Tensor:
        """(…, Q, D) and (…, K, H), the keys already multiplied by W_k, to (…, Q, K)."""
        raise NotImplementedError

    def prepare(
        self, keys: ArrayLike, values: ArrayLike | None = None, lengths: ArrayLike | None = None
    ) -> Memory:
        """The work that does not depend on the query. The values default to the keys."""
        keys = astype(keys, self.W_k.dtype)
        real = padding_mask(lengths, keys.shape[:-1])
        keys = blank(keys, real)
        values = keys if values is None else blank(astype(values, keys.dtype), real)
        return Memory((keys @ self.W_k).named("keys"), values, real)

    def forward(
        self,
        query: ArrayLike,
        keys: ArrayLike | Memory,
        values: ArrayLike | None = None,
        lengths: ArrayLike | None = None,
    ) -> tuple[Tensor, Tensor]:
        """(context, weights) for one query per sequence, (B, D), or for several, (B, Q, D).

        `keys` is (B, K, D), or a Memory from `prepare`, which holds the values and lengths too.
        """
        memory = keys if isinstance(keys, Memory) else self.prepare(keys, values, lengths)
        query = astype(query, self.W_k.dtype)
        lone = query.ndim < memory.keys.ndim
        scores = self.score(query[..., None, :] if lone else query, memory.keys).named("scores")
        weights = masked_softmax(scores, None if memory.mask is None else memory.mask[..., None, :])
        context = (weights @ memory.values).named("context")
        return (context[..., 0, :], weights[..., 0, :]) if lone else (context, weights)


class DotAttention(ScoredAttention):
    """score = query · (key·W_k) / √D. W_k lets queries and keys differ in size."""

    def __init__(
        self,
        query_size: int,
        key_size: int,
        *,
        rng: init.Seed = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        init.require_sizes(query_size=query_size, key_size=key_size)
        rng = np.random.default_rng(rng)
        self.W_k = Parameter(init.glorot(rng, key_size, query_size), dtype=dtype)

    def score(self, queries: Tensor, keys: Tensor) -> Tensor:
        """(…, Q, D) and the prepared keys (…, K, D) to (…, Q, K)."""
        return dot_scores(queries, keys)


class AdditiveAttention(ScoredAttention):
    """score = tanh(query·W_q + key·W_k + b) · v: a small network judges each pair."""

    def __init__(
        self,
        query_size: int,
        key_size: int,
        hidden_size: int | None = None,
        *,
        rng: init.Seed = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        hidden_size = query_size if hidden_size is None else hidden_size
        init.require_sizes(query_size=query_size, key_size=key_size, hidden_size=hidden_size)
        rng = np.random.default_rng(rng)
        self.W_q = Parameter(init.glorot(rng, query_size, hidden_size), dtype=dtype)
        self.W_k = Parameter(init.glorot(rng, key_size, hidden_size), dtype=dtype)
        self.b = Parameter(np.zeros(hidden_size), dtype=dtype)
        self.v = Parameter(init.glorot(rng, hidden_size, 1)[:, 0], dtype=dtype)

    def score(self, queries: Tensor, keys: Tensor) -> Tensor:
        """(…, Q, D) and the prepared keys (…, K, H) to (…, Q, K)."""
        pairs = (queries @ self.W_q + self.b)[..., :, None, :] + keys[..., None, :, :]  # (…,Q,K,H)
        return tanh(pairs) @ self.v


class AttentionPooling(Module):
    """A sequence summed up as one vector. The query u is learned: "which of these matter?"."""

    def __init__(self, size: int, *, rng: init.Seed = None, dtype: DTypeLike = np.float32) -> None:
        init.require_sizes(size=size)
        rng = np.random.default_rng(rng)
        self.W = Parameter(init.glorot(rng, size, size), dtype=dtype)
        self.b = Parameter(np.zeros(size), dtype=dtype)
        self.u = Parameter(rng.normal(size=size), dtype=dtype)

    def forward(self, hs: ArrayLike, lengths: ArrayLike | None = None) -> tuple[Tensor, Tensor]:
        """(…, T, D) to the summary (…, D) and the weights (…, T)."""
        hs = astype(hs, self.W.dtype)
        real = padding_mask(lengths, hs.shape[:-1])
        hs = blank(hs, real)
        weights = masked_softmax((tanh(hs @ self.W + self.b) @ self.u).named("scores"), real)
        return (weights[..., None, :] @ hs)[..., 0, :].named("context"), weights
