import gc
import pickle
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_rnn as tr
from tinygrad_rnn import nn

seeds, sizes = st.integers(0, 2**32 - 1), st.integers(1, 4)
KINDS = [{}, {"rotary": True}, {"window": 2}, {"window": 2, "rotary": True}, {"linear": True}]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def leaf(array):
    return tr.Tensor(array, requires_grad=True)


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
        (lambda x: nn.MultiHeadAttention(4, 3), "multiple of 3"),
        (lambda x: nn.MultiHeadAttention(6, 2, rotary=True), "multiple of 4"),
        (lambda x: nn.MultiHeadAttention(4, 2, window=2, linear=True), "not both"),
        (lambda x: nn.MultiHeadAttention(6, 2)(x), "another size"),
        (lambda x: nn.MultiHeadAttention(4, 2).weights, "Call it"),
        (lambda x: nn.MultiHeadAttention(4, 2)(x, lengths=[3, 4]), "from 0 to 3"),
        (lambda x: nn.MultiHeadAttention(4, 2)(x, lengths=[3]), "one length per sequence"),
        (lambda x: nn.MultiHeadAttention(4, 2)(x, lengths=[3, 1], cache={}), "after padding"),
        (lambda x: nn.MultiHeadAttention(4, 2, window=2)(x, mask=np.eye(3)), "take no mask"),
        (lambda x: nn.LearnedPositions(2, 4)(x), "only 2 were learned"),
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


def test_rotary_scores_depend_on_distance_alone():
    q, k = tr.Tensor(normal(3, 6)), tr.Tensor(normal(3, 6, seed=1))
    here, there = (nn.rotate(q, start) @ nn.rotate(k, start).T for start in (0, 1000))
    assert_allclose(here.data, there.data)
    assert not np.allclose(here.data, (q @ k.T).data)


def test_sinusoids():
    assert_allclose(nn.sinusoids([3], 4)[0], [np.sin(3), np.cos(3), np.sin(0.03), np.cos(0.03)])
    assert_allclose(nn.SinusoidalPositions()(np.zeros((2, 5)), 7).data, nn.sinusoids([7, 8], 5))


def test_hard_attention_picks_in_proportion_to_the_soft_weights():
    q, k, v, mask = normal(1, 2), normal(4, 2, seed=1), np.eye(4), [True, True, False, True]
    pick = nn.hard_attention(np.repeat(q, 20_000, 0), k, v, mask, rng=0)
    soft = nn.attention(q, k, v, mask)[1].data[0]
    assert_array_equal(pick.weights.data.sum(-1), 1)
    assert_allclose(pick.output.data.mean(0), soft, atol=0.01)
    assert_allclose(pick.log_probability.data, np.log(soft[pick.weights.argmax(-1)]))
    assert nn.hard_attention(q, k, v, mask, sample=False).weights.argmax() == soft.argmax()
    blind = nn.hard_attention(q, k, v, [False] * 4)
    assert not blind.output.data.any() and not blind.log_probability.data.any()


@pytest.mark.parametrize("baseline", [0.0, 1.5])
def test_the_score_function_gradient_is_unbiased(baseline):
    q, k, v = leaf(normal(1, 2)), normal(3, 2, seed=1), leaf([[1.0], [-2.0], [0.5]])
    expected = tr.grad(nn.attention(q, k, v * v)[0].sum(), [q, v])  # of E[v²]
    pick = nn.hard_attention(tr.broadcast_to(q, (100_000, 2)), k, v, rng=0)
    losses = pick.output[:, 0] ** 2
    assert not tr.grad(losses.mean(), [q])[0].data.any()
    loss = nn.score_function_loss(losses, pick.log_probability, baseline)
    assert loss.item() == losses.mean().item()
    for estimate, exact in zip(tr.grad(loss, [q, v]), expected, strict=True):
        assert_allclose(estimate.data, exact.data, atol=0.02)


@given(seeds)
def test_hard_attention_gradients(seed):
    q, k, v = (leaf(normal(3, 2, seed=seed + i)) for i in range(3))
    tr.check_grads(lambda *x: nn.hard_attention(*x, causal=True, rng=seed), q, k, v, max_entries=2)
    pick = nn.hard_attention(q, k, v, straight_through=True, rng=seed)
    assert_array_equal(pick.output.data, v.data[pick.weights.argmax(-1)])
    soft, _ = nn.attention(q, k, v)
    for a, b in zip(*(tr.grad(y.sum(), [q, k]) for y in (pick.output, soft)), strict=True):
        assert_allclose(a.data, b.data)
