import gc
import pickle
import weakref

import numpy as np
import pytest
from attention_inputs import leaf, normal, seeds
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_rnn as tr
from tinygrad_rnn import nn

KINDS = [{}, {"rotary": True}, {"window": 2}, {"window": 2, "rotary": True}, {"linear": True}]


def test_each_head_is_plain_attention_on_its_own_columns():
    layer = nn.MultiHeadAttention(6, 3, bias=False, kdim=4, vdim=5, rng=0, dtype=float)
    x, key, value, mask = normal(2, 3, 6), normal(2, 5, 4), normal(2, 5, 5), normal(2, 3, 5) > -1
    p = layer.state_dict()
    projected = x @ p["query.W"], key @ p["key.W"], value @ p["value.W"]
    heads = [nn.attention(*(a[..., i : i + 2] for a in projected), mask) for i in (0, 2, 4)]
    output, weights = layer(x, key, value, mask=mask)
    assert_allclose(output.data, np.concatenate([h.data for h, _ in heads], -1) @ p["output.W"])
    assert_allclose(weights.data, np.stack([w.data for _, w in heads], 1))
    assert_allclose(layer.weights, weights.data)


@given(seeds, st.sampled_from(KINDS), st.integers(1, 6), st.booleans(), st.booleans())
def test_multi_head_gradients(seed, kind, T, causal, cross):
    rng = np.random.default_rng(seed)
    layer = nn.MultiHeadAttention(4, 2, 0.2, rng=rng, **kind)
    inputs = [rng.normal(size=(2, n, 4)) for n in ((3, T) if cross else (T,))]
    options = {"lengths": rng.integers(0, T + 1, 2), "causal": causal}
    tr.check_grads(lambda f, *x: f(*x, **options)[0], layer, *inputs, max_entries=1)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("causal", [False, True])
def test_nan_padding_changes_no_output_and_no_gradient(kind, causal):
    layer, x = nn.MultiHeadAttention(4, 2, rng=0, dtype=float, **kind), normal(1, 9, 4)
    short, _ = layer(x[0, :6], causal=causal)
    x[:, 6:] = np.nan
    padded, _ = layer(x, lengths=[6], causal=causal)
    assert_allclose(padded.data[0], np.pad(short.data, [(0, 3), (0, 0)]))
    assert_allclose(layer.weights[0, :, :6].sum(-1), 1)
    assert not layer.weights[..., 6:].any()
    gradients = (tr.grad((y * y).sum(), layer.parameters()) for y in (short, padded))
    for a, b in zip(*gradients, strict=True):
        assert_allclose(a.data, b.data, atol=1e-12)


def test_the_last_weights_keep_no_graph_alive_and_the_layer_still_pickles():
    layer, x = nn.MultiHeadAttention(4, 2, rng=0), leaf(normal(3, 4))
    gc.disable()
    try:
        layer(x)
        gone = weakref.ref(x)
        del x
        assert gone() is None
    finally:
        gc.enable()
    assert_array_equal(pickle.loads(pickle.dumps(layer)).weights, layer.weights)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: nn.MultiHeadAttention(4, 3), "multiple of 3"),
        (lambda x: nn.MultiHeadAttention(6, 2, rotary=True), "multiple of 4"),
        (lambda x: nn.MultiHeadAttention(4, 2, window=2, linear=True), "not both"),
        (lambda x: nn.MultiHeadAttention(6, 2)(x), "another size"),
        (lambda x: nn.MultiHeadAttention(4, 2).weights, "Call it"),
        (lambda x: nn.MultiHeadAttention(4, 2)(x, lengths=[3, 4]), "from 0 to 3"),
        (lambda x: nn.MultiHeadAttention(4, 2)(x, lengths=[3]), "one length per sequence"),
        (lambda x: nn.MultiHeadAttention(4, 2)(x, lengths=[3, 1], cache={}), "after padding"),
        (lambda x: nn.MultiHeadAttention(4, 2, window=2)(x, mask=np.eye(3)), "take no mask"),
    ],
)
def test_mistakes_are_explained(call, words):
    with pytest.raises(ValueError, match=words):
        call(normal(2, 3, 4))
