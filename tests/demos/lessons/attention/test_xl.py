from lesson_runner import check_page, run_lesson


def test_xl(browser, tmp_path):
    found = run_lesson("xl", tmp_path, "--quick", "--updates", 60, "--segment", 4)
    assert found["accuracy"] > 0.95 and found["no_cache_accuracy"] < 0.15
    assert found["gradient_before_segment"] == 0 < found["gradient_in_segment"]
    assert found["weight_on_cache"] > 0.5
    assert "Sliding window" in check_page(browser, tmp_path)
