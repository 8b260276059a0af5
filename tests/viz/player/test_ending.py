"""The last slide, and what it and the GIF say of NaN and infinity."""

import numpy as np
import pytest
from graph_gallery import char_loss
from PIL import Image, ImageSequence

import tinygrad_rnn as tr
from tinygrad_rnn import nn, viz
from tinygrad_rnn.viz.scene import style

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def loop(odd, step=tr.tanh, length=40, at=19):
    """A scalar loop whose input is 1, but for one step."""
    w, h, xs = tr.Tensor(0.5, True, name="w"), tr.Tensor(1.0, name="h"), np.ones(length)
    xs[at] = odd
    for x in tr.steps(xs):
        h = step((w * h + 1) * tr.Tensor(x)).named("h")
    return h


def played(player):
    frames = player.figure.scene.frames
    return [frame.positions[0] + 1 for frame in frames if frame.kind == "step"]


@pytest.mark.parametrize("length", [9, 40])
def test_every_share_is_listed_and_they_add_up(length):
    player = viz.animate(char_loss(nn.RNNCell, length))
    titles = [frame.title for frame in player.figure.scene.frames]
    for row in player.story.slides[-1].sections["Gradients"]:
        *shares, total = row.terms
        assert [share.caption for share in shares] == titles
        np.testing.assert_allclose(sum(share.array for share in shares), total.array, atol=1e-4)


def test_the_step_where_nan_enters_is_played_and_named():
    player = viz.animate(loop(np.nan))
    last = player.story.slides[-1]
    assert played(player) == [1, 2, 3, 20, 38, 39, 40]
    assert last.title == "Every gradient has NaN"
    assert last.remark.startswith("NaN enters the forward pass at") and "(t = 20)" in last.remark


def test_a_nan_in_the_targets_of_a_whole_sequence_is_found_too():
    outputs, _ = nn.RNN(2, 3, rng=0)(np.ones((40, 2)))
    targets = np.zeros((40, 3))
    targets[19, 1] = np.nan
    player = viz.animate(((outputs - targets) ** 2).sum())
    assert 20 in played(player) and "(t = 20)" in player.story.slides[-1].remark


def test_a_step_that_only_inherits_nan_is_not_blamed():
    remark = viz.animate(loop(np.nan), steps=[0, 39]).story.slides[-1].remark
    assert "in a step that is left out, and is first seen" in remark and "(t = 40)" in remark


def test_a_gradient_can_break_where_no_value_does():
    player = viz.animate(loop(0.0, tr.sqrt))
    assert 20 in played(player)
    assert player.story.slides[-1].remark.endswith("backward pass goes wrong at h₂₀ (t = 20).")


def test_a_mask_of_minus_infinity_is_no_fault():
    w = tr.Tensor([1.0, 2.0, 3.0], True, name="w")
    y = tr.exp((w + np.array([0, 0, -np.inf])).named("s")).sum()
    last = viz.animate(y).story.slides[-1]
    assert (last.title, last.boxes) == ("Every gradient is known", [])


def test_the_gif_raises_no_alarm_before_the_nan(tmp_path):
    player = viz.animate(loop(np.inf, tr.sin, length=3, at=2))
    alarm = list(bytes.fromhex(style.ALARM[1:]))
    with Image.open(player.save(tmp_path / "nan.gif")) as gif:
        frames = (np.asarray(frame.convert("RGB")) for frame in ImageSequence.Iterator(gif))
        areas = [np.count_nonzero((frame == alarm).all(-1)) for frame in frames]
    slides = player.story.slides
    forward = {0: set(), 1: set(), 2: set()}
    for area, slide in zip(areas[-len(slides) :], slides, strict=True):
        if slide.stage == "forward":
            forward[slide.boxes[0].column].add(area)
    assert max(forward[0] | forward[1]) < max(forward[2]) / 2 < areas[-1] / 2


def test_a_gradient_can_break_on_its_way_to_a_weight_alone():
    w, h = tr.Tensor(0.0, True, name="w"), tr.Tensor(1.0, name="h")
    for power in tr.steps([1.0, 0.5, 1.0]):
        h = (h + w**power).named("h")
    assert viz.animate(h).story.slides[-1].remark.endswith("goes wrong at h₂ (t = 2).")
