"""The text of the lessons `unroll` and `truncate`: what they train on, and what they draw."""

from pathlib import Path

import numpy as np

from tinygrad_rnn.core.tensor import Array

from ..console import UserError
from . import datasets
from .files import read_text
from .vocabulary import Vocabulary, tokenise

MOST_STEPS = 200
MOST_CHARACTERS = 300_000  # of --data: brief training reads no more
MOST_LETTERS = 200  # in the vocabulary; rarer ones become <unk>
GREETING = "hello, world"


def passages(ids: Array, steps: int, count: int, rng: np.random.Generator) -> Array:
    """(steps + 1, count), from random places in the text."""
    return ids.take(np.arange(steps + 1)[:, None] + rng.integers(len(ids), size=count), mode="wrap")


def read(data: Path | None, also: str = "") -> tuple[str, Vocabulary]:
    """The text to train on, and a vocabulary that has every character of `also` too."""
    text = (read_text(data) if data else datasets.english())[:MOST_CHARACTERS]
    if len(text) < 2:
        raise UserError(f"{data} has too little text to learn from. Give a longer file.")
    common = Vocabulary.build([text], max_size=MOST_LETTERS).tokens
    return text, Vocabulary(list(dict.fromkeys([*common, *also])))


def choose_text(text: str | None, steps: int | None, data: Path | None) -> str:
    """One character for each step, and one more as the last target."""
    if text is None:
        count = (steps or 4) + 1
        source = GREETING if not data and count <= len(GREETING) else read(data)[0].strip()
        return ((source or " ") * count)[:count]
    text = "".join(tokenise(text, "chars"))
    if len(text) <= (steps or 1):
        raise UserError(
            f"--text has {len(text)} character(s), and needs {(steps or 1) + 1}: an input for each "
            "step, and the last step's target. Give a longer text"
            + (", or leave out --steps." if len(text) > 1 else ".")
        )
    if not steps and len(text) > MOST_STEPS + 1:
        raise UserError(
            f"--text has {len(text):,} characters, and the limit is {MOST_STEPS + 1}. Shorten it, "
            "or draw its start with --steps."
        )
    return text[: steps + 1] if steps else text
