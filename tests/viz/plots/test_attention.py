from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tinygrad_rnn import models, nn, viz

ODD = ["<sos>", "$5", "$x^$", "</script>", '"\\', "한국어"]


def weights():
    model = models.TransformerEncoder(6, 8, 2, 3, rng=0)
    model(np.arange(6))
    return model.weights


def texts(plot, tmp_path):
    return set(ElementTree.parse(plot.save(tmp_path / "plot.svg")).getroot().itertext())


def test_a_map_for_every_layer_and_head_on_one_scale(tmp_path):
    plot = viz.attention_map(weights(), ODD)
    images = plot.axes[0].images
    assert_allclose([image.get_array() for image in images], weights().reshape(6, 6, 6))
    assert {image.get_clim() for image in images} == {(0, weights().max())}
    assert {*ODD, "layer 2", "head 1"} <= texts(plot, tmp_path)


def test_a_map_takes_what_a_layer_returns(tmp_path):
    _, found = nn.MultiHeadAttention(4, 1, rng=0)(np.ones((1, 2, 4)), np.ones((1, 4, 4)))
    assert {"a", "z", "0.25"} <= texts(viz.attention_map(found, "ab", "wxyz"), tmp_path)


def test_lines_are_as_strong_as_their_weights(tmp_path):
    plot = viz.attention_lines(weights()[0], ODD, focus=3)
    for ax, head in zip(plot.axes, weights()[0], strict=True):
        (lines,) = ax.collections
        assert [segment[0, 1] for segment in lines.get_segments()] == [3] * 6
        assert_allclose(np.argsort(lines.get_linewidths()), np.argsort(head[3]))
    assert set(ODD) <= texts(plot, tmp_path)


def test_shaded_text_in_a_browser(browser, tmp_path):
    shaded = viz.shaded_text([ODD[:3], ODD[3:]], [[0, -0.2, 0.8], [0.5, 0.5, np.nan]], [0.8, 0.2])
    page = browser.new_page()
    page.goto(shaded.save(tmp_path / "글.html").as_uri())
    words = page.locator("span[title]")
    assert words.all_inner_texts() == ODD
    colours = words.evaluate_all("all => all.map(e => getComputedStyle(e).backgroundColor)")
    page.close()
    assert [float(c[:-1].split()[-1]) for c in colours] == [0, 0.2, 0.8, 0.25, 0.25, 0]
    assert colours[1].split()[0] != colours[2].split()[0]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: viz.attention_map(np.eye(3), "ab"), "2 tokens for 3 queries"),
        (lambda: viz.attention_map(np.ones((2,) * 5)), "pick one example"),
        (lambda: viz.attention_map(np.ones((64, 8, 2, 2))), "limit is 400"),
        (lambda: viz.attention_map(None), "layer.weights"),
        (lambda: viz.attention_lines(np.eye(200)), "use attention_map"),
        (lambda: viz.shaded_text("ab", [1]), "2 tokens for 1 weights"),
        (lambda: viz.shaded_text("a", [1]).save("a.png"), "a.html"),
    ],
)
def test_mistakes_are_explained(call, words):
    with pytest.raises(ValueError, match=words):
        call()
