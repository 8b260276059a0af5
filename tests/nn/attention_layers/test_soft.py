import numpy as np
import pytest
from attention_inputs import leaf, normal, seeds, sizes
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import tinygrad_rnn as tr
from tinygrad_rnn import nn


@given(seeds, sizes, sizes, sizes, st.booleans(), st.sampled_from([None, 1.0, 0.3]))
def test_attention_equals_a_double_loop_and_has_the_right_gradients(seed, Q, K, D, causal, scale):
    rng = np.random.default_rng(seed)
    q, k, v = rng.normal(size=(2, Q, D)), rng.normal(size=(K, D)), rng.normal(size=(2, K, 3))
    mask = rng.random((2, Q, K)) < 0.7
    expected = np.zeros((2, Q, K))
    for b, i, j in np.ndindex(2, Q, K):
        if mask[b, i, j] and (not causal or j <= i + K - Q):
            expected[b, i, j] = np.exp(q[b, i] @ k[j] * (scale or D**-0.5))
    expected /= np.maximum(expected.sum(-1, keepdims=True), 1e-300)
    output, weights = nn.attention(q, k, v, mask, causal, scale)
    assert_allclose(weights.data, expected, atol=1e-12)
    assert_allclose(output.data, expected @ v, atol=1e-12)
    tr.check_grads(lambda *x: nn.attention(*x, mask, causal, scale), q, k, v, max_entries=3)


def test_second_derivatives_pass_through_a_mask():
    x = normal(3, 2)
    tr.check_grads(lambda *x: nn.attention(*x, [True, False, True], True), x, x, x, order=2)


def test_a_query_that_sees_nothing_gives_zero_and_no_nan():
    q, k, v = leaf(np.zeros((2, 1))), leaf(np.zeros((2, 1))), leaf([[2.0], [6.0]])
    with tr.detect_anomaly():
        output, weights = nn.attention(q, k, v, mask=[[True, True], [False, False]])
        output.sum().backward()
    assert output.tolist() == [[4], [0]]
    assert weights.tolist() == [[0.5, 0.5], [0, 0]]
    assert v.grad.tolist() == [[0.5], [0.5]]
    assert np.isfinite(q.grad).all() and np.isfinite(k.grad).all()


def test_causal_attention_sends_no_gradient_to_the_future():
    v = leaf([[3.0], [6.0], [9.0]])
    output, _ = nn.attention(np.zeros((3, 1)), np.zeros((3, 1)), v, causal=True)
    assert_allclose(output.data[:, 0], [3, 4.5, 6])
    assert not np.triu(tr.jacobian(output[:, 0], v)[..., 0], 1).any()


def test_masked_keys_may_be_nan_and_float32_stays_float32():
    q, k, v = (normal(4, 2, seed=i).astype(np.float32) for i in range(3))
    expected, _ = nn.attention(q, k[:3], v[:3])
    k[3] = v[3] = np.nan
    output, _ = nn.attention(q, k, v, mask=[1, 1, 1, 0])
    assert output.dtype == np.float32
    assert_allclose(output.data, expected.data, rtol=1e-5)


def test_a_lone_query_and_no_keys():
    k = normal(3, 2)
    assert_allclose(nn.attention(k[0], k, k)[0].data, nn.attention(k, k, k)[0].data[0])
    assert nn.attention(k, k[:0], k[:0])[0].tolist() == [[0, 0]] * 3


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: nn.attention(x, x[..., :1], x), "keys as wide as queries"),
        (lambda x: nn.attention(x, x, x[:, :1]), "one value per key"),
        (lambda x: nn.attention(x, x, x, np.ones((2, 3), bool)), r"mask\[:, None, :\]"),
        (lambda x: nn.attention(x, x, x, [0, 0, -np.inf]), "mask == 0"),
    ],
)
def test_mistakes_are_explained(call, words):
    with pytest.raises(ValueError, match=words):
        call(normal(2, 3, 4))


@pytest.mark.parametrize("kind", [nn.AdditiveAttention, nn.DotAttention])
@given(seed=seeds, K=sizes)
def test_scored_attention_gradients(kind, seed, K):
    rng = np.random.default_rng(seed)
    layer, lengths = kind(3, 2, rng=rng), rng.integers(0, K + 1, 2)
    query, keys = rng.normal(size=(2, 3)), rng.normal(size=(2, K, 2))
    tr.check_grads(lambda f, *x: f(*x, lengths=lengths), layer, query, keys, max_entries=2)


def test_additive_attention_follows_its_equation_and_ignores_padding():
    layer = nn.AdditiveAttention(3, 2, 5, rng=0, dtype=float)
    queries, keys = normal(1, 4, 3), normal(1, 6, 2)
    p = layer.state_dict()
    scores = np.tanh(queries[0, 1] @ p["W_q"] + keys[0, :4] @ p["W_k"] + p["b"]) @ p["v"]
    expected = np.exp(scores) / np.exp(scores).sum()
    keys[0, 4:] = np.nan
    context, weights = layer(queries[:, 1], layer.prepare(keys, lengths=[4]))
    assert_allclose(weights.data[0], [*expected, 0, 0])
    assert_allclose(context.data[0], expected @ keys[0, :4])
    assert_allclose(layer(queries, keys, lengths=[4])[0].data[:, 1], context.data)


@given(seeds, sizes)
def test_pooling_gradients(seed, T):
    rng = np.random.default_rng(seed)
    layer, lengths = nn.AttentionPooling(3, rng=rng), rng.integers(0, T + 1, 2)
    tr.check_grads(lambda f, x: f(x, lengths), layer, rng.normal(size=(2, T, 3)), max_entries=2)
