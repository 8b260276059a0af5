import numpy as np
import pytest
from lesson_runner import check_page, run_lesson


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
