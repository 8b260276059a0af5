"""What the player says, and the files that it writes. Its page is tested in test_page.py."""

from itertools import pairwise

import numpy as np
import pytest
from graph_gallery import GRAPHS, char_loss
from PIL import Image, ImageChops

import tinygrad_rnn as tr
from tinygrad_rnn import models, nn, optim, viz
from tinygrad_rnn.core.walk import ancestors
from tinygrad_rnn.viz import text
from tinygrad_rnn.viz.scene import style


def backward_slide(player, name):
    slides = [slide for slide in player.story.slides if slide.stage == "backward"]
    return next(slide for slide in slides if slide.boxes[0].name == name)


def formulas(slide):
    return [text.plain(row.formula) for rows in slide.sections.values() for row in rows]


def assert_equation_holds(terms):
    *left, right = terms
    arrays = [term.array.ravel() for term in left]
    combine = np.sum if left[1].sign == "+" else np.prod
    np.testing.assert_allclose(combine(arrays, axis=0), right.array.ravel(), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "view"),
    [
        *((name, "auto") for name in ("scalar", "rnn", "gru", "plain_loop", "truncated")),
        *((name, "auto") for name in ("stacked", "bidirectional", "encoder_decoder", "ragged")),
        *((name, "auto") for name in ("peephole_layer_norm", "dot_attention", "long_lstm")),
        *(("lstm", view) for view in ("ops", "unrolled", "cells")),
    ],
)
def test_every_equation_holds_and_every_running_sum_ends_at_the_gradient(name, view):
    y = GRAPHS[name]()
    story = viz.animate(y, view).story
    rows = [row for slide in story.slides for rows in slide.sections.values() for row in rows]
    equations = [row.terms for row in rows if row.terms and row.terms[-1].sign == "="]
    assert equations
    for terms in equations:
        assert_equation_holds(terms)

    sums = {}
    for slide in story.slides[:-1]:
        sums |= dict(zip(slide.sums, slide.sections.get("Shared weights", ()), strict=True))
    assert len(sums) == len(story.scene.rails)
    for box, row in sums.items():
        expected = tr.grad(y, box.members)[0].data
        np.testing.assert_allclose(row.terms[-1].array, expected, rtol=1e-3, atol=1e-5)


def test_a_box_has_its_backward_turn_after_everything_that_used_it():
    story = viz.animate(GRAPHS["bidirectional"]()).story
    slides = [slide for slide in story.slides if slide.stage == "backward"]
    turn = {box: i for i, slide in enumerate(slides) for box in slide.boxes}
    wires = [wire for wire in story.scene.wires if wire.gradient is not None]
    assert wires and all(turn[wire.target] < turn[wire.source] for wire in wires)


def test_the_rules_are_written_as_on_a_blackboard():
    player = viz.animate(GRAPHS["lstm"]())
    assert formulas(backward_slide(player, "f₂")) == [
        "g = ∂L/∂f₂",
        "δ = g ⊙ f₂ ⊙ (1 − f₂)",
        "∂L/∂([h₁, x₂]) += δ·W_fᵀ",
        "∂L/∂W_f += [h₁, x₂] ⊗ δ",
        "∂L/∂b_f += δ",
    ]
    assert "g·(softmax(y₂) − onehot(target))" in backward_slide(player, "L₂").remark


@pytest.mark.parametrize(
    ("rule", "written"),
    [
        (lambda g, out, x: g * 3 * x * x, "∂y/∂x += g·3·x·x"),
        (lambda g, out, x: g * 3 * float(x) ** 2, "∂y/∂x += the rule of cube, given g"),
        (lambda g, out, x: g * np.polyval([3, 0, 0], x), "∂y/∂x += the rule of cube, given g"),
    ],
)
def test_a_users_own_op_is_played_by_its_own_rule(rule, written):
    cube = tr.op("cube", lambda x: x**3, rule)
    slide = backward_slide(viz.animate(cube(tr.Tensor(2.0, True, name="x")).named("y")), "y")
    (row,) = slide.sections["Local rule, and its result"]
    assert row.formula == written
    assert [term.array for term in row.terms] == [1, 12, 12]


def test_a_weight_used_twice_in_a_step_has_a_rule_and_a_share_at_each_use():
    w, h = tr.Tensor(0.5, True, name="w"), tr.Tensor(1.0, True, name="h")
    for _ in tr.steps(range(2)):
        m = (w * h + 1).named("m")
        h = (w * m).named("h")
    player = viz.animate(h)
    rows = [backward_slide(player, name).sections["Shared weights"] for name in ("h₂", "m₂")]
    assert [(row.formula, [term.array for term in row.terms]) for (row,) in rows] == [
        ("∂h₂/∂w += g·m₂", [0, 1.375, 1.375]),
        ("∂h₂/∂w += g·h₁", [1.375, 0.375, 1.75]),
    ]


def test_a_weight_used_twice_in_one_box_has_two_rows():
    w, h = tr.Tensor(0.5, True, name="w"), tr.Tensor(1.0, True, name="h")
    for _ in tr.steps(range(2)):
        h = (w * h + w).named("h")
    rows = backward_slide(viz.animate(h), "h₂").sections["Shared weights"]
    assert [row.formula for row in rows] == ["∂h₂/∂w += g", "∂h₂/∂w += g·h₁"]


def test_what_is_made_once_from_the_memory_passes_its_gradient_on():
    model = models.Seq2Seq(10, 10, cell=nn.GRUCell, start=1, end=2, attention="additive", rng=0)
    player = viz.animate(nn.cross_entropy(model([[3, 4, 5]], [[6, 7]]), [[6, 7]]), "unrolled")
    rows = formulas(backward_slide(player, "H"))
    assert {"δ = ∂L/∂(H·W_k)", "∂L/∂H += δ·W_kᵀ", "∂L/∂W_k += Hᵀ·δ"} <= set(rows)
    everything = [row for slide in player.story.slides for row in formulas(slide)]
    assert any(row.endswith("·W_headᵀ") for row in everything)
    assert not any(row.endswith("·Wᵀ") for row in everything)


def test_the_step_after_those_left_out_names_the_state_that_it_reads():
    slide = backward_slide(viz.animate(char_loss(nn.RNNCell, 40)), "h₃₈")
    assert text.plain(slide.title) == "h₃₈ = tanh(x₃₈·W_xh + h₃₇·W_hh + b)"
    assert {"∂L/∂h₃₇ += δ·W_hhᵀ", "∂L/∂W_hh += h₃₇ ⊗ δ"} <= set(formulas(slide))


def test_the_letters_of_the_rules_are_not_the_users():
    g, delta, L = (tr.Tensor([1.0, 2.0], True, name=name) for name in ("g", "delta", "L"))
    slide = backward_slide(viz.animate(tr.tanh(g * delta + L).named("y"), "unrolled"), "y")
    assert formulas(slide) == [
        "γ = ∂J/∂y",
        "ε = γ ⊙ (1 − y²)",
        "∂J/∂g += ε ⊙ δ",
        "∂J/∂δ += ε ⊙ g",
        "∂J/∂L += ε",
    ]


def test_the_backward_pass_stops_at_a_cut():
    player = viz.animate(GRAPHS["recurrence_cut"]())
    slides = [slide for slide in player.story.slides if slide.stage == "backward"]
    assert [slide.boxes[0].name for slide in slides] == ["h₃", "h₂"]
    assert "cut" in slides[-1].remark
    assert list(slides[-1].sums.values()) == ["∇ 2.5"]


def test_a_constant_is_only_played_forward():
    slides = viz.animate(GRAPHS["no_gradient"]()).story.slides
    assert [slide.stage for slide in slides].count("backward") == 0
    assert "requires_grad" in slides[-1].remark


def test_it_changes_no_gradient_and_is_the_same_after_an_update():
    y = GRAPHS["rnn"]()
    weights = [node for node in ancestors(y) if node.op is None and node.requires_grad]
    before = viz.animate(y).html
    assert all(node.grad is None for node in ancestors(y))
    y.backward()
    optim.SGD(weights, lr=1).step()
    assert viz.animate(y).html == before


def test_twenty_steps_of_a_real_sized_lstm_take_under_a_megabyte(tmp_path):
    xs = np.random.default_rng(0).normal(size=(32, 20, 64))
    hs, _ = nn.LSTM(64, 128, rng=0)(xs)
    player = viz.animate(nn.mse(nn.Linear(128, 64, rng=0)(hs), xs))
    assert [frame.kind for frame in player.figure.scene.frames] == ["step"] * 20
    assert player.save(tmp_path / "lstm.html").stat().st_size < 1e6


def test_a_long_graph_plays_its_ends_unless_steps_are_chosen():
    y = char_loss(nn.RNNCell, 100)

    def played(**options):
        frames = viz.animate(y, **options).figure.scene.frames
        return [frame.positions[0] for frame in frames if frame.kind == "step"]

    assert played() == [0, 1, 2, 97, 98, 99]
    assert played(steps=iter([50, 51])) == [50, 51]


def test_the_gif_unrolls_and_then_fills_in_the_gradients(tmp_path):
    player = viz.animate(GRAPHS["recurrence"]())
    with Image.open(player.save(tmp_path / "slides" / "loop.gif")) as gif:
        assert gif.info["loop"] == 0 and gif.n_frames > len(player.story.slides)
        frames = []
        for number in range(gif.n_frames):
            gif.seek(number)
            frames.append(gif.convert("RGB"))
    assert all(ImageChops.difference(a, b).getbbox() for a, b in pairwise(frames))

    def gradient_pixels(frame):
        red, _, blue = np.moveaxis(np.asarray(frame, int), -1, 0)
        is_mark = (np.asarray(frame) == list(bytes.fromhex(style.MARK[1:]))).all(-1)
        return np.count_nonzero((red > blue + 120) & ~is_mark)

    unrolled = frames[-len(player.story.slides) + 1]
    assert gradient_pixels(frames[0]) == 0
    assert gradient_pixels(frames[-1]) > 2 * gradient_pixels(unrolled) > 0  # at first, the legend


def test_mistakes_name_their_remedy(tmp_path):
    y = GRAPHS["scalar"]()
    with pytest.raises(TypeError, match="not a tuple"):
        viz.animate((y, y))
    with pytest.raises(ValueError, match="opens the folded view by itself"):
        viz.animate(y, "folded")
    with pytest.raises(ValueError, match=r"\.html or \.gif"):
        viz.animate(y).save(tmp_path / "film.mp4")
    with pytest.raises(ValueError, match="no time steps"):
        viz.animate(y, steps=range(2))


def test_what_is_too_large_is_refused_and_nothing_is_written(tmp_path):
    with pytest.raises(ValueError, match=r"limit is 1,500.*steps=range\(4\)"):
        viz.animate(char_loss(nn.RNNCell, 400), "unrolled")
    with pytest.raises(ValueError, match=r"too large.*\.html"):
        viz.animate(char_loss(nn.RNNCell, 45), "unrolled").save(tmp_path / "long.gif")
    assert list(tmp_path.iterdir()) == []
