"""Exercise 5: derive backpropagation through time by hand, in plain NumPy.

    h_t = tanh(x_t·W_xh + h_{t-1}·W_hh + b)         for t = 1 … T
    L_t = ½ ‖h_t − target_t‖²                       L = L_1 + … + L_T

The forward pass is written. Write the backward pass, from t = T down to 1. On paper first:

1. h_t is used twice, by L_t and by step t + 1. What does each add to ∂L/∂h_t?
2. Call tanh's argument a_t. What is ∂L/∂a_t?
3. What does step t add to the gradients of W_xh, W_hh and b, and what does it send to h_{t-1}?

Vectors are rows. A gradient has the shape of its array, which settles most transposes.

Try it:    python ex5_bptt.py
Check it:  tinygrad-rnn check ex5_bptt.py
"""

import numpy as np
from numpy.typing import NDArray

EXERCISE = "bptt"  # tells the checker which exercise this file answers

Array = NDArray[np.float64]


def forward(W_xh: Array, W_hh: Array, b: Array, h0: Array, xs: Array) -> Array:
    """The states h_0 … h_T as rows: (T + 1, H). Step t reads xs[t - 1]."""
    hs = [h0]
    for x in xs:
        hs.append(np.tanh(x @ W_xh + hs[-1] @ W_hh + b))
    return np.array(hs)


def bptt(
    W_xh: Array,  # (D, H)
    W_hh: Array,  # (H, H)
    b: Array,  # (H,)
    h0: Array,  # (H,)
    xs: Array,  # (T, D)
    targets: Array,  # (T, H)
) -> tuple[Array, Array, Array, Array]:
    """The gradients of L for W_xh, W_hh, b and the states: row t of the last is ∂L/∂h_t."""
    hs = forward(W_xh, W_hh, b, h0, xs)
    dW_xh, dW_hh, db, dhs = (np.zeros_like(array) for array in (W_xh, W_hh, b, hs))
    for t in range(len(xs), 0, -1):
        x, target = xs[t - 1], targets[t - 1]
        # answer
        dhs[t] += hs[t] - target  # step t + 1 has already added its share
        da = dhs[t] * (1 - hs[t] ** 2)
        dW_xh += np.outer(x, da)
        dW_hh += np.outer(hs[t - 1], da)
        db += da
        dhs[t - 1] += da @ W_hh.T
        # starter
        # # TODO: finish dhs[t], add this step's shares to the weights, and start dhs[t - 1]
        # end
    return dW_xh, dW_hh, db, dhs


if __name__ == "__main__":
    # The states stay at 0, where tanh has slope 1, and only the last target is missed.
    zero, half = np.zeros(1), np.array([[0.5]])
    *_, dhs = bptt(half, half, zero, zero, np.zeros((3, 1)), np.array([[0.0], [0.0], [-1.0]]))
    print(f"dL/dh_t is {dhs.ravel()}. By hand, it is [0.125 0.25 0.5 1].")
