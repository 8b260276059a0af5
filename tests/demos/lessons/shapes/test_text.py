import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from lesson_runner import check_page, lesson_error, run_lesson

from tinygrad_rnn import saving
from tinygrad_rnn.demos import kit
from tinygrad_rnn.demos.cli import main

SMALL = ["--no-fuse", "--hidden", 24, "--window", 8]
FIXTURE = Path(__file__).parents[2] / "fixtures" / "checkpoint-v1.safetensors"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A model of a file of names, which is then deleted."""
    out = tmp_path_factory.mktemp("이름 model")
    names = np.random.default_rng(0).choice(["anna", "nadia", "daniel", "<i>민준"], 600)
    (data := out / "names.txt").write_text("\n".join(names), "utf-8")
    metrics = run_lesson("text", out, "--data", data, "--updates", 150, "--lr", 0.03, *SMALL)
    data.unlink()
    return out, metrics


def ask(capsys, out, *arguments):
    capsys.readouterr()
    assert main(["text", "--out", str(out), *map(str, arguments)]) == 0
    return capsys.readouterr().out


def test_it_learns_and_its_page_is_whole(browser, trained):
    out, metrics = trained
    assert metrics["validation_loss"] < 0.6 * metrics["bigram_loss"]
    assert "<i>민준" in check_page(browser, out)
    assert all((out / f"{name}.svg").exists() for name in ("graph", "learning-curve", "gates"))


def test_it_answers_later_without_the_data_or_training(capsys, trained, tmp_path):
    out, _ = trained
    before = (out / "checkpoint.safetensors").read_bytes()
    assert ask(capsys, out, "--prompt", "dan", "--temperature", 0).startswith("daniel\n")
    assert len({ask(capsys, out, "--prompt", "☃", "--seed", seed) for seed in (1, 1, 2)}) == 2
    (lines := tmp_path / "lines.txt").write_text("nad\n\nann\n", "utf-8")
    ask(capsys, out, "--predict", lines, "--temperature", 0)
    first, _, third = (out / "predictions.txt").read_text("utf-8").splitlines()
    assert (first, third) == ("nadia", "anna")
    assert (out / "checkpoint.safetensors").read_bytes() == before
    assert "overwrite" in lesson_error(capsys, "text", out, "--predict", out / "predictions.txt")
    assert "is gone" in lesson_error(capsys, "text", out, "--resume")


def test_a_killed_run_resumes_to_the_same_weights(tmp_path):
    options = [*map(str, SMALL), "--updates", "100", "--cell", "gru", "--tokens", "words"]
    (data := tmp_path / "t.txt").write_text(kit.datasets.english()[:4000], "utf-8")
    options += ["--data", str(data)]
    whole = run_lesson("text", tmp_path / "whole", *options)
    code = (
        "from tinygrad_rnn.demos import cli\n"
        "from tinygrad_rnn.demos.training import learner\n"
        "learner.SECONDS_BETWEEN_CHECKPOINTS = 0\n"
        "cli.main()"
    )
    path = tmp_path / "checkpoint.safetensors"
    with subprocess.Popen(
        [sys.executable, "-c", code, "text", "--out", tmp_path, *options]
    ) as child:
        while child.poll() is None and not (path.exists() and updates_in(path) >= 5):
            time.sleep(0.01)
        child.kill()
    assert 5 <= updates_in(path) < 100
    resumed = run_lesson("text", tmp_path, "--resume")
    assert resumed["validation_loss"] == whole["validation_loss"]
    expected, _ = saving.read_arrays(tmp_path / "whole" / path.name)
    np.testing.assert_equal(saving.read_arrays(path)[0], expected)


def updates_in(path):
    return kit.Saved.read(path).progress["updates"]


@pytest.fixture
def version_1(tmp_path):
    """The folder of `text --cell gru --hidden 4 --window 4 --updates 60 --lr 0.05` on "abc"s."""
    shutil.copy(FIXTURE, tmp_path / "checkpoint.safetensors")
    (tmp_path / "abc.txt").write_bytes(b"abc" * 100)
    return tmp_path


def test_a_checkpoint_of_format_version_1_still_answers_and_resumes(capsys, version_1):
    assert ask(capsys, version_1, "--prompt", "ab", "--temperature", 0).startswith("abcabcabc")
    metrics = run_lesson(
        "text", version_1, "--resume", "--data", version_1 / "abc.txt", "--updates", 65
    )
    assert metrics["training"]["model"]["updates"] == 65
    assert metrics["validation_loss"] < 0.2


def test_other_settings_are_never_mixed_with_a_checkpoint(capsys, version_1):
    data = ["--data", version_1 / "abc.txt"]
    assert "--hidden (4)" in lesson_error(
        capsys, "text", version_1, "--resume", *data, "--hidden", 5
    )
    (version_1 / "abc.txt").write_bytes(b"xyz" * 100)
    assert "contents differ" in lesson_error(capsys, "text", version_1, "--resume", *data)
    written = ask(capsys, version_1, "--prompt", "x", *data, data[1], "--updates", 2, *SMALL)
    assert set(written) <= set("xyz\n")
    assert (version_1 / "earlier/1/checkpoint.safetensors").read_bytes() == FIXTURE.read_bytes()


def test_a_damaged_checkpoint(capsys, tmp_path):
    (tmp_path / "checkpoint.safetensors").write_bytes(FIXTURE.read_bytes()[:-9])
    assert "truncated" in lesson_error(capsys, "text", tmp_path, "--prompt", "a")
