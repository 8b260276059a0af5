"""Every op works in a compiled step, though the compiler has instructions for only some of them."""

import numpy as np
import pytest
from fuse_helpers import check_cell, outcome, tensor

import tinygrad_rnn as tr
from tinygrad_rnn import nn
from tinygrad_rnn.fuse.passes.batching import find_batch
from tinygrad_rnn.fuse.trace.tracer import trace

B, T, H = 4, 3, 4  # B = H, so that no axis can be told by its size
RAGGED = [3, 1, 0, 2]
BATCHES = [((B,), None), ((B,), RAGGED), ((1,), [2]), ((), None)]
INF = np.inf


def last_axes(x, *widths):
    return [(0, 0)] * (x.ndim - len(widths)) + list(widths)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_smooth_ops_and_reductions_at_ordinary_and_extreme_inputs(dtype):
    w = tr.Tensor([0.5, 0, 2, 1], requires_grad=True, dtype=dtype)

    def cell(x, state):
        square = x.reshape(*x.shape[:-1], 2, 2)
        return [
            tr.softplus(x) * w,
            tr.silu(x),
            tr.gelu(x),
            np.log1p(abs(x)),
            np.expm1(tr.minimum(x, 3)),
            np.logaddexp(x, w),
            np.cumsum(abs(x), -1),
            tr.logsumexp(x, -1),
            tr.logsumexp(x, -1, b=w),
            *(np.linalg.norm(x, p, -1) for p in (None, 0, 1, 3, -1.5, INF, -INF)),
            *(tr.norm(square, p, (-2, -1)) for p in ("fro", 1, -INF)),
        ], state

    fused = tr.fuse(cell)
    for batch, lengths in BATCHES:
        check_cell(cell, tensor(*batch, T, H, dtype=dtype), (), [w], fused, lengths=lengths)
    extremes = [1e4, -1e4, 1, 3], [1e30, -1e30, 2, 1], [0] * H, [-INF, 1, 2, 3], [-INF] * H
    for row in extremes:
        x = tr.Tensor([[row]], requires_grad=True, dtype=dtype)
        runs = [outcome(lambda f=f, x=x: tr.unroll(f, x, ()), [x, w]) for f in (fused, cell)]
        for got, expected in zip(*runs, strict=True):  # entry by entry: 1e30 must not hide the rest
            np.testing.assert_allclose(got, expected, 200 * np.finfo(dtype).eps, 1e-30)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_ops_that_move_entries_within_a_row(dtype):
    def cell(x, S):
        S = tr.tanh(np.roll(S, 1, -2) + np.flip(x, -1)[..., None] * x[..., None, :])
        widths = last_axes(S, (0, 1), (5, 0))
        return [
            np.tril(S, -1) + 2 * np.triu(S, 1),
            tr.pad(x, last_axes(x, (1, 2)), constant_values=-INF).max(-1),
            *(np.pad(S, widths, mode) for mode in ("edge", "reflect", "symmetric", "wrap")),
        ], S

    fused = tr.fuse(cell)
    for batch, lengths in BATCHES:
        xs, S = tensor(*batch, T, H, dtype=dtype), tensor(*batch, H, H, dtype=dtype)
        check_cell(cell, xs, S, fused=fused, lengths=lengths)


def test_ops_that_depend_on_a_row_s_place_in_the_batch():
    def cell(x, h):
        h = tr.tanh(tr.tril(h) + tr.triu(x, 1) + tr.flip(h) + tr.roll(x, 1) + tr.roll(h, 1, 0))
        return (np.diag(h, 1), tr.diag(x[0], -1), tr.diag(h[0], 2)), h

    check_cell(cell, tensor(B, T, H), tensor(B, H))


def keeps_rows_apart(f, *shape):
    x = tensor(*shape)
    step, _ = trace(lambda x, state: (f(x), state), [x, x], ())
    return find_batch(step).size == shape[0]


SCALES = np.arange(B * H).reshape(B, H)
_scaled = tr.op("scaled", lambda x: x * SCALES, lambda g, out, x: g * SCALES, kind="elementwise")


@pytest.mark.parametrize(
    "f",
    [
        tr.tril,
        tr.triu,
        tr.diag,
        tr.flip,
        lambda h: tr.roll(h, 1),
        lambda h: tr.cumsum(h, 0),
        lambda h: h[np.arange(B), [0, 1, 0, 1]],
        lambda h: h[np.arange(B)],
        lambda h: h.T,
        lambda h: tr.pad(h, [(1, 0), (0, 0)])[1:],
        lambda h: tr.einsum("bi,ci->bc", h, h),
        lambda h: tr.ops.scatter(h[:, 0], indices=[np.s_[:, 1]], shape=(B, 2)),
        _scaled,
    ],
)
def test_a_step_is_not_run_row_by_row_if_that_would_change_it(f):
    assert not keeps_rows_apart(f, B, H)


def test_one_sequence_has_no_other_to_meet():
    def cell(x, h):
        h = tr.tanh(tr.tril(h, 1) + tr.flip(x) + tr.roll(h, 1) + tr.diag(h) + x[None].sum(1))
        return h, h

    check_cell(cell, tensor(1, T, H), tensor(1, H), lengths=[2])


def test_take_along_axis_with_ids_that_are_constant_closed_over_or_the_input():
    per_row = tr.Tensor(np.array([[0, 0, 3, -1]] * B))

    def cell(x, h):
        h = tr.tanh(tr.take_along_axis(h, per_row, -1) + np.take_along_axis(h, x, -1))
        counts = tr.cumsum(h > 0, -1)
        return (tr.take_along_axis(h, np.array([[2, -3]]), -1), h * counts.astype(h.dtype)), h

    rng, fused = np.random.default_rng(0), tr.fuse(cell)
    for dtype, lengths in [(np.float64, None), (np.float32, RAGGED)]:
        ids, h = rng.integers(-H, H, (B, T, H)), tensor(B, H, dtype=dtype)
        check_cell(cell, ids, h, fused=fused, lengths=lengths, axis=1)
        per_row.data = rng.integers(-H, H, (B, H))
    ids[0, 1, 0] = H  # compiled code cannot raise
    assert np.isnan(tr.unroll(fused, ids, h, axis=1)[0][1].value[0, 1, 0])


@pytest.mark.parametrize(("batch", "columns"), [((B,), "jk"), ((), "j")])
def test_einsum_with_weights_is_the_fast_product(batch, columns):
    W, U, V = tensor(2 * H, H), tensor(H, H), tensor(H, *(2, 3)[: len(columns)])

    def cell(x, h):
        h = np.einsum("...i,ij->...j", tr.concatenate([h, x], -1), W)
        h = tr.tanh(tr.einsum("ji,...i->...j", U, h))
        return tr.einsum(f"...i,i{columns}->...{columns[::-1]}", h, V), h

    lengths = RAGGED if batch else None
    fused = check_cell(cell, tensor(*batch, T, H), tensor(*batch, H), [W, U, V], lengths=lengths)
    code = fused.source.split("def forward")[1]
    assert code.count("add_outer_products(") == 3 and "sum_of_lanes" not in code


def test_a_convolutional_lstm():
    gates = nn.Sequential(nn.Conv2d(3, 8, (3, 2), padding="same", rng=0), nn.RMSNorm(8))
    head = nn.Conv1d(2, 4, 2, stride=2, padding=1, groups=2, rng=1)

    def cell(x, state):
        h, C = state
        f, i, o, g = tr.split(gates(tr.concatenate([x, h], -1)), 4, -1)
        C = tr.sigmoid(f) * C + tr.sigmoid(i) * tr.tanh(g)
        h = tr.sigmoid(o) * tr.tanh(C)
        return head(h), (h, C)

    xs = tensor(B, T, 3, 4, 1, dtype=np.float32)
    state = [tensor(B, 3, 4, 2, seed=seed, dtype=np.float32) for seed in (0, 1)]
    check_cell(cell, xs, state, gates.parameters() + head.parameters(), lengths=RAGGED, axis=1)


def test_a_user_s_op_is_known_by_its_declaration_and_never_by_its_name():
    add = tr.op("add", np.multiply, lambda g, out, a, b: g * b, lambda g, out, a, b: g * a)
    total = tr.op("sum", np.sin, lambda g, out, x: 3 * g, kind="elementwise")  # its rule counts
    median = tr.op(
        "max",
        lambda x, axis: np.median(x, axis, keepdims=True),
        lambda g, out, x, axis: g * (x == out),
        kind="reduction",
        decomposition=lambda x, axis: tr.clip(
            x[:, :1], x[:, 1:].min(axis, True), x[:, 1:].max(axis, True)
        ),
    )

    def cell(x, h):
        return median(x, axis=1), total(add(x, h))

    check_cell(cell, tensor(B, T, 3), tensor(B, 3), lengths=RAGGED)


@pytest.mark.parametrize("call", [{}, {"axis": -1}], ids=["default axis", "given axis"])
def test_a_users_reduction_of_a_batch_and_a_shared_vector(call):
    distance = tr.op(
        "distance",
        lambda c, x, axis=-1: ((x - c) ** 2).sum(axis),
        lambda g, out, c, x, axis=-1: 2 * np.expand_dims(g, axis) * (c - x),
        lambda g, out, c, x, axis=-1: 2 * np.expand_dims(g, axis) * (x - c),
        kind="reduction",
    )
    c = tensor(B)  # as long as the batch, which it must not be taken for

    def cell(x, h):
        h = tr.tanh(x + h)
        return distance(c, h, **call)[:, None], h

    check_cell(cell, tensor(B, T, B), tensor(B, B), [c], lengths=RAGGED)


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ({}, r"'cube root'.*\(np\.cbrt\).*`decomposition`"),
        ({"decomposition": tr.sum}, r"'cube root' gives shape \(1, 3\).*decomposition gives \(\)"),
    ],
)
def test_a_missing_or_misshapen_decomposition_is_named(description, message):
    root = tr.op("cube root", np.cbrt, lambda g, out, x: g * out / (3 * x), **description)
    with pytest.raises(NotImplementedError, match=message):
        tr.unroll(tr.fuse(lambda x, h: (root(x + h),) * 2), tensor(B, T, 3), tensor(B, 3))
