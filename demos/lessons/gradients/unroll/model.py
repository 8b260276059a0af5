"""The small character model of `unroll` and `truncate`, its text, and its training."""

from typing import Annotated, Any

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn import nn
from tinygrad_rnn.core.tensor import Array
from tinygrad_rnn.demos import kit
from tinygrad_rnn.demos.kit import options

MOST_STEPS = 200
MOST_CHARACTERS = 300_000  # of --data: brief training reads no more
MOST_LETTERS = 200  # in the vocabulary; rarer ones become <unk>
GREETING = "hello, world"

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


def train(run: kit.Run, model: NextCharacter, ids: Array, updates: int) -> kit.History:
    """Each update is BPTT on a batch of passages from random places in the text."""
    steps, batch = 12, 32

    def loss(update: kit.Update) -> tr.Tensor:
        places = np.arange(steps + 1)[:, None] + update.rng.integers(len(ids), size=batch)
        L: tr.Tensor = model(ids.take(places, mode="wrap"))[0]
        return L / steps

    return kit.train(run, model, loss, updates=updates, lr=0.02)


def read(data: options.File, also: str = "") -> tuple[str, kit.Vocabulary]:
    """The text to train on, and a vocabulary that has every character of `also` too."""
    text = (kit.read_text(data) if data else kit.datasets.english())[:MOST_CHARACTERS]
    if len(text) < 2:
        raise kit.UserError(f"{data} has too little text to learn from. Give a longer file.")
    common = kit.Vocabulary.build([text], max_size=MOST_LETTERS).tokens
    return text, kit.Vocabulary(list(dict.fromkeys([*common, *also])))


def choose_text(text: str | None, steps: int | None, data: options.File) -> str:
    """One character for each step, and one more as the last target."""
    if text is None:
        count = (steps or 4) + 1
        source = GREETING if not data and count <= len(GREETING) else read(data)[0].strip()
        return ((source or " ") * count)[:count]
    text = "".join(kit.tokenise(text, "chars"))
    if len(text) <= (steps or 1):
        raise kit.UserError(
            f"--text has {len(text)} character(s), and needs {(steps or 1) + 1}: an input for each "
            "step, and the last step's target. Give a longer text"
            + (", or leave out --steps." if len(text) > 1 else ".")
        )
    if not steps and len(text) > MOST_STEPS + 1:
        raise kit.UserError(
            f"--text has {len(text):,} characters, and the limit is {MOST_STEPS + 1}. Shorten it, "
            "or draw its start with --steps."
        )
    return text[: steps + 1] if steps else text
