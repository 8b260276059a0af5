from types import SimpleNamespace

import numpy as np
import pytest
from lesson_runner import check_page, lesson_error, run_lesson
from PIL import Image, ImageDraw
from shape_files import predictions, write

from tinygrad_rnn.demos import kit
from tinygrad_rnn.demos.data import digit_scenes
from tinygrad_rnn.demos.lessons.shapes import caption


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("caption")
    return out, run_lesson("caption", out, "--quick", "--updates", 300, "--hidden", 48)


def test_it_learns_to_read_unseen_digits(trained):
    _, metrics = trained
    assert metrics["accuracy"] > max(0.7, metrics["nearest_accuracy"])


def test_the_page_is_whole(trained, browser):
    assert "The image reaches every word" in check_page(browser, trained[0])


def test_predict_reads_image_files_of_any_size(trained):
    out, _ = trained
    digits, _ = kit.datasets.digits()  # they begin with 0, 1, 2 …
    digit_scenes.write_frames(out / "a.png", [np.hstack([digits[4], digits[0]])], zoom=5)
    digit_scenes.write_frames(out / "b.jpg", [digits[6]])
    lines = write(out / "list.txt", [out / "a.png", "", out / "b.jpg"])
    run_lesson("caption", out, "--predict", lines)
    assert predictions(out) == ["four zero", "", "six"]


def test_no_digit_image_is_in_two_parts():
    run = SimpleNamespace(seed=0, quick=True, rng=np.random.default_rng)
    images, captions, split = caption.make_strips(run)
    train, validation, test = (
        {slot.tobytes() for i in part for slot in np.hsplit(images[i], 3) if slot.any()}
        for part in split
    )
    assert not (train & test or train & validation or validation & test)
    inked = [sum(slot.any() for slot in np.hsplit(image, 3)) for image in images[:200]]
    assert inked == [len(words.split()) for words in captions[:200]]


def test_it_learns_from_a_table_of_images(tmp_path, capsys):
    rng, rows = np.random.default_rng(0), ["image,caption"]
    for i in range(200):
        image, x = Image.new("RGBA", (60, 40)), 30 * (i % 2) + rng.integers(8)
        ImageDraw.Draw(image).ellipse([x, 5, x + 20, 25 + rng.integers(10)], "navy")
        image.save(tmp_path / f"{i}.png")
        rows.append(f"{i}.png,a blob on the {'right' if i % 2 else 'left'}")
    arguments = ("--data", write(tmp_path / "blobs.csv", rows), "--quick", "--updates", 50)
    assert run_lesson("caption", tmp_path / "out", *arguments, "--hidden", 32)["accuracy"] > 0.9
    (tmp_path / "7.png").write_text("not an image", encoding="utf-8")
    assert "7.png" in lesson_error(capsys, "caption", tmp_path / "out", *arguments)
