"""Exercise 3: write a recurrent cell. You write one step forward; the engine does the rest.

The minimal gated unit is a GRU whose two gates are merged into one:

    f = σ([h, x]·W_f + b_f)                   how much to rewrite
    h̃ = tanh([f ⊙ h, x]·W_h + b_h)            what to write
    h = (1 − f) ⊙ h + f ⊙ h̃

1. Add the parameters W_h and b_h.
2. Write `forward`, one line per equation. [a, b] is `tr.concatenate([a, b], axis=-1)`, · is `@`,
   ⊙ is `*` and σ is `tr.sigmoid`.
3. Name the three results "f", "h_tilde" and "h", as in `f = (…).named("f")`. Pictures and the
   checker find them by name.

Try it:    python ex3_cell.py
Check it:  tinygrad-rnn check ex3_cell.py
"""

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn import Tensor, nn, viz

EXERCISE = "cell"  # tells the checker which exercise this file answers


class MinimalGatedCell(nn.Module):
    def __init__(self, input_size: int, hidden_size: int) -> None:
        rng = np.random.default_rng(0)
        self.W_f = nn.Parameter(rng.normal(0, 0.3, (hidden_size + input_size, hidden_size)))
        self.b_f = nn.Parameter(np.zeros(hidden_size))
        # answer
        self.W_h = nn.Parameter(rng.normal(0, 0.3, (hidden_size + input_size, hidden_size)))
        self.b_h = nn.Parameter(np.zeros(hidden_size))
        # starter
        # # TODO: W_h and b_h
        # end

    def forward(self, x: Tensor, h: Tensor) -> tuple[Tensor, Tensor]:
        """x is (B, D) and h is (B, H). Return (output, new state): here both are the new h."""
        # answer
        f = tr.sigmoid(tr.concatenate([h, x], axis=-1) @ self.W_f + self.b_f).named("f")
        candidate = tr.concatenate([f * h, x], axis=-1) @ self.W_h + self.b_h
        h_tilde = tr.tanh(candidate).named("h_tilde")
        h = ((1 - f) * h + f * h_tilde).named("h")
        return h, h
        # starter
        # raise NotImplementedError
        # end


if __name__ == "__main__":
    xs = np.random.default_rng(0).normal(size=(1, 3, 2))  # (B, T, D)
    _, last = tr.unroll(MinimalGatedCell(2, 4), xs, Tensor(np.zeros((1, 4)), name="h"))
    viz.draw(last.sum().named("L")).save("my_cell.svg")
    print("Your cell, unrolled for three steps, is in my_cell.svg.")
