"""The optimisers' options and clipping against PyTorch, in float64."""

import numpy as np
import pytest
import torch

from tinygrad_rnn import nn, optim

SHAPES = [(3, 4), (4,), ()]


def both(rng):
    arrays = [rng.normal(size=shape) for shape in SHAPES]
    return [*map(nn.Parameter, arrays)], [torch.tensor(a, requires_grad=True) for a in arrays]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {}),
        ("SGD", {"lr": 0.05, "momentum": 0.9}),
        ("SGD", {"lr": 0.05, "momentum": 0.5, "weight_decay": 0.1}),
        ("Adam", {}),
        ("Adam", {"lr": 0.05, "betas": (0.5, 0.9), "eps": 0.01, "weight_decay": 0.1}),
        ("AdamW", {}),
        ("AdamW", {"lr": 0.05, "betas": (0.0, 0.9), "weight_decay": 0.3}),
    ],
)
def test_a_hundred_steps_with_a_schedule_and_missing_gradients(name, options):
    rng = np.random.default_rng(0)
    ws, zs = both(rng)
    ours, theirs = getattr(optim, name)(ws, **options), getattr(torch.optim, name)(zs, **options)
    for _ in range(100):
        ours.zero_grad()
        theirs.zero_grad()
        for w, z in zip(ws, zs, strict=True):
            if rng.random() < 0.8:
                target = rng.normal()
                ((w - target) ** 2).sum().backward()
                ((z - target) ** 2).sum().backward()
        ours.step()
        theirs.step()
        ours.lr *= 0.99
        theirs.param_groups[0]["lr"] *= 0.99
    for w, z in zip(ws, zs, strict=True):
        np.testing.assert_allclose(w.data, z.detach().numpy(), rtol=0, atol=1e-9)


@pytest.mark.parametrize("limit", [0.01, 1.0, 100.0])
def test_clipping_differs_only_by_pytorchs_epsilon(limit):
    ws, zs = both(np.random.default_rng(1))
    sum((w**3).sum() for w in ws).backward()
    sum((z**3).sum() for z in zs).backward()
    norm = optim.clip_grad_norm(ws, limit)
    assert norm == pytest.approx(torch.nn.utils.clip_grad_norm_(zs, limit).item(), abs=1e-9)
    epsilon = (norm + 1e-6) / norm if norm > limit else 1  # PyTorch divides by norm + 1e-6
    for w, z in zip(ws, zs, strict=True):
        np.testing.assert_allclose(w.grad, z.grad.numpy() * epsilon, rtol=0, atol=1e-9)
