"""Attention whose time and memory grow with n, not n²: through a window, or through a summary."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ...core.tensor import Array, Tensor, as_tensor
from ...engine.functions import concatenate, tril
from ...engine.ops import exp, where
from ...sequences.unrolling import steps
from .. import init
from ..module import Module
from ..operands import prepared_by
from .masks import blank, checked_mask, distances
from .soft import attention, checked_inputs

CHUNK = 64  # positions that causal linear attention takes at once


def window_mask(queries: int, keys: int, window: int, causal: bool = False) -> Array:
    """The full (queries, keys) mask that `local_attention` obeys without building it."""
    return _in_window(distances(queries, keys), window, causal)


def local_attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    window: int,
    causal: bool = False,
    *,
    key_mask: ArrayLike | None = None,
    scale: float | None = None,
) -> Tensor:
    """Attention between positions less than `window` apart, in O(n·window) time and memory.

    Shapes are as in `attention`, but only the output is returned. Queries go in blocks, and each
    block meets only the keys in and beside it. The last query stands at the last key. `key_mask`
    (…, K) is False at padding.
    """
    init.require_sizes(window=window)
    q, k, v, real = _checked(q, k, v, key_mask)
    queries, keys = q.shape[-2], k.shape[-2]
    if queries <= 2 * window:  # too few to be worth cutting up
        near = slice(max(keys - queries - window + 1, 0), None)
        k, v = (x[..., near, :] if near.start else x for x in (k, v))
        mask = window_mask(queries, k.shape[-2], window, causal) & real[..., None, near]
        return attention(q, k, v, mask, scale=scale)[0]

    count, reach = -(-queries // window), 2 if causal else 3  # blocks of queries; of keys for each

    def blocks(x: Tensor, start: int, number: int) -> Tensor:
        rows = _rows(x, start, start + number * window)
        return rows.reshape(*x.shape[:-2], number, window, x.shape[-1])

    def neighbours(x: Tensor) -> Tensor:
        """(…, K, D) to (…, count, reach·window, D): the block before, its own, the one after."""
        x = blocks(x, keys - queries - window, count + reach - 1)
        return concatenate([x[..., i : i + count, :, :] for i in range(reach)], axis=-2)

    back = np.subtract.outer(np.arange(window) + window, np.arange(reach * window))
    present = neighbours(as_tensor(real[..., None])).value.swapaxes(-1, -2)
    mask = _in_window(back, window, causal) & present
    output, _ = attention(blocks(q, 0, count), neighbours(k), neighbours(v), mask, scale=scale)
    return _rows(output.reshape(*output.shape[:-3], count * window, v.shape[-1]), 0, queries)


def linear_attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    causal: bool = False,
    *,
    key_mask: ArrayLike | None = None,
) -> Tensor:
    """Attention with weights ∝ φ(q)·φ(k) in place of exp(q·k), in O(n) time and memory.

    With no exp around the product, the brackets can move: (φ(q)·φ(k)ᵀ)·v = φ(q)·(φ(k)ᵀ·v).
    S = φ(k)ᵀ·v sums up all the keys in one small matrix. Shapes are as in `attention`, but only
    the output is returned. `key_mask` (…, K) is False at padding.
    """
    q, k, v, real = _checked(q, k, v, key_mask)
    q, k, v = _phi(q), blank(_phi(blank(k, real)), real), _with_ones(blank(v, real))
    if not causal:
        return _normalised(q @ (k.swapaxes(-1, -2) @ v).named("S"))

    queries, past = q.shape[-2], k.shape[-2] - q.shape[-2]
    S = _rows(k, 0, max(past, 0)).swapaxes(-1, -2) @ _rows(v, 0, max(past, 0))
    sums = []
    for start in steps(range(0, max(queries, 1), CHUNK), "chunks"):
        stop = min(start + CHUNK, queries)
        q_c, v_c = _rows(q, start, stop), _rows(v, past + start, past + stop)
        k_c = _rows(k, past + start, past + stop).swapaxes(-1, -2)
        sums.append(q_c @ S + tril(q_c @ k_c) @ v_c)  # before + within
        S = (S + k_c @ v_c).named("S")
    return _normalised(concatenate(sums, axis=-2))


class LinearAttentionState(NamedTuple):
    """All the keys and values so far, as two sums: S is (…, D, V), and z is (…, D)."""

    S: Tensor  # Σ φ(k)ᵀ·v
    z: Tensor  # Σ φ(k)


class LinearAttentionCell(Module):
    """Causal linear attention is a recurrent network. Its input at each step is [q, k, v]."""

    def __init__(self, key_size: int) -> None:
        init.require_sizes(key_size=key_size)
        self.key_size = key_size

    def initial_state(self, x: ArrayLike) -> LinearAttentionState:
        """Sums of zero, for one step's x."""
        x = as_tensor(x)
        *batch, width = x.shape
        S = np.zeros((*batch, self.key_size, width - 2 * self.key_size), x.dtype)
        z = np.zeros((*batch, self.key_size), x.dtype)
        return LinearAttentionState(Tensor(S, name="S"), Tensor(z, name="z"))

    def _operands(
        self, x: ArrayLike, state: LinearAttentionState | None = None
    ) -> tuple[Tensor, LinearAttentionState]:
        return as_tensor(x), self.initial_state(x) if state is None else state

    @prepared_by(_operands)
    def forward(
        self, x: Tensor, state: LinearAttentionState
    ) -> tuple[Tensor, LinearAttentionState]:
        """x = [q, k, v], (…, D + D + V) for D = key_size, to the output (…, V) and the new sums."""
        D = self.key_size
        q, k, v = _phi(x[..., :D]), _phi(x[..., D : 2 * D]), x[..., 2 * D :]
        S = (state.S + k[..., :, None] * v[..., None, :]).named("S")
        z = (state.z + k).named("z")
        y = (q[..., :, None] * S).sum(-2) / (q * z).sum(-1, keepdims=True)
        return y.named("y"), LinearAttentionState(S, z)


def _phi(x: Tensor) -> Tensor:
    """elu(x) + 1, which is positive, as a weight must be."""
    positive = x > 0
    return where(positive, x + 1, exp(where(positive, 0, x)))


def _with_ones(v: Tensor) -> Tensor:
    """One more column, of ones: its weighted sum is the sum of the weights."""
    return concatenate([v, np.ones((*v.shape[:-1], 1), v.dtype)], axis=-1)


def _normalised(sums: Tensor) -> Tensor:
    total = sums[..., -1:]
    return (sums[..., :-1] / where(total == 0, 1, total)).named("context")


def _in_window(back: Array, window: int, causal: bool) -> Array:
    return (back < window) & (back >= 0 if causal else back > -window)


def _rows(x: Tensor, start: int, stop: int) -> Tensor:
    """Rows `start` to `stop` of (…, T, D), with zeros where there is no such row."""
    *batch, total, width = x.shape
    inside = x if start <= 0 and stop >= total else x[..., max(start, 0) : max(stop, 0), :]
    before, after = max(min(stop, 0) - start, 0), max(stop - max(start, total), 0)
    if not before and not after:
        return inside
    zeros = [np.zeros((*batch, rows, width), x.dtype) for rows in (before, after)]
    return concatenate([zeros[0], inside, zeros[1]], axis=-2)  # quicker than `pad`


def _checked(
    q: ArrayLike, k: ArrayLike, v: ArrayLike, key_mask: ArrayLike | None
) -> tuple[Tensor, Tensor, Tensor, Array]:
    q, k, v, _ = checked_inputs(q, k, v)
    real = True if key_mask is None else checked_mask(key_mask, k.shape[:-1])
    return q, k, v, np.ones(k.shape[-2], bool) & real
