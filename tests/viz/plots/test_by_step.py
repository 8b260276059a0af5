from xml.etree import ElementTree

import numpy as np
import pytest
from graph_gallery import GRAPHS, data

import tinygrad_rnn as tr
from tinygrad_rnn import nn, viz
from tinygrad_rnn.core.walk import ancestors


def powers(w, steps=4):
    w, h = tr.Tensor(w, True), tr.Tensor(1.0)
    for _ in tr.steps(range(steps)):
        h = (w * h).named("h")
    return h


def curves(plot):
    (ax,) = plot.axes
    labels = [label.get_text() for label in ax.get_legend().get_texts()]
    return dict(zip(labels, (line.get_xydata() for line in ax.lines), strict=True))


def maps(plot):
    return {ax.get_ylabel(): ax.images[0] for ax in plot.axes if ax.images}


def texts(path):
    return {element.text for element in ElementTree.parse(path).iterfind(".//{*}text")}


def test_gradient_flow_has_a_line_for_each_model_on_a_log_scale():
    small = powers(0.5)
    plot = viz.gradient_flow({"small": small, "large": powers(2.0), "measured": [3, 4]})
    assert {label: curve.tolist() for label, curve in curves(plot).items()} == {
        "small": [[1, 0.125], [2, 0.25], [3, 0.5], [4, 1]],
        "large": [[1, 8], [2, 4], [3, 2], [4, 1]],
        "measured": [[1, 3], [2, 4]],
    }
    (ax,) = plot.axes
    assert ax.get_yscale() == "log"
    assert len({line.get_linestyle() for line in ax.lines}) == 3  # for greyscale
    assert all(node.grad is None for node in ancestors(small))


def test_each_direction_gets_a_line_by_position():
    hs, _ = nn.RNN(3, 4, bidirectional=True, rng=0)(data(5, 3))
    lines = curves(viz.gradient_flow(hs[2].sum()))
    steps = {"backward" in label: sorted(curve[:, 0]) for label, curve in lines.items()}
    reached = {k: [t for t, g in c if g > 0] for k, c in zip(steps, lines.values(), strict=True)}
    assert {k: sorted(at) for k, at in reached.items()} == {False: [1, 2, 3], True: [3, 4, 5]}


def test_zeros_and_overflows_are_marked_and_do_not_hide_each_other(tmp_path):
    plot = viz.gradient_flow({"a": [0, 0, 1], "b": [0, 1, np.inf]})
    a, b, overflow = (marks.get_offsets() for marks in plot.axes[0].collections)
    assert [marks[:, 0].tolist() for marks in (a, b, overflow)] == [[1, 2], [1], [3]]
    assert a[0, 1] < b[0, 1] < 0.2 < 0.8 < overflow[0, 1]
    assert any("▼ exactly 0, ✖ NaN" in text for text in texts(plot.save(tmp_path / "flow.svg")))


def test_gates_shows_what_the_cell_computed_for_the_chosen_example():
    hs, _ = nn.LSTM(3, 4, rng=0)(data(2, 5, 3))
    images = maps(viz.gates(hs, example=1))
    assert list(images) == ["f", "i", "C̃", "o", "C", "h"]
    f, C = (np.array([node.data[1] for node in tr.history(hs, name)]) for name in "fC")
    np.testing.assert_array_equal(images["f"].get_array(), f.T)
    np.testing.assert_array_equal(images["C"].get_array(), C.T)
    assert images["f"].get_clim() == (0, 1)
    assert images["C"].get_clim() == (-np.abs(C).max(), np.abs(C).max())


def test_gates_finds_the_names_of_an_invented_cell():
    assert list(maps(viz.gates(GRAPHS["highway"]()))) == ["f", "r", "c", "h"]


def test_text_is_shown_as_typed_and_a_plot_always_gives_the_same_file(tmp_path):
    tokens = ["$a$", "<sos>", "\\", "한글", " "]
    hs, _ = nn.GRU(3, 4, rng=0)(data(5, 3))
    first, again = (viz.gates(hs, tokens, "z").save(tmp_path / f"{n}.svg") for n in "ab")
    assert {*tokens[:4], "␣"} <= texts(first)
    assert first.read_bytes() == again.read_bytes()
    flow = viz.gradient_flow({"_$x$": powers(0.5)}).save(tmp_path / "flow.svg")
    assert "_$x$" in texts(flow)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda hs: viz.gradient_flow({}), ValueError, "nothing to plot"),
        (lambda hs: viz.gradient_flow(0.5), TypeError, r"Leave out \.item\(\)"),
        (lambda hs: viz.gradient_flow({"RNN": 0.5}), TypeError, "'RNN' is neither"),
        (lambda hs: viz.gradient_flow(hs, "C"), ValueError, "'C'"),
        (lambda hs: viz.gates((hs, None)), TypeError, "pass the outputs"),
        (lambda hs: viz.gates(hs, "ab"), ValueError, "2 tokens for 5 steps"),
        (lambda hs: viz.gates(hs, example=2), IndexError, "no example 2 in a batch of 2"),
    ],
)
def test_mistakes_name_their_cause(call, error, message):
    with pytest.raises(error, match=message):
        call(nn.GRU(3, 4, rng=0)(data(2, 5, 3))[0])
