"""Writing a sequence one token at a time, each from the tokens before it.

A model supplies `step(tokens, state) -> (logits, state)`: tokens (B,), logits (B, V), and a state
that may nest any tensors or arrays whose first axis is the batch.
"""

from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..core.tensor import Array, Tensor
from ..engine.context import no_grad
from ..engine.functions import log_softmax
from ..engine.nested import map_leaves
from ..nn.init import require_sizes

NextLogits = Callable[[Array, Any], tuple[Tensor, Any]]


class Candidate(NamedTuple):
    """A sequence that a beam search found."""

    tokens: list[int]  # without the end token
    log_probability: float


@no_grad()
def greedy(
    step: NextLogits, state: Any, first: ArrayLike, end: int, max_length: int
) -> list[list[int]]:
    """Feed the tokens `first` (B,), then always the likeliest token, until `end`.

    `step(tokens, state)` returns logits (B, V) and the next state. The result has a list of at most
    `max_length` tokens for each sequence, without `first` and `end`.
    """
    require_sizes(max_length=max_length)
    tokens, written = np.asarray(first), list[Array]()
    finished = np.zeros(len(tokens), bool)
    while len(written) < max_length and not (written and finished.all()):
        logits, state = step(tokens, state)
        tokens = logits.argmax(-1)
        written.append(tokens)
        finished |= tokens == end
    return [_before(end, row) for row in np.stack(written, axis=1)]


@no_grad()
def beam_search(
    step: NextLogits, state: Any, first: ArrayLike, end: int, max_length: int, width: int
) -> list[list[Candidate]]:
    """Like `greedy`, but it keeps the `width` likeliest beginnings at each step.

    The result has, for each sequence, the candidates that are left, best first. Every array or
    tensor in `state` must have the batch as its first axis.
    """
    require_sizes(max_length=max_length, width=width)
    first = np.asarray(first)
    B = len(first)
    parents = np.repeat(np.arange(B), width)  # the row of the batch that each beam continues
    tokens, written = first[parents], np.zeros((B * width, 0), int)
    scores = np.full((B, width), -np.inf)
    scores[:, 0] = 0  # the beams start out alike, so only one of them counts
    finished = np.zeros(B * width, bool)
    for _ in range(max_length):
        logits, state = step(tokens, map_leaves(itemgetter(parents), state))
        V = logits.shape[-1]
        totals = scores.reshape(-1, 1) + log_softmax(logits).value  # (B·width, V)
        totals[finished] = -np.inf  # a finished beam can only repeat `end`, at no cost
        totals[finished, end] = scores.reshape(-1)[finished]
        scores, best = _largest(totals.reshape(B, width * V), width)
        parents = (np.arange(B)[:, None] * width + best // V).reshape(-1)
        tokens = (best % V).reshape(-1)
        written, finished = np.column_stack([written[parents], tokens]), tokens == end
        if finished.all():
            break
    return [
        [
            Candidate(_before(end, row), float(s))
            for row, s in zip(*beams, strict=True)
            if s > -np.inf
        ]
        for beams in zip(written.reshape(B, width, -1), scores, strict=True)
    ]


def _largest(values: Array, count: int) -> tuple[Array, Array]:
    """Each row's `count` largest values, in falling order, and their columns."""
    columns = np.argpartition(values, -count, axis=1)[:, -count:]
    order = np.argsort(-np.take_along_axis(values, columns, axis=1), axis=1)
    columns = np.take_along_axis(columns, order, axis=1)
    return np.take_along_axis(values, columns, axis=1), columns


def _before(end: int, row: Array) -> list[int]:
    tokens: list[int] = row.tolist()
    return tokens[: tokens.index(end)] if end in tokens else tokens
