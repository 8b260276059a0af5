"""Figures for a book or a column: the options of `draw`, and what "auto" chooses."""

import re
from itertools import pairwise

import numpy as np
import paper_cells
import pytest
from graph_gallery import GRAPHS, char_loss, data

import tinygrad_rnn as tr
from tinygrad_rnn import nn, viz
from tinygrad_rnn.viz.scene.lines import _wrapped

VIEWS = ["auto", "ops", "unrolled", "cells", "folded"]


def words(figure):
    return re.sub(r"<[^>]*>", "", figure.svg)


def chain(w, steps):
    w, h = tr.Tensor(w, True, name="w"), tr.Tensor(1.0, True)
    for _ in tr.steps(range(steps)):
        h = (w * h + 1).named("h")
    return h


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("name", ["lstm", "exploding", "mlp", "no_gradient"])
def test_without_numbers_nothing_tells_of_values_or_gradients(name, view):
    figure = viz.draw(GRAPHS[name](), view, numbers=False)
    assert not re.search(r"∇|gradient|norm|\d×\d|\(\d,\)|NaN|∞|e\d\d", words(figure))
    assert len(set(re.findall(r'class=wire color="(\S+)"', figure.source))) == 1
    assert bool(figure.scene.rails) == (name in ("lstm", "exploding"))


@pytest.mark.parametrize("view", VIEWS)
def test_without_rails_the_numbers_stay(view):
    figure = viz.draw(GRAPHS["lstm"](), view, rails=False)
    assert not figure.scene.rails and "●" not in words(figure)
    assert figure.scene.legend and "‖∇‖" in words(figure)


@pytest.mark.parametrize("width", [None, 900])
@pytest.mark.parametrize("make", [paper_cells.lstm, lambda steps: char_loss(nn.LSTMCell, steps)])
def test_the_books_lstm_is_a_landscape_with_a_straight_additive_path(make, width):
    scene = viz.draw(make(3), "folded", numbers=False, rails=False, width=width).scene
    assert scene.height < scene.width <= (width or np.inf) / 1.1
    start, state = (next(box for box in scene.boxes if box.name == name) for name in ("C₀", "Cₜ"))
    lane = sorted((box for box in scene.boxes if box.y == state.y), key=lambda box: box.x)
    assert [box.lines[0].text[:2] for box in lane] == ["C₀", "⊙", "⊕", "Cₜ"]
    straight = {(w.source, w.target) for w in scene.wires if {y for _, y in w.curve} == {start.y}}
    assert straight == set(pairwise(lane))


@pytest.mark.parametrize("cell", paper_cells.CELLS)
def test_a_books_cell_is_wider_than_tall(cell):
    scene = viz.draw(cell(3), "folded", numbers=False, rails=False).scene
    assert scene.width > scene.height


@pytest.mark.parametrize("ends", [(0.003, 0.7), (0.2, 0.3), (1e-30, 5), np.array([0.01, 100])])
def test_a_given_scale_has_a_true_legend(ends):
    scale = viz.draw(chain(0.5, 3), scale=ends).scene.scale
    assert [scale.fraction(x) for x in (ends[0] / 9, *ends, ends[1] * 9)] == [0, 0, 1, 1]
    _, *samples = scale.samples()
    assert (samples[0][0][0], samples[-1][0][0]) == ("≤", "≥")
    for label, norm in samples:
        assert float(label.lstrip("≤≥").replace("−", "-")) == pytest.approx(norm, rel=1e-9, abs=0)


def test_a_norm_has_one_colour_in_all_pictures_with_one_scale():
    short, long = (viz.draw(chain(0.1, steps), scale=(0.005, 2)) for steps in (2, 6))
    assert short.scene.scale.colour(0.1) == long.scene.scale.colour(0.1)
    assert ["past an end" in words(figure) for figure in (short, long)] == [False, True]


@pytest.mark.parametrize(
    ("view", "steps"), [("unrolled", None), ("unrolled", [0, 3]), ("folded", None)]
)
def test_rounding_noise_does_not_stretch_the_scale(view, steps):
    scene = viz.draw(paper_cells.slstm(4), view, steps).scene
    assert min(wire.norm for wire in scene.wires if wire.norm) < 1e-14
    assert scene.scale.low > 1e-8 and scene.scale.samples()[1][0].startswith("≤")


@pytest.mark.parametrize("view", VIEWS)
def test_a_vanishing_gradient_is_seen_to_vanish(view):
    assert viz.draw(chain(0.25, 30), view).scene.scale.low < 1e-17


def test_a_formula_never_breaks_at_a_sign_that_binds_tighter_than_plus():
    assert _wrapped("= alpha + beta ⊙ gamma / (delta ⊙ epsilon) − zeta·eta", 20) == [
        "= alpha",
        "+ beta ⊙ gamma / (delta ⊙ epsilon)",
        "− zeta·eta",
    ]


def test_a_box_of_several_states_shows_each_shape():
    (frame, _) = viz.draw(GRAPHS["fast_weights"](), "cells").scene.frames
    (cell,) = [box for box in frame.boxes if box.kind == "state"]
    assert {"(6,)", "6×6"} <= {word for line in cell.lines for word in line.text.split()}


@pytest.mark.parametrize(("steps", "width"), [(2, 900), (4, 900), (4, None), (30, None)])
@pytest.mark.parametrize("cell", paper_cells.CELLS)
def test_auto_shows_equations(cell, steps, width):
    scene = viz.draw(cell(steps), width=width).scene
    assert all(box.formula for box in scene.boxes if box.kind == "state" and box.column is not None)
    assert scene.width * 1.1 <= (width or 2560)


def test_a_wider_column_shows_more_steps():
    scenes = [viz.draw(GRAPHS["rnn"](8), width=width).scene for width in (400, 700, 1200, 2400)]
    counts = [sum(frame.kind == "step" for frame in scene.frames) for scene in scenes]
    assert counts == sorted(set(counts)) and counts[-1] == 8


def test_a_marked_step_is_kept_in_a_narrow_picture():
    loss = paper_cells.lstm(4)
    scene = viz.draw(loss, mark=tr.history(loss, "h")[2], width=1000).scene
    assert [frame.title for frame in scene.frames if frame.kind == "step"] == ["t = 3"]


def test_a_recursion_is_a_tree_over_the_rails_of_its_weights():
    U, V = nn.Parameter(data(4, 4)), nn.Parameter(data(4, 4, seed=1))

    def encode(depth):
        if not depth:
            return tr.Tensor(data(4), True)
        return tr.tanh(encode(depth - 1) @ U + encode(depth - 1) @ V)

    loss = encode(2).sum()
    scene = viz.draw(loss).scene
    assert [rail.box.name for rail in scene.rails] == ["U", "V"]
    assert np.allclose(scene.rails[0].taps[0].share, tr.grad(loss, [U])[0].data)
    assert len(scene.wires) == len(scene.boxes) - 1
    for box in scene.boxes:
        xs = [wire.source.x for wire in scene.wires if wire.target is box]
        assert len(xs) < 2 or min(xs) < box.x < max(xs)
    assert all(wire.target.y < wire.source.y for wire in scene.wires)


SMALLEST_TEXT = """async column => {
    const shown = column.querySelector("img, svg"), image = column.querySelector("img");
    let svg = shown;
    if (image) {
        await image.decode();
        const source = await (await fetch(image.src)).text();
        svg = new DOMParser().parseFromString(source, "image/svg+xml").documentElement;
    }
    const zoom = shown.getBoundingClientRect().width / svg.viewBox.baseVal.width;
    const sizes = [...svg.querySelectorAll("[font-size]")].map(t => t.getAttribute("font-size"));
    return [zoom * Math.min(...sizes), column.scrollWidth > column.clientWidth];
}"""


def test_no_text_in_a_notebook_is_under_11_px_and_auto_is_never_cut_off(browser):
    page = browser.new_page(viewport={"width": 900, "height": 700})

    def measure(html):
        page.set_content(f'<body style="margin:0">{html}')
        return page.eval_on_selector("div", SMALLEST_TEXT)

    graphs = {name: make() for name, make in GRAPHS.items()}
    graphs |= {cell: cell(3) for cell in paper_cells.CELLS}
    for name, y in graphs.items():
        size, scrolls = measure(viz.draw(y, title="A long heading " * 13)._repr_html_())
        assert size >= 11 and not scrolls, name
    wide = viz.draw(GRAPHS["lstm"](4), "unrolled")
    for html in (wide.html, wide._repr_html_()):
        size, scrolls = measure(html)
        assert 11 <= size < 11.1 and scrolls
    page.close()
