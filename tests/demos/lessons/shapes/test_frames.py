import numpy as np
import pytest
from lesson_runner import check_page, lesson_error, run_lesson
from shape_files import predictions, tagged, write

from tinygrad_rnn.demos.data import digit_scenes
from tinygrad_rnn.demos.lessons.shapes.frames import tagging


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("frames")
    return out, run_lesson("frames", out, "--quick", "--updates", 150, "--hidden", 48)


def test_memory_beats_one_frame_at_a_time(trained):
    _, metrics = trained
    assert metrics["accuracy"] > 0.5 and metrics["one_frame_accuracy"] < 0.3


def test_the_page_is_whole(trained, browser):
    assert "One frame at a time" in check_page(browser, trained[0])


def test_predict_labels_each_frame_of_a_file(trained, capsys):
    out, _ = trained
    run_lesson("frames", out, "--predict", write(out / "list.txt", [out / "clip.tiff", ""]))
    labels, blank = predictions(out)
    assert len(labels.split()) == 12 and labels.startswith("none") and blank == ""
    said = lesson_error(capsys, "frames", out, "--predict", write(out / "list.txt", ["no.tiff"]))
    assert "Cannot read the image 'no.tiff'" in said


def test_each_label_is_the_latest_move():
    rng, moves = np.random.default_rng(0), list(digit_scenes.MOVES.values())
    clips, labels = digit_scenes.clips(rng.random((3, 8, 8)), 20, 10, rng)
    for clip, row in zip(clips, labels, strict=True):
        assert row[0] == 0
        for t in range(1, 10):
            [move] = [
                i for i, m in enumerate(moves) if (np.roll(clip[t - 1], m, (0, 1)) == clip[t]).all()
            ]
            assert row[t] == (move or row[t - 1])


def test_it_tags_words_from_their_context(tmp_path, browser):
    data, test = write(tmp_path / "a.tsv", tagged(200)), write(tmp_path / "b.tsv", tagged(30, 1))
    lines = write(tmp_path / "new.txt", ["we fish the can", "", "the zebra"])
    arguments = ("--data", data, "--test", test, "--predict", lines, "--hidden", 16)
    metrics = run_lesson("frames", tmp_path, *arguments, "--quick", "--updates", 80)
    assert metrics["accuracy"] > 0.95 and metrics["most_frequent_tag_accuracy"] < 0.85
    assert predictions(tmp_path)[:2] == ["PRON VERB DET NOUN", ""]
    assert len(predictions(tmp_path)[2].split()) == 2
    assert "Had several" in check_page(browser, tmp_path)


def test_an_unseen_word_shares_features_with_its_kind():
    shared = set(tagging.features("Zorking")) & set(tagging.features("Walking"))
    assert {"shape Xx", "last3 ing"} <= shared
