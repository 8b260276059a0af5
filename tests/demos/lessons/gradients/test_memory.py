import numpy as np
import pytest
from lesson_runner import check_page, read_metrics, run_lesson

from tinygrad_rnn.demos.lessons.gradients.memory.tasks import LETTERS, PLACES, WORD, adding, strings


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    out = tmp_path_factory.mktemp("memory")
    small = ("--steps", 30, "--hidden", 16, "--updates", 300, "--lr", 0.03)
    run_lesson("memory", out, *small, "--no-fuse")
    return out


def test_the_adding_problem_marks_one_number_in_each_half():
    xs, targets = adding(np.random.default_rng(0), 2000, 10)
    numbers, marks = np.moveaxis(xs, -1, 0)
    assert (marks.reshape(-1, 2, 5).sum(-1) == 1).all()
    np.testing.assert_allclose(numbers[marks == 1].reshape(-1, 2).sum(1), targets[:, 0], rtol=1e-6)
    assert np.mean((targets - 1) ** 2) == pytest.approx(1 / 6, abs=0.01)


def test_a_label_says_whether_the_word_has_turned_up_yet():
    xs, labels = strings(np.random.default_rng(0), np.arange(500) % PLACES)
    for row, label in zip(xs.argmax(-1), labels, strict=True):
        string = "".join(LETTERS[i] for i in row)
        assert label.tolist() == [WORD in string[: t + 1] for t in range(len(string))]


def test_only_the_rnn_finds_the_word_in_a_new_place(out):
    metrics = read_metrics(out)
    assert min(metrics["early_accuracy"].values()) > 0.9
    assert metrics["late_accuracy_rnn"] > 0.9 and metrics["late_accuracy_feed_forward"] < 0.6


def test_only_the_gated_cells_solve_the_adding_problem(out):
    metrics = read_metrics(out)
    assert max(metrics["lstm_mse"], metrics["gru_mse"]) < 0.02 < 0.1 < metrics["rnn_mse"]
    first = metrics["first_gradient_after_training"]
    assert min(first["LSTM"], first["GRU"]) > 10 * first["RNN"]


def test_the_gates_are_the_slopes_and_a_low_forget_bias_loses_the_gradient(out):
    metrics = read_metrics(out)
    assert metrics["cell_sum_error"] < 1e-5
    assert 0 < metrics["forget_gate_gap"] < 0.06 and 0 < metrics["direct_path_gap"] < 0.06
    first = metrics["first_gradient_by_forget_bias"]
    assert first["-2"] < 1e-5 * first["5"]


def test_the_page(browser, out):
    assert "reads 30 random numbers" in check_page(browser, out)
