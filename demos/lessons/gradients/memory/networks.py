"""The networks that attempt the two tasks."""

from typing import Any

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn import nn
from tinygrad_rnn.demos.data.memory_tasks import LENGTH, LETTERS
from tinygrad_rnn.demos.kit import Array


class LastState(nn.Module):
    """Reads a whole sequence (B, T, D), and answers from its last hidden state."""

    def __init__(self, cell: Any, rng: nn.init.Seed) -> None:
        self.cell, self.head = cell, nn.Linear(cell.hidden_size, 1, rng=rng)

    def forward(self, xs: Array) -> tr.Tensor:
        _, state = tr.unroll(self.cell, xs)
        return self.head(getattr(state, "h", state)).named("y")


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
