"""Running a trained model over many sequences, and judging its answers."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn.core.tensor import Array

from ..data.batching import pad


@tr.no_grad()
def each(
    function: Callable[[Array, Array], Any], sequences: Sequence[Any], steps: int = 4000
) -> list[Any]:
    """The rows of `function(padded, lengths)`, one per sequence and in their order.

    It runs on batches of similar lengths, each of about `steps` time steps in all.
    """
    results: list[Any] = [None] * len(sequences)
    waiting = sorted(range(len(sequences)), key=lambda i: len(sequences[i]))
    while waiting:
        size = min(256, max(8, steps // max(len(sequences[waiting[-1]]), 1)))
        batch = waiting[-size:]
        del waiting[-size:]
        for i, row in zip(batch, function(*pad([sequences[i] for i in batch])), strict=True):
            results[i] = row
    return results


def each_token(function: Callable[[Array, Array], Any], sequences: Sequence[Array]) -> list[Array]:
    """As `each`, for a function with an answer at every step. The padding's answers are dropped."""
    return [row[: len(s)] for row, s in zip(each(function, sequences), sequences, strict=True)]


def hits_and_misses(right: Any, hits: int = 5, misses: int = 3) -> list[int]:
    """The positions of the first few right answers, then of the first few wrong ones."""
    right = np.asarray(right, bool)
    return [*np.flatnonzero(right)[:hits].tolist(), *np.flatnonzero(~right)[:misses].tolist()]


def mean_loss(loss: Callable[[Array], tr.Tensor], batches: Sequence[Array]) -> float:
    return float(np.mean([loss(batch).item() for batch in batches]))


def doubt(logits: Any, labels: Array) -> float:
    """The mean probability of wrong labels: like the error rate, but with less luck in it.

    On little data, the loss would favour an untrained model, which is never sure and wrong.
    """
    return 1 - float(tr.softmax(logits).value[np.arange(len(labels)), labels].mean())


def chance_range(right: Any) -> str:
    """Where the true accuracy lies, 19 times in 20, given these answers (Wilson's interval)."""
    n, p, z = len(right), float(np.mean(right)), 1.96
    centre, spread = p + z**2 / (2 * n), z * math.sqrt(p * (1 - p) / n + (z / (2 * n)) ** 2)
    low, high = ((centre + sign * spread) / (1 + z**2 / n) for sign in (-1, 1))
    return f"{abs(low):.1%} to {high:.1%}"


class NaiveBayes:
    """The classic baseline for labelling texts. It knows which words occur, but not their order."""

    def __init__(self, texts: Sequence[Array], y: Array, labels: int, words: int) -> None:
        self.sizes = np.bincount(y, minlength=labels)
        self.usage = np.zeros((labels, words))  # how many texts with each label use each word
        for text, label in zip(texts, y, strict=True):
            self.usage[label, text] += 1

    def predict(self, texts: Sequence[Array]) -> Array:
        evidence = np.log((self.usage + 1) / (self.usage + 1).sum(1, keepdims=True))
        prior = np.log(self.sizes + 1)
        return np.array([np.argmax(prior + evidence[:, np.unique(t)].sum(1)) for t in texts])
