"""Layers with no memory of their own. Weights are (inputs, outputs), used as x @ W."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..core.tensor import Array, Tensor, as_tensor
from ..engine import ops
from ..engine.errors import at_this_step, require_numbers
from ..engine.functions import astype
from ..engine.storage import read_ids
from . import init
from .module import Module, Parameter


class Linear(Module):
    """y = x·W + b. W is (in_features, out_features), the transpose of PyTorch's."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        rng: init.Seed = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        init.require_sizes(in_features=in_features, out_features=out_features)
        rng = np.random.default_rng(rng)
        self.W = Parameter(init.glorot(rng, in_features, out_features), dtype=dtype)
        self.b = Parameter(np.zeros(out_features), dtype=dtype) if bias else None

    def forward(self, x: ArrayLike) -> Tensor:
        """(…, in_features) to (…, out_features), in the dtype of the weights."""
        y = astype(x, self.W.dtype) @ self.W
        return y if self.b is None else y + self.b


class Embedding(Module):
    """Row `token` of a table: the product one_hot(token)·W, without the multiplying.

    Entries start normal, with standard deviation `scale`. The row `padding_idx`, if given, starts
    at zero and is never trained.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        scale: float = 1.0,
        rng: init.Seed = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        init.require_sizes(num_embeddings=num_embeddings, embedding_dim=embedding_dim)
        table = np.random.default_rng(rng).normal(0, scale, (num_embeddings, embedding_dim))
        if padding_idx is not None:
            table[checked_ids(padding_idx, num_embeddings, "token")] = 0
        self.W, self.padding_idx = Parameter(table, dtype=dtype), padding_idx

    def forward(self, tokens: ArrayLike) -> Tensor:
        """Integer ids (…) to vectors (…, embedding_dim). An id outside the table raises."""
        rows = self.W[checked_ids(tokens, len(self.W), "token")]
        if self.padding_idx is None:
            return rows
        is_padding = as_tensor(tokens) == self.padding_idx
        return ops.where(is_padding[..., None], ops.stop_gradient(rows), rows)


class Dropout(Module):
    """In training, zero each entry with probability p, and divide the rest by 1 − p."""

    def __init__(
        self, p: float = 0.5, *, rng: init.Seed = None, dtype: DTypeLike | None = None
    ) -> None:
        if not 0 <= p < 1:
            raise ValueError(f"Dropout's probability must be at least 0 and below 1, not {p}.")
        self.p, self.rng, self.dtype = p, np.random.default_rng(rng), dtype

    def forward(self, x: ArrayLike) -> Tensor:
        """x with a new random mask at each call. After `eval()`, x as it is."""
        x = as_tensor(x)
        x = x.astype(self.dtype or np.result_type(x.dtype, 1.0))
        if not self.training or self.p == 0:
            return x
        return x * ops.dropout_mask(x, rate=self.p, rng=self.rng)


def checked_ids(ids: ArrayLike, count: int, noun: str) -> Array:
    """Ids as an integer array. NumPy would read −1 as the last one, and hide the mistake."""
    array = (
        np.asarray(ids) if isinstance(ids, str) else require_numbers(read_ids(ids, checked=True))
    )
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(
            f"A {noun} must be an integer id, but these are {array.dtype}. Look each {noun} up "
            "in your vocabulary first, or use argmax on one-hot rows."
        )
    if array.size and not 0 <= array.min() <= array.max() < count:
        unknown = array[(array < 0) | (array >= count)][0]
        raise IndexError(
            f"Unknown {noun} {unknown}{at_this_step()}: ids run from 0 to "
            f"{count - 1}. Build the layer for the whole vocabulary, or map it to a known id."
        )
    return array.astype(np.intp, copy=False)
