import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_rnn as tr
from tinygrad_rnn import nn

XS = np.random.default_rng(0).normal(size=(2, 4, 3))


@pytest.mark.parametrize("mark", [tr.steps, iter])
def test_shares_and_states_of_a_scalar_recurrence(mark):
    w = tr.Tensor(0.5, requires_grad=True)
    h = start = tr.Tensor(1.0, requires_grad=True)
    for _ in mark(range(3)):
        h = (w * h + 1).named("h")
    assert tr.gradient_by_step(h, w).tolist() == [0.25, 0.75, 1.75]
    assert w.grad is None
    assert [g.item() for g in tr.grad(h, [start, *tr.history(h, "h")])] == [0.125, 0.25, 0.5, 1]


def test_shares_sum_to_the_gradient_in_every_loop():
    model = nn.GRU(3, 2, num_layers=2, bidirectional=True, reset_after=True, dtype=np.float64)
    loss = (model(XS, lengths=[4, 2])[0] ** 2).sum()
    loss.backward()
    for parameter in model.parameters():
        shares = tr.gradient_by_step(loss, parameter)
        assert shares.shape == (4, *parameter.shape)
        assert_allclose(shares.sum(0), parameter.grad, atol=1e-12)


def test_a_reversed_loop_is_listed_by_position():
    ys, _ = tr.unroll(nn.LSTMCell(3, 2), XS, reverse=True)
    assert_allclose(np.stack([h.data for h in tr.history(ys, "h")], axis=1), ys.data)


def test_an_initial_state_made_inside_the_loop_is_no_step():
    cell, h = nn.RNNCell(3, 2), None
    for x in tr.steps(XS[0]):
        _, h = cell(x, h)
    assert len(tr.history(h, "h")) == 4


def test_several_loops_ask_which():
    ys, state = nn.LSTM(3, 2, num_layers=2)(XS)
    with pytest.raises(ValueError, match=r"'cells\.0', 'cells\.1'.*loop="):
        tr.history(ys, "h")
    with pytest.raises(ValueError, match="not in 'decoder'"):
        tr.history(ys, "h", loop="decoder")
    assert tr.history(ys, "C", loop="cells.1")[-1] is state[1].C
    assert tr.history(ys, "C", loop=0)[-1] is state[0].C


def test_one_cell_run_twice_is_two_loops():
    cell = nn.RNNCell(3, 2)
    _, middle = tr.unroll(cell, XS)
    _, end = tr.unroll(cell, XS[:, :2], middle)
    assert len(tr.history(end, "h", loop="RNNCell #2")) == 2


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(ValueError, match=r"'c'.*\['C', 'C_tilde', 'f'"):
        tr.history(nn.LSTM(3, 2)(XS)[0], "c")


def test_a_weight_used_outside_its_loop():
    cell = nn.RNNCell(3, 2, dtype=np.float64)
    loss = tr.unroll(cell, XS)[0].sum() + (cell.W_hh**2).sum()
    with pytest.raises(ValueError, match="outside=True"):
        tr.gradient_by_step(loss, cell.W_hh)
    shares, rest = tr.gradient_by_step(loss, cell.W_hh, outside=True)
    assert_allclose(rest, 2 * cell.W_hh.data)
    assert_allclose(shares.sum(0) + rest, tr.grad(loss, [cell.W_hh])[0].data)


def test_a_weight_in_no_loop():
    w = tr.Tensor(2.0, requires_grad=True, name="w")
    with pytest.raises(ValueError, match="'w' is not used in any time step"):
        tr.gradient_by_step(w * 3, w)


def test_nested_loops_count_by_the_outer_one():
    w, h = tr.Tensor(1.0, requires_grad=True), tr.Tensor(1.0)
    for _ in tr.steps(range(2)):
        for _ in tr.steps(range(3)):
            h = h * w
    assert tr.gradient_by_step(h, w).tolist() == [3, 3]
