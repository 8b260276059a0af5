import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_rnn as tr
from tinygrad_rnn import models, nn
from tinygrad_rnn.core.walk import ancestors
from tinygrad_rnn.nn.attention_layers.transformer_xl import by_key

seeds = st.integers(0, 2**32 - 1)
TOKENS = np.random.default_rng(0).integers(0, 7, (2, 12))


def model(memory_length):
    return models.TransformerXL(7, 8, 2, 2, memory_length, rng=0, dtype=float)


def read(model, tokens, segment):
    logits, _ = tr.unroll(model, tokens.reshape(2, -1, segment), axis=1)
    return logits.reshape(2, -1, 7)


def test_distances_with_one_cached_state_and_two_queries():
    distances = by_key(tr.Tensor([[2, 1, 0, -1]] * 2)).data
    assert np.where(nn.causal_mask(2, 3), distances, None).tolist() == [[1, 0, None], [2, 1, 0]]


@given(seeds, st.integers(0, 3), st.integers(1, 4))
def test_relative_attention_equals_a_double_loop_and_has_the_right_gradients(seed, M, S):
    rng, layer = np.random.default_rng(seed), nn.RelativeAttention(4, 2, dtype=float)
    p = {name: rng.normal(0, 0.5, value.shape) for name, value in layer.state_dict().items()}
    layer.load_state_dict(p)
    context, weights = rng.normal(size=(M + S, 4)), np.zeros((2, S, M + S))
    q, k, v = ((context @ p[f"{name}.W"]).reshape(-1, 2, 2) for name in ("query", "key", "value"))
    for h, i in np.ndindex(2, S):
        for j in range(M + i + 1):
            r = (nn.sinusoids(M + i - j, 4) @ p["distance.W"]).reshape(2, 2)[h]
            score = (q[M + i, h] + p["u"][h, 0]) @ k[j, h] + (q[M + i, h] + p["v"][h, 0]) @ r
            weights[h, i, j] = np.exp(score / np.sqrt(2))
    weights /= weights.sum(-1, keepdims=True)
    output, found = layer(context[M:], context)
    assert_allclose(found.data, weights)
    assert_allclose(
        output.data, np.einsum("hij,jhd->ihd", weights, v).reshape(S, 4) @ p["output.W"]
    )
    tr.check_grads(lambda f, x: f(x[M:], x), layer, context, max_entries=1)


@settings(max_examples=max(settings().max_examples // 5, 5))
@given(seeds, st.integers(0, 4), st.integers(1, 3))
def test_gradients_within_a_segment(seed, M, S):
    rng = np.random.default_rng(seed)
    cell = nn.TransformerXLCell(4, 2, 2, M, 3, rng=rng)
    _, state = cell(rng.normal(size=(2, S, 4)))
    tr.check_grads(lambda f, x: f(x, state)[0], cell, rng.normal(size=(2, S, 4)), max_entries=1)


@pytest.mark.parametrize("segment", [1, 3, 4])
def test_with_a_long_enough_cache_segments_change_nothing(segment):
    assert_allclose(read(model(12), TOKENS, segment).data, model(0)(TOKENS)[0].data, atol=1e-12)


@pytest.mark.parametrize("memory_length", [0, 2, 4])
def test_it_sees_the_past_only_through_the_cache_and_never_the_future(memory_length):
    changed = TOKENS.copy()
    changed[:, 6] = (changed[:, 6] + 1) % 7
    before, after = (read(model(memory_length), tokens, 4).data for tokens in (TOKENS, changed))
    assert_array_equal(before[:, :6], after[:, :6])
    assert np.allclose(before[:, 8:], after[:, 8:]) == (memory_length == 0)


def test_the_gradient_stops_at_the_cache_which_holds_no_graph():
    cell = nn.TransformerXLCell(4, 2, 2, 3, rng=0)
    xs = tr.Tensor(np.random.default_rng(0).normal(size=(2, 3, 4)), requires_grad=True)
    ys, state = tr.unroll(cell, xs, axis=0)
    ys[1, :, 0].sum().backward()
    assert xs.grad[1].all() and not xs.grad[0].any()
    assert cell.weights[..., :3].all()
    assert all(part.is_cut and ancestors(part) == [part] for part in state.cache)


def test_padded_segments_leave_the_cache_as_it_was():
    xl, segments = model(8), TOKENS.reshape(2, 3, 4)
    _, padded = tr.unroll(xl, segments, lengths=[1, 3], axis=1)
    _, alone = xl(segments[0, 0])
    after = xl(segments[:, 2], padded)[0].data[0]
    assert_allclose(after, xl(segments[0, 2], alone)[0].data, atol=1e-12)
