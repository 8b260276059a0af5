"""Random inputs for the tests of attention."""

import numpy as np
from hypothesis import strategies as st

import tinygrad_rnn as tr

seeds, sizes = st.integers(0, 2**32 - 1), st.integers(1, 4)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def leaf(array):
    return tr.Tensor(array, requires_grad=True)
