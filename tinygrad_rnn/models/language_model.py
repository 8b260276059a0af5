"""Many to many: at every step, predict the token that comes next."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .. import nn
from ..core.tensor import Array, Tensor
from ..engine.context import no_grad
from ..engine.functions import softmax
from ..nn.init import MakeCell, Seed, shared_options


class LanguageModel(nn.Module):
    """tokens (B, T) or (T,) → logits for each next token (…, T, V), and the last state."""

    def __init__(
        self,
        make_cell: MakeCell,
        vocabulary_size: int,
        hidden_size: int,
        embedding_size: int = 32,
        num_layers: int = 1,
        dropout: float = 0.0,
        *,
        rng: Seed = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        shared = shared_options(rng, dtype)
        self.embed = nn.Embedding(vocabulary_size, embedding_size, **shared)
        self.rnn = nn.Recurrent(
            make_cell, embedding_size, hidden_size, num_layers, dropout=dropout, **shared
        )
        self.dropout = nn.Dropout(dropout, **shared)
        self.head = nn.Linear(hidden_size, vocabulary_size, **shared)

    def forward(
        self, tokens: ArrayLike, state: Sequence[Any] | None = None
    ) -> tuple[Tensor, list[Any]]:
        """Logits (…, T, V) and the cells' states. Pass those back with the tokens that follow."""
        hs, state = self.rnn(self.embed(tokens), state)  # (…, T, H)
        return self.head(self.dropout(hs)).named("y"), state


@no_grad()
def sample(
    model: Callable[[Array, Any], tuple[Tensor, Any]],
    prompt: Sequence[int] | Array,
    length: int,
    temperature: float = 1.0,
    *,
    never: Sequence[int] = (),
    until: int | None = None,
    rng: Seed = None,
) -> list[int]:
    """Continue a prompt, feeding each drawn token back in, for `length` tokens or up to `until`.

    `model(tokens, state)` returns logits (1, T, V) and the state. Temperature 0 always takes the
    likeliest token. Ids in `never` are not drawn.
    """
    if not temperature >= 0:
        raise ValueError(f"The temperature must be 0 or more, not {temperature}. Try 0.8.")
    rng, tokens, state, drawn = np.random.default_rng(rng), np.array([prompt]), None, list[int]()
    for _ in range(length):
        logits, state = model(tokens, state)
        scores = logits.value[0, -1].astype(np.float64)
        scores[list(never)] = -np.inf
        if temperature > 1e-6:
            drawn.append(int(rng.choice(len(scores), p=softmax(scores / temperature).value)))
        else:
            drawn.append(int(scores.argmax()))
        if drawn[-1] == until:
            return drawn[:-1]
        tokens = np.array([drawn[-1:]])
    return drawn
