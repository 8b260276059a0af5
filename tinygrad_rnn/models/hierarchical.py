"""Hierarchical attention: words make a sentence vector, and sentences make a document vector."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from .. import nn
from ..core.tensor import Array, Tensor
from ..engine.functions import concatenate
from ..nn.init import MakeCell, Seed, shared_options
from .encoders import WordVectors

Sentence = Sequence[int] | Array  # token ids, of any length
Document = Sequence[Sentence]
GROUP = 128  # sentences of like length that are padded and read together


class Reading(NamedTuple):
    """The logits of B documents, and where the model looked in each."""

    logits: Tensor  # (B, classes)
    sentence_weights: list[Array]  # [document][sentence]
    word_weights: list[list[Array]]  # [document][sentence][word]


class AttentiveReader(nn.Module):
    """One level: read a sequence both ways, then pool it by attention. (B, T, D) → (B, 2H)."""

    def __init__(self, cell: MakeCell, input_size: int, hidden_size: int, **shared: Any):
        self.rnn = nn.Recurrent(cell, input_size, hidden_size, bidirectional=True, **shared)
        self.attention = nn.AttentionPooling(2 * hidden_size, **shared)

    def forward(self, xs: Tensor, lengths: Array) -> tuple[Tensor, Tensor]:
        hs, _ = self.rnn(xs, lengths=lengths)
        return self.attention(hs, lengths)


class HierarchicalAttention(nn.Module):
    """Ragged documents → their logits, and the weights of both levels. No padding is needed."""

    def __init__(
        self,
        vocabulary_size: int,
        classes: int,
        embedding_size: int = 64,
        hidden_size: int = 32,
        cell: MakeCell = nn.GRUCell,
        *,
        dropout: float = 0.0,
        word_dropout: float = 0.0,
        rng: Seed = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        shared = shared_options(rng, dtype)
        self.embedding = WordVectors(vocabulary_size, embedding_size, word_dropout, **shared)
        self.words = AttentiveReader(cell, embedding_size, hidden_size, **shared)
        self.sentences = AttentiveReader(cell, 2 * hidden_size, hidden_size, **shared)
        self.head = nn.Linear(2 * hidden_size, classes, **shared)
        self.dropout = nn.Dropout(dropout, rng=shared["rng"])

    def forward(self, documents: Sequence[Document]) -> Reading:
        """Reads B documents, each a list of sentences, each a list of token ids."""
        sentences = [sentence for document in documents for sentence in document]
        if not len(documents) or any(np.ndim(sentence) != 1 for sentence in sentences):
            raise ValueError(
                "Give a list of one or more documents, each a list of sentences, each a list of "
                "token ids: [[[4, 7], [9]], [[5, 5, 2]]]."
            )
        vectors, word_weights = self._read_sentences(sentences or [[]])
        counts = np.array([len(document) for document in documents])
        rows = np.split(np.arange(len(sentences)), counts.cumsum()[:-1])  # of each document
        summary, weights = self.sentences(self.dropout(vectors[_padded(rows)]), counts)
        return Reading(
            self.head(self.dropout(summary.named("document"))).named("y"),
            [row[:count] for row, count in zip(weights.value, counts, strict=True)],
            [[word_weights[i] for i in own] for own in rows],
        )

    def _read_sentences(self, sentences: Sequence[Sentence]) -> tuple[Tensor, list[Array]]:
        """A vector and word weights for each. Sorting by length saves most of the padding."""
        lengths = np.array([len(sentence) for sentence in sentences])
        order = (
            np.argsort(lengths, kind="stable") if len(lengths) > GROUP else np.arange(len(lengths))
        )
        vectors, weights = [], list[Array]()
        for group in np.array_split(order, -(-len(order) // GROUP)):
            xs = self.embedding(_padded([sentences[i] for i in group]))
            vector, weight = self.words(xs, lengths[group])
            vectors.append(vector)
            weights += [row[:n] for row, n in zip(weight.value, lengths[group], strict=True)]
        back = np.argsort(order)
        joined = vectors[0] if len(vectors) == 1 else concatenate(vectors)[back]
        return joined.named("sentences"), [weights[i] for i in back]


def _padded(rows: Sequence[Any]) -> Array:
    """Rows of ids as one array, with zeros after each row's end, and at least one column."""
    lengths = np.array([len(row) for row in rows])
    ids = np.concatenate([np.zeros(0, int), *(row for row in rows if len(row))])
    table = np.zeros((len(rows), max(lengths.max(), 1)), ids.dtype)
    table[np.arange(table.shape[1]) < lengths[:, None]] = ids
    return table
