"""Sources and targets for the `translate` lesson: as tokens, as ids, and back as text."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tinygrad_rnn.core.tensor import Array

from .batching import pad, split
from .texts import check_lengths
from .vocabulary import END, Vocabulary, join, tokenise

MAX_TOKENS = 200
Tokens = tuple[str, ...]
Rows = Sequence[tuple[str, str]]  # a source and its target, as text
Units = Sequence[str | None]  # "words" or "chars" for each side, if the user chose


@dataclass
class Language:
    """One side of the pairs. `Language(**asdict(language))` makes it again from a checkpoint."""

    unit: str  # "words" or "chars"
    tokens: list[str]
    spelling: dict[str, str]  # words are learned in lower case; this has "I" for "i"
    capitalised: bool  # whether its texts start with a capital
    longest: int

    def __post_init__(self) -> None:
        self.vocabulary = Vocabulary(self.tokens)

    @classmethod
    def learn(cls, seen: Sequence[tuple[str, Tokens]], unit: str, **limits: int) -> Language:
        """From each training text and its tokens. `limits` go to `Vocabulary.build`."""
        sample, pieces = [text for text, _ in seen[:20_000]], [tokens for _, tokens in seen]
        vocabulary = Vocabulary.build(pieces, **limits)
        inner = Counter(w for text in sample for w in re.findall(r"(?<=\w )\w[\w']*", text))
        usual = {word.lower(): word for word, _ in reversed(inner.most_common())}
        spelling = {k: word for k, word in usual.items() if k != word and k in vocabulary.ids}
        capitalised = sum(text[:1].isupper() for text in sample) > len(sample) / 2
        return cls(unit, vocabulary.tokens, spelling, capitalised, max(map(len, pieces)))

    def read(self, text: str) -> Tokens:
        """A capital that training never met is read as its small letter."""
        pieces = tokenise(text.strip(), self.unit)
        return tuple(piece if piece in self.vocabulary.ids else piece.lower() for piece in pieces)

    def spell(self, pieces: Iterable[str]) -> list[str]:
        return [self.spelling.get(p, p) if self.unit == "words" else p for p in pieces]

    def write(self, pieces: Iterable[str]) -> str:
        text = join(self.spell(pieces), self.unit).replace("\n", " ")
        return text[:1].upper() + text[1:] if self.capitalised and self.unit == "words" else text


def _tokenised(texts: Sequence[str], unit: str | None) -> tuple[str, list[Tokens]]:
    """By default in words, unless most texts have no space: single words, dates, Chinese."""
    unit = unit or ("words" if sum(" " in text for text in texts) > len(texts) / 2 else "chars")
    return unit, [tuple(tokenise(text, unit)) for text in texts]


class Pairs:
    """Examples, split so that all translations of a source are in the same part."""

    def __init__(self, pairs: Rows, given_test: int, units: Units, seed: int, most: int) -> None:
        source_unit, self.sources = _tokenised([source for source, _ in pairs], units[0])
        target_unit, self.targets = _tokenised([target for _, target in pairs], units[1])
        check_lengths(self.sources, MAX_TOKENS, "source")
        check_lengths(self.targets, MAX_TOKENS, "target")
        self.split = split(self.sources, seed, given_test, most)  # `most` held out in each part
        seen = [(pairs[i][0], self.sources[i]) for i in self.split.train]
        self.source = Language.learn(seen, source_unit, min_count=2, max_size=10_000)
        seen = [(pairs[i][1], self.targets[i]) for i in self.split.train]
        least = 2 if len(seen) > 10_000 else 1
        self.target = Language.learn(seen, target_unit, min_count=least, max_size=4000)
        self.source_lengths = np.array([len(source) for source in self.sources])
        self.target_lengths = np.array([len(target) + 1 for target in self.targets])
        self.lengths = self.source_lengths + 2 * self.target_lengths  # padding a target costs more

    def batch(self, indices: Iterable[int]) -> tuple[Array, Array, Array]:
        """Source ids (B, S), target ids (B, T) that end with END, and the sources' lengths."""
        x, lengths = pad([self.source.vocabulary.encode(self.sources[i]) for i in indices])
        y, _ = pad([[*self.target.vocabulary.encode(self.targets[i]), END] for i in indices])
        return x, y, lengths

    def references(self) -> dict[Tokens, list[Tokens]]:
        """Each held-out source, with every translation that the data gives for it."""
        found = defaultdict(list)
        for i in self.split.test:
            found[self.sources[i]].append(self.targets[i])
        return found

    def look_up(self, sources: Iterable[Tokens]) -> Iterator[Tokens]:
        """The baseline: copy the target of the training source with the most pairs in common."""
        train, index = self.split.train.tolist(), defaultdict(list)
        for n, i in enumerate(train):
            for pair in _neighbours(self.sources[i]):
                index[pair].append(n)
        holders = {pair: np.array(rows) for pair, rows in index.items()}
        sizes, none = self.source_lengths[train], np.zeros(0, int)
        for source in sources:
            rows = np.concatenate([holders.get(pair, none) for pair in _neighbours(source)])
            shared = np.bincount(rows, minlength=len(train))
            yield self.targets[int(train[np.argmax(shared / (sizes + len(source) + 2))])]


def _neighbours(tokens: Tokens) -> set[tuple[str, str]]:
    return set(pairwise(("", *tokens, "")))
