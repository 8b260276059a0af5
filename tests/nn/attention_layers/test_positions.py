import numpy as np
import pytest
from attention_inputs import normal
from numpy.testing import assert_allclose

import tinygrad_rnn as tr
from tinygrad_rnn import nn


def test_rotary_scores_depend_on_distance_alone():
    q, k = tr.Tensor(normal(3, 6)), tr.Tensor(normal(3, 6, seed=1))
    here, there = (nn.rotate(q, start) @ nn.rotate(k, start).T for start in (0, 1000))
    assert_allclose(here.data, there.data)
    assert not np.allclose(here.data, (q @ k.T).data)


def test_sinusoids():
    assert_allclose(nn.sinusoids([3], 4)[0], [np.sin(3), np.cos(3), np.sin(0.03), np.cos(0.03)])
    assert_allclose(nn.SinusoidalPositions()(np.zeros((2, 5)), 7).data, nn.sinusoids([7, 8], 5))


def test_learned_positions_have_an_end():
    with pytest.raises(ValueError, match="only 2 were learned"):
        nn.LearnedPositions(2, 4)(normal(2, 3, 4))
