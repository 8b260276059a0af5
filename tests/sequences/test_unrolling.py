import gc
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from op_cases import generators

import tinygrad_rnn as tr
from tinygrad_rnn import nn, optim


def leaky(x, h):
    h = 0.5 * h + x + 1
    return h, h


def bptt_by_hand(xs, W_xh, W_hh, b, targets, window):
    """The textbook derivation for L = Σ ½‖h_t − target_t‖², with a cut every `window` steps."""
    hs = [np.zeros(len(b))]
    for x in xs:
        hs.append(np.tanh(x @ W_xh + hs[-1] @ W_hh + b))
    shares, from_next = [], 0
    for t in reversed(range(len(xs))):
        delta = (hs[t + 1] - targets[t] + from_next) * (1 - hs[t + 1] ** 2)
        shares.insert(0, (np.outer(xs[t], delta), np.outer(hs[t], delta), delta))
        from_next = delta @ W_hh.T if t % window else 0
    return [np.array(of_one_weight) for of_one_weight in zip(*shares, strict=True)]


@given(st.integers(1, 7), st.integers(1, 8), generators)
def test_bptt_and_truncated_bptt_match_a_hand_derivation(length, window, rng):
    cell = nn.RNNCell(2, 3, rng=rng, dtype=np.float64)
    xs, targets = rng.normal(size=(length, 2)), rng.normal(size=(length, 3))
    state, shares = None, []
    for start in range(0, length, window):
        hs, state = tr.unroll(cell, xs[start : start + window], tr.detach(state))
        loss = 0.5 * nn.mse(hs, targets[start : start + window], reduction="sum")
        loss.backward()
        shares.append([tr.gradient_by_step(loss, p) for p in cell.parameters()])
    expected = bptt_by_hand(xs, *cell.state_dict().values(), targets, window)
    for i, parameter in enumerate(cell.parameters()):
        assert_allclose(np.concatenate([chunk[i] for chunk in shares]), expected[i], atol=1e-12)
        assert_allclose(parameter.grad, expected[i].sum(0), atol=1e-12)


def test_a_cut_keeps_the_value_and_stops_the_gradient():
    w, h = tr.Tensor(0.5, requires_grad=True), tr.Tensor(1.0, requires_grad=True)
    for t in tr.steps(range(3)):
        h = (w * h + 1).named("h")
        if t == 0:
            h = cut = tr.detach(h)
    h.backward()
    assert (h.item(), w.grad) == (1.875, 2.5)
    assert tr.gradient_by_step(h, w).tolist() == [0, 0.75, 1.75]
    assert (cut.is_cut, cut.inputs) == (True, ())


def test_detach_keeps_a_states_structure():
    x = tr.Tensor(1.0, requires_grad=True)
    state = tr.detach({"layers": [nn.LSTMState(x, x * 2)], "count": 3, "nothing": None})
    assert (state["layers"][0].C.item(), state["count"], state["nothing"]) == (2, 3, None)
    assert not state["layers"][0].h.requires_grad


def test_a_state_carried_past_an_update_names_detach():
    model = nn.LSTM(2, 3, rng=0)
    optimiser = optim.SGD(model.parameters(), lr=0.1)
    ys, state = model(np.ones((3, 2)))
    ys.sum().backward()
    optimiser.step()
    optimiser.zero_grad()
    with pytest.raises(RuntimeError, match="detach"):
        model(np.ones((3, 2)), state)[0].sum().backward()
    assert all(p.grad is None for p in model.parameters())


@pytest.mark.parametrize("pad", [0, 99, np.nan, np.inf])
def test_reversed_with_padding(pad):
    xs = tr.Tensor([[[1], [2], [pad]]], requires_grad=True)
    ys, h = tr.unroll(leaky, xs, np.zeros((1, 1)), lengths=[2], reverse=True)
    h.sum().backward()
    assert ys.data.ravel().tolist() == [3.5, 3, 0]
    assert (h.item(), xs.grad.ravel().tolist()) == (3.5, [1, 0.5, 0])


def test_any_axis_can_be_time():
    xs = np.arange(12.0).reshape(2, 3, 2)
    ys, h = tr.unroll(leaky, xs, 0.0, lengths=[3, 1])
    time_first, same = tr.unroll(leaky, xs.swapaxes(0, 1), 0.0, lengths=[3, 1], axis=0)
    assert_allclose(time_first.data.swapaxes(0, 1), ys.data)
    assert_allclose(same.data, h.data)


def test_token_ids_with_padding_that_is_no_token():
    embed = nn.Embedding(3, 2, rng=0)
    ys, _ = tr.unroll(
        lambda x, h: leaky(embed(x), h), [[1, 2], [2, -1]], 0.0, lengths=[2, 1], axis=-1
    )
    assert_allclose(ys.data[1], [embed.W.data[2] + 1, [0, 0]])


def test_outputs_may_be_nested_or_absent():
    (doubled, nothing), _ = tr.unroll(lambda x, h: ((2 * x, None), h), [1.0, 2.0], 0.0, lengths=1)
    assert (doubled.tolist(), nothing) == ([2, 0], None)


@pytest.mark.parametrize(
    ("xs", "options", "message"),
    [
        (np.zeros((2, 0, 3)), {}, "empty"),
        ([], {}, "empty"),
        (np.zeros((2, 4, 3)), {"lengths": [4, 5]}, "length of 5.*4 time steps"),
        (np.zeros((2, 4, 3)), {"lengths": [4, -1]}, "length of -1"),
        (np.zeros((2, 4, 3)), {"lengths": [4, 1.5]}, "whole lengths"),
        (np.zeros((2, 4, 3)), {"lengths": [4]}, "one length per sequence"),
        (np.zeros((4, 3)), {"lengths": [1, 2, 3]}, "one length per sequence"),
        (np.zeros((2, 4), int), {}, "axis=-1"),
        (np.zeros((2, 4)), {"axis": 2}, "no axis 2"),
        (np.zeros((2, 4)), {"state": None}, "initial_state"),
    ],
)
def test_bad_sequences_get_a_message(xs, options, message):
    with pytest.raises(ValueError, match=message):
        tr.unroll(leaky, xs, **{"state": 0.0} | options)


def test_a_cell_that_forgets_its_state():
    with pytest.raises(TypeError, match="return h, h"):
        tr.unroll(lambda x, h: x + h, np.ones((3, 2)), 0.0)


def test_a_shape_mismatch_names_the_op_the_shapes_and_the_step():
    def growing(x, h):
        return h @ np.ones((2, 2)), tr.concatenate([h, x])

    with pytest.raises(ValueError, match=r"matmul .*\(3,\) and \(2, 2\) at time step 2"):
        tr.unroll(growing, np.ones((3, 1)), np.ones(2))
    assert tr.Tensor(0).step is None


def test_steps_end_with_their_loop():
    for _ in zip(tr.steps(range(3)), tr.steps(range(5)), strict=False):
        pass
    for t in tr.steps(range(3)):
        for _ in tr.steps(range(3)):
            break
        assert tr.Tensor(0).step.position == t
    assert tr.Tensor(0).step is None


def peak_memory(run, size):
    gc.disable()
    tracemalloc.start()
    try:
        run(size)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        gc.enable()


CELL, CHUNK = nn.LSTMCell(8, 32, rng=0), np.ones((16, 5, 8), np.float32)


@tr.no_grad()
def stream(chunks):
    state = None
    for _ in range(chunks):
        _, state = tr.unroll(CELL, CHUNK, state)


def truncated(chunks):
    state, optimiser = None, optim.SGD(CELL.parameters(), lr=1e-4)
    for _ in range(chunks):
        ys, state = tr.unroll(CELL, CHUNK, tr.detach(state))
        ys.sum().backward()
        optimiser.step()


@pytest.mark.parametrize("run", [stream, truncated])
def test_memory_stays_flat_without_the_cycle_collector(run):
    peak_memory(run, 40)  # fill the free lists, and let each function be read, first
    assert peak_memory(run, 40) < 1.2 * peak_memory(run, 4)


@pytest.mark.parametrize("create_graph", [False, True])
def test_memory_is_linear_in_the_number_of_steps(create_graph):
    def run(length):
        xs = tr.Tensor(np.ones((length, 200)), requires_grad=True)
        tr.grad(tr.unroll(leaky, xs, 0.0)[0].sum(), [xs], create_graph)

    assert peak_memory(run, 400) < 5 * peak_memory(run, 100)
