"""A long text as a stream of ids, for models that predict the next token."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn import nn
from tinygrad_rnn.core.tensor import Array

from ..console import UserError
from . import datasets
from .files import names_of, read_text
from .vocabulary import UNITS, Vocabulary, tokenise

MIN_TOKENS = 100
MAX_CHARACTERS = 20_000_000
MAX_VALIDATION = 16_000  # tokens, since it is scored many times
PASSAGE = 500  # tokens
MAX_TEST = 250_000  # characters


class Corpus:
    """The last tenth is the test. The rest is for training, but for a little validation."""

    def __init__(self, paths: Sequence[Path] | None, tokens: str = "chars") -> None:
        self.tokens, self.unit = tokens, UNITS[tokens]
        self.source = source = names_of(paths) or datasets.ENGLISH_CREDIT  # for the page
        self.text = text = "\n".join(map(read_text, paths)) if paths else datasets.english()
        if len(text) > MAX_CHARACTERS:
            raise UserError(
                f"{source} has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}. Give "
                "a part of it: a minute of training reads only a few million."
            )
        cut = len(text) * 9 // 10
        held_out = text[cut : cut + MAX_TEST]
        before, test = tokenise(text[:cut], tokens), tokenise(held_out, tokens)
        if len(before) + len(test) < MIN_TOKENS or len(test) < 2:
            raise UserError(
                f"{source} has {len(before) + len(test)} {tokens}. Give at least {MIN_TOKENS}, "
                "some of them in its last tenth; a model needs many thousands to write well."
            )
        train, validation = _set_aside_passages(before)
        # Rare words become <unk>, so that the model learns how often to expect an unknown one.
        vocabulary = Vocabulary.build([train], 2 if tokens == "words" else 1, max_size=5000)
        if not vocabulary.ids:
            raise UserError(f"No word of {source} occurs twice. Read it with --tokens chars.")
        self.vocabulary, self.test_characters = vocabulary, len(held_out)
        self.train, self.validation, self.test = map(vocabulary.encode, (train, validation, test))
        self.spelling = 0.0  # nats to spell out the test's unknown words, by letter frequencies
        if tokens == "words":
            letters = Counter(" ".join(train))
            unknown = "".join(f"{word} " for word in test if word not in vocabulary.ids)
            shares = np.array([letters[c] + 1 for c in unknown]) / letters.total()
            self.spelling = -np.log(shares).sum()

    def per_character(self, loss: float) -> float:
        """A test loss per token as one per character. Predicting <unk> does not spell the word."""
        return (loss * len(self.test) + self.spelling) / self.test_characters

    def chunk(self, number: int, streams: int, steps: int) -> tuple[Array, Array]:
        """Inputs and targets (B, T). Each row goes on where it left off in the chunk before."""
        starts = np.arange(streams) * len(self.train) // streams + number * steps
        ids = self.train.take(starts[:, None] + np.arange(steps + 1), mode="wrap")
        return ids[:, :-1], ids[:, 1:]

    def counting_losses(self) -> tuple[float, float]:
        """The test loss from counting single tokens, and from counting pairs, in nats per token."""
        V, train, test = len(self.vocabulary), self.train, self.test
        singles = np.bincount(train, minlength=V)
        unigram = ((singles + 1) / (len(train) + V))[test[1:]]
        pairs, wanted = np.sort(train[:-1] * V + train[1:]), test[:-1] * V + test[1:]
        counts = np.searchsorted(pairs, wanted, "right") - np.searchsorted(pairs, wanted)
        # Witten–Bell smoothing: the more kinds of token have followed, the likelier a new one.
        kinds = np.maximum(np.bincount(np.unique(pairs) // V, minlength=V), 1)[test[:-1]]
        bigram = (counts + kinds * unigram) / (singles[test[:-1]] + kinds)
        return float(-np.log(unigram).mean()), float(-np.log(bigram).mean())


def _set_aside_passages(tokens: list[str]) -> tuple[list[str], list[str]]:
    """Validation takes short passages from all through the text, so training sees every part."""
    size = min(len(tokens) // 10, MAX_VALIDATION)
    count = max(1, size // PASSAGE)
    train, validation, length = list[str](), list[str](), size // count
    for start, end in pairwise(len(tokens) * i // count for i in range(count + 1)):
        middle = (start + end) // 2
        train += tokens[start:middle] + tokens[middle + length : end]
        validation += tokens[middle : middle + length]
    return train, validation


@tr.no_grad()
def stream_loss(
    model: Callable[[Array, Any], tuple[tr.Tensor, Any]], ids: Array, steps: int = 64
) -> float:
    """The mean loss on every token but the first, reading stretches of the text side by side."""
    count = len(ids) - 1
    streams = int(np.clip((count + 1) // PASSAGE, 1, 32))
    length = -(-count // streams)
    positions = np.arange(streams * length).reshape(streams, length)
    total, state = 0.0, None
    for start in range(0, length, steps):
        at = positions[:, start : start + steps]
        logits, state = model(ids.take(at, mode="clip"), state)
        total += nn.cross_entropy(logits, ids.take(at + 1, mode="clip"), at < count, "sum").item()
    return total / count
