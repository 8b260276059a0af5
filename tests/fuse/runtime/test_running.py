"""A compiled loop is one node of the graph, and a fused module stands in for the plain one."""

import copy
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fuse_helpers import assert_same, check_cell, inputs, outcome, rnn, tensor

import tinygrad_rnn as tr
from tinygrad_rnn import nn, optim
from tinygrad_rnn.core.walk import ancestors
from tinygrad_rnn.fuse.runtime import cores, pool

D, H = 3, 10


def test_a_second_derivative_and_questions_about_steps_point_to_the_plain_model():
    cell = rnn()
    loss = tr.unroll(tr.fuse(cell), inputs())[0].sum()
    assert [node.op.name for node in ancestors(loss) if node.op] == ["fused_loop", "part", "sum"]
    with pytest.raises(NotImplementedError, match=r"second derivative.*fused\.plain"):
        tr.grad(loss, [cell.b], create_graph=True)
    for question in (lambda: tr.history(loss, "h"), lambda: tr.gradient_by_step(loss, cell.b)):
        with pytest.raises(ValueError, match=r"fused\.plain"):
            question()


@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf, 1e30])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_nan_and_infinity_spread_as_in_the_plain_engine(poison):
    xs = inputs()
    xs.data[1, 2, 0] = poison
    check_cell(nn.LSTMCell(D, H, rng=0), xs, lengths=[6, 5, 2, 1])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_zero_gradient_through_an_infinite_slope_is_zero():
    xs = tr.Tensor([[0.0, 4.0]] * 3, requires_grad=True)
    fused = tr.fuse(lambda x, h: (h + tr.log(x),) * 2)
    tr.unroll(fused, xs, np.zeros(2))[1][1].backward()
    np.testing.assert_array_equal(xs.grad, [[0, 0.25]] * 3)


def test_one_tensor_in_two_places_of_the_state_keeps_both_starts_when_no_step_runs():
    def cell(x, state):
        h = tr.tanh(x + state[0] + state[1])
        return h, (h, h)

    start = np.full((2, 2), 1.0), np.full((2, 2), 2.0)
    _, (a, b) = tr.unroll(tr.fuse(cell), np.ones((2, 3, 2)), start, lengths=[3, 0])
    assert (a[1].tolist(), b[1].tolist()) == ([1, 1], [2, 2])


def test_calls_share_no_buffers_and_a_graph_keeps_the_weights_it_saw():
    def run(cell):
        first, state = tr.unroll(cell, inputs(0))
        loss = (first * tr.unroll(cell, inputs(1), state)[0]).sum()
        tr.unroll(cell, inputs(2))
        cell.W_hh.data *= 2
        loss.backward()
        loss.backward()
        return [p.grad for p in cell.parameters()]

    assert_same(run(tr.fuse(rnn())), run(rnn()))


def test_a_loop_that_needs_no_gradient_keeps_only_its_inputs_and_results(monkeypatch):
    monkeypatch.setattr(pool, "empty", np.empty)
    cell, xs = tr.fuse(rnn()), tr.Tensor(np.ones((50, 100, D), np.float32))
    for parameter in cell.parameters():
        parameter.requires_grad = False
    tr.unroll(cell, xs)
    tracemalloc.start()
    ys, _ = tr.unroll(cell, xs)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 1.2 * ys.value.nbytes


def test_memory_is_reused_only_once_its_last_view_is_gone():
    def take():
        return pool.empty(100_000, np.dtype(np.float32))

    view = take()[:10].reshape(2, 5)[0]
    address, other = view.ctypes.data, take()
    assert other.ctypes.data != address
    del view
    assert take().ctypes.data == address


def test_a_state_that_is_never_detached_is_caught():
    cell = tr.fuse(rnn())
    sgd, (ys, state) = optim.SGD(cell.parameters(), lr=0.1), tr.unroll(cell, inputs())
    ys.sum().backward()
    sgd.step()
    with pytest.raises(RuntimeError, match="detach"):
        tr.unroll(cell, inputs(), state)[0].sum().backward()


@pytest.mark.parametrize("count", [1, 2, 3])
def test_threads_share_a_cell_and_cores_share_a_batch(count, monkeypatch):
    monkeypatch.setattr(cores, "available", lambda: count)
    monkeypatch.setattr(cores, "_LEAST_WORK", 1)
    cell = rnn()
    fused = tr.fuse(cell)

    def run(cell, seed):
        xs = inputs(seed)
        return outcome(lambda: tr.unroll(cell, xs, lengths=[2, 6, 5, 3]), [xs, *cell.parameters()])

    with ThreadPoolExecutor(4) as threads:
        for seed, got in enumerate(threads.map(run, [fused] * 24, range(24))):
            assert_same(got, run(cell, seed))


class Model(nn.Module):
    def __init__(self):
        self.rnn, self.source = nn.RNN(D, H, rng=0), nn.Dropout(rng=0)

    def forward(self, xs):
        return self.rnn(xs)[0]

    def encode(self, xs):
        return tr.unroll(lambda x, h: self.rnn.cells[0](x, h), xs, np.zeros((4, H), np.float32))[1]


def is_fused(y):
    return any(node.op and node.op.name == "fused_loop" for node in ancestors(y))


def test_a_fused_module_stands_in_for_the_original(tmp_path):
    model = Model()
    fused, parent = tr.fuse(model), nn.Module()
    assert isinstance(fused, Model) and fused.plain is model and tr.fuse(fused) is fused
    assert fused.source is model.source
    assert fused.named_parameters() == model.named_parameters()
    assert is_fused(fused(inputs())) and is_fused(fused.encode(inputs()))
    assert not is_fused(model(inputs()))
    assert fused.eval() is fused and not model.training and not model.source.training
    parent.inner = fused
    assert list(parent.state_dict()) == [f"inner.{name}" for name in model.state_dict()]
    tr.save(fused, tmp_path / "weights")
    tr.load(Model(), tmp_path / "weights")
    for twin in (copy.deepcopy(fused), pickle.loads(pickle.dumps(fused))):
        ys = twin(inputs())
        assert is_fused(ys) and twin.parameters()[0] is not model.parameters()[0]
        assert_same([ys.value], [model(inputs()).value])
    with tr.no_grad():
        assert not fused(inputs()).requires_grad


def test_a_fused_cell_works_in_recurrent_and_on_its_own():
    layer = nn.Recurrent(lambda D, H: tr.fuse(nn.RNNCell(D, H, rng=0)), D, H)
    assert is_fused(layer(inputs())[0]) and len(layer.parameters()) == 3
    x = inputs()[:, 0]
    np.testing.assert_array_equal(layer.cells[0](x)[0].value, rnn()(x)[0].value)


def test_the_gradient_of_an_unused_last_state_points_to_the_plain_model():
    ys, h = tr.unroll(tr.fuse(lambda x, h: (h + x,) * 2), tensor(3, 2), tensor(2))
    with pytest.raises(RuntimeError, match=r"fused\.plain"):
        tr.grad(ys.sum(), [h])
