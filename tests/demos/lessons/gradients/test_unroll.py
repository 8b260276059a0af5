"""The main job."""

from xml.etree import ElementTree

import numpy as np
import pytest
from lesson_runner import check_page, lesson_error, read_metrics, run_lesson
from PIL import Image

SMALL = ("--updates", 3, "--hidden", 4)


def picture_text(out):
    return "".join(ElementTree.parse(out / "unrolled.svg").getroot().itertext())


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    out = tmp_path_factory.mktemp("unroll")
    run_lesson("unroll", out, "--updates", 60)
    return out


def test_it_trains_and_draws_hello_with_a_gradient_that_is_right(out):
    metrics = read_metrics(out)
    training = metrics["training"]["model"]
    assert training["last_loss"] < training["first_loss"] - 1
    assert len(metrics["step_losses"]) == 4
    assert metrics["loss"] == pytest.approx(sum(metrics["step_losses"]))
    assert 0 < metrics["finite_difference_error"] < 1e-6

    shown = picture_text(out)
    for label in ("x₁ = “h”", "x₄ = “l”", "target “o”", "L = L₁ + L₂ + L₃ + L₄"):
        assert label in shown
    assert f"{metrics['loss']:.4g}" in shown
    with Image.open(out / "unrolled.png") as png:
        assert png.width > 1000


def test_it_teaches_sharing_and_the_two_gradients(out):
    metrics = read_metrics(out)
    assert metrics["shares_error"] < 1e-12
    assert np.sign(metrics["share_norms"]["W_hh"]).tolist() == [0, 1, 1, 1]  # h₀ is zero
    assert len(set(metrics["parameters_by_steps"].values())) == 1
    assert np.sign(metrics["state_gradients"]["later"]).tolist() == [1, 1, 1, 0]
    assert min(metrics["state_gradients"]["own"]) > 0


def test_the_page_is_whole_and_its_player_works(browser, out):
    assert "Two gradients meet at each state" in check_page(browser, out)
    with browser.new_page() as page:
        page.goto((out / "index.html").as_uri())
        player = page.locator("iframe").content_frame
        player.get_by_role("button", name="Result").click()
        assert player.locator("h2").inner_text() == "Every gradient is known"


def test_a_users_own_file_text_and_cell_give_the_same_numbers_for_the_same_seed(tmp_path):
    (book := tmp_path / "책.txt").write_text("안녕하세요, 세계. " * 50, encoding="cp949")
    arguments = ("--cell", "gru", "--data", book, "--text", "안<b>{0}", "--steps", 2, *SMALL)
    first, again, other = (
        run_lesson("unroll", tmp_path / "out", *arguments, "--seed", seed) for seed in (1, 1, 2)
    )
    assert (first["text"], first["steps"]) == ("안<b", 2)
    assert first["finite_difference_error"] < 1e-6
    assert first["share_norms"] == again["share_norms"] != other["share_norms"]
    assert "x₂ = “<”" in picture_text(tmp_path / "out")


def test_a_long_lstm_says_what_it_leaves_out(tmp_path):
    metrics = run_lesson("unroll", tmp_path, "--cell", "lstm", "--steps", 30, *SMALL)
    assert len(metrics["share_norms"]["W_f"]) == 30 and metrics["shares_error"] < 1e-12
    assert "of 30 steps are left out" in picture_text(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--text", "a"), "needs 2"),
        (("--text", "hi", "--steps", 4), "leave out --steps"),
        (("--text", "a" * 500), "the limit is 201"),
        (("--steps", 0), "--steps"),
        (("--cell", "transformer"), "'rnn', 'lstm', 'gru'"),
        (("--data", "missing.txt"), "does not exist"),
        (("--data", "empty.txt"), "too little text"),
    ],
)
def test_a_mistake_gets_one_clear_message(capsys, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty.txt").touch()
    said = lesson_error(capsys, "unroll", tmp_path / "out", *arguments)
    assert message in said and said.count("Error") == 1 and "Traceback" not in said
