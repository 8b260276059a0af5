"""Exercise 6: add truncation, so that a network can learn from a stream of any length.

`chunk_losses` yields one loss for the whole sequence. So training waits for the end, and keeps
every step in memory until then. Change it to truncated backpropagation through time:

1. Yield one loss for each chunk of `window` steps. The last chunk may be shorter.
2. Leave the forward pass as it is: a chunk starts from the state that the one before ended in.
3. Let a chunk's gradient flow through all its own steps, and into no earlier chunk.
4. Let go of the earlier chunks' graphs, so that memory stays flat. See `tr.detach`.

Try it:    python ex6_truncation.py
Check it:  tinygrad-rnn check ex6_truncation.py
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn import Tensor, nn, optim

EXERCISE = "truncation"  # tells the checker which exercise this file answers


def chunk_losses(cell: Any, h: Tensor, xs: Any, targets: Any, window: int) -> Iterator[Tensor]:
    """Summed squared errors. The first state h is (H,), xs is (T, D) and targets is (T, H)."""
    # answer
    for start in range(0, len(xs), window):
        chunk = slice(start, start + window)
        ys, h = tr.unroll(cell, xs[chunk], h)
        yield nn.mse(ys, targets[chunk], reduction="sum")
        h = tr.detach(h)
    # starter
    # ys, h = tr.unroll(cell, xs, h)
    # yield nn.mse(ys, targets, reduction="sum")
    # end


if __name__ == "__main__":
    wave = 0.5 * np.sin(0.3 * np.arange(2001))[:, None]
    cell = nn.RNNCell(1, 1, rng=0)
    optimiser = optim.Adam(cell.parameters(), lr=0.05)
    updates = 0
    for loss in chunk_losses(cell, Tensor(np.zeros(1)), wave[:-1], wave[1:], window=20):
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        updates += 1
    error = nn.mse(tr.unroll(cell, wave[:-1])[0], wave[1:])
    print(f"One pass over the wave made {updates} update(s), and left an error of {error:.4f}.")
