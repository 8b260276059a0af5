"""Fused and plain loops agree, on our cells and on the kinds that students write."""

import numpy as np
import pytest
from fuse_helpers import assert_same, check_cell, outcome, tensor

import tinygrad_rnn as tr
from tinygrad_rnn import nn

D, H = 3, 10


@pytest.mark.parametrize(
    "cell",
    [
        nn.RNNCell(D, H, rng=0),
        nn.LSTMCell(D, H, rng=0),
        nn.GRUCell(D, H, rng=0, dtype=np.float64),
        nn.GRUCell(D, H, reset_after=True, rng=0),
    ],
    ids=["rnn", "lstm", "gru", "gru reset after"],
)
def test_one_compilation_serves_every_batch_length_and_direction(cell):
    dtype, fused = cell.parameters()[0].dtype, tr.fuse(cell)
    for shape, options in [
        ((7, 9), {}),
        ((1, 1), {}),
        ((D, H), {"reverse": True}),
        ((5,), {}),
        ((5,), {"lengths": 3, "reverse": True}),
        ((4, 6), {"lengths": [3, 6, 0, 5]}),
        ((4, 6), {"lengths": [3, 5, 0, 5], "reverse": True}),
        ((6, 2), {"lengths": [2, 6], "axis": 0}),
    ]:
        check_cell(cell, tensor(*shape, D, dtype=dtype), fused=fused, **options)
    assert fused.source.count("def forward") == 1


@pytest.mark.parametrize("height", [1, 2, 3, 7, 13, 200])
def test_products_of_every_tile_shape(height):
    cell = nn.RNNCell(331, 77, rng=0)
    check_cell(cell, tensor(height, 2, 331, dtype=np.float32))


def test_a_stack_in_both_directions_with_lengths_dropout_and_a_given_state():
    layer = nn.LSTM(D, H, num_layers=2, bidirectional=True, dropout=0.3, rng=0)
    xs, lengths = tensor(4, 6, D, dtype=np.float32), [6, 1, 4, 4]
    xs.data[1, 1:] = np.nan
    state = [
        tuple(tensor(4, H, seed=2 * i + k, dtype=np.float32) for k in (0, 1)) for i in range(4)
    ]
    wanted, seed = (
        [xs, *state[0], *state[3], *layer.parameters()],
        layer.dropout.rng.bit_generator.state,
    )
    expected = outcome(lambda: layer(xs, state, lengths), wanted)
    layer.dropout.rng.bit_generator.state = seed
    assert_same(outcome(lambda: tr.fuse(layer)(xs, state, lengths), wanted), expected)


def test_layer_norm_lstm_with_one_matrix_cut_into_gates():
    W, norm, out = (
        tensor(H + D, 4 * H),
        nn.LayerNorm(4 * H, dtype=float),
        nn.LayerNorm(H, dtype=float),
    )

    def cell(x, state):
        z = norm(tr.concatenate([state["h"], x], axis=-1) @ W)
        f, i, o, g = (z[..., k * H : (k + 1) * H] for k in range(4))
        C = tr.sigmoid(f) * state["C"] + tr.sigmoid(i) * tr.tanh(g)
        h = tr.sigmoid(o) * tr.tanh(out(C))
        return (h, {"forget": f}), {"C": C, "h": h}

    state = {"h": tensor(5, H), "C": tensor(5, H, seed=1)}
    check_cell(cell, tensor(5, 4, D), state, [W, *norm.parameters(), *out.parameters()])


def test_attention_over_a_closed_over_memory():
    memory, W_k, W_q, W, v = (
        tensor(4, 7, H),
        tensor(H, 5),
        tensor(H, 5, seed=1),
        tensor(H + D, H),
        tensor(5),
    )
    mask = np.arange(7) < np.array([[7], [2], [5], [1]])

    def cell(x, h):
        scores = tr.tanh(memory @ W_k + (h @ W_q)[:, None]) @ v + (memory @ h[..., None])[..., 0]
        weights = tr.softmax(tr.where(mask, scores, -np.inf))
        context = (weights[:, None, :] @ memory).reshape(len(x), -1)
        h = tr.tanh(tr.concatenate([context, x], -1) @ W)
        return (h, weights), h

    check_cell(cell, tensor(4, 3, D), tensor(4, H), [memory, W_k, W_q, W, v], lengths=[1, 3, 2, 3])


def test_fast_weights_keep_a_matrix_as_their_state():
    W, U, decay = tensor(D, 12), tensor(4, 4), tensor()

    def cell(x, S):
        q, k, v = (x @ W).reshape(-1, 3, 4).transpose(1, 0, 2)
        S = tr.sigmoid(decay) * tr.tanh(S @ U) + k[:, :, None] * v[:, None, :]
        return tr.log_softmax((S.swapaxes(1, 2) * q[:, None]).sum(-1)) + S.max(1), S

    check_cell(cell, tensor(2, 4, D), tensor(2, 4, 4), [W, U, decay])


def test_column_vectors_transposed_weights_and_a_head():
    W, U, V = tensor(H, H, scale=0.3), tensor(H, D), tensor(2, H).named("V")

    def cell(x, h):
        h = tr.relu(W @ h.T + U @ x.T).T + h @ W
        return tr.softmax(h @ V.T), h

    fused = check_cell(cell, tensor(3, 4, D), tensor(3, H), [W, U, V])
    assert "by_V_all" in fused.source  # the head has left the loop
    check_cell(cell, tensor(4, D), tensor(H), [W, U, V])


def test_states_that_swap_shift_and_are_picked_by_a_list():
    def cell(x, state):
        a, b, line = state
        line = tr.concatenate([line[:, 1:], x[:, :1]], axis=1)
        return tr.stack([a * x[:, ::-1], line[:, [0, 0, 3]]], axis=-1), (b, a, line)

    check_cell(cell, tensor(2, 5, D), (tensor(2, D), tensor(2, D, seed=1), tensor(2, 4)))


def test_a_part_that_nothing_reads():
    def cell(x, h):
        return (tr.tanh(tr.concatenate([h + x, x[:, :2]], -1)[:, :D]),) * 2

    check_cell(cell, tensor(2, 4, D), tensor(2, D))


def test_a_part_that_only_a_rule_reads():
    first = tr.op("first", lambda x: x[:, :1], lambda g, out, x: g * x)

    def cell(x, h):
        return (tr.tanh(h + first(tr.concatenate([h, x * x], -1))),) * 2

    forward = check_cell(cell, tensor(2, 4, D), tensor(2, D)).source.split("def backward")[0]
    assert "if wants_d_x" not in forward  # which it would skip, and leave the part unwritten


def test_a_step_that_mixes_its_batch():
    W = tensor(D, D)

    def cell(x, h):
        h = tr.tanh(h @ W + x)
        return h.sum(), h - h.mean(0)

    check_cell(cell, tensor(4, 5, D), tensor(4, D), [W])
    with pytest.raises(NotImplementedError, match="mixes the sequences"):
        tr.unroll(
            tr.fuse(lambda x, h: (x, h - h.mean(0))), tensor(4, 5, D), tensor(4, D), [1, 2, 3, 4]
        )


def test_scalar_steps_and_a_first_state_that_is_a_python_number():
    w = tr.Tensor(0.5, requires_grad=True)
    ys, h = tr.unroll(tr.fuse(lambda x, h: (w * h + x,) * 2), np.ones(3), 1.0)
    h.backward()
    assert (ys.shape, h.item(), w.grad) == ((3,), 1.875, 2.75)


def test_a_learned_first_state_and_input_of_another_dtype():
    cell = nn.RNNCell(D, H, rng=0)
    check_cell(cell, tensor(3, 4, D), tensor(H), reverse=True)
    check_cell(cell, tensor(3, 4, D), tensor(H, dtype=np.float32), lengths=[4, 0, 2])


def test_token_ids_are_embedded_inside_the_cell():
    embed, table = nn.Embedding(6, H, rng=0), tensor(6, H, dtype=np.float32)

    def cell(token, h):
        h = tr.tanh(embed(token) + table[token] * h)
        return h, h

    ids, h = np.array([[1, 5, 5, 0], [2, 1, 3, 9]]), np.ones((2, H), np.float32)
    fused = check_cell(cell, ids, h, [embed.W, table], axis=1, lengths=[4, 3])
    with pytest.raises(IndexError, match="Unknown token -1"):
        tr.unroll(fused, np.array([[1, -1, 0], [0, 0, 0]]), h, axis=1)


def test_dropout_draws_the_plain_masks_afresh_at_every_step_and_call():
    drop = nn.Dropout(0.5, rng=0)

    def cell(x, h):
        return drop(x), drop(h) + x

    xs, h, fused = tensor(3, 4, H), tensor(3, H), tr.fuse(cell)

    def twice(runner):
        drop.rng = np.random.default_rng(1)
        return [outcome(lambda: tr.unroll(runner, xs, h, reverse=True), [xs, h]) for _ in "ab"]

    (first, second), expected = twice(fused), twice(cell)
    assert_same(first + second, expected[0] + expected[1])
    assert not np.array_equal(first[0], second[0])
    drop.eval()
    np.testing.assert_array_equal(tr.unroll(fused, xs, h)[0].value, xs.value)


def test_users_own_ops_compile():
    softplus = tr.op(
        "softplus", lambda x: np.logaddexp(0, x), lambda g, out, x: -g * np.expm1(-out)
    )
    snap = tr.op("snap", lambda x, step: np.round(x / step) * step, lambda g, out, x, step: g)
    spike = tr.op("spike", lambda x: (x > 0).astype(x.dtype), lambda g, out, x: g / np.cosh(x) ** 2)
    centre = tr.op("centre", lambda x: x - x.mean(), lambda g, out, x: g - g.mean())

    def cell(x, h):
        h = softplus(x - h) + snap(h, step=0.25) * spike(x)
        return h, h

    check_cell(cell, tensor(3, 4, H), tensor(3, H))
    check_cell(lambda x, h: (h, centre(h * x)), tensor(3, 4, H), tensor(3, H))


def test_a_memory_of_another_length_needs_no_new_code():
    def decode(memory):
        def cell(x, h):
            weights = tr.softmax((memory * h[:, None]).sum(-1))
            h = tr.tanh((weights[..., None] * memory).sum(1) + x)
            return h, h

        return tr.unroll(cell, tensor(len(memory), 3, H), tensor(len(memory), H))

    fused = tr.fuse(decode)
    for memory in (tensor(2, 3, H), tensor(5, 16, H), tensor(1, 23, H)):
        runs = [outcome(lambda f=f, m=memory: f(m), [memory]) for f in (fused, decode)]
        assert_same(*runs)
    assert fused.source.count("def forward") == 1
