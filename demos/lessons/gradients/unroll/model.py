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

    def forward(self, ids: Array, state: Any = None, cut: int = -1) -> tuple[tr.Tensor, Any]:
        """The summed loss and the last state, for ids (T + 1,) or (T + 1, B).

        With a `cut`, the state is detached after that many steps.
        """
        losses = []
        for t in tr.steps(range(len(ids) - 1)):
            x = tr.Tensor(self.one_hot[ids[t]], name="x")
            h, state = self.cell(x, tr.detach(state) if t == cut else state)
            y = (h @ self.W_hy + self.c).named("y")
            losses.append(nn.cross_entropy(y, ids[t + 1]).named("L"))
        return sum(losses[1:], losses[0]).named("L"), state


def train(run: kit.Run, model: NextCharacter, ids: Array, updates: int) -> None:
    """Each update is BPTT on a batch of short passages."""

    def loss(update: kit.Update) -> tr.Tensor:
        return model(passages(ids, STEPS, 32, update.rng))[0] / STEPS

    kit.train(run, model, loss, kit.Recipe(lr=0.02), kit.Budget(updates))
