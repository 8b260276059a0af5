import inspect
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from op_cases import generators

import tinygrad_rnn as tr
from tinygrad_rnn import nn
from tinygrad_rnn.engine.nested import leaves, map_leaves

sizes = st.integers(1, 3)


def σ(x):
    return 1 / (1 + np.exp(-x))


def rnn(x, h, W_xh, W_hh, b):
    return [np.tanh(W_xh.T @ x + W_hh.T @ h + b)]


def lstm(x, h, C, W_f, W_i, W_C, W_o, b_f, b_i, b_C, b_o):
    hx = np.r_[h, x]
    C = σ(W_f.T @ hx + b_f) * C + σ(W_i.T @ hx + b_i) * np.tanh(W_C.T @ hx + b_C)
    return [σ(W_o.T @ hx + b_o) * np.tanh(C), C]


def gru(x, h, W_r, W_z, W_h, b_r, b_z, b_h, b_hn=None):
    r, z = σ(W_r.T @ np.r_[h, x] + b_r), σ(W_z.T @ np.r_[h, x] + b_z)
    if b_hn is None:
        candidate = np.tanh(W_h.T @ np.r_[r * h, x] + b_h)
    else:
        candidate = np.tanh(r * (W_h.T @ np.r_[h, 0 * x] + b_hn) + W_h.T @ np.r_[0 * h, x] + b_h)
    return [(1 - z) * h + z * candidate]


EQUATIONS = [
    (nn.RNNCell, rnn),
    (nn.LSTMCell, lstm),
    (nn.GRUCell, gru),
    (partial(nn.GRUCell, reset_after=True), gru),
]


def randomised(module, rng):
    for parameter in module.parameters():
        parameter.data = rng.normal(0, 0.7, parameter.shape)
    return module


@pytest.mark.parametrize(("make_cell", "equations"), EQUATIONS)
@given(sizes, sizes, generators)
def test_cells_follow_their_equations(make_cell, equations, inputs, hidden, rng):
    cell, x = randomised(make_cell(inputs, hidden, dtype=np.float64), rng), rng.normal(size=inputs)
    state = map_leaves(lambda part: rng.normal(size=part.shape), cell.initial_state(x))
    y, new = cell(x, state)
    expected = equations(x, *leaves(state), **cell.state_dict())
    assert_allclose([part.data for part in leaves(new)], expected, atol=1e-12)
    assert_allclose(y.data, expected[0], atol=1e-12)


@pytest.mark.parametrize("make_cell", [make_cell for make_cell, _ in EQUATIONS])
@given(sizes, sizes, st.sampled_from([(), (1,), (2,)]), generators)
def test_cell_gradients(make_cell, inputs, hidden, batch, rng):
    cell, x = randomised(make_cell(inputs, hidden), rng), rng.normal(size=(*batch, inputs))
    state = [rng.normal(size=part.shape) for part in leaves(cell.initial_state(x))]

    def step(cell, x, *state):
        return cell(x, state if len(state) > 1 else state[0])

    tr.check_grads(step, cell, x, *state, order=2, max_entries=1, seed=rng.integers(1000))


def test_an_lstm_with_zero_parameters():
    cell = nn.LSTMCell(1, 1)
    for parameter in cell.parameters():
        parameter.data[...] = 0
    ys, _ = tr.unroll(cell, np.ones((3, 1)), (np.zeros(1), np.ones(1)))
    assert {gate.item() for name in "fio" for gate in tr.history(ys, name)} == {0.5}
    assert [C.item() for C in tr.history(ys, "C")] == [0.5, 0.25, 0.125]
    assert ys[0].item() == pytest.approx(0.231059, abs=1e-6)


@pytest.mark.parametrize(("reset_after", "expected"), [(False, [0, 1]), (True, [2, 0])])
def test_where_the_gru_resets(reset_after, expected):
    cell = nn.GRUCell(1, 2, reset_after=reset_after)
    cell.W_r.data[...] = cell.W_z.data[...] = 0
    cell.b_r.data, cell.b_z.data = [100, -100], [100, 100]
    cell.W_h.data = [[0, 1], [1, 0], [0, 0]]
    assert_allclose(cell([0.0], [1.0, 2.0])[0].data, np.tanh(expected), atol=1e-6)


@pytest.mark.parametrize("activation", ["relu", tr.relu])
def test_another_activation(activation):
    cell = nn.RNNCell(1, 4, activation=activation, rng=0)
    assert_allclose(cell([9.0])[0].data, np.maximum(9 * cell.W_xh.data[0], 0))


@pytest.mark.parametrize("make_cell", [nn.RNNCell, nn.LSTMCell, nn.GRUCell])
def test_a_new_cell_neither_saturates_nor_dies(make_cell):
    ys, _ = tr.unroll(make_cell(32, 64, rng=0), np.random.default_rng(0).normal(size=(50, 32)))
    assert ys.dtype == np.float32
    assert 0.1 < ys.data[-10:].std() < 0.8


def test_an_lstm_state_must_be_a_pair():
    with pytest.raises(TypeError, match=r"\(h, C\)"):
        nn.LSTMCell(1, 2)(np.ones((2, 1)), np.zeros((2, 2)))


@pytest.mark.parametrize("make_cell", [nn.RNNCell, nn.LSTMCell, nn.GRUCell])
def test_every_way_to_call_a_cell_prepares_its_operands(make_cell):
    class Wrapped(make_cell):
        def forward(self, x, state=None):
            return super().forward(x, state)

    cell, x = make_cell(2, 3, rng=0), np.ones((4, 2))
    zeros = map_leaves(lambda _: np.zeros(3), cell.initial_state(x))  # float64, with no batch
    expected = cell(tr.Tensor(x, dtype=np.float32), cell.initial_state(x))[0].value
    for call in (cell, cell.forward, Wrapped(2, 3, rng=0)):
        for y, _ in (call(x), call(x, None), call(x.tolist(), zeros), call(x=x, state=zeros)):
            np.testing.assert_array_equal(y.value, expected, strict=True)
        with pytest.raises(ValueError, match=r"cannot take x \(4, 1\).*needs x \(4, 2\)"):
            call(x[:, :1])
    assert list(inspect.signature(cell.forward).parameters) == ["x", "state"]
