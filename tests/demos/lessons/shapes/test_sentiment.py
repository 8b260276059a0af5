import numpy as np
import pytest
from lesson_runner import check_page, lesson_error, run_lesson
from shape_files import predictions, reviews, write

from tinygrad_rnn import models
from tinygrad_rnn.demos.lessons.shapes import sentiment
from tinygrad_rnn.demos.lessons.shapes.sentiment import probes


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("sentiment")
    data = write(out / "reviews.tsv", ["text\tlabel", *reviews(200)])
    return out, run_lesson(
        "sentiment", out, "--data", data, "--quick", "--updates", 80, "--hidden", 16
    )


def test_it_learns_from_200_rows(trained):
    _, metrics = trained
    assert metrics["accuracy"] >= 0.9 > metrics["majority_accuracy"]
    assert metrics["accuracy_without_worst_unit"] >= 0.8


def test_it_learns_from_real_reviews(tmp_path):
    arguments = ("--quick", "--updates", 80, "--hidden", 8, "--cell", "gru")
    metrics = run_lesson("sentiment", tmp_path, *arguments)
    assert metrics["accuracy"] > 0.62 and metrics["naive_bayes_accuracy"] > 0.7


def test_the_page_shows_every_part(trained, browser):
    text = check_page(browser, trained[0])
    assert "<pad>" in text and "Which words mattered" in text and "Naive Bayes" in text
    assert {"graph", "units", "embedding-map"} <= {p.stem for p in trained[0].glob("*.svg")}


def test_predict_answers_line_for_line_with_unknown_words(trained):
    out, _ = trained
    lines = write(out / "new.txt", ["a SUPERB zebra", "", "the plot was 지루한", "zebra"])
    run_lesson("sentiment", out, "--predict", lines)
    *answers, unknown = predictions(out)
    assert answers == ["Good", "", "Bad"] and unknown in ("Good", "Bad")


def test_a_text_past_the_limit_is_refused(tmp_path, capsys):
    data = write(tmp_path / "long.tsv", [*reviews(20), "dull " * 6000 + "\tBad"])
    assert "limit is 5,000" in lesson_error(capsys, "sentiment", tmp_path, "--data", data)


def test_saliency_is_the_slope_of_the_lead_as_a_word_fades():
    model, text = models.SequenceClassifier(5, 2, 3, 3, rng=0, dtype=float), np.array([1, 2, 3])
    label, _, shares = probes.saliency(model, text)

    def lead(fading):
        y = model.head(model.summarise(model.embedding(text) * (1 - fading[:, None]))).value
        return y[label] - y[1 - label]

    slopes = [(lead(np.zeros(3)) - lead(1e-6 * one)) / 1e-6 for one in np.eye(3)]
    np.testing.assert_allclose(shares, slopes, rtol=1e-4)


def test_the_shortcut_for_zeroing_a_unit_equals_zeroing_it():
    rng = np.random.default_rng(0)
    head = sentiment.build("rnn", 5, 3, 2).head
    states, truth = rng.normal(size=(200, 4)), rng.integers(3, size=200)
    accuracy, _ = probes.without_each_unit(head, states, truth)
    assert accuracy.tolist() == [
        np.mean(head(states * m).argmax(-1) == truth) for m in 1 - np.eye(4)
    ]
