import pytest
from lesson_runner import check_page, lesson_error, run_lesson
from shape_files import agreeing, predictions, write


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("blank")
    arguments = (
        "--data",
        write(out / "text.txt", agreeing(200)),
        "--text",
        "le chat ___ porte <b>",
    )
    return out, run_lesson("blank", out, *arguments, "--quick", "--updates", 60, "--hidden", 16)


def test_two_ways_beat_one_and_the_gap_gets_no_gradient(trained):
    _, metrics = trained
    assert metrics["accuracy"] > 0.9
    assert metrics["majority_accuracy"] < metrics["one_way_accuracy"] < 0.7
    assert metrics["gradient_at_gap"] == 0


def test_it_learns_from_real_reviews(tmp_path):
    metrics = run_lesson("blank", tmp_path, "--quick", "--updates", 60, "--hidden", 16)
    assert metrics["accuracy"] > metrics["one_way_accuracy"] > metrics["majority_accuracy"]


def test_the_page_has_the_users_sentence(trained, browser):
    assert "le chat ___ porte < b >" in check_page(browser, trained[0])


def test_a_trained_model_fills_gaps(trained, capsys):
    out, _ = trained
    run_lesson("blank", out, "--text", "un jour _ nuit")
    assert capsys.readouterr().out.startswith("Two-way: une ")
    lines = write(out / "new.txt", ["___ amis un jour", "", "zebra la ___ le chat", "___"])
    run_lesson("blank", out, "--predict", lines)
    assert predictions(out)[:3] == ["les", "", "porte"] and predictions(out)[3]


@pytest.mark.parametrize(("text", "count"), [("no gap", 0), ("___ and ___", 2)])
def test_a_sentence_needs_one_gap_and_says_so_before_training(tmp_path, capsys, text, count):
    assert f"has {count} gaps" in lesson_error(capsys, "blank", tmp_path, "--text", text)
    assert not list(tmp_path.glob("*.safetensors"))


def test_lines_to_predict_are_checked_before_training(tmp_path, capsys):
    lines = write(tmp_path / "new.txt", ["a ___ b", "no gap"])
    assert "Line 2 has 0 gaps" in lesson_error(capsys, "blank", tmp_path, "--predict", lines)
    assert not list(tmp_path.glob("*.safetensors"))
