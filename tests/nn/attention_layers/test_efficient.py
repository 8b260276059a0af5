import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import tinygrad_rnn as tr
from tinygrad_rnn import nn
from tinygrad_rnn.core.walk import ancestors

seeds = st.integers(0, 2**32 - 1)


def inputs(seed, Q, K):
    rng = np.random.default_rng(seed)
    q, k, v = rng.normal(size=(2, Q, 3)), rng.normal(size=(2, K, 3)), rng.normal(size=(2, K, 2))
    return q, k, v, rng.random((2, K)) < 0.8


def spoiled(x, real):
    return np.where(real[..., None], x, np.nan)


@settings(max_examples=max(settings().max_examples, 150))
@given(seeds, st.integers(1, 20), st.integers(1, 20), st.integers(1, 7), st.booleans())
def test_windowed_attention_equals_masked_full_attention(seed, Q, K, window, causal):
    q, k, v, real = inputs(seed, Q, K)
    near = np.array([[abs(i + K - Q - j) < window for j in range(K)] for i in range(Q)])
    expected, _ = nn.attention(q, k, v, near & real[:, None], causal)
    output = nn.local_attention(
        q, spoiled(k, real), spoiled(v, real), window, causal, key_mask=real
    )
    assert_allclose(output.data, expected.data, atol=1e-12)


@given(seeds, st.integers(1, 150), st.integers(1, 150), st.booleans())
def test_linear_attention_equals_its_full_matrix(seed, Q, K, causal):
    q, k, v, real = inputs(seed, Q, K)
    phi_q, phi_k = (np.where(x > 0, x + 1, np.exp(x)) for x in (q, k))
    weights = phi_q @ phi_k.swapaxes(1, 2) * real[:, None] * (np.tri(Q, K, K - Q) if causal else 1)
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-300)
    output = nn.linear_attention(q, spoiled(k, real), spoiled(v, real), causal, key_mask=real)
    assert_allclose(output.data, weights @ v, atol=1e-12)


@given(seeds, st.sampled_from([1, 4, 9, 70]), st.integers(1, 3), st.booleans())
def test_gradients(seed, n, window, causal):
    *qkv, real = inputs(seed, n, n)
    options = {"causal": causal, "key_mask": real}
    tr.check_grads(lambda *x: nn.local_attention(*x, window, **options), *qkv, max_entries=2)
    tr.check_grads(lambda *x: nn.linear_attention(*x, **options), *qkv, max_entries=2)


def test_causal_linear_attention_is_a_recurrence():
    *qkv, _ = inputs(0, 70, 70)
    xs = tr.Tensor(np.concatenate(qkv, -1), requires_grad=True)
    stepwise, _ = tr.unroll(nn.LinearAttentionCell(3), xs)
    at_once = nn.linear_attention(xs[..., :3], xs[..., 3:6], xs[..., 6:], causal=True)
    assert_allclose(stepwise.data, at_once.data)
    assert_allclose(
        *(tr.grad((y * y).sum(), [xs])[0].data for y in (stepwise, at_once)), atol=1e-12
    )


def test_the_linear_attention_cell_starts_from_its_own_state():
    x = np.array([0.5, -1, 2, 3])  # q, k, and a value of two numbers: the only one to look at
    assert_allclose(nn.LinearAttentionCell(1)(x)[0].value, [2, 3])


def test_the_feature_map_has_slope_one_at_zero():
    x = np.zeros((2, 2))
    tr.check_grads(lambda k: nn.linear_attention(x, k, np.eye(2)), x)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("kind", [{"window": 8}, {"linear": True}])
def test_the_graph_grows_in_step_with_the_length(kind, causal):
    def numbers(n):
        y, _ = nn.MultiHeadAttention(4, 2, rng=0, **kind)(np.ones((n, 4)), causal=causal)
        return sum(node.size for node in ancestors(y))

    assert numbers(2048) < 4.1 * numbers(512)


def test_a_window_must_be_positive():
    with pytest.raises(ValueError, match="window must be"):
        nn.local_attention(*inputs(0, 2, 2)[:3], window=0)
