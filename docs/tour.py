# The source of tour.ipynb. After a change, run: python docs/make_tour.py

# %% [markdown]
# # A tour of tinygrad_rnn
#
# From one number to a trained LSTM, with every picture drawn from the graph that your code has just
# recorded. Run the cells in order, then change something and run them again.

# %%
import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn import nn, optim, viz

# %% [markdown]
# ## The chain rule
#
# Each op records its inputs, and `backward` walks that record from the end. Here u is used three
# times, so its gradient is a sum: u + u + 1. A picture shows when it is a cell's last line.

# %%
x = tr.Tensor(3.0, requires_grad=True, name="x")
u = (2 * x).named("u")
L = (u * u + u).named("L")
L.backward()
print("∂L/∂u =", u.grad, "  ∂L/∂x =", x.grad)
viz.draw(L)

# %% [markdown]
# ## A loop is a long graph
#
# The smallest recurrent network is h ← w·h + 1. Every step uses the same w, so w's gradient is the
# sum of the steps' shares. That is all there is to backpropagation through time.
#
# Play it, or go through it a step at a time.

# %%
w = tr.Tensor(0.5, requires_grad=True, name="w")
h = tr.Tensor(1.0, requires_grad=True, name="h")
for _ in tr.steps(range(3)):
    h = (w * h + 1).named("h")
h.backward()
print("shares:", tr.gradient_by_step(h, w), "  sum:", w.grad)
viz.animate(h)

# %% [markdown]
# ## Truncation
#
# `detach` keeps a state's value and forgets where it came from. The result is the same, and the
# first step's share of the gradient is gone.

# %%
w.grad = None
h = tr.Tensor(1.0, requires_grad=True, name="h")
for t in tr.steps(range(3)):
    h = (w * (h.detach() if t == 1 else h) + 1).named("h")
h.backward()
print("h:", h.item(), "  gradient:", w.grad)
viz.draw(h)

# %% [markdown]
# ## Train an LSTM
#
# The model reads a character and predicts the next. After an "l" may come "l", "o" or "d", so it
# has to remember where it is.

# %%
text = "hello world"
letters = sorted(set(text))
ids = np.array([letters.index(letter) for letter in text])
one_hot = np.eye(len(letters))

cell, head = nn.LSTMCell(len(letters), 12, rng=0), nn.Linear(12, len(letters), rng=1)


def summed_loss(steps):
    state, losses = cell.initial_state(one_hot[0]), []
    for t in tr.steps(range(steps)):
        h, state = cell(tr.Tensor(one_hot[ids[t]], name="x", dtype=np.float32), state)
        losses.append(nn.cross_entropy(head(h).named("y"), ids[t + 1]).named("L"))
    return tr.stack(losses).sum().named("L")


optimiser = optim.Adam(cell.parameters() + head.parameters(), lr=0.05)
for update in range(61):
    loss = summed_loss(len(text) - 1)
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    if update % 20 == 0:
        print(f"update {update}: loss {loss:.3f}")

viz.draw(summed_loss(4), "cells", inputs=text[:4], targets=text[1:5])

# %% [markdown]
# Inside the cell: one step with its loop, and then what the gates did at each character.

# %%
viz.draw(loss, "folded")

# %%
viz.gates(loss, tokens=text[:-1])

# %% [markdown]
# The player works on any graph. Click a node to see its value and its gradient.

# %%
viz.animate(summed_loss(2), inputs=text[:2], targets=text[1:3])

# %% [markdown]
# ## Vanishing gradients
#
# How much does the last output depend on each earlier state? An LSTM keeps about the fraction f of
# the gradient at each step, so its forget bias sets how far back it can learn. Try other biases.

# %%
xs = np.random.default_rng(0).normal(size=(60, 4))
cells = {
    "RNN": nn.RNNCell(4, 16, rng=0),
    "LSTM, forget bias −1": nn.LSTMCell(4, 16, forget_bias=-1, rng=0),
    "LSTM, forget bias 4": nn.LSTMCell(4, 16, forget_bias=4, rng=0),
}
viz.gradient_flow({name: tr.unroll(each, xs)[0][-1].sum() for name, each in cells.items()})

# %% [markdown]
# ## Attention
#
# Attention reaches any earlier position in one step. With one-hot letters as both queries and keys,
# each letter looks for itself among those so far.

# %%
tokens = one_hot[ids]
output, weights = nn.attention(tokens, tokens, tokens, causal=True, scale=3.0)
viz.attention_map(weights, list(text))

# %% [markdown]
# ## A cell of your own
#
# A cell is any function from (input, state) to (output, state). It needs no derivative code, and
# finite differences confirm its gradients.


# %%
class LeakyCell(nn.Module):
    def __init__(self, size):
        self.W = nn.Parameter(np.random.default_rng(0).normal(0, 0.5, (size, size)))
        self.leak = nn.Parameter(np.zeros(size))

    def forward(self, x, h):
        z = tr.sigmoid(x + self.leak).named("z")
        h_tilde = tr.tanh(h @ self.W + x).named("h_tilde")
        h = ((1 - z) * h + z * h_tilde).named("h")
        return h, h


def last_state(cell, xs):
    return tr.unroll(cell, xs, tr.Tensor(np.zeros(4), name="h"))[1]


leaky = LeakyCell(4)
print(f"largest gap from finite differences: {tr.check_grads(last_state, leaky, xs[:3]):.0e}")
viz.draw(last_state(leaky, xs[:3]).sum().named("L"))

# %% [markdown]
# ## Next
#
# In a terminal, `tinygrad-rnn` lists the lessons, and `tinygrad-rnn exercises homework` writes
# seven exercises that check themselves.
