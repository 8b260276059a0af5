"""Every number in a picture is the engine's own."""

from collections import defaultdict

import numpy as np
import pytest
from graph_gallery import GRAPHS, CharModel, data, ids, recurrence, weight

import tinygrad_rnn as tr
from tinygrad_rnn import nn, optim, viz
from tinygrad_rnn.core.walk import ancestors


def boxes(figure):
    return {box.name: box for box in figure.scene.boxes}


def shares(figure, w):
    (rail,) = [rail for rail in figure.scene.rails if any(x is w for x in rail.box.members)]
    return [tap.share for tap in rail.taps]


def gradient(y, x):
    return tr.grad(y, [x], seed=np.ones(y.shape))[0].value


@pytest.mark.parametrize("view", ["ops", "unrolled", "cells"])
def test_the_scalar_recurrence(view):
    figure = viz.draw(recurrence(), view)
    states = [boxes(figure)[name] for name in ("h₀", "h₁", "h₂", "h₃")]
    assert [box.value for box in states] == [1, 1.5, 1.75, 1.875]
    assert [box.gradient for box in states] == [0.125, 0.25, 0.5, 1]
    (rail,) = figure.scene.rails
    assert [tap.label for tap in rail.taps] == ["0.25", "0.75", "1.75"]
    assert "∇ 2.75" in figure.source


def test_a_cut_is_shown_and_stops_the_gradient():
    figure = viz.draw(recurrence(cut_after=0))
    (cut,) = [wire for wire in figure.scene.wires if wire.cut]
    assert (cut.source.name, cut.target.name, cut.norm) == ("h₁", "h₂", None)
    assert figure.scene.rails[0].box.gradient == 2.5
    assert "✂" in figure.svg


def test_chunks_count_on_across_the_cut():
    scene = viz.draw(GRAPHS["truncated"]()).scene
    assert [frame.title for frame in scene.frames] == [f"t = {t}" for t in range(1, 7)]
    assert [(w.source.name, w.target.name) for w in scene.wires if w.cut] == [
        ("h₂", "h₃"),
        ("h₄", "h₅"),
    ]


@pytest.mark.parametrize("name", GRAPHS)
def test_gradients_add_up_in_every_picture(name):
    y = GRAPHS[name]()
    scene = viz.draw(y, "unrolled").scene
    for rail in scene.rails:
        total = np.concatenate([gradient(y, w).ravel() for w in rail.box.members])
        np.testing.assert_allclose(np.ravel(rail.box.gradient), total, rtol=1e-5, atol=1e-7)
        if len(rail.box.members) == 1:
            summed = sum(tap.share for tap in rail.taps if tap.share is not None)
            np.testing.assert_allclose(np.ravel(summed), total, rtol=1e-4, atol=1e-6)
    if any("mask" in note for note in scene.notes):
        return  # a mask that is not drawn takes its part on the way
    # A gathered sequence also hands out what is prepared from it, such as attention's keys.
    prepared = {
        box for box in scene.boxes if box.members and box.members[-1].shape != box.value.shape
    }
    arriving = defaultdict(list)
    for wire in scene.wires:
        if wire.gradient is not None and wire.source not in prepared:
            arriving[wire.source].append(wire.gradient.ravel())
    for box, parts in arriving.items():
        if box.kind != "module" and all(part.size == box.value.size for part in parts):
            np.testing.assert_allclose(sum(parts), box.gradient.ravel(), rtol=1e-4, atol=1e-6)


def test_taps_are_the_shares_by_step():
    model = CharModel(nn.LSTMCell)
    loss = nn.cross_entropy(model(ids(2, 3)), ids(2, 3))
    figure = viz.draw(loss)
    for w in model.rnn.parameters():
        np.testing.assert_allclose(shares(figure, w), tr.gradient_by_step(loss, w), atol=1e-7)
    for t, h in enumerate(tr.history(loss, "h")):
        box = boxes(figure)["h" + "₁₂₃"[t]]
        np.testing.assert_array_equal(box.gradient, gradient(loss, h))


def test_a_head_and_embedding_applied_once_share_out_as_if_applied_in_each_step():
    model, tokens, targets = CharModel(nn.RNNCell), ids(2, 4), ids(2, 4, seed=1)
    figure = viz.draw(nn.cross_entropy(model(tokens), targets, reduction="sum"))
    h, terms = None, []
    for t in tr.steps(range(4)):
        _, h = model.rnn.cells[0](model.embedding(tokens[:, t]), h)
        terms.append(nn.cross_entropy(model.head(h), targets[:, t], reduction="sum"))
    for w in (model.embedding.W, model.head.W, model.head.b):
        np.testing.assert_allclose(shares(figure, w), tr.gradient_by_step(sum(terms), w), atol=1e-6)
    shown = [boxes(figure)[name].value.sum() for name in ("L₁", "L₂", "L₃", "L₄")]
    np.testing.assert_allclose(shown, [term.item() for term in terms], rtol=1e-6)


def test_hidden_steps_share_one_tap():
    cell = nn.RNNCell(3, 4, rng=0)
    loss = tr.unroll(cell, data(9, 3))[0].sum()
    by_step = tr.gradient_by_step(loss, cell.b)
    expected = [by_step[:3].sum(0), by_step[3], by_step[4], by_step[5:].sum(0)]
    np.testing.assert_allclose(shares(viz.draw(loss, steps=range(3, 5)), cell.b), expected, 1e-5)


def test_a_weight_and_its_transpose_share_one_rail():
    W = weight("W", 3, 4)
    h, back = tr.Tensor(data(3)), W.T
    for _ in tr.steps(range(3)):
        h = (tr.tanh(h @ W) @ back).named("h")
    (rail,) = viz.draw(h.sum()).scene.rails
    np.testing.assert_allclose(sum(tap.share for tap in rail.taps), gradient(h, W), rtol=1e-5)


def test_drawing_changes_no_grad_and_survives_an_update():
    model = CharModel(nn.GRUCell)
    loss = nn.cross_entropy(model(ids(3)), ids(3))
    before = viz.draw(loss).source
    assert all(node.grad is None for node in ancestors(loss))
    loss.backward()
    grads = [w.grad.copy() for w in model.parameters()]
    assert viz.draw(loss).source == before
    optim.SGD(model.parameters(), lr=1.0).step()
    with tr.no_grad():
        assert viz.draw(loss).source == before
    for w, grad in zip(model.parameters(), grads, strict=True):
        np.testing.assert_array_equal(w.grad, grad)


def test_a_scalar_weight_shows_the_value_that_the_graph_saw():
    w = tr.Tensor(2.0, True, name="w")
    y = w**3
    w.data = 10.0
    assert (boxes(viz.draw(y))["w"].value, boxes(viz.draw(y))["w"].gradient) == (2, 12)


def test_a_result_that_is_no_scalar_says_what_it_starts_from():
    x = tr.Tensor([1.0, 2.0], True, name="x")
    figure = viz.draw(x * x)
    assert boxes(figure)["x"].gradient.tolist() == [2, 4]
    assert "starts from ones" in " ".join(figure.scene.notes)
    assert boxes(viz.draw(x * x, seed=[0, 3]))["x"].gradient.tolist() == [0, 12]
    with pytest.raises(ValueError, match="shape"):
        viz.draw(x * x, seed=[1, 2, 3])


def test_a_graph_with_no_gradient_says_so():
    scene = viz.draw(GRAPHS["no_gradient"]()).scene
    assert scene.legend is None
    assert "No gradient" in scene.notes[0]


def test_nan_stands_out_and_its_first_step_is_never_hidden():
    xs = data(60, 3)
    xs[30, 1] = np.nan
    scene = viz.draw(tr.unroll(nn.RNNCell(3, 4, rng=0), xs)[1].sum()).scene
    inputs = {box.name: box.alarm for box in scene.boxes if box.kind == "input"}
    assert [name for name, alarm in inputs.items() if alarm] == ["x₃₁"]
    assert any("NaN" in note for note in scene.notes)
