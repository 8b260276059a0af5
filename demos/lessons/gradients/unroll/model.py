"""The small character model of `unroll` and `truncate`, and its training."""

from typing import Annotated, Any

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn import nn
from tinygrad_rnn.demos import kit
from tinygrad_rnn.demos.data.characters import passages
from tinygrad_rnn.demos.kit import Array

STEPS = 12  # in a passage for training

Hidden = Annotated[int, kit.option("Size of the hidden state.", min=1, max=512)]
Updates = Annotated[int, kit.option("Updates of training before the picture.", min=1)]


class NextCharacter(nn.Module):
    """Reads one character at a time, and scores every character that might follow."""

    def __init__(self, cell: str, letters: int, hidden: int, seed: int = 0) -> None:
        rng = np.random.default_rng(seed)
        self.one_hot = np.eye(letters, dtype=float)
        self.cell = kit.CELLS[cell](letters, hidden, rng=rng, dtype=float)
        self.W_hy = nn.Parameter(nn.init.glorot(rng, hidden, letters), dtype=float)
        self.c = nn.Parameter(np.zeros(letters), dtype=float)

    def step(self, letter: Array, target: Array, state: Any) -> tuple[tr.Tensor, Any]:
        x = tr.Tensor(self.one_hot[letter], name="x")
        h, state = self.cell(x, state)
        y = (h @ self.W_hy + self.c).named("y")
        return nn.cross_entropy(y, target).named("L"), state

    def forward(self, ids: Array, state: Any = None) -> tuple[tr.Tensor, Any]:
        """The summed loss and the last state, for ids (T + 1,) or (T + 1, B)."""
        losses = []
        for t in tr.steps(range(len(ids) - 1)):
            loss, state = self.step(ids[t], ids[t + 1], state)
            losses.append(loss)
        return sum(losses[1:], losses[0]).named("L"), state


def train(run: kit.Run, model: NextCharacter, ids: Array, updates: int) -> None:
    """Each update is BPTT on a batch of short passages."""

    def loss(update: kit.Update) -> tr.Tensor:
        return model(passages(ids, STEPS, 32, update.rng))[0] / STEPS

    kit.train(run, model, loss, kit.Recipe(lr=0.02), kit.Budget(updates))
