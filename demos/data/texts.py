"""Many short texts, such as reviews or captions: as tokens, as ids, and split in three."""

from collections.abc import Iterable, Sequence, Sized

import numpy as np

from tinygrad_rnn.core.tensor import Array

from ..console import UserError
from .batching import Split
from .vocabulary import UNITS, Vocabulary, tokenise


class Texts:
    """What the sections of a lesson know of its data. A subclass reads it, and adds the targets."""

    source: str  # for the page
    pieces: Sequence[Sequence[str]]  # the tokens of each text
    split: Split
    vocabulary: Vocabulary

    def __init__(self, ids: list[Array], tokens: str) -> None:
        self.ids, self.lengths = ids, np.array([len(text) for text in ids])
        self.tokens, self.unit = tokens, UNITS[tokens]
        self.held_out = self.ids_of(self.split.test)

    def ids_of(self, indices: Iterable[int]) -> list[Array]:
        return [self.ids[i] for i in indices]

    def short_example(self) -> int:
        """The held-out text whose length is best for a picture."""
        return int(min(self.split.test, key=lambda i: abs(self.lengths[i] - 4)))


def check_lengths(sequences: Sequence[Sized], limit: int, what: str = "example") -> None:
    """Refuse a sequence that is too long, before any time is spent on training."""
    for number, sequence in enumerate(sequences, start=1):
        if len(sequence) > limit:
            raise UserError(
                f"{what.capitalize()} {number:,} has {len(sequence):,} tokens, and the limit is "
                f"{limit:,}. Shorten it, or split it into several."
            )


def check_lines(limit: int, lines: list[str], tokens: str | None = None) -> None:
    """As `check_lengths`, for the lines of --predict."""
    check_lengths([tokenise(line.strip(), tokens or "words") for line in lines], limit, "line")
