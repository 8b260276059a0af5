"""Multi-head attention: several small attentions side by side, each free to look elsewhere.

Shapes: B sequences, T positions, D features, split into H heads of D/H.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ...core.tensor import Array, Tensor, as_tensor
from ...engine.context import no_grad
from ...engine.functions import concatenate
from .. import init
from ..layers import Dropout, Linear
from ..module import Module
from .efficient import linear_attention, local_attention
from .masks import blank, both, checked_mask, padding_mask
from .positions import rotate
from .soft import checked_inputs, dot_scores, masked_softmax

# What a layer keeps between calls: "keys" and "values", (B, H, T, D/H), and "seen", (B,), the
# positions so far. All have the batch first, so that a beam search can reorder them.
Cache = dict[str, Any]


class ScaledDotProduct(Module):
    """The attention inside every head: full, through a `window`, or `linear`."""

    def __init__(self, window: int | None, linear: bool, dropout: Dropout) -> None:
        self.window, self.linear, self.dropout = window, linear, dropout

    def forward(
        self,
        q: ArrayLike,
        k: ArrayLike,
        v: ArrayLike,
        mask: Array | None,
        real: Array | None,
        causal: bool,
    ) -> tuple[Tensor, Tensor | None]:
        if self.window or self.linear:
            if mask is not None:
                raise ValueError(
                    "Windowed and linear attention never build the (queries, keys) matrix, so they "
                    "take no mask. Use `lengths` and `causal`, or a layer with full attention."
                )
            if self.window:
                return local_attention(q, k, v, self.window, causal, key_mask=real), None
            return linear_attention(q, k, v, causal, key_mask=real), None
        mask = both(mask, None if real is None else real[..., None, :])
        q, k, v, mask = checked_inputs(q, k, v, mask, causal)
        weights = masked_softmax(dot_scores(q, k), mask)
        return (self.dropout(weights) @ v).named("context"), weights


class MultiHeadAttention(Module):
    """concatenate(attention(x·W_q, x·W_k, x·W_v) for each head)·W_o

    `window` or `linear` chooses attention that is O(n). `rotary` gives it relative positions.
    `dropout` falls on the weights of full attention. `kdim` and `vdim` are the widths of `key` and
    `value`, if they differ from `embed_dim`.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        window: int | None = None,
        linear: bool = False,
        rotary: bool = False,
        rng: init.Seed = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        require_heads(embed_dim, num_heads, even=rotary)
        if window is not None:
            init.require_sizes(window=window)
            if linear:
                raise ValueError("A layer is windowed or linear, not both. Leave one of them out.")
        rng = np.random.default_rng(rng)
        self.embed_dim, self.num_heads, self.rotary = embed_dim, num_heads, rotary
        self.query, self.key, self.value, self.output = (
            Linear(size, embed_dim, bias, rng=rng, dtype=dtype)
            for size in (embed_dim, kdim or embed_dim, vdim or embed_dim, embed_dim)
        )
        self.attend = ScaledDotProduct(window, linear, Dropout(dropout, rng=rng))
        self._last: tuple[Any, ...] | None = None

    def forward(
        self,
        query: ArrayLike,
        key: ArrayLike | None = None,
        value: ArrayLike | None = None,
        *,
        mask: ArrayLike | None = None,
        lengths: ArrayLike | None = None,
        causal: bool = False,
        cache: Cache | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """The output (B, T, D) and the weights (B, H, T, keys), or None if it never built them.

        With no `key`, this is self-attention; `value` defaults to `key`. `lengths` counts the real
        keys. `mask` is (T, keys), (B, T, keys) or (B, H, T, keys). A `cache`, at first {}, is
        updated with the keys and values, so that later calls need only the new positions.
        """
        is_self = key is None or key is query
        query = as_tensor(query)
        key = query if key is None or is_self else as_tensor(key)
        if min(query.ndim, key.ndim) < 2 or query.shape[-1] != self.embed_dim:
            raise ValueError(
                f"MultiHeadAttention reads (batch, time, {self.embed_dim}) or (time, "
                f"{self.embed_dim}), but got {query.shape}. Put token ids through nn.Embedding, "
                "and vectors of another size through nn.Linear."
            )
        real = padding_mask(lengths, key.shape[:-1])
        key = blank(key, real)
        value = key if value is None else blank(as_tensor(value), real)
        query = key if is_self else query
        start = positions_seen(cache)

        q = self._heads(self.query(query), start if is_self else None).named("Q")
        if cache and not is_self:  # the other sequence has not changed since the first call
            k, v = cache["keys"], cache["values"]
        else:
            k = self._heads(self.key(key), start if is_self else None).named("K")
            v = self._heads(self.value(value)).named("V")
            if cache is not None and is_self:
                k, v = self._extend(cache, k, v, real)
            elif cache is not None:
                cache.update(keys=k, values=v)

        mask = None if mask is None else _mask_by_head(mask, (*q.shape[:-1], k.shape[-2]))
        limits = mask, None if real is None else real[..., None, :], causal
        context, weights = self.attend(q, k, v, *limits)
        self._last = q.value, k.value, *limits  # arrays, not tensors: they hold no graph
        output = self.output(join_heads(context))
        return blank(output, real if is_self else None), weights

    @property
    def weights(self) -> Array:
        """The last call's weights, (B, H, T, keys), worked out on request for any kind of layer."""
        if self._last is None:
            raise ValueError("This layer has no weights yet. Call it on a sequence first.")
        q, k, *limits = self._last
        attend = ScaledDotProduct(self.attend.window, self.attend.linear, Dropout(0.0))
        with no_grad():  # with the identity as values, the output is the weights
            output, _ = attend(q, k, np.eye(k.shape[-2], dtype=k.dtype), *limits)
        return np.array(output)

    def _heads(self, x: Tensor, start: int | None = None) -> Tensor:
        x = split_heads(x, self.num_heads)
        return rotate(x, start) if self.rotary and start is not None else x

    def _extend(
        self, cache: Cache, k: Tensor, v: Tensor, real: Array | None
    ) -> tuple[Tensor, Tensor]:
        """The cached keys and values, then the new ones. Caches what later calls can see."""
        if real is not None:
            raise ValueError(
                "A cache cannot continue after padding. Leave out `lengths`, and generate from "
                "prompts of one length or from one prompt at a time."
            )
        seen = np.full(k.shape[:-3], positions_seen(cache) + k.shape[-2])
        if cache:
            k = concatenate([cache["keys"], k], axis=-2)
            v = concatenate([cache["values"], v], axis=-2)
        cache.update(keys=k, values=v, seen=seen)
        if (window := self.attend.window) and k.shape[-2] > window:
            cache.update(keys=k[..., -window:, :], values=v[..., -window:, :])
        return k, v


def _mask_by_head(mask: ArrayLike, shape: tuple[int, ...]) -> Array:
    """A mask for weights (…, H, T, keys). One that has no axis for heads serves them all."""
    if np.ndim(mask) < len(shape):
        mask = np.expand_dims(checked_mask(mask, (*shape[:-3], *shape[-2:])), -3)
    return checked_mask(mask, shape)


def positions_seen(cache: Cache | None) -> int:
    return int(np.asarray((cache or {}).get("seen", 0)).max(initial=0))


def split_heads(x: Tensor, heads: int) -> Tensor:
    """(…, T, D) to (…, H, T, D/H)"""
    return x.reshape(*x.shape[:-1], heads, x.shape[-1] // heads).swapaxes(-2, -3)


def join_heads(x: Tensor) -> Tensor:
    """(…, H, T, D/H) to (…, T, D)"""
    *batch, heads, length, size = x.shape
    return x.swapaxes(-2, -3).reshape(*batch, length, heads * size)


def require_heads(size: int, num_heads: int, even: bool = False) -> None:
    init.require_sizes(size=size, num_heads=num_heads)
    if size % (multiple := num_heads * (2 if even else 1)):
        why = ", and rotary positions turn them in pairs" if even else ""
        raise ValueError(
            f"{num_heads} heads share the {size} features equally{why}. Choose a size that is a "
            f"multiple of {multiple}."
        )
