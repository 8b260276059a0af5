"""An op on a whole sequence has a box in each step only if it really treats the steps apart."""

import numpy as np
import pytest
from formula_checks import check_equations, check_pictures
from graph_gallery import GRAPHS, data, weight

import tinygrad_rnn as tr
from tinygrad_rnn import nn, viz
from tinygrad_rnn.viz.text import plain

softplus = tr.op("softplus", lambda x: np.logaddexp(0, x), lambda g, out, x: g * tr.sigmoid(x))
dense = tr.op(
    "dense",
    lambda x, W: x @ W,
    lambda g, out, x, W: g @ W.T,
    lambda g, out, x, W: x.reshape(-1, len(W)).T @ g.reshape(-1, W.shape[1]),
)
energy = tr.op("energy", lambda x: (x * x).sum(-1), lambda g, out, x: 2 * g[..., None] * x)
centre = tr.op("centre", lambda x: x - x.mean(), lambda g, out, x: g - g.mean())
clip_gradient = tr.op("clip_gradient", lambda x: x, lambda g, out, x: g / np.linalg.norm(g))
whole_only = tr.op("whole_only", lambda x: 2 * x[:, :, :], lambda g, out, x: 2 * g)
top = tr.op(
    "top",
    lambda x, axis: x.max(axis),
    lambda g, out, x, axis: np.expand_dims(g, axis) * (x == np.expand_dims(out, axis)),
    kind="reduction",
)


def head(f):
    """y = f(hs), for 2 sequences of 4 steps of 4 units, and a loss that weighs every entry."""
    y = f(nn.RNN(3, 4, rng=0)(data(2, 4, 3))[0]).named("y")
    return y, (y * data(*y.shape, seed=1)).sum()


def boxes(scene, y):
    return [box for box in scene.boxes if box.tensor is y]


@pytest.mark.parametrize(
    ("f", "written"),
    [
        (softplus, "softplus(h₂)"),
        (energy, "energy(h₂)"),
        (lambda hs: dense(hs, weight("V", 4, 4)), "dense(h₂, V)"),
        (lambda hs: top(hs, axis=2), "top(h₂, axis=−1)"),
        (lambda hs: top(hs, axis=-3), "top(h₂, axis=0)"),
        (lambda hs: tr.roll(hs, 1, 2), "roll(h₂, 1)"),
        (lambda hs: tr.flip(hs, -1), "flip(h₂)"),
        (lambda hs: tr.cumsum(hs, 2), "cumsum(h₂)"),
        (lambda hs: hs[..., None] * hs[..., None, :], "h₂ ⊗ h₂"),
        (lambda hs: hs[:, :, :, None] * hs[:, :, None], "h₂ ⊗ h₂"),
        (lambda hs: hs[:, :, :2] * hs[..., :, 2:], "h₂[:, :2] ⊙ h₂[…, 2:]"),
        (lambda hs: tr.norm(hs, axis=-1), "‖h₂‖_axis=−1"),
        (
            lambda hs: tr.pad(hs, [(0, 0), (0, 0), (1, 2)], "edge"),
            "pad(h₂, ((0, 0), (1, 2)), edge)",
        ),
        (lambda hs: tr.einsum("bth,hk->btk", hs, weight("V", 4, 4)), "einsum(bh,hk→bk; h₂, V)"),
    ],
)
def test_an_op_that_treats_steps_apart_has_a_box_in_each(f, written):
    y, loss = head(f)
    scene = viz.draw(loss, "unrolled").scene
    found, gradient = boxes(scene, y), tr.grad(loss, [y])[0].data
    assert [box.column for box in found] == [0, 1, 2, 3] and plain(found[1].formula) == written
    for box in found:
        np.testing.assert_array_equal(box.value, np.take(y.data, box.column, y.shape.index(4)))
        np.testing.assert_array_equal(box.gradient, np.take(gradient, box.column, y.shape.index(4)))
    for rail in scene.rails:
        total = sum(tap.share for tap in rail.taps)
        np.testing.assert_allclose(total, rail.box.gradient, rtol=1e-4, atol=1e-5)
    assert check_pictures(loss, ["unrolled"]) and check_equations(loss)


@pytest.mark.parametrize(
    ("f", "written"),
    [
        (centre, "centre(H)"),
        (clip_gradient, "clip_gradient(H)"),  # only its rule mixes the steps
        (whole_only, "whole_only(H)"),
        (lambda hs: top(hs, axis=1), "top(h₁, h₂, h₃, h₄)"),
        (lambda hs: tr.cumsum(hs, 1), "cumsum(H, axis=1)"),
        (lambda hs: tr.roll(hs, 1, 1), "roll(H, 1, axis=1)"),
        (lambda hs: tr.flip(hs, 1), "flip(H, axis=1)"),
        (tr.tril, "tril(H)"),
        (
            lambda hs: tr.pad(hs, [(0, 0), (1, 0), (0, 0)]),
            "pad(H, ((0, 0), (1, 0), (0, 0)), constant)",
        ),
        (lambda hs: weight("V", 2, 4) @ hs.swapaxes(1, 2), "V·Hᵀ"),
    ],
)
def test_any_other_op_has_one_box(f, written):
    y, loss = head(f)
    (box,) = boxes(viz.draw(loss, "unrolled").scene, y)
    assert (box.column, plain(box.formula)) == (None, written)
    assert check_pictures(loss, ["unrolled"]) and check_equations(loss)


@pytest.mark.parametrize(("f", "columns"), [(softplus, [0, 1, 2, 3]), (centre, [None])])
def test_a_users_op_before_the_loop_is_checked_too(f, columns):
    xs = f(nn.Embedding(5, 3, rng=0)(range(4))).named("e")
    scene = viz.draw(nn.RNN(3, 4, rng=0)(xs)[0].sum(), "unrolled").scene
    assert [box.column for box in boxes(scene, xs)] == columns


def test_an_index_is_written_without_the_time_axis():
    y, loss = head(lambda hs: hs[:, 1:, 0])
    found = boxes(viz.draw(loss, "unrolled").scene, y)
    assert [box.formula for box in found] == ["h₂[:, 0]", "h₃[:, 0]", "h₄[:, 0]"]
    _, loss = head(lambda hs: tr.concatenate([hs, tr.tanh(hs)], axis=2))
    slides = viz.animate(loss).story.slides
    rows = [row.formula for slide in slides for rows in slide.sections.values() for row in rows]
    assert "δ = g[:, 4:8]" in rows


def test_a_declared_kind_is_trusted_and_its_op_is_not_run_again():
    runs = []
    own = tr.op("f", lambda x: runs.append(x) or 2 * x, lambda g, out, x: 2 * g, kind="elementwise")
    y, loss = head(own)
    assert len(boxes(viz.draw(loss).scene, y)) == 4 and len(runs) == 1


def test_two_flips_make_a_backward_layer_as_two_slices_do():
    flipped, sliced = (viz.draw(GRAPHS[n]()) for n in ("flipped_both_ways", "reversed_by_slicing"))
    assert flipped.source == sliced.source


def test_a_convolution_over_time_is_one_box_before_the_steps():
    scene = viz.draw(GRAPHS["convolutions"]()).scene
    assert [box.column for box in scene.boxes if box.kind == "module"] == [None]


def test_the_player_writes_one_steps_rule_with_that_steps_axes():
    slides = viz.animate(GRAPHS["mixed_after_the_loop"]()).story.slides
    (slide,) = [s for s in slides if s.stage == "backward" and s.boxes[0].name == "y₂"]
    assert [row.formula for rows in slide.sections.values() for row in rows][1:] == [
        "δ = einsum(bk,hk→bh; g, V)",
        "∂L/∂h₂ += δ ⊙ σ(h₂)",
        "∂L/∂V += einsum(bh,bk→hk; softplus(h₂), g)",
    ]


def test_the_player_does_not_name_a_sequence_after_one_of_its_steps():
    _, L = head(lambda hs: tr.norm(hs, axis=1))
    slides = viz.animate(L).story.slides
    rows = [row.formula for slide in slides for rows in slide.sections.values() for row in rows]
    assert "∂L/∂h₁ += (g ⊙ ([h₁, h₂, h₃, h₄] / y))[:, 0]" in rows


@pytest.mark.parametrize(("skip", "written"), [(0, "tanh(h₂)"), (1, "tanh(stop(h₂)) + h₂")])
def test_a_cut_sequence_has_scissors_only_where_no_gradient_passes(skip, written):
    y, loss = head(
        lambda hs: tr.tanh(tr.stop_gradient(hs)) + hs if skip else tr.tanh(tr.stop_gradient(hs))
    )
    scene = viz.draw(loss, "unrolled").scene
    box = boxes(scene, y)[1]
    (wire,) = [wire for wire in scene.wires if wire.target is box]
    assert (box.formula, wire.cut, bool(wire.norm)) == (written, not skip, bool(skip))
