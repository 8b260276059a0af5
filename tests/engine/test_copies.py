import numpy as np
import pytest

import tinygrad_rnn as tr
from tinygrad_rnn import nn


def test_a_slice_taken_afterwards_gives_an_error_in_place_of_zeros():
    cell = nn.RNNCell(1, 2, rng=0)
    ys, h = tr.unroll(cell, np.ones((3, 1)))
    for copy in (ys[0], ys, cell.W_hh[0], cell.W_hh.T):
        with pytest.raises(RuntimeError, match=r"tr\.history"):
            tr.jacobian(h, copy)


def test_a_true_zero_stays():
    xs, unused = tr.Tensor(np.ones((3, 1)), True), tr.Tensor(1.0, True)
    ys, h = tr.unroll(nn.RNNCell(1, 2, rng=0), xs)
    first, _, last = tr.history(h, "h")
    for later in (last, ys[2], xs[2], unused):
        assert not tr.jacobian(first, later).any()
