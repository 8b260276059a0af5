import numpy as np
import pytest

import tinygrad_rnn as tr
from tinygrad_rnn import models, nn

VALUES = np.random.default_rng(0).normal(size=(2, 7))


def build(cell=nn.GRUCell, season=3):
    return models.Forecaster(cell, 3, horizon=4, season=season, rng=0, dtype=np.float64)


@pytest.mark.parametrize("cell", [nn.RNNCell, nn.LSTMCell, nn.GRUCell])
def test_gradients(cell):
    tr.check_grads(lambda model, values: model(values), build(cell), VALUES)


@pytest.mark.parametrize("season", [1, 3])
def test_no_forecast_sees_the_future_and_the_level_does_not_matter(season):
    model = build(season=season)
    whole = model(VALUES).value
    for end in range(season + 1, 8):
        np.testing.assert_allclose(model(VALUES[:, :end]).value[:, -1], whole[:, end - season - 1])
    np.testing.assert_allclose(model(VALUES + 100).value, whole + 100)


@pytest.mark.parametrize(("trust", "positions"), [(0, [6, 6, 6, 6]), (1, [4, 5, 6, 4])])
def test_with_a_silent_head_it_is_a_simple_forecast(trust, positions):
    model = build()
    model.trust.data[:] = trust
    model.head.W.data *= 0
    np.testing.assert_allclose(model(VALUES).value[:, -1], VALUES[:, positions])


def test_calibration_alone_fits_seasons_with_a_trend():
    model = models.Forecaster(nn.GRUCell, 3, horizon=2, season=3, cycles=2, dtype=np.float64)
    series = np.tile([0, 5, 2], 9) + 0.5 * np.arange(27)
    windows = np.lib.stride_tricks.sliding_window_view(series, 10)
    model.calibrate(windows[:, :8], windows[:, 8:])
    model.head.W.data *= 0
    np.testing.assert_allclose(model(windows[:, :8]).value[:, -1], windows[:, 8:])


def test_a_history_shorter_than_the_season():
    with pytest.raises(ValueError, match="longer history"):
        build()(VALUES[:, :3])
