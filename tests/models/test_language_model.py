import numpy as np
import pytest

import tinygrad_rnn as tr
from tinygrad_rnn import models, nn


@pytest.mark.parametrize("cell", [nn.RNNCell, nn.LSTMCell, nn.GRUCell])
def test_gradients_and_a_carried_state(cell):
    model = models.LanguageModel(cell, 4, 3, 2, rng=0, dtype=np.float64)
    ids = np.array([[0, 3, 1, 2], [2, 2, 0, 1]])
    tr.check_grads(lambda m: nn.cross_entropy(m(ids[:, :-1])[0], ids[:, 1:]), model)
    first, state = model(ids[:, :2])
    rest, _ = model(ids[:, 2:], tr.detach(state))
    np.testing.assert_allclose(np.concatenate([first.value, rest.value], 1), model(ids)[0].value)


def fixed(tokens, state):
    return tr.Tensor(np.log([[[0.1, 0.3, 0.6]]])), state


@pytest.mark.parametrize(
    ("options", "shares"),
    [
        ({}, [0.1, 0.3, 0.6]),
        ({"temperature": 0.5}, np.array([1, 9, 36]) / 46),
        ({"temperature": 0}, [0, 0, 1]),
        ({"never": [2]}, [0.25, 0.75, 0]),
    ],
)
def test_sampling_follows_the_probabilities(options, shares):
    drawn = models.sample(fixed, [0], 1000, rng=0, **options)
    np.testing.assert_allclose(np.bincount(drawn, minlength=3) / 1000, shares, atol=0.04)


def test_sampling_feeds_its_own_tokens_back_and_stops():
    def count_on(tokens, state):
        return tr.Tensor(np.eye(9)[tokens + 1]), state

    assert models.sample(count_on, [0, 2], 50, temperature=0, until=6) == [3, 4, 5]
