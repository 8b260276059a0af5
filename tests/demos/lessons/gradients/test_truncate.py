import numpy as np
import pytest
from lesson_runner import check_page, read_metrics, run_lesson


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    out = tmp_path_factory.mktemp("truncate")
    run_lesson("truncate", out, "--quick", "--steps", 16, "--window", 4, "--hidden", 16)
    return out


def test_the_gradient_stops_at_the_cut_and_the_forward_pass_does_not_notice(out):
    metrics = read_metrics(out)
    assert metrics["steps_reached"] == {"no cut": 16, "window of 8": 8, "window of 4": 4}
    assert np.ptp(metrics["losses"]) < 1e-12
    assert "✂" in (out / "cut.svg").read_text(encoding="utf-8")


def test_a_longer_window_buys_a_truer_gradient_with_more_memory(out):
    metrics = read_metrics(out)
    assert metrics["windows"] == [1, 2, 4, 8, 16]
    assert (np.diff(metrics["gradient_errors"]) < 0).all()
    assert (np.diff(metrics["peak_megabytes"]) > 0).all()


def test_memory_stays_flat_only_if_the_state_is_detached(out):
    held = read_metrics(out)["stream_megabytes"]
    assert max(held["detached"]) < 1.2 * held["detached"][0]
    assert held["never_detached"][-1] > 2 * held["detached"][-1]


def test_the_page(browser, out):
    assert "16 passages of 16 steps" in check_page(browser, out)
