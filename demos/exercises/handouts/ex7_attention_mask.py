"""Exercise 7: mask attention, so that it reads neither the future nor the padding.

    scores = q·kᵀ / √D        weights = softmax(scores)        output = weights·v

In `attend`, every position sees every other. A model that predicts the next token would simply
read the answer. Change it so that:

1. Query i gives weight exactly 0 to each key j > i. It may see itself.
2. No query gives weight to padding: the keys where `real` is False.
3. The weights that are left sum to 1 in each row, in the proportions that they had before.
4. A query with nothing to see gets all-zero weights, and no NaN appears, forward or backward.
   That happens when a sequence is padded at the start.

`tr.where(mask, a, b)` takes a where the mask is True, and b elsewhere. `np.tri` may help too.

Try it:    python ex7_attention_mask.py
Check it:  tinygrad-rnn check ex7_attention_mask.py
"""

import numpy as np
from numpy.typing import NDArray

import tinygrad_rnn as tr
from tinygrad_rnn import Tensor

EXERCISE = "attention_mask"  # tells the checker which exercise this file answers


def attend(q: Tensor, k: Tensor, v: Tensor, real: NDArray[np.bool_]) -> tuple[Tensor, Tensor]:
    """q, k and v are (T, D), and real is (T,). Return the output (T, D) and the weights (T, T)."""
    T, D = q.shape
    scores = (q @ k.T / np.sqrt(D)).named("scores")  # (T, T): a row for each query
    # answer
    allowed = np.tri(T, dtype=bool) & real
    # e^−∞ is 0. But a whole row of −∞ would give 0/0, so such a row is zeroed afterwards.
    blind = ~allowed.any(axis=1, keepdims=True)
    masked = tr.where(allowed | blind, scores, -np.inf)
    weights = tr.where(blind, 0, tr.softmax(masked)).named("weights")
    # starter
    # weights = tr.softmax(scores).named("weights")  # TODO
    # end
    return (weights @ v).named("output"), weights


if __name__ == "__main__":
    same, values = Tensor(np.zeros((4, 1))), Tensor([[99.0], [3.0], [6.0], [9.0]])
    output, weights = attend(same, same, values, np.array([False, True, True, True]))
    print(weights.data.round(2))
    print(f"The output is {output.data.ravel()}. By hand, it is [0 3 4.5 6].")
