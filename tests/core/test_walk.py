import textwrap
import threading

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose
from op_cases import generators
from random_graphs import LEAF_SHAPES, programs, run

import tinygrad_rnn as tr
from tinygrad_rnn import nn, optim
from tinygrad_rnn.core import walk
from tinygrad_rnn.engine.backward import backpropagate


def variable(data):
    return tr.Tensor(data, requires_grad=True)


@given(programs, generators)
def test_random_graphs_with_reused_nodes(program, rng):
    leaves = [rng.uniform(-1, 1, shape) for shape in LEAF_SHAPES]
    tr.check_grads(lambda *xs: run(program, *xs)[-3:], *leaves, order=2, max_entries=3)


def test_the_outline_at_the_top_of_the_walk_runs():
    w = variable(3)
    outline = textwrap.dedent(walk.__doc__.split("\n\n")[-1])
    exec(outline, {**vars(walk), "y": w * w + 1})
    assert w.grad == 6


def test_a_reused_node_adds_its_gradients():
    x = variable(3)
    u = 2 * x
    (u * u + u).backward()
    assert x.grad == 26


def test_leaves_accumulate_and_named_tensors_keep_the_latest():
    x = variable(1)
    y = (3 * x).named("y")
    z = 4 * y
    z.backward()
    z.backward()
    assert (x.grad, y.grad, z.grad) == (24, 4, None)
    assert isinstance(x.grad, np.ndarray)


def test_a_very_deep_graph():
    x = y = variable(0)
    for _ in range(100_000):
        y = y + 1
    y.backward()
    del y
    assert x.grad == 1


def test_backward_with_a_given_gradient():
    x, seed = variable([1, 2]), np.array([1.0, 10])
    (x * x).backward(seed)
    assert x.grad.tolist() == [2, 40]
    assert seed.flags.writeable


def test_gradients_share_no_memory():
    a, b = variable([1, 2]), variable([3, 4])
    total = (a + b).named("total")
    total.backward([1, 1])
    a.grad *= 2
    assert b.grad.tolist() == total.grad.tolist() == [1, 1]


def test_grad_reaches_inner_nodes_and_touches_nothing():
    x, unused = variable(3), variable([1, 1])
    u = (2 * x).named("u")
    assert [g.tolist() for g in tr.grad(u * u, [x, u, unused])] == [24, 12, [0, 0]]
    assert x.grad is None and u.grad is None


def test_derivatives_of_any_order():
    x = variable(2)
    y, found = x**4 + 3 * x, []
    for _ in range(6):
        (y,) = tr.grad(y, [x], create_graph=True)
        found.append(y.item())
    assert found == [35, 48, 48, 24, 0, 0]


def test_a_constant_gradient_has_derivative_zero():
    x = variable(2)
    (slope,) = tr.grad(3 * x, [x], create_graph=True)
    assert tr.grad(slope, [x])[0].item() == 0


def test_jacobian():
    x, W = variable([1, 2]), np.arange(6.0).reshape(2, 3)
    inner = 2 * x
    assert_allclose(tr.jacobian(inner @ W, inner), W.T)
    assert_allclose(tr.jacobian(inner @ W, x), 2 * W.T)
    assert tr.jacobian(x[:, None] * x, x).shape == (2, 2, 2)


def test_an_observer_sees_each_edge_once():
    x, edges = variable(3), []
    backpropagate(x * x + x, observe=edges.append)
    assert [(e.node.op.name, e.slot, e.share) for e in edges] == [
        ("add", 0, 1),
        ("add", 1, 1),
        ("multiply", 0, 3),
        ("multiply", 1, 3),
    ]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: (x * 2).backward(), r"scalar.*\(2,\).*\.sum\(\)"),
        (lambda x: (x * 2).backward([1]), r"shape \(1,\)"),
        (lambda x: tr.Tensor(1.0).backward(), "constant.*requires_grad"),
        (lambda x: x.sum().detach().backward(), "constant"),
        (lambda x: tr.grad(x.sum(), [tr.Tensor(1.0)]), "No gradient is recorded"),
        (lambda x: tr.grad(x.sum(), [x.data]), "No gradient is recorded"),
        (lambda x: tr.jacobian(x, x.detach()), "No gradient is recorded"),
        (lambda x: tr.grad(tr.grad((x * x).sum(), [x])[0].sum(), [x]), "create_graph"),
    ],
)
def test_mistakes_get_a_message(mistake, message):
    with pytest.raises((ValueError, RuntimeError), match=message):
        mistake(variable([1, 2]))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
class TestZeroTimesInfinity:
    @pytest.mark.parametrize("spoiled", [0, -1, np.nan, np.inf])
    @pytest.mark.parametrize(
        "keep", [lambda y: y[1], lambda y: tr.where([False, True], y, 0).sum()]
    )
    def test_an_unused_entry_spoils_nothing(self, keep, spoiled):
        x = variable([spoiled, 4])
        keep(tr.log(x)).backward()
        assert x.grad.tolist() == [0, 0.25]

        w = variable(2)
        (slope,) = tr.grad(keep(w * tr.sqrt(x * x * x * x)), [x], create_graph=True)
        assert slope.tolist() == [0, 16]
        assert [g.tolist() for g in tr.grad(slope[1], [x, w])] == [[0, 4], 8]

    def test_an_unused_row_of_a_product(self):
        W = variable(np.ones((2, 2)))
        tr.log_softmax(np.array([[1, 2], [np.nan, np.inf]]) @ W)[0, 0].backward()
        assert_allclose(W.grad, [[0.5, -0.5], [1, -1]])

    def test_a_users_op_is_covered(self):
        arctanh = tr.op("arctanh", np.arctanh, lambda g, out, x: g / (1 - x * x))
        x = variable([1, 0])
        arctanh(x)[1].backward()
        assert x.grad.tolist() == [0, 1]

    def test_a_used_nan_stays(self):
        x = variable([[-1, 4], [4, 4]])
        (tr.sqrt(x).T * np.eye(2)).sum().backward()
        assert_allclose(x.grad, [[np.nan, 0], [0, 0.25]])

    def test_a_zero_gradient_keeps_its_own_derivative(self):
        x = variable([1, 0])
        (slope,) = tr.grad((tr.log(x) ** 2)[0], [x], create_graph=True)
        assert tr.grad(slope[0], [x])[0].tolist() == [2, 0]

    def test_the_price(self):
        x = variable(0)
        (tr.sqrt(x) ** 2).backward()
        assert x.grad == 0


def test_no_grad_records_nothing_and_only_in_its_own_thread():
    x, elsewhere = variable(1), []
    with tr.no_grad():
        here = x * 2
        thread = threading.Thread(target=lambda: elsewhere.append(x * 2))
        thread.start()
        thread.join()
    assert (here.requires_grad, here.inputs) == (False, ())
    assert elsewhere[0].requires_grad and (x * 2).requires_grad


def test_two_threads_train_as_they_would_alone():
    def train(seed, results):
        model = nn.GRU(2, 3, rng=seed)
        optimiser = optim.Adam(model.parameters(), lr=0.01)
        xs = np.random.default_rng(seed).normal(size=(2, 12, 2))
        for _ in range(15):
            with tr.no_grad():
                model(xs)
            optimiser.zero_grad()
            loss = model(xs)[0].sum()
            loss.backward()
            optimiser.step()
        results[seed] = tr.gradient_by_step(loss, model.cells[0].W_z)

    alone, together = {}, {}
    threads = [threading.Thread(target=train, args=(seed, together)) for seed in (0, 1)]
    for thread in threads:
        thread.start()
    for seed, thread in enumerate(threads):
        train(seed, alone)
        thread.join()
    assert all(np.array_equal(alone[seed], together[seed]) for seed in (0, 1))
