"""Run a loop plain and fused, and require the same outputs and gradients."""

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn import nn
from tinygrad_rnn.engine.nested import leaves


def tensor(*shape, seed=0, dtype=np.float64, scale=1.0):
    values = np.random.default_rng([seed, *shape]).normal(0, scale, shape)
    return tr.Tensor(values.astype(dtype), requires_grad=True)


def rnn():
    return nn.RNNCell(3, 10, rng=0)


def inputs(seed=0):
    """A batch for `rnn()`."""
    return tensor(4, 6, 3, seed=seed, dtype=np.float32)


def outcome(run, wanted):
    """The results of `run()`, then the gradients of a random weighting of them."""
    results = [part for part in leaves(run()) if isinstance(part, tr.Tensor)]
    rng = np.random.default_rng(5)
    loss = sum((part * rng.normal(size=part.shape).astype(np.float32)).sum() for part in results)
    return [x.value for x in results + tr.grad(loss, wanted)]


def assert_same(got, expected):
    for a, b in zip(got, expected, strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        tolerance = 2e-4 if any(x.dtype == np.float32 for x in expected) else 1e-9
        scale = np.abs(b[np.isfinite(b)].astype(float)).max(initial=1)
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance * scale)


def check_cell(cell, xs, state=None, wanted=(), fused=None, **options):
    fused = fused or tr.fuse(cell)
    own = cell.parameters() if hasattr(cell, "parameters") else []
    wanted = [x for x in (xs, *leaves(state), *wanted, *own) if getattr(x, "requires_grad", False)]
    expected = outcome(lambda: tr.unroll(cell, xs, state, **options), wanted)
    assert_same(outcome(lambda: tr.unroll(fused, xs, state, **options), wanted), expected)
    assert "def backward" in fused.source
    return fused
