import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from op_cases import generators, shapes

import tinygrad_rnn as tr
from tinygrad_rnn import nn


@pytest.mark.parametrize(
    "make",
    [
        lambda n, rng: nn.Linear(n, 2, rng=rng),
        lambda n, rng: nn.Linear(n, 2, bias=False, rng=rng),
        lambda n, rng: nn.LayerNorm(n, eps=0.1),
        lambda n, rng: nn.RMSNorm(n, eps=0.1),
        lambda n, rng: nn.Sequential(nn.Linear(n, 3, rng=rng), tr.tanh, nn.RMSNorm(3, eps=0.1)),
        lambda n, rng: nn.Dropout(0.3, rng=rng),
    ],
)
@given(shapes(), st.integers(1, 4), generators)
def test_gradients(make, batch, size, rng):
    x = rng.normal(size=(*batch, size))
    tr.check_grads(lambda m, x: tr.tanh(m(x)), make(size, rng), x, order=2, max_entries=3)


@given(shapes(), generators)
def test_embedding_is_a_one_hot_product(batch, rng):
    layer, tokens = nn.Embedding(3, 2, rng=rng), rng.integers(3, size=batch)
    assert_allclose(layer(tokens).data, np.eye(3)[tokens] @ layer.W.data)
    tr.check_grads(lambda m: m(tokens) ** 2, layer, order=2)


@pytest.mark.parametrize(
    ("tokens", "message"),
    [([0, 3], "Unknown token 3.*0 to 2"), (-1, "token -1"), ([0.5], "integer"), ("a", "integer")],
)
def test_unknown_tokens(tokens, message):
    with pytest.raises((IndexError, TypeError), match=message):
        nn.Embedding(3, 2)(tokens)


def test_the_padding_row_is_zero_and_gets_no_gradient():
    layer = nn.Embedding(3, 1, padding_idx=1)
    layer([0, 1, 1]).sum().backward()
    assert (layer.W[1].item(), layer.W.grad.ravel().tolist()) == (0, [1, 0, 0])


@pytest.mark.parametrize("make", [nn.RNN, nn.LSTM, nn.GRU, nn.Linear, nn.LayerNorm])
def test_a_layer_without_bias_has_none_to_train(make):
    assert not [name for name, p in make(2, 2, bias=False).named_parameters() if p.name[0] == "b"]


def test_dropout_keeps_the_mean():
    layer, x = nn.Dropout(0.25, rng=0), np.ones(20_000, np.float32)
    y = layer(x).data
    assert y.dtype == np.float32
    assert ((y == 0).mean(), y.mean()) == pytest.approx((0.25, 1), abs=0.02)
    assert (layer.eval()(x).data == 1).all()
