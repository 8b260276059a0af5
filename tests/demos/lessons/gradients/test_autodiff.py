import numpy as np
import pytest
from lesson_runner import check_page, read_metrics, run_lesson


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    out = tmp_path_factory.mktemp("autodiff")
    run_lesson("autodiff", out, "--x", 1.5)
    return out


def test_its_numbers_are_those_of_calculus_by_hand(out):
    metrics, x = read_metrics(out), 1.5
    h = np.tanh(0.5 * x - 1)
    at_a = 2 * h * (1 - h**2)
    assert metrics["gradients"] == pytest.approx({"w": at_a * x, "x": at_a * 0.5, "b": at_a})
    assert metrics["shares_by_step"] == [0.25, 0.75, 1.75]
    assert metrics["second_derivative"] == pytest.approx(2 * np.cos(x) - x * np.sin(x))


def test_a_reused_node_that_goes_too_early_loses_a_path(out):
    metrics = read_metrics(out)
    assert (metrics["reused_gradient"], metrics["gradient_in_wrong_order"]) == (8 * 1.5 + 2, 2)


def test_the_page(browser, out):
    assert "0.25 + 0.75 + 1.75 = 2.75" in check_page(browser, out)
