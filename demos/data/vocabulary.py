"""From text to tokens to ids, and back."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from tinygrad_rnn.core.tensor import Array

from .files import normalise

PAD, UNKNOWN, START, END = range(4)
SPECIALS = ("<pad>", "<unk>", "<sos>", "<eos>")
UNITS = {"words": "word", "chars": "character"}  # what a page calls one token

# Python's \w leaves out combining marks, such as the vowels of Hindi and Thai.
_LETTER = r"[\w\u0300-\u036f\u0590-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0eff]"
_WORD = re.compile(rf"{_LETTER}+(?:'{_LETTER}+)*|\S")


def tokenise(text: str, tokens: str) -> list[str]:
    """Characters as they are, or words and punctuation marks in lower case."""
    text = normalise(text)
    return list(text) if tokens == "chars" else _WORD.findall(text.lower().replace("’", "'"))


def join(pieces: Iterable[str], tokens: str) -> str:
    """Tokens as readable text. Tokenising the result gives them back."""
    if tokens == "chars":
        return "".join(pieces)
    return re.sub(r" (?=[-.,!?;:)\]])|(?<=[-(\[]) ", "", " ".join(pieces))


def split_sentences(text: str) -> list[str]:
    """Cut at line breaks, and after the marks that end a sentence."""
    return [s for s in re.split(r"(?<=[.!?])\s+|(?<=[。！？])|\s*\n\s*", text.strip()) if s]


class Vocabulary:
    """Tokens by id. The first four are PAD, UNKNOWN, START and END.

    `Vocabulary(vocabulary.tokens)` makes it again, so `.tokens` is what a checkpoint keeps.
    """

    def __init__(self, tokens: Sequence[str]) -> None:
        self.tokens = list(tokens)
        self.ids = {token: i for i, token in enumerate(tokens) if i >= len(SPECIALS)}

    @classmethod
    def build(
        cls, sequences: Iterable[Iterable[str]], min_count: int = 1, max_size: int = 20_000
    ) -> Vocabulary:
        """The commonest tokens first. Give it training data only."""
        counts = Counter(token for sequence in sequences for token in sequence)
        common = counts.most_common(max_size - len(SPECIALS))
        return cls([*SPECIALS, *(token for token, count in common if count >= min_count)])

    def __len__(self) -> int:
        return len(self.tokens)

    def encode(self, tokens: Iterable[str]) -> Array:
        return np.array([self.ids.get(token, UNKNOWN) for token in tokens], np.int64)

    def decode(self, ids: Iterable[int]) -> list[str]:
        return [self.tokens[i] for i in ids]
