import numpy as np
import pytest
from lesson_runner import check_page, lesson_error, run_lesson

from tinygrad_rnn.demos.data.forecasting import find_season

SMALL = ["--no-fuse", "--hidden", 8, "--updates", 60]
STEPS = np.arange(400)
NOISE = np.random.default_rng(0).normal(size=400)
SALES = 1e9 + STEPS + np.array([0, 9, 3, 20, 5, 0, -30])[STEPS % 7] + NOISE


def save(path, values):
    rows = (f"{i};x;{value};{i % 3}".replace(".", ",") for i, value in enumerate(values))
    path.write_text("day;shop;$ales <b>;other\n" + "\n".join(rows), "utf-8")
    return ["--data", path, "--column", "$ales <b>"]


def test_it_beats_both_simple_forecasts_on_its_own_data(browser, tmp_path):
    metrics = run_lesson("forecast", tmp_path, *SMALL)
    assert metrics["season"] == 24
    assert metrics["test_mse"] < 0.6 * min(metrics["last_value_mse"], metrics["last_season_mse"])
    assert "beats" in check_page(browser, tmp_path)


def test_a_users_column_with_a_trend_and_a_gap_then_predictions(capsys, tmp_path):
    data = save(tmp_path / "sales.csv", np.where(STEPS == 50, np.nan, SALES))
    assert "line 52" in lesson_error(capsys, "forecast", tmp_path, *data)
    metrics = run_lesson("forecast", tmp_path, *data, "--fill-missing", "--horizon", 3, *SMALL)
    assert metrics["test_mse"] < 0.5 * metrics["best_baseline_mse"]
    (tmp_path / "sales.csv").unlink()
    (lines := tmp_path / "in.txt").write_text(", ".join(map(str, SALES)) + "\n\n5\n", "utf-8")
    run_lesson("forecast", tmp_path, "--predict", lines)
    whole, blank, short = (tmp_path / "predictions.txt").read_text("utf-8").splitlines()
    np.testing.assert_allclose(np.array(whole.split(), float), metrics["forecast"], 0, 0.1)
    assert (blank, len(short.split())) == ("", 3)


def test_the_test_part_has_no_effect_on_training(tmp_path):
    runs = [
        run_lesson("forecast", tmp_path, *save(tmp_path / "s.csv", values), *SMALL, "--updates", 5)
        for values in (SALES, np.where(STEPS >= 340, 50 * NOISE, SALES))
    ]
    first, second = (run["training"]["model"] | {"seconds": 0} for run in runs)
    assert first == second
    assert runs[0]["test_mse"] != runs[1]["test_mse"]


def test_too_short_a_series(capsys, tmp_path):
    assert "too few" in lesson_error(
        capsys, "forecast", tmp_path, *save(tmp_path / "s", SALES[:20])
    )


@pytest.mark.parametrize(
    ("values", "season"),
    [
        (SALES, 7),
        (np.sin(2 * np.pi * STEPS / 30) + 0.1 * NOISE, 30),
        (NOISE, 1),
        (STEPS * 0.1, 1),
        (STEPS * 0.0, 1),
    ],
)
def test_finding_the_season(values, season):
    assert find_season(values) == season
