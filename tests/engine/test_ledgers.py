"""The quick and the careful walk against the core's plain one."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from op_cases import generators
from random_graphs import LEAF_SHAPES, programs, run

import tinygrad_rnn as tr
from tinygrad_rnn.core.walk import Ledger, ancestors, walk
from tinygrad_rnn.engine.backward import backpropagate
from tinygrad_rnn.engine.backward.ledgers import CarefulLedger, QuickLedger, RecordingLedger

dtypes = st.lists(st.sampled_from([np.float64, np.float64, np.float32]), min_size=4, max_size=4)
trained = st.lists(st.booleans(), min_size=3, max_size=3)


@settings(max_examples=4 * settings().max_examples)
@given(programs, dtypes, trained, generators)
def test_every_ledger_gives_the_plain_gradient_of_every_node(program, dtypes, trained, rng):
    leaves = [
        tr.Tensor(rng.uniform(-1, 1, shape), requires_grad, dtype=dtype)
        for shape, dtype, requires_grad in zip(LEAF_SHAPES, dtypes, [True, *trained], strict=True)
    ]
    y = tr.stack(run(program, *leaves))
    seed, nodes = rng.normal(size=y.shape).astype(y.dtype), ancestors(y, constants=False)
    plain = walk(nodes, set(nodes), Ledger(y, seed, nodes))
    assert plain.keys() == set(nodes)

    tolerance = 1e-4 if np.float32 in dtypes else 1e-12
    for ledger in (
        QuickLedger(y, seed, nodes),
        CarefulLedger(y, seed, nodes, observers=[]),
        RecordingLedger(y, tr.Tensor(seed), nodes, observers=[]),
    ):
        found = walk(nodes, set(nodes), ledger)
        assert found.keys() == plain.keys()
        for node, g in found.items():
            g = g.value if isinstance(g, tr.Tensor) else g
            assert_allclose(g, plain[node], rtol=tolerance, atol=tolerance, strict=True)


def test_the_quick_ledger_runs_a_weights_rule_once_for_all_steps(monkeypatch):
    left, right = tr.matmul.rules
    calls = []
    monkeypatch.setattr(tr.matmul, "rules", (left, lambda *xs: calls.append(1) or right(*xs)))
    W, h = tr.Tensor(np.eye(3), requires_grad=True), np.ones((2, 3))
    for _ in range(5):
        h = h @ W
    h.sum().backward()
    assert len(calls) == 1
    assert_allclose(W.grad, np.full((3, 3), 10.0))


@pytest.mark.parametrize("options", [{}, {"observe": lambda edge: None}, {"create_graph": True}])
def test_a_weight_with_two_values_stops_every_ledger(options):
    W = tr.Tensor(np.eye(2), requires_grad=True)
    h = np.ones(2) @ W
    W.data *= 2
    with pytest.raises(RuntimeError, match="two different values"):
        backpropagate((h @ W).sum(), **options)


def test_a_recorded_gradient_keeps_the_old_value_apart_from_the_new():
    w = tr.Tensor(2.0, requires_grad=True)
    y = w * w
    w.data = 5.0
    [slope] = tr.grad(y, [w], create_graph=True)
    assert slope.item() == 4 and tr.grad(slope, [w])[0].item() == 2
    with pytest.raises(RuntimeError, match="two different values"):
        (slope * w).backward()
