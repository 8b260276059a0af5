"""The two tasks of the lesson `memory`, each with the networks that attempt it."""

from typing import Any

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn import nn
from tinygrad_rnn.demos.kit import Array

LETTERS, WORD, LENGTH = "catdog", "cat", 16
PLACES = LENGTH - len(WORD) + 1  # where the word can start


def strings(rng: np.random.Generator, starts: Array) -> tuple[Array, Array]:
    """Random one-hot letters (B, T, D), and whether the word has been seen by each position (B, T).

    Every other string has the word, at the place that `starts` gives.
    """
    word, count = [LETTERS.index(letter) for letter in WORD], len(starts)
    ids = rng.integers(len(LETTERS), size=(count, LENGTH))
    windows = np.lib.stride_tricks.sliding_window_view(ids, len(WORD), axis=1)
    ids[np.nonzero((windows == word).all(-1))] = len(LETTERS) - 1  # spoil it where chance spelt it
    labels = np.zeros_like(ids)
    for row in range(0, count, 2):
        labels[row, starts[row] + len(WORD) - 1 :] = 1
        ids[row, starts[row] : starts[row] + len(WORD)] = word
    return np.eye(len(LETTERS), dtype=np.float32)[ids], labels


class WholeString(nn.Module):
    """Sees the whole sequence at once, with separate weights for each position."""

    def __init__(self, hidden: int, rng: np.random.Generator) -> None:
        self.layer = nn.Linear(LENGTH * len(LETTERS), hidden, rng=rng)
        self.head = nn.Linear(hidden, LENGTH * 2, rng=rng)

    def forward(self, xs: Array) -> tr.Tensor:
        return self.head(tr.relu(self.layer(xs.reshape(len(xs), -1)))).reshape(-1, LENGTH, 2)


class EveryState(nn.Module):
    """Reads a letter at a time, with the same weights at every position."""

    def __init__(self, hidden: int, rng: np.random.Generator) -> None:
        self.cell = nn.RNNCell(len(LETTERS), hidden, rng=rng)
        self.head = nn.Linear(hidden, 2, rng=rng)

    def forward(self, xs: Array) -> tr.Tensor:
        return self.head(tr.unroll(self.cell, xs)[0])


def adding(rng: np.random.Generator, count: int, steps: int) -> tuple[Array, Array]:
    """Rows of (number, mark), and the sum of the two marked numbers: one in each half."""
    numbers, marks = rng.random((count, steps)), np.zeros((count, steps))
    for low, high in ((0, steps // 2), (steps // 2, steps)):
        marks[np.arange(count), rng.integers(low, high, count)] = 1
    xs = np.stack([numbers, marks], axis=-1).astype(np.float32)
    return xs, (numbers * marks).sum(1, keepdims=True).astype(np.float32)


class LastState(nn.Module):
    """Reads a whole sequence (B, T, D), and answers from its last hidden state."""

    def __init__(self, cell: Any, rng: nn.init.Seed) -> None:
        self.cell, self.head = cell, nn.Linear(cell.hidden_size, 1, rng=rng)

    def forward(self, xs: Array) -> tr.Tensor:
        _, state = tr.unroll(self.cell, xs)
        return self.head(getattr(state, "h", state)).named("y")

    def error(self, xs: Array, targets: Array) -> tr.Tensor:
        return nn.mse(self(xs), targets).named("L")
