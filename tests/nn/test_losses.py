import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from op_cases import generators, shapes

import tinygrad_rnn as tr
from tinygrad_rnn import nn

reductions = st.sampled_from(["mean", "sum", "none"])


def reduced(losses, mask, reduction):
    kept = np.where(mask, losses, 0)
    return {"none": kept, "sum": kept.sum(), "mean": kept.sum() / max(mask.sum(), 1)}[reduction]


@given(shapes(), reductions, st.booleans(), generators)
def test_cross_entropy(batch, reduction, masked, rng):
    logits, targets = rng.normal(size=(*batch, 3)), rng.integers(3, size=batch)
    mask = np.asarray(rng.random(batch) < (0.6 if masked else 1))
    losses = np.log(np.exp(logits).sum(-1)) - (logits * np.eye(3)[targets]).sum(-1)

    def loss(logits):
        return nn.cross_entropy(logits, targets, mask if masked else None, reduction)

    assert_allclose(loss(logits).data, reduced(losses, mask, reduction))
    tr.check_grads(loss, logits, order=2, max_entries=4)


@given(shapes(), reductions, generators)
def test_mse(batch, reduction, rng):
    (a, b), mask = rng.normal(size=(2, *batch, 2)), np.asarray(rng.random(batch) < 0.6)
    expected = reduced((a - b) ** 2, np.stack([mask, mask], -1), reduction)
    assert_allclose(nn.mse(a, b, mask, reduction).data, expected)
    tr.check_grads(lambda a, b: nn.mse(a, b, mask, reduction), a, b, order=2, max_entries=4)


def test_extreme_logits():
    logits = tr.Tensor([-500, 0, 500], requires_grad=True)
    loss = nn.cross_entropy(logits, 0)
    loss.backward()
    assert loss.item() == 1000
    assert_allclose(logits.grad, [-1, 0, 1], atol=1e-200)


@pytest.mark.parametrize(
    ("loss", "targets"), [(nn.cross_entropy, [-100, 7]), (nn.mse, np.full((2, 3), np.nan))]
)
def test_everything_masked(loss, targets):
    x = tr.Tensor([[1, 2, 3], [np.nan] * 3], requires_grad=True)
    value = loss(x, targets, mask=[False, False])
    value.backward()
    assert value.item() == 0
    assert (x.grad == 0).all()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: nn.cross_entropy(x, [0, 3]), "Unknown class 3"),
        (lambda x: nn.cross_entropy(x, [0, -1]), "Unknown class -1"),
        (lambda x: nn.cross_entropy(x, np.eye(2, 3)), "last axis"),
        (lambda x: nn.cross_entropy(x, [0, 1], mask=[True] * 3), "mask of shape"),
        (lambda x: nn.mse(x[:, :1], [0, 1]), "broadcasting"),
        (lambda x: nn.mse(x, x, reduction="average"), "Unknown reduction"),
    ],
)
def test_mistakes_get_a_message(mistake, message):
    with pytest.raises((ValueError, IndexError), match=message):
        mistake(np.zeros((2, 3)))
