"""Each program runs twice, with and without `tr.steps`, and must get the same steps both times."""

import numpy as np
import pytest

import tinygrad_rnn as tr
from tinygrad_rnn import nn
from tinygrad_rnn.core.walk import ancestors
from tinygrad_rnn.sequences.recorded import steps_of

XS = np.random.default_rng(0).normal(size=(6, 3)).astype(np.float32)


def weights(count):
    return [nn.Parameter(np.eye(3, dtype=np.float32)) for _ in range(count)]


def last_state(make_cell, pick=lambda y, state: y):
    def program(mark, length):
        cell, state = make_cell(3, 3), None
        for t in mark(range(length)):
            y, state = cell(XS[t], state)
        return (pick(y, state) ** 2).sum()

    return program


def loss_at_each_step(mark, length):
    embed, cell, head = nn.Embedding(9, 3), nn.LSTMCell(3, 3), nn.Linear(3, 9)
    state, losses = None, []
    for t in mark(range(length)):
        h, state = cell(embed(t), state)
        losses.append(nn.cross_entropy(head(h), t + 1).named("L"))
    return sum(losses)


def running_loss(mark, length):
    (U, W, V), h, loss = weights(3), np.zeros(3), 0
    for t in mark(range(length)):
        h = tr.tanh(XS[t] @ U + h @ W).named("h")
        loss = loss + ((h @ V).named("y") ** 2).sum()
    return loss / length + (W * W).sum()


def transposed_weights(mark, length):
    (U, W), h = weights(2), tr.Tensor(np.zeros(3))
    for t in mark(range(length)):
        h = tr.tanh(U.T @ XS[t] + W.T @ h).named("h")
    return h.sum()


def stack_in_one_loop(mark, length):
    low, high, below, above = nn.GRUCell(3, 3), nn.RNNCell(3, 3), None, None
    for t in mark(range(length)):
        y, below = low(XS[t], below)
        y, above = high(y, above)
    return y.sum()


def weight_used_twice_a_step(mark, length):
    (U, W), h = weights(2), tr.Tensor(np.ones(3))
    for t in mark(range(length)):
        middle = tr.tanh(XS[t] @ U + h @ W).named("middle")
        h = tr.sigmoid(middle @ W).named("h")
    return h.sum()


def weight_that_never_meets_the_state(mark, length):
    (U,), h = weights(1), tr.Tensor(np.ones(3))
    for t in mark(range(length)):
        h = (0.9 * h + XS[t] @ U).named("h")
    return h.sum()


def encoder_decoder(mark, length):
    embed, encoder, decoder, h = nn.Embedding(9, 3), nn.GRUCell(3, 3), nn.GRUCell(3, 3), None
    for t in mark(range(length)):
        _, h = encoder(embed(t), h)
    for t in mark(range(length + 1)):
        _, h = decoder(embed(t), h)
    return h.sum()


def both_directions(mark, length):
    xs, ahead, behind = tr.Tensor(XS[:length], True), nn.RNNCell(3, 3), nn.RNNCell(3, 3)
    h = g = None
    for t in mark(range(length)):
        _, h = ahead(xs[t], h)
    for t in tr.steps(range(length), reverse=True) if mark is tr.steps else range(length)[::-1]:
        _, g = behind(xs[t], g)
    return (h * g).sum()


def input_with_a_gradient(mark, length):
    xs, cell, state = tr.Tensor(XS, requires_grad=True), nn.LSTMCell(3, 3), None
    for t in mark(range(length)):
        y, state = cell(xs[t].named("x"), state)
    return y.sum()


def loss_after_a_warm_up(mark, length):
    cell, head, h, loss = nn.RNNCell(3, 3), nn.Linear(3, 1), None, 0
    for t in mark(range(length + 2)):
        _, h = cell(XS[t % 6], h)
        if t >= 2:
            loss = loss + head(h).sum()
    return loss


def two_stage_update(mark, length):
    (W,), h = weights(1), tr.Tensor(np.ones(3))
    for t in mark(range(length)):
        slope = tr.tanh(h @ W + XS[t])
        h = (h + tr.tanh((h + slope / 2) @ W + XS[t])).named("h")
    return h.sum()


def no_weight_at_all(mark, length):
    h = tr.Tensor(1.0, requires_grad=True)
    for _ in mark(range(length)):
        h = (0.9 * h).named("h")
    return h


def cut_before_the_last_step(mark, length):
    cell, h, loss = nn.GRUCell(3, 3), None, 0
    for t in mark(range(length + 1)):
        _, h = cell(XS[t % 6], tr.detach(h) if t == length else h)
        loss = loss + h.sum()
    return loss


PROGRAMS = [
    loss_after_a_warm_up,
    two_stage_update,
    no_weight_at_all,
    cut_before_the_last_step,
    last_state(nn.RNNCell),
    last_state(nn.GRUCell),
    last_state(nn.LSTMCell),
    last_state(nn.LSTMCell, pick=lambda y, state: state.C),
    last_state(lambda *sizes: nn.GRUCell(*sizes, reset_after=True)),
    loss_at_each_step,
    running_loss,
    transposed_weights,
    stack_in_one_loop,
    weight_used_twice_a_step,
    weight_that_never_meets_the_state,
    encoder_decoder,
    both_directions,
    input_with_a_gradient,
]


def schedule(y):
    """(op, name, loop number, position) for each op that is named or uses a parameter."""
    nodes = ancestors(y)
    step_of, loops, rows = steps_of(nodes), {}, []
    for node in nodes:
        if node.op and (node.name or any(x.is_parameter for x in node.inputs)):
            step = step_of.get(node)
            place = step and (loops.setdefault(step.loop, len(loops)), step.position)
            rows.append((node.op.name, node.name, place))
    return rows


@pytest.mark.parametrize("length", [1, 2, 3, 6])
@pytest.mark.parametrize("program", PROGRAMS)
def test_plain_steps_match_marked_ones(program, length):
    assert schedule(program(iter, length)) == schedule(program(tr.steps, length))


def test_a_head_in_a_later_loop_joins_the_steps_it_reads():
    cell, head, hs = nn.RNNCell(3, 3), nn.Linear(3, 1), [None]
    for x in XS:
        hs.append(cell(x, hs[-1])[0])
    loss = sum(head(h).sum() for h in hs[1:])
    np.testing.assert_allclose(tr.gradient_by_step(loss, head.W)[..., 0], [h.data for h in hs[1:]])


@pytest.mark.parametrize(
    "expression",
    [
        lambda x, w: x * x + x,
        lambda x, w: (x * w + 1) * (x * w - 1),
        lambda x, w: tr.tanh(w * x) + tr.sin(w * x),
        lambda x, w: x * x * x,
        lambda x, w: tr.stack([x * W for W in weights(3)]),
        lambda x, w: tr.tanh(weights(1)[0] @ tr.tanh(x * weights(1)[0]).named("h")).named("h"),
        lambda x, w: (3 * x + 2) * x + 1,
        lambda x, w: nn.Linear(1, 1)(tr.tanh(nn.Linear(1, 1)(x[None]))),
    ],
)
def test_an_expression_has_no_steps(expression):
    x, w = tr.Tensor(2.0, requires_grad=True), tr.Tensor(3.0, requires_grad=True)
    assert steps_of(ancestors(expression(x, w))) == {}


@pytest.mark.parametrize("step", [lambda w, h, x: w * h + w * x, lambda w, h, x: w * x + w * h])
def test_a_weight_used_twice_in_a_step_does_not_double_the_steps(step):
    w, h = tr.Tensor(0.5, True), tr.Tensor(1.0, True)
    for x in (1.0, 2.0, 3.0):
        h = step(w, h, x)
    assert tr.gradient_by_step(h, w).tolist() == [0.5, 1.5, 4.5]


def test_a_loop_over_examples_is_not_taken_for_time():
    cell, head = nn.RNNCell(3, 3), nn.Linear(3, 1)
    loss = sum(head(tr.unroll(cell, XS * scale)[1]).sum() for scale in (1, 2, 3))
    with pytest.raises(ValueError, match=r"3 loop\(s\): 'RNNCell'"):
        tr.gradient_by_step(loss, cell.W_hh)
