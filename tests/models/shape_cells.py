"""Cells to build the model shapes with: the three classics, and one that a student might write."""

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn import nn


class LeakyCell(nn.Module):
    """Its state is a dict, and it takes neither `rng` nor `dtype`."""

    def __init__(self, input_size, hidden_size):
        rng = np.random.default_rng(0)
        self.W = nn.Parameter(rng.normal(0, 0.5, (hidden_size + input_size, hidden_size)))

    def initial_state(self, x):
        zeros = np.zeros((*x.shape[:-1], self.W.shape[1]))
        return {"h": zeros, "trace": zeros}

    def forward(self, x, state):
        h = tr.tanh(tr.concatenate([state["trace"], x], axis=-1) @ self.W)
        return h, {"h": h, "trace": 0.5 * state["trace"] + 0.5 * h}


CELLS = [nn.RNNCell, nn.LSTMCell, nn.GRUCell, LeakyCell]
