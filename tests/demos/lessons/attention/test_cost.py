from lesson_runner import check_page, run_lesson


def test_cost(browser, tmp_path):
    found = run_lesson("cost", tmp_path, "--quick", "--window", 4, "--hidden", 4, "--cell", "rnn")
    slopes = found["memory_slope"]
    assert slopes.pop("full") > 1.8 > 1.2 > max(slopes.values())
    assert [each["reach"] for each in found["stacks"].values()] == [1 + 4 * 3, 256, 256]
    assert found["recurrence_gap"] < 1e-12
    assert "Slope of time" in check_page(browser, tmp_path)
