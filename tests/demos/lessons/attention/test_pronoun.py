import pytest
from lesson_runner import check_page, lesson_error, run_lesson
from tiny_bert import write_tiny_bert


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
