"""Pictures come out in the textbook's arrangement, and nothing in them collides."""

import re
from collections import defaultdict
from itertools import combinations, pairwise

import numpy as np
import pytest
from graph_gallery import GRAPHS, CharModel, char_loss, data, ids, weight
from hypothesis import given
from hypothesis import strategies as st

import tinygrad_rnn as tr
from tinygrad_rnn import models, nn, viz
from tinygrad_rnn.core.walk import ancestors
from tinygrad_rnn.viz.text import plain


def draw(name, view="auto", **options):
    return viz.draw(GRAPHS[name](), view, **options).scene


def named(scene, phase=None):
    if phase is None:
        return {box.name: box for box in scene.boxes}
    return {box.name: box for frame in scene.frames if frame.phase == phase for box in frame.boxes}


def overlaps(box, xs, ys, slack):
    across = min(xs) < box.x + box.width / 2 - slack and box.x - box.width / 2 + slack < max(xs)
    return (
        across
        and min(ys) < box.y + box.height / 2 - slack
        and box.y - box.height / 2 + slack < max(ys)
    )


def assert_tidy(scene):
    everything = [*scene.boxes, *(rail.box for rail in scene.rails)]
    for a, b in combinations(everything, 2):
        xs, ys = (b.x - b.width / 2, b.x + b.width / 2), (b.y - b.height / 2, b.y + b.height / 2)
        assert not overlaps(a, xs, ys, 0), (a.lines, b.lines)
    for box in everything:
        assert box.width / 2 <= box.x <= scene.width - box.width / 2
        assert box.height / 2 <= box.y <= scene.height - box.height / 2
    for wire in scene.wires:
        for box, (x, y) in ((wire.source, wire.curve[0]), (wire.target, wire.tip)):
            assert overlaps(box, [x], [y], -3), (wire.source.lines, wire.target.lines)
        for (x0, y0), (x1, y1) in pairwise(wire.curve[::3]):
            for box in everything if x0 == x1 or y0 == y1 else ():
                assert not overlaps(box, (x0, x1), (y0, y1), 3), (wire.source.lines, box.lines)
    spots = defaultdict(set)
    for frame in scene.frames:
        for box in frame.boxes if frame.kind == "step" else ():
            spots[box.role].add((box.x - frame.left, box.y, box.width, box.height))
    assert all(len(alike) == 1 for alike in spots.values())


@pytest.mark.parametrize("name", GRAPHS)
def test_every_view_of_every_graph_is_tidy(name):
    y = GRAPHS[name]()
    steps = range(2) if name in ("long_lstm", "deep_bidirectional_lstm") else None
    for view in ("unrolled", "cells", "folded"):
        assert_tidy(viz.draw(y, view, steps).scene)


@pytest.mark.parametrize("name", ["rnn", "lstm", "gru", "ragged", "bidirectional", "multi_head"])
def test_the_ops_view_is_tidy(name):
    assert_tidy(draw(name, "ops"))


def test_a_wire_that_swings_wide_pushes_nothing_out_of_a_saved_picture():
    figure = viz.draw(GRAPHS["transformer"](), "ops")
    assert all(0 <= x <= figure.scene.width for wire in figure.scene.wires for x, _ in wire.curve)
    assert abs(float(re.search(r"translate\((\S+)", figure.svg)[1])) < 1


@st.composite
def random_loops(draw):
    """A cell of random ops on one to three states, run for a few steps."""
    pick = st.integers(0, 99)
    ops = draw(st.lists(st.tuples(st.sampled_from("+*wt"), pick, pick, st.booleans()), max_size=9))
    states = [tr.Tensor(data(4, seed=i)) for i in range(draw(st.integers(1, 3)))]
    results, head = [draw(pick) for _ in states], draw(st.booleans())
    W, loss = [weight(f"W_{i}", 4, 4) for i in range(len(ops) + 1)], 0
    for x in tr.steps(data(draw(st.integers(1, 5)), 4)):
        values = [x @ W[-1], *states]
        for i, (op, a, b, has_name) in enumerate(ops):
            a, b = values[a % len(values)], values[b % len(values)]
            new = {"+": a + b, "*": a * b, "w": a @ W[i], "t": tr.tanh(a)}[op]
            values.append(new.named("abcdefgij"[i]) if has_name else new)
        states = [tr.tanh(values[-1 - i] + values[k % len(values)]) for i, k in enumerate(results)]
        loss = loss + (states[0] ** 2).sum() if head else sum(states).sum()
    return loss + (x @ W[-1]).sum()


@given(random_loops(), st.sampled_from(["auto", "ops", "cells", "folded"]))
def test_any_cell_is_drawn_tidily(loss, view):
    assert_tidy(viz.draw(loss, view).scene)


@given(random_loops(), st.sampled_from([450, 900]), st.booleans())
def test_any_cell_is_drawn_tidily_in_a_narrow_column(loss, width, numbers):
    assert_tidy(viz.draw(loss, width=width, numbers=numbers).scene)


def test_an_lstm_reads_as_its_equations():
    scene = draw("lstm")
    box = named(scene)
    assert plain(box["f₂"].formula) == "σ([h₁, x₂]·W_f + b_f)"
    assert box["C₂"].formula == "f₂ ⊙ C₁ + i₂ ⊙ C̃₂"
    assert box["h₂"].formula == "o₂ ⊙ tanh(C₂)"
    assert box["L"].formula == "L₁ + L₂"
    assert len({box[gate].x for gate in ("f₂", "i₂", "C̃₂", "o₂")}) == 1
    heights = [box[name].y for name in ("L", "L₁", "y₁", "C₁", "h₁", "x₁")]
    assert heights == sorted(heights)
    for state in "hC":
        lane = [box[state + t] for t in "₀₁₂"]
        assert len({each.y for each in lane}) == 1
        assert lane[0].x < lane[1].x < lane[2].x
    assert len(scene.rails) == 11


def test_the_ops_view_has_every_op_of_a_cell():
    cell = nn.LSTMCell(3, 4, rng=0)
    h = tr.unroll(cell, data(2, 3))[1].h
    drawn = [box.tensor for box in viz.draw(h, "ops").scene.boxes]
    ops = [node for node in ancestors(h) if node.op]
    assert {id(node) for node in ops} <= {id(node) for node in drawn}


def test_the_folded_view_loops_back():
    scene = draw("rnn", "folded")
    (loop,) = [wire for wire in scene.wires if wire.source is wire.target]
    assert plain(loop.source.formula) == "tanh(xₜ·W_xh + hₜ₋₁·W_hh + b)"
    assert len(scene.frames) == 1


def test_a_plain_loop_is_drawn_by_step():
    box = named(draw("plain_loop"))
    assert plain(box["h₃"].formula) == "tanh(x₃·W_xh + h₂·W_hh)"
    assert box["L"].formula == "L₁ + L₂ + L₃ + L₄"
    assert box["L₃"].column == box["x₃"].column == 2


def test_an_array_that_several_gates_read_is_one_box():
    scene = draw("plain_gates")
    assert [box.name for box in scene.boxes if box.kind == "input"] == ["x₁", "x₂"]
    assert sorted(box.name for box in scene.boxes if box.name.endswith("₀")) == ["c₀", "h₀"]
    box = named(scene)
    assert plain(box["o₂"].formula) == "σ(x₂·W_o + h₁·U_o)"
    assert len({box[gate].x for gate in ("f₂", "i₂", "g₂", "o₂")}) == 1


def test_a_learned_initial_state_starts_its_lane_and_the_last_step_is_like_the_rest():
    scene = draw("tape", "unrolled")
    box = named(scene)
    assert box["M₀"].y == box["M₁"].y == box["M₂"].y and box["M₀"].gradient is not None
    assert box["h₃"].formula.startswith("tanh(")


@pytest.mark.parametrize("name", ["tape", "mogrifier", "fast_weights", "peephole_layer_norm"])
def test_the_cells_view_has_one_box_for_any_cell(name):
    for frame in draw(name, "cells").frames:
        assert [box.kind for box in frame.boxes] == ["input", "state", "output", "loss"]


@pytest.mark.parametrize("marked", [tr.steps, iter])
def test_a_loop_within_a_step_is_one_box(marked):
    scene = viz.draw(GRAPHS["nested"](marked)).scene
    inner = [[box for box in frame.boxes if box.kind == "module"] for frame in scene.frames]
    assert [box.lines[1].text for (box,) in inner] == ["5 steps"] * 3


def test_an_output_that_is_fed_back_starts_apart_from_the_cells_state():
    box = named(draw("own_outputs", "cells"))
    assert box["y₀"].y == box["y₁"].y < box["h₀"].y == box["h₁"].y


def test_many_separate_sequences_show_the_first_and_the_last():
    scene = draw("sentence_by_sentence")
    assert [frame.title for frame in scene.frames][1:4] == ["t = 2", "+ 3 more", "t = 1"]
    assert scene.notes[0].startswith("8 of 12 steps are left out")
    assert_tidy(scene)


def test_tokens_label_a_module_that_reads_its_input_unseen():
    scene = draw("one_to_many", inputs=["photo", *"abcd"])
    assert "“photo”" in [line.text for line in named(scene)["image₁"].lines]


def test_attention_reads_one_gathered_sequence():
    scene = draw("seq2seq_dot")
    (memory,) = [box for box in scene.boxes if box.formula == "[h₁, h₂, h₃, h₄]"]
    readers = {wire.target.name for wire in scene.wires if wire.source is memory}
    assert readers == {name + t for name in ("scores", "context") for t in "₁₂₃"}


def test_an_mlp_is_a_row_of_layers_between_their_weights():
    box = named(draw("mlp"))
    assert box["x"].y == box["h₁"].y == box["y"].y == box["L"].y
    assert box["W\x0efirst\x0f"].y < box["h₁"].y < box["b\x0efirst\x0f"].y
    assert box["W\x0efirst\x0f"].x == pytest.approx(box["h₁"].x) == box["b\x0efirst\x0f"].x


def test_a_gradients_own_graph_names_what_it_cannot_repeat():
    box = named(draw("gradient_graph"))
    assert (box["v₁"].formula, box["dy/dx"].formula) == ("1 − y·y", "v₂ + v₃")


@pytest.mark.parametrize("name", ["stacked", "plain_stack"])
def test_layers_stand_on_each_other(name):
    box = named(draw(name, "cells"))
    assert box["x₂"].y > box["h₂⁽¹⁾"].y > box["h₂⁽²⁾"].y > box["y₂"].y
    assert box["h₂⁽¹⁾"].column == box["h₂⁽²⁾"].column == 1


@pytest.mark.parametrize(
    "name", ["bidirectional", "many_to_one_both_ways", "plain_both_ways", "reversed_by_slicing"]
)
def test_two_directions_share_their_columns(name):
    scene = draw(name)
    box, wires = named(scene), {(w.source.name, w.target.name) for w in scene.wires}
    assert len(scene.frames) == 4
    assert {("h₂ᶠ", "h₃ᶠ"), ("h₃ᵇ", "h₂ᵇ"), ("x₂", "h₂ᶠ"), ("x₂", "h₂ᵇ")} <= wires
    assert box["h₀ᶠ"].x < box["h₁ᶠ"].x < box["h₄ᵇ"].x < box["h₅ᵇ"].x


def test_many_to_one_reads_from_over_the_last_step():
    box = named(draw("many_to_one", targets=["good"]))
    assert box["y"].x == box["h₅"].x
    assert box["L"].y < box["y"].y < box["h₅"].y
    assert box["L"].lines[0].text == "target “good”"


def test_one_to_many_takes_the_image_where_later_steps_take_words():
    scene = draw("one_to_many")
    image, word = named(scene)["image₁"], named(scene)["x₂"]
    assert image.x - scene.frames[0].left == word.x - scene.frames[1].left


def test_a_decoder_follows_its_encoder_lane_by_lane():
    scene = draw("encoder_decoder", inputs=[list("abc"), list("xyz")])
    assert scene.headings == ["encoder", "decoder"]
    for layer in ("⁽¹⁾", "⁽²⁾"):
        last, first = named(scene, 0)["h₃" + layer], named(scene, 1)["h′₁" + layer]
        assert last.y == first.y and last.x < first.x
    assert named(scene, 1)["x′₂"].lines[0].text == "x′₂ = “y”"


def test_a_transformer_collapses_by_module():
    scene = draw("transformer")
    encoder, decoder = ([box.lines[0].text for box in frame.boxes] for frame in scene.frames)
    attend, feed = ["MultiHeadAttention", "+", "LayerNorm"], ["FeedForward", "+", "LayerNorm"]
    assert (encoder, decoder) == (attend + feed, attend + attend + feed)
    assert len({box.x for box in scene.frames[1].boxes}) == 1


def test_a_deep_transformer_opens_only_its_first_block():
    logits = models.TransformerDecoder(5, 8, 2, 4, rng=0)(ids(1, 4))[0]
    scene = viz.draw(logits).scene
    titles = [box.lines[0].text for box in scene.boxes]
    assert (titles.count("MultiHeadAttention"), titles.count("TransformerBlock")) == (1, 3)
    assert_tidy(scene)


def test_transformer_xl_cuts_each_layer_between_segments():
    cuts = [wire for wire in draw("transformer_xl").wires if wire.cut]
    assert sorted((w.source.column, w.target.column) for w in cuts) == [(0, 1)] * 2 + [(1, 2)] * 2
    assert all(wire.norm is None and wire.source.y > wire.target.y for wire in cuts)


def test_a_fused_loop_is_one_box():
    pytest.importorskip("numba")
    ys, _ = tr.unroll(tr.fuse(nn.RNNCell(3, 4, rng=0)), data(2, 9, 3))
    for view in ("auto", "ops", "cells"):
        scene = viz.draw(ys.sum(), view).scene
        assert [box.kind for box in scene.boxes] == ["input", "module", "loss"]
        assert "fused loop" in scene.boxes[1].lines[0].text


@pytest.mark.parametrize(
    ("cell", "steps", "view"),
    [(nn.RNNCell, 8, "unrolled"), (nn.LSTMCell, 4, "unrolled"), (nn.LSTMCell, 5, "cells")],
)
def test_auto_picks_a_view_that_fits(cell, steps, view):
    assert viz.draw(char_loss(cell, steps)).scene.view.name == view


def test_a_long_lstm_is_bounded_and_says_what_it_left_out():
    figure = viz.draw(char_loss(nn.LSTMCell, 200))
    assert_tidy(figure.scene)
    assert figure.scene.width < 1700
    assert "192 of 200 steps are left out" in figure.source
    assert {"h₁, C₁", "h₂₀₀, C₂₀₀"} <= set(named(figure.scene))


@pytest.mark.parametrize(
    ("steps", "titles"),
    [
        (range(2), ["1", "2", "3 … 6"]),
        (range(4, 10**12), ["1 … 4", "5", "6"]),
        (slice(-1, None), ["1 … 5", "6"]),
        ([0, -1], ["1", "2 … 5", "6"]),
        (np.array([2]), ["1 … 2", "3", "4 … 6"]),
    ],
)
def test_steps_picks_what_is_shown(steps, titles):
    loss = nn.cross_entropy(CharModel(nn.LSTMCell, bidirectional=True)(ids(6)), ids(6))
    scene = viz.draw(loss, "cells", steps).scene
    assert [frame.title.removeprefix("t = ") for frame in scene.frames] == titles
    assert_tidy(scene)


@pytest.mark.parametrize(
    ("name", "steps"), [("tape", [-1]), ("gap_filler", [-1]), ("seq2seq_plain", [3])]
)
def test_steps_that_lack_a_state_can_be_shown_alone(name, steps):
    assert_tidy(draw(name, "unrolled", steps=steps))


def test_a_very_long_chain_is_drawn_without_recursion():
    y = x = tr.Tensor(0.0, True, name="x")
    for _ in range(100_000):
        y = y + 1
    scene = viz.draw(y).scene
    assert len(scene.boxes) < 20 and "left out" in scene.notes[0]
    assert scene.boxes[0].tensor is x and scene.boxes[0].gradient == 1
    with pytest.raises(ValueError, match='view="auto"'):
        viz.draw(y, "ops")
