import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tinygrad_rnn as tr
from tinygrad_rnn import nn


def test_it_calls_its_layers_in_turn_and_acts_like_a_list():
    layers, x = [nn.Linear(2, 3, rng=0), tr.tanh, nn.Linear(3, 1, rng=1)], np.ones(2)
    model = nn.Sequential(*layers)
    assert (list(model), len(model), model[-1]) == (layers, 3, layers[2])
    assert list(model.state_dict()) == ["0.W", "0.b", "2.W", "2.b"]
    assert_array_equal(model[:2](x).value, np.tanh(layers[0](x).value))
    assert_array_equal(model(x).value, layers[2](model[:2](x)).value)


def test_a_layer_that_stands_twice_runs_twice_and_is_saved_once():
    shared = nn.Linear(1, 1, bias=False)
    shared.W.data[...] = 2
    model = nn.Sequential(*[shared] * 11, nn.Dropout()).eval()
    assert (model([1.0]).item(), list(model.state_dict())) == (2**11, ["0.W"])


@pytest.mark.parametrize("layer", [[tr.tanh], nn.Dropout, None])
def test_a_layer_must_be_ready_to_call(layer):
    with pytest.raises(TypeError, match="Layer 1 of this Sequential"):
        nn.Sequential(tr.tanh, layer)


def test_a_layer_that_returns_a_pair_is_pointed_out():
    rnn, head, xs = nn.GRU(2, 3), nn.Linear(3, 1), np.ones((4, 2))
    with pytest.raises(TypeError, match=r"Layer 0 .* returned a tuple"):
        nn.Sequential(rnn, head)(xs)
    assert nn.Sequential(rnn, lambda result: result[0], head)(xs).shape == (4, 1)
