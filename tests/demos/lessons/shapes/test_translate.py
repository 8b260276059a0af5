import signal

import pytest
from lesson_runner import check_page, run_lesson
from safetensors.numpy import load_file
from shape_files import numbers, predictions, write

from tinygrad_rnn import optim
from tinygrad_rnn.demos.cli import main
from tinygrad_rnn.demos.data.translation import Pairs


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("translate")
    data = write(out / "numbers.tsv", numbers(400))
    return out, run_lesson(
        "translate", out, "--data", data, "--quick", "--updates", 120, "--hidden", 48
    )


def test_it_translates_unseen_sources(trained):
    _, metrics = trained
    assert min(metrics["accuracy"], metrics["greedy_accuracy"]) > 0.8
    assert metrics["lookup_accuracy"] == 0
    assert min(metrics["small_token_accuracy"].values()) > 0.7


def test_the_page_shows_every_part(trained, browser):
    text = check_page(browser, trained[0])
    assert "Teacher forcing" in text and "The beam at the end" in text
    pictures = {path.stem for path in trained[0].glob("*.svg")}
    assert {"graph", "graph-attention", "accuracy-by-length", "alignment-1"} <= pictures


@pytest.mark.parametrize("beam", [1, 3])
def test_predict_gives_bare_translations(trained, beam):
    out, _ = trained
    lines = write(out / "new.txt", ["Trois un deux", "", "un e\u0301te\u0301 deux", "zèbre un"])
    run_lesson("translate", out, "--predict", lines, "--beam", beam)
    assert predictions(out)[:3] == ["three one two", "", "one Summer two"]
    assert len(predictions(out)) == 4


def test_it_starts_to_learn_pronunciation(tmp_path):
    metrics = run_lesson(
        "translate", tmp_path, "--quick", "--attention", "none", "--cell", "gru", "--hidden", 32
    )
    assert all(m["last_loss"] < 0.9 * m["first_loss"] for m in metrics["training"].values())


def test_resuming_repeats_dropout_and_teacher_forcing(tmp_path, monkeypatch):
    data = write(tmp_path / "numbers.tsv", numbers(100))
    arguments = ["--data", str(data), "--quick", "--updates", "8", "--teacher-forcing", "0.5"]
    arguments += ["--reverse", "--attention", "additive", "--hidden", "9"]
    whole = run_lesson("translate", tmp_path / "whole", *arguments)
    step, calls = optim.Optimizer.step, iter(range(1000))

    def interrupted_step(self):
        step(self)
        if next(calls) == 3:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(optim.Optimizer, "step", interrupted_step)
    assert main(["translate", "--out", str(tmp_path / "broken"), *arguments]) == 130
    resumed = run_lesson("translate", tmp_path / "broken", "--resume")
    assert resumed["token_accuracy_by_ratio"] == whole["token_accuracy_by_ratio"]
    a, b = (load_file(tmp_path / name / "checkpoint.safetensors") for name in ("whole", "broken"))
    assert [key for key in a if (a[key] != b[key]).any()] == []


def test_a_source_keeps_its_translations_together_and_out_of_the_vocabulary():
    rows = [(f"Word{i} here", target) for i in range(50) for target in (f"a{i} b", f"c{i} d")]
    pairs = Pairs(rows, 0, (None, None), 0, 100)
    references = pairs.references()
    assert [len(targets) for targets in references.values()] == [2] * 5
    assert not {source[0] for source in references} & set(pairs.source.tokens)


def test_single_words_are_read_by_letters_and_capitals_come_back():
    pairs = Pairs([(f"w{i}", f"Now I see Tom, {i}.") for i in range(30)], 0, (None, None), 0, 100)
    assert (pairs.source.unit, pairs.target.unit) == ("chars", "words")
    assert pairs.source.read("W1") == ("w", "1")
    assert pairs.target.write(["see", "tom", ",", "i", "."]) == "See Tom, I."
