"""Exercise 4: find the planted gradient bug.

This one-unit recurrent network is built from four home-made ops. Every forward function is right,
and one derivative rule is wrong. Run the file: the loss falls all the same, which is why such bugs
live long.

1. Show that there is a bug. `tr.check_grads(f, *numbers)` compares the gradients of f with finite
   differences. Try it on `loss`, at more than one point.
2. Narrow it down to one op, and say for which inputs its rule is right.
3. Fix that rule, and change nothing else.

The checker points straight at the bug, so hunt first.

Try it:    python ex4_find_the_bug.py
Check it:  tinygrad-rnn check ex4_find_the_bug.py
"""

from typing import Any

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn import Tensor, optim

EXERCISE = "find_the_bug"  # tells the checker which exercise this file answers

gate = tr.op(
    "gate",
    lambda x: (1 + np.tanh(x)) / 2,
    lambda g, out, x: g * 2 * out * (1 - out),
)
softsign = tr.op(
    "softsign",
    lambda x: x / (1 + np.abs(x)),
    # answer
    lambda g, out, x: g * (1 - np.abs(out)) ** 2,  # without abs, it is right only for x ≥ 0
    # starter
    # lambda g, out, x: g * (1 - out) ** 2,
    # end
)
blend = tr.op(
    "blend",
    lambda z, old, new: old + z * (new - old),
    lambda g, out, z, old, new: g * (new - old),
    lambda g, out, z, old, new: g * (1 - z),
    lambda g, out, z, old, new: g * z,
)
log_cosh = tr.op(
    "log_cosh",
    lambda x: np.log(np.cosh(x)),
    lambda g, out, x: g * np.sinh(x) * np.exp(-out),
)


def loss(u: Tensor, w: Tensor, xs: Any, target: Any) -> Tensor:
    """Read the numbers xs one by one, and measure how far the last state is from the target."""
    h = Tensor(0.0, name="h")
    for x in tr.steps(xs):
        z = gate(u * x).named("z")
        h_tilde = softsign(w * (h + x)).named("h_tilde")
        h = blend(z, h, h_tilde).named("h")
    return log_cosh(h - target).named("L")


if __name__ == "__main__":
    u, w = Tensor(0.1, requires_grad=True), Tensor(0.1, requires_grad=True)
    optimiser = optim.SGD([u, w], lr=0.5)
    for update in range(41):
        error = loss(u, w, [1.0, -0.5, 2.0], 0.6)
        optimiser.zero_grad()
        error.backward()
        optimiser.step()
        if update % 10 == 0:
            print(f"update {update:2}: loss {error:.5f}")
