import numpy as np
import pytest
from lesson_runner import check_page, read_metrics

from tinygrad_rnn.demos import kit
from tinygrad_rnn.viz import plots

AWKWARD = '<sos> h[:,0] {a|b} \\ " </script> *x_y* $5 & $6 한국어'


def test_users_text_is_shown_as_typed_everywhere(browser, tmp_path):
    page = kit.Page(tmp_path, "Title", "Summary", ["tinygrad-rnn", AWKWARD])
    page.heading(AWKWARD)
    page.text("**Prose** about h_{t-1}: {}", AWKWARD)
    page.sample(AWKWARD, AWKWARD)
    page.table([AWKWARD, "n"], [[AWKWARD, 1234], [kit.mark(AWKWARD, False), 0.5]])
    page.scores("Scores", {AWKWARD: 0.5, "none": np.nan}, format=".0%")
    figure, ax = plots.figure()
    ax.set_title(AWKWARD)
    page.figure(figure, "plot", AWKWARD, png=True)
    page.save()
    assert check_page(browser, tmp_path).count(AWKWARD) == 10
    assert "<strong>Prose</strong> about h<sub>t−1</sub>" in page.blocks[1]
    assert {"plot.svg", "plot.png"} <= {path.name for path in tmp_path.iterdir()}


def test_names_in_code_get_no_subscript(tmp_path):
    page = kit.Page(tmp_path, "", "")
    page.text("`W_hh` and no_grad and W_hh")
    assert "<code>W_hh</code> and no_grad and W<sub>hh</sub>" in page.blocks[0]


def test_metrics_are_strict_json(tmp_path):
    page = kit.Page(tmp_path, "", "")
    page.record(a=np.float32("nan"), b={1: np.array([1.5, np.inf])}, c=(np.int64(2), np.True_))
    page.save()
    assert read_metrics(tmp_path) == {"a": None, "b": {"1": [1.5, None]}, "c": [2, True]}


def test_scores_are_recorded_as_they_are_shown(tmp_path):
    page = kit.Page(tmp_path, "", "")
    page.scores("Right", {"Ours": 0.75, "Rival": 0.5, "Chance": 0.25}, "accuracy", "rival")
    assert page.metrics == {"accuracy": 0.75, "rival": 0.5}
    assert "<b>75.0%</b>" in page.blocks[0] and "<b>25.0%</b>" in page.blocks[0]


def test_a_plot_is_added_once_it_is_drawn(tmp_path):
    page = kit.Page(tmp_path, "", "")
    with page.plot("pair", "Two panels.", columns=2) as (_, right):
        right.set_title("on the right")
    assert "on the right" in (tmp_path / "pair.svg").read_text("utf-8")
    assert "Two panels." in page.blocks[0]


def test_somebody_elses_page_is_not_overwritten(tmp_path):
    (tmp_path / "index.html").write_text("my home page", "utf-8")
    with pytest.raises(kit.UserError, match="--out"):
        kit.Page(tmp_path, "", "")
