"""Saving, showing and refusing pictures."""

import os
import re
import shutil
import signal
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from graph_gallery import GRAPHS, char_loss, recurrence
from PIL import Image

import tinygrad_rnn as tr
from tinygrad_rnn import nn, viz
from tinygrad_rnn.viz import text
from tinygrad_rnn.viz.layout import router
from tinygrad_rnn.viz.render import backend
from tinygrad_rnn.viz.scene import style

NAMES = ["<sos>", "h[:,0]", "{a|b}", "back\\slash\\N", 'a "quote"', "</script>", "한국어", "]"]
NAMES += ["&amp;", "my_state", "$x$", "<!-- -->"]


def texts(svg):
    root = ElementTree.fromstring(svg)
    return ["".join(each.itertext()) for each in root.iter("{http://www.w3.org/2000/svg}text")]


def python(code, **options):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)


def test_every_format_is_saved_quietly_with_no_graphviz_on_the_path(tmp_path):
    folder = tmp_path / "내 그림 new"
    code = f"""
import sys, tinygrad_rnn as tr
figure = tr.viz.draw(tr.Tensor(2.0, True, name="한") ** 2)
for ending in ("svg", "png", "PDF", "dot"):
    figure.save({str(folder)!a} + "/y." + ending)
assert "matplotlib" not in sys.modules
"""
    done = python(code, env=os.environ | {"PATH": ""})
    assert (done.returncode, done.stderr) == (0, "")
    assert "한" in texts((folder / "y.svg").read_bytes())
    assert (folder / "y.PDF").read_bytes().startswith(b"%PDF")
    assert (folder / "y.dot").read_text(encoding="utf-8").startswith("digraph")
    assert len(Image.open(folder / "y.png").getcolors(10**6)) > 20


def test_the_same_graph_gives_the_same_dot_in_another_process():
    names = ["gru", "seq2seq_additive", "transformer"]
    code = f"""
import sys; sys.path[:0] = {sys.path!a}
import graph_gallery, tinygrad_rnn as tr
print(ascii([tr.viz.draw(graph_gallery.GRAPHS[name]()).source for name in {names}]))
"""
    here = ascii([viz.draw(GRAPHS[name]()).source for name in names])
    assert python(code, env=os.environ | {"PYTHONHASHSEED": "7"}).stdout.strip() == here


@pytest.mark.parametrize("name", NAMES)
def test_names_tokens_and_titles_are_shown_as_typed(name):
    w, h = tr.Tensor(0.5, True, name=name), tr.Tensor(1.0)
    for x in tr.steps([1.0, 2.0]):
        h = (w * h + x).named("h")
    figure = viz.draw(h, inputs=[name, "\n"], title=name, mark={h: name})
    for svg in (figure.svg, backend.render(figure.source, "svg")):
        shown = [each.replace("\xa0", " ").strip() for each in texts(svg)]
        assert shown.count(name) == 3  # the title, the weight and the note
        assert f"x₁ = “{name}”" in shown and "x₂ = “\\n”" in shown


def test_norms_neither_overflow_nor_vanish():
    assert text.norm([3e200, 4e200]) == pytest.approx(5e200)
    assert text.norm([3e-200, 4e-200]) == pytest.approx(5e-200, abs=0)


def test_the_ramp_darkens_and_widens_by_equal_steps_for_equal_ratios():
    scale = style.Scale.covering([1e-4, 0.03, 1.0, 0.0, None, np.nan])
    norms = [1e-4, 1e-3, 1e-2, 1e-1, 1]
    swatches = (Image.new("RGB", (1, 1), scale.colour(norm)) for norm in [None, *norms])
    none, *greys = (swatch.convert("L").getpixel((0, 0)) for swatch in swatches)
    assert none > greys[0] and (np.diff(greys) < -25).all()
    assert np.ptp(np.diff([scale.width(norm) for norm in norms])) < 0.02


def test_a_marked_tensor_gets_its_own_box():
    loss = GRAPHS["rnn"]()
    product = tr.history(loss, "h")[1].inputs[0].inputs[0].inputs[1]
    (box,) = [box for box in viz.draw(loss, mark=product).scene.boxes if box.marked]
    assert box.tensor is product


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"view": "cell"}, ValueError, "'cells'"),
        ({"steps": 2}, TypeError, r"range\(4\)"),
        ({"steps": range(5, 9)}, ValueError, r"range\(0, 3\)"),
        ({"inputs": "ab"}, ValueError, "2 tokens for 3 steps"),
        ({"inputs": [list("abc")] * 2}, ValueError, "not of a batch"),
        ({"scale": 1.0}, TypeError, "two gradient norms"),
        ({"scale": ("1", "2")}, TypeError, "two gradient norms"),
        ({"scale": (-4, 0)}, ValueError, "not their logarithms"),
        ({"scale": (1, 0.1)}, ValueError, "low < high"),
        ({"scale": (1, np.inf)}, ValueError, "finite"),
        ({"scale": (np.nan, 1)}, ValueError, "finite"),
        ({"width": "900px"}, TypeError, "number of pixels"),
        ({"width": 6.5}, ValueError, "in pixels"),
        ({"mark": tr.Tensor(1.0)}, ValueError, "not computed from"),
    ],
)
def test_bad_arguments_are_explained(options, error, words):
    with pytest.raises(error, match=words):
        viz.draw(recurrence(), **options)


def test_other_mistakes_are_explained(tmp_path):
    with pytest.raises(TypeError, match="not a tuple"):
        viz.draw(nn.RNN(1, 1)(np.ones((2, 1))))
    with pytest.raises(ValueError, match="no time steps"):
        viz.draw(GRAPHS["scalar"](), steps=range(2))
    with pytest.raises(ValueError, match=r"\.png"):
        viz.draw(recurrence()).save(tmp_path / "y.jpg")


def test_too_large_a_view_is_refused_naming_one_that_fits(tmp_path):
    loss = char_loss(nn.LSTMCell, 400)
    with pytest.raises(ValueError, match=r'limit is 6,000. Use view="auto"'):
        viz.draw(loss, "ops")
    with pytest.raises(ValueError, match="Save it as SVG"):
        viz.draw(loss, "unrolled", range(80)).save(tmp_path / "y.png")
    assert not list(tmp_path.iterdir())


def test_a_tangle_is_refused_and_not_laid_out_for_ever(monkeypatch):
    hs = [tr.Tensor([1.0, 2.0], True)]
    for _ in tr.steps(range(40)):
        hs.append(tr.tanh(tr.concatenate(hs)).reshape(-1, 2).mean(0))
    with pytest.raises(ValueError, match="wires that pass over a step; the limit is 400"):
        viz.draw(hs[-1], "cells")
    monkeypatch.setattr(router, "MOST_VISITS", 100)
    with pytest.raises(ValueError, match="too tangled"):
        viz.draw(hs[4], "cells")


def test_very_many_weights_share_the_last_rail():
    weights, h = [tr.Tensor(0.01, True) for _ in range(50)], tr.Tensor(1.0)
    for _ in tr.steps(range(2)):
        h = h * tr.stack(weights).sum()
    rails = viz.draw(h, "cells").scene.rails
    assert len(rails) == 32
    assert sum(len(rail.box.members) for rail in rails) == 50


def test_korean_is_drawn_with_real_letters(tmp_path):
    """ㅡ is one level stroke and ㅣ one upright stroke, but two missing letters look alike."""
    if not shutil.which("fc-list") or not subprocess.check_output(["fc-list", ":lang=ko"]):
        pytest.skip("needs a Korean font, such as fonts-noto-cjk")
    shapes = []
    for letter in "ㅡㅣ":
        path = viz.draw(tr.Tensor(1.0), title=letter).save(tmp_path / "y.png")
        ink = np.asarray(Image.open(path).convert("L"))[:75] < 128
        shapes.append(ink.any(0).sum() / ink.any(1).sum())
    assert shapes[0] > 3 and shapes[1] < 1 / 3


def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    with pytest.raises(ImportError, match="apt install"):
        viz.draw(GRAPHS["scalar"]())


@pytest.mark.skipif(os.name != "posix", reason="sends a POSIX signal")
def test_ctrl_c_stops_a_long_layout():
    code = """
import random, signal
from tinygrad_rnn.viz.render import backend
signal.signal(signal.SIGINT, signal.default_int_handler)
random.seed(0)
edges = "".join(f"{random.randrange(999)} -> {random.randrange(999)};" for _ in range(4000))
print(flush=True)
backend.render("digraph {" + edges + "}", "json0", layout="dot")
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as process:
        process.stdout.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(1)
        process.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in process.communicate(timeout=20)[1]


def test_pictures_share_a_page_and_are_never_cropped(browser):
    small, wide = viz.draw(GRAPHS["rnn"](2)), viz.draw(char_loss(nn.LSTMCell, 6), "unrolled")
    assert not re.search(r"\sid=", small.svg)
    page = browser.new_page(viewport={"width": 900, "height": 700})
    page.set_content(small.html + small._repr_html_() + wide.html + wide._repr_html_())
    sizes = page.eval_on_selector_all("div", "all => all.map(d => [d.clientWidth, d.scrollWidth])")
    assert [scroll > client for client, scroll in sizes] == [False, False, True, True]
    assert page.evaluate("document.documentElement.scrollWidth") == 900
    assert page.eval_on_selector_all("img", "all => all.every(image => image.naturalWidth)")
    spilling = """boxes => boxes.filter(box => {
        const shape = box.querySelector("path, ellipse").getBBox();
        return [...box.querySelectorAll("text")].some(t => t.getBBox().width > shape.width);
    }).map(box => box.textContent)"""
    assert page.eval_on_selector_all("g.box", spilling) == []
    page.close()


def test_importing_changes_nothing_and_loads_no_more_than_it_needs():
    code = """
import os, signal, sys, warnings
import matplotlib, numpy as np
import tinygrad_rnn as tr
assert "networkx" not in sys.modules

def state():
    handler = signal.getsignal(signal.SIGINT)
    return dict(os.environ), list(warnings.filters), repr(matplotlib.rcParams), np.geterr(), handler

before = state()
assert all(getattr(tr.viz, name).__doc__ for name in tr.viz.__all__)
assert state() == before
tr.viz.draw(tr.nn.RNN(1, 1)(np.ones((3, 1)))[0])
assert not {"pandas", "scipy"} & sys.modules.keys()  # networkx can load them, which is slow
"""
    subprocess.run([sys.executable, "-c", code], check=True)
