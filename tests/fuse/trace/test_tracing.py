"""A fused loop follows its cell as it changes, or says why not. It never differs in silence."""

import itertools
import random
import sys
import types

import numpy as np
import pytest
from fuse_helpers import check_cell, inputs, rnn, tensor

import tinygrad_rnn as tr
from tinygrad_rnn import nn
from tinygrad_rnn.fuse.runtime import dispatch

D, H = 3, 10
LEAK = 0.5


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


def test_the_library_s_own_reads_cause_no_new_trace(monkeypatch):
    cell, calls = rnn(), []
    fused = check_cell(cell, inputs())
    monkeypatch.setattr(dispatch, "trace", calls.append)
    monkeypatch.setattr(dispatch.unrolling, "first_state", calls.append)
    tr.unroll(fused, inputs(1))
    assert not calls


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
        (lambda x, h: (h, h[0][(x > 0).astype(int)]), "indexing by a tensor"),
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


def test_mistakes_get_the_plain_engine_s_messages():
    with pytest.raises(TypeError, match=r"pair \(y, state\)"):
        tr.unroll(tr.fuse(lambda x, h: h), inputs(), tensor(4, H))
    with pytest.raises(TypeError, match="Build one first"):
        tr.fuse(nn.LSTMCell)
    with pytest.raises(FloatingPointError, match=r"log gave NaN.*step 1"), tr.detect_anomaly():
        tr.unroll(tr.fuse(lambda x, h: (tr.log(x - 99), h)), inputs(), tensor(4, H))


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
