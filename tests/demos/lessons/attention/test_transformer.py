from lesson_runner import check_page, lesson_error, run_lesson

from tinygrad_rnn.demos.cli import main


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
