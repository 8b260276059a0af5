"""Many short texts, such as reviews or captions: as tokens, as ids, and split in three."""

from collections.abc import Iterable, Sequence

import numpy as np

from tinygrad_rnn.core.tensor import Array

from .batching import Split
from .vocabulary import UNITS, Vocabulary


class Texts:
    """What the sections of a lesson know of its data. A subclass reads it, and adds the targets."""

    source: str  # for the page
    pieces: Sequence[Sequence[str]]  # the tokens of each text
    split: Split
    vocabulary: Vocabulary

    def __init__(self, ids: list[Array], tokens: str) -> None:
        self.ids, self.lengths = ids, np.array([len(text) for text in ids])
        self.tokens, self.unit = tokens, UNITS[tokens]

    def ids_of(self, indices: Iterable[int]) -> list[Array]:
        return [self.ids[i] for i in indices]

    def short_example(self) -> int:
        """The held-out text whose length is best for a picture."""
        return int(min(self.split.test, key=lambda i: abs(self.lengths[i] - 4)))
