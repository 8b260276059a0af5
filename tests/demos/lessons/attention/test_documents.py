import json

import numpy as np
from lesson_runner import check_page, run_lesson

from tinygrad_rnn.demos.cli import main
from tinygrad_rnn.demos.lessons.attention.documents import excerpt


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
