"""A fused loop follows its cell as it changes, or says why not. It never differs in silence."""

import copy
import itertools
import pickle
import random
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fuse_helpers import assert_same, check_cell, outcome, tensor
from threadpoolctl import threadpool_limits

import tinygrad_rnn as tr
from tinygrad_rnn import nn, optim
from tinygrad_rnn.core.walk import ancestors
from tinygrad_rnn.fuse import blas_pool, cores

D, H = 3, 10
LEAK = 0.5


def rnn():
    return nn.RNNCell(D, H, rng=0)


def inputs(seed=0):
    return tensor(4, 6, D, seed=seed, dtype=np.float32)


class Leaky(nn.Module):
    offset = 0.0

    def __init__(self):
        self.scale, self.gain, self.table = 0.9, nn.Parameter(np.ones(D)), np.ones(D)
        self.options = {"extra": tensor(D)}

    def forward(self, x, h):
        h = LEAK * h * self.scale + x * self.gain * self.table + self.offset + self.options["extra"]
        return h, h


def test_the_loop_follows_every_change_to_the_cell(monkeypatch):
    cell, xs, h = Leaky(), tensor(2, 4, D), tensor(2, D)
    fused = check_cell(cell, xs, h)
    changes = [
        lambda: cell.gain.data.__setitem__(0, 3),
        lambda: setattr(cell, "gain", nn.Parameter(np.full(D, 2.0))),
        lambda: cell.table.__setitem__(1, -2),
        lambda: cell.options.update(extra=tensor(D, seed=1)),
        lambda: setattr(fused, "scale", 0.3),
        lambda: monkeypatch.setitem(globals(), "LEAK", 0.25),
        lambda: monkeypatch.setattr(Leaky, "offset", 1.0),
    ]
    for change in changes:
        change()
        check_cell(cell, xs, h, fused=fused)
    compiled = fused.source
    for scale in (0.1, 0.2):  # a number that has changed once is no longer written in
        cell.scale = scale
        check_cell(cell, xs, h, fused=fused)
    assert fused.source == compiled


def test_the_loop_follows_closures_and_numbers_read_from_a_parameter():
    context, rate = tensor(2, D), tensor()

    def cell(x, h):
        return h, h * np.full(D, rate.item()) + x * context

    fused = check_cell(cell, tensor(2, 4, D), tensor(2, D), [context])
    context, rate.data = tensor(2, D, seed=1), 0.5
    check_cell(cell, tensor(2, 4, D), tensor(2, D), [context], fused)


def test_a_first_state_that_depends_on_x_or_on_chance_is_made_each_time():
    class Started(nn.RNNCell):
        def initial_state(self, x):
            return self.start(x)

    cell, rng = Started(D, H, rng=0), np.random.default_rng(0)
    fused = tr.fuse(cell)
    for start in (lambda x: x @ cell.W_xh, lambda x: x.data @ cell.W_xh.data):
        cell.start = start
        for seed in (0, 1):
            check_cell(cell, inputs(seed), fused=fused)
    cell.start = lambda x: rng.random((4, H), dtype=np.float32)
    first, second = (tr.unroll(fused, inputs())[0].value for _ in "ab")
    assert not np.array_equal(first, second)


def counting(x, h, seen=[]):  # noqa: B006
    seen.append(x)
    return h, h * (len(seen) < 4)


class Clocked(nn.Module):
    t = 0

    def forward(self, x, h):
        self.t += 1
        return h, h + x if self.t < 4 else h


_rng = np.random.default_rng(0)
_sort = tr.op("sort", np.sort, lambda g, out, x: g)
_bad_rule = tr.op("ramp", np.tanh, lambda g, out, x: g * np.cumprod(out, axis=-1))


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (lambda x, h: (h, h + x if x.sum() > 0 else h), "branch"),
        (lambda x, h: (h, h * x.data), "reads a tensor's value"),
        (lambda x, h: (h, h + (x.value.max() > 100)), "reads a tensor's value"),
        (lambda x, h: (h, h.detach()), "stop_gradient"),
        (lambda x, h: (h, _sort(h + x)), "op 'sort'.*forward function"),
        (lambda x, h: (h, _bad_rule(h + x)), "op 'ramp'.*rule"),
        (lambda x, h: (h, h + _rng.normal(size=D)), "random"),
        (lambda x, h: (h, h + x if np.random.rand() < 0.999 else h), "random"),
        (lambda x, h: (h, h + x if random.random() < 0.999 else h), "random"),
        (lambda x, h: (h, h + np.random.default_rng().normal()), "differ from one step"),
        (lambda x, h: (x, tr.concatenate([h, x], -1)), "state changes its shape"),
        (lambda x, h: (h, (h + x).astype(np.float16).astype(float)), "float16"),
        (counting, "changes a list"),
        (Clocked(), "changes `t`"),
    ],
)
def test_what_cannot_be_compiled_is_named(cell, message):
    with pytest.raises(NotImplementedError, match=message):
        tr.unroll(tr.fuse(cell), tensor(2, 8, D), tensor(2, D))


def test_a_second_derivative_and_questions_about_steps_point_to_the_plain_model():
    cell = rnn()
    loss = tr.unroll(tr.fuse(cell), inputs())[0].sum()
    assert [node.op.name for node in ancestors(loss) if node.op] == ["fused_loop", "part", "sum"]
    with pytest.raises(NotImplementedError, match=r"second derivative.*fused\.plain"):
        tr.grad(loss, [cell.b], create_graph=True)
    for question in (lambda: tr.history(loss, "h"), lambda: tr.gradient_by_step(loss, cell.b)):
        with pytest.raises(ValueError, match=r"fused\.plain"):
            question()


def test_mistakes_get_the_plain_engine_s_messages():
    with pytest.raises(TypeError, match=r"pair \(y, state\)"):
        tr.unroll(tr.fuse(lambda x, h: h), inputs(), tensor(4, H))
    with pytest.raises(TypeError, match="Build one first"):
        tr.fuse(nn.LSTMCell)
    with pytest.raises(FloatingPointError, match=r"log gave NaN.*step 1"), tr.detect_anomaly():
        tr.unroll(tr.fuse(lambda x, h: (tr.log(x - 99), h)), inputs(), tensor(4, H))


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


def test_a_state_that_is_never_detached_is_caught():
    cell = tr.fuse(rnn())
    sgd, (ys, state) = optim.SGD(cell.parameters(), lr=0.1), tr.unroll(cell, inputs())
    ys.sum().backward()
    sgd.step()
    with pytest.raises(RuntimeError, match="detach"):
        tr.unroll(cell, inputs(), state)[0].sum().backward()


@pytest.fixture
def two_blas_threads():
    with threadpool_limits(2, "blas"):
        blas_pool.find.cache_clear()
        yield
    blas_pool.find.cache_clear()


# Two cores fit in BLAS's own pool, if it has one. Three need threads of ours.
@pytest.mark.parametrize("count", [1, 2, 3])
def test_threads_share_a_cell_and_cores_share_a_batch(count, monkeypatch, two_blas_threads):
    monkeypatch.setattr(cores, "available", lambda: count)
    monkeypatch.setattr(cores, "_LEAST_WORK", 1)
    cell = rnn()
    fused = tr.fuse(cell)

    def run(cell, seed):
        xs = inputs(seed)
        return outcome(lambda: tr.unroll(cell, xs, lengths=[2, 6, 5, 3]), [xs, *cell.parameters()])

    with ThreadPoolExecutor(4) as pool:
        for seed, got in enumerate(pool.map(run, [fused] * 24, range(24))):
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


def test_names_from_users_stay_out_of_the_code():
    w = tensor(D).named('import os\n"""한글')

    def cell(x, h):
        return (x * w).named("for") + (h * h).named("3"), (h + x).named("tanh")

    check_cell(cell, tensor(2, 3, D), tensor(2, D), [w])


def test_the_padding_row_of_an_embedding_gets_no_gradient():
    table = nn.Embedding(3, 2, padding_idx=0, rng=0, dtype=np.float64)

    def cell(x, h):
        return (tr.tanh(table(x) + h),) * 2

    fused = tr.fuse(cell)
    for ids in ([[1, 0, 2]], [[0, 1, 0]], [[1, 2, 0]]):
        check_cell(cell, np.array(ids), tensor(1, 2), [table.W], fused, axis=-1)


def test_no_grad_and_iterators_inside_a_step_are_refused():
    w, counter = tensor(2), itertools.count()
    cells = {
        "no_grad": lambda x, h: (tr.no_grad()(tr.tanh)(w * h) + x,) * 2,
        "iterator": lambda x, h: (h + x * (next(counter) > 3),) * 2,
    }
    for message, cell in cells.items():
        with pytest.raises(NotImplementedError, match=message):
            tr.unroll(tr.fuse(cell), tensor(1, 6, 2), tensor(1, 2))


def test_the_loop_follows_a_dict_s_attribute_and_a_module_imported_in_the_step(monkeypatch):
    class Settings(dict):
        pass

    settings, module = Settings(), types.ModuleType("users_settings")
    monkeypatch.setitem(sys.modules, "users_settings", module)

    def imports(x, h):
        import users_settings

        return (h * users_settings.scale + x,) * 2

    for owner, cell in [(settings, lambda x, h: (h * settings.scale + x,) * 2), (module, imports)]:
        fused = tr.fuse(cell)
        for owner.scale in (0.5, 0.7):
            check_cell(cell, tensor(2, 3, 2), tensor(2, 2), fused=fused)


def test_the_gradient_of_an_unused_last_state_points_to_the_plain_model():
    ys, h = tr.unroll(tr.fuse(lambda x, h: (h + x,) * 2), tensor(3, 2), tensor(2))
    with pytest.raises(RuntimeError, match=r"fused\.plain"):
        tr.grad(ys.sum(), [h])
