import json

import numpy as np
import pytest
from lesson_runner import check_page, lesson_error, run_lesson
from tiny_bert import write_tiny_bert

from tinygrad_rnn.demos.cli import main
from tinygrad_rnn.demos.lessons.attention.documents import excerpt


def test_attention(browser, tmp_path):
    found = run_lesson("attention", tmp_path, "--quick", "--updates", 150)
    assert found["output"] == pytest.approx(np.dot(found["weights"], [1, 2, 4]))
    assert min(found["accuracy"].values()) > 0.8 > 0.5 > found["commonest_accuracy"]
    assert found["plain_pick_gradient"] == 0
    noise = {name: each["same_batch"] for name, each in found["gradient_variance"].items()}
    assert noise["soft"] < 1e-20 < min(noise["straight"], noise["sampled"])
    assert noise["sampled"] < noise["no baseline"]
    kept = {name: line[-1] / line[1] for name, line in found["gradient_by_distance"].items()}
    assert kept.pop("Attention") > 0.1 > max(kept.values())
    assert "A direct path" in check_page(browser, tmp_path)


def test_cost(browser, tmp_path):
    found = run_lesson("cost", tmp_path, "--quick", "--window", 4, "--hidden", 4, "--cell", "rnn")
    slopes = found["memory_slope"]
    assert slopes.pop("full") > 1.8 > 1.2 > max(slopes.values())
    assert [each["reach"] for each in found["stacks"].values()] == [1 + 4 * 3, 256, 256]
    assert found["recurrence_gap"] < 1e-12
    assert "Slope of time" in check_page(browser, tmp_path)


def test_transformer(browser, tmp_path, capsys):
    data, out = tmp_path / "글.txt", tmp_path / "out"
    data.write_text("<b>$x$</b> 고양이 sat on the mat.\n" * 200, encoding="utf-8")
    sizes = ["--hidden", 16, "--heads", 2, "--layers", 1, "--context", 16, "--length", 20]
    found = run_lesson("transformer", out, "--quick", "--data", data, "--updates", 80, *sizes)
    assert max(found["validation_loss"], found["recurrent_loss"]) < found["bigram_loss"] / 2
    assert found["digit_accuracy"] > 0.85 and found["cache_gap"] < 1e-3
    assert "at equal time" in check_page(browser, out)
    capsys.readouterr()
    assert main(["transformer", "--out", str(out), "--prompt", "<b>$x", "--temperature", "0"]) == 0
    assert capsys.readouterr().out.startswith("<b>$x$</b> 고양이 sat")
    assert "multiple of 6" in lesson_error(capsys, "transformer", out, "--heads", 3)


def test_pronoun(browser, tmp_path, capsys):
    write_tiny_bert(tmp_path / "model")
    options = ["--quick", "--model", tmp_path / "model"]
    found = run_lesson("pronoun", tmp_path, *options)
    tired = found["sentences"][0]
    assert found["animal_when_tired"] == tired["weights"][tired["tokens"].index("animal")]
    assert sum(tired["weights"]) == pytest.approx(1) == sum(tired["saliency"])
    found = run_lesson("pronoun", tmp_path, *options, "--text", "</script> wide", "--head", 1)
    assert (found["word"], found["head"]) == ("wide", 1)
    page = check_page(browser, tmp_path)
    assert "This head was picked" in page and "</script> wide" in page
    for mistake, words in [
        (["--text", " "], "0 tokens"),
        (["--text", "it " * 30], "1 to 22"),
        (["--text", "it was", "--word", "street"], "one of: it was"),
        (["--layer", 2], "--layer 0 to 1"),
        (["--model", tmp_path], "has no config.json"),
    ]:
        assert words in lesson_error(capsys, "pronoun", tmp_path, *options, *mistake)


def test_xl(browser, tmp_path):
    found = run_lesson("xl", tmp_path, "--quick", "--updates", 60, "--segment", 4)
    assert found["accuracy"] > 0.95 and found["no_cache_accuracy"] < 0.15
    assert found["gradient_before_segment"] == 0 < found["gradient_in_segment"]
    assert found["weight_on_cache"] > 0.5
    assert "Sliding window" in check_page(browser, tmp_path)


def test_documents(browser, tmp_path):
    rng, data, out = np.random.default_rng(0), tmp_path / "reviews.jsonl", tmp_path / "out"
    rows = []
    for label in ["good", "bad"] * 60:
        sentences = [" ".join(rng.choice(list("abcdef<"), 4)) + "." for _ in range(rng.integers(3))]
        sentences.insert(rng.integers(3), f"It was {label} {rng.integers(1000)}.")
        rows.append(json.dumps({"sentences": sentences, "label": label}))
    data.write_text("\n".join(rows), encoding="utf-8")
    found = run_lesson("documents", out, "--quick", "--data", data, "--updates", 50)
    assert min(found["accuracy"], found["flat_accuracy"]) > 0.9
    assert "Right: the model says" in check_page(browser, out)
    (tmp_path / "new.txt").write_text("A b. It was bad.\n\nIt was good, 새롭다!", encoding="utf-8")
    assert main(["documents", "--out", str(out), "--predict", str(tmp_path / "new.txt")]) == 0
    assert (out / "predictions.txt").read_text(encoding="utf-8") == "bad\n\ngood\n"


def test_an_excerpt_keeps_both_ends_even_of_one_endless_sentence():
    assert excerpt(list("abcdef"), "words", 3) == [["a"], ["e"], ["f"]]
    assert excerpt(list("abcdef"), "words", 1) == [["f"]]
    first, last = excerpt([" ".join(map(str, range(1000)))], "words", 2)
    assert (first[0], last[-1], len(first)) == ("0", "999", 40)
