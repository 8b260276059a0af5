"""Splitting examples, and serving them in padded batches. Both work on indices."""

import functools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tinygrad_rnn.core.tensor import Array, Tensor

from ..console import UserError

MIN_EXAMPLES = 10


class Split(NamedTuple):
    """The indices of the examples in each part."""

    train: Array
    validation: Array  # for choosing when to stop
    test: Array  # for the score, and nothing else


def split(keys: Sequence[Hashable], seed: int, given_test: int = 0, most: int = 5000) -> Split:
    """Hold out a tenth for validation and a tenth for the test, of `most` keys each at most.

    Examples with equal keys stay together: key a text by itself, and no copy of it can leak.
    If the last `given_test` examples came from --test, they are the test.
    """
    own, numbers = len(keys) - given_test, dict[Hashable, int]()
    groups = np.array([numbers.setdefault(key, len(numbers)) for key in keys[:own]], np.int64)
    if len(numbers) < MIN_EXAMPLES:
        raise UserError(
            f"The data has {len(numbers)} different example(s). Give at least {MIN_EXAMPLES}, so "
            "that some can be held out; a model needs hundreds to learn much."
        )
    rank = np.random.default_rng([seed, 2]).permutation(len(numbers))[groups]
    held = min(len(numbers) // 10, most)
    tested = 0 if given_test else held
    order = np.argsort(rank, kind="stable")  # shuffled, so that any first few are a fair sample
    test, validation, train = np.split(order, np.searchsorted(rank[order], [tested, tested + held]))
    return Split(train, validation, np.arange(own, len(keys)) if given_test else test)


def pad(sequences: Sequence[Any], value: int = 0) -> tuple[Array, Array]:
    """(B, T, …) with `value` past each end, and the lengths (B,). T is at least 1."""
    lengths = np.array([len(sequence) for sequence in sequences])
    longest = np.asarray(sequences[int(lengths.argmax())])
    shape = (len(sequences), max(len(longest), 1), *longest.shape[1:])
    padded = np.full(shape, value, longest.dtype if longest.size else np.int64)
    for row, sequence in zip(padded, sequences, strict=True):
        row[: len(sequence)] = sequence
    return padded, lengths


class Batches:
    """`batches[n]` is the indices for update n: each epoch is a new shuffle, fixed by the seed.

    Given every example's length, a batch holds similar lengths, and so wastes little on padding.
    """

    def __init__(self, indices: Any, size: int, seed: int, lengths: Any = None) -> None:
        self.indices, self.size, self.seed = np.asarray(indices), size, seed
        self.lengths = None if lengths is None else np.asarray(lengths)
        self.per_epoch = math.ceil(len(self.indices) / size)
        self._epoch = functools.lru_cache(maxsize=1)(self._shuffled)

    def __getitem__(self, update: int) -> Array:
        epoch, position = divmod(update, self.per_epoch)
        return self._epoch(epoch)[position]

    def feed(self, loss: Callable[[Array], Tensor]) -> Callable[[Any], Tensor]:
        """The loss of a batch as the loss of an update, which `train` asks for."""
        return lambda update: loss(self[update.number])

    def _shuffled(self, epoch: int) -> list[Array]:
        rng = np.random.default_rng([self.seed, epoch, 3])
        order = rng.permutation(self.indices)
        if self.lengths is not None:  # sort within pools, so that batches still vary by epoch
            pools = np.arange(len(order)) // (20 * self.size)
            order = order[np.lexsort((self.lengths[order], pools))]
        batches = np.array_split(order, self.per_epoch)
        return [batches[i] for i in rng.permutation(len(batches))]

    def updates_for(self, epochs: float, least: int) -> int:
        """A default number of updates that suits the amount of data."""
        return max(least, int(epochs * self.per_epoch))


def in_batches(indices: Any, size: int = 256, lengths: Any = None) -> Iterator[Array]:
    """Each index once, for evaluation. Given every example's length, shortest first."""
    indices = np.asarray(indices)
    if lengths is not None and len(indices):
        indices = indices[np.argsort(np.asarray(lengths)[indices], kind="stable")]
    return (indices[start : start + size] for start in range(0, len(indices), size))
