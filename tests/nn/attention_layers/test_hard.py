import numpy as np
import pytest
from attention_inputs import leaf, normal, seeds
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_rnn as tr
from tinygrad_rnn import nn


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
