"""A series as a task: its season, its split by time, and the forecasts that need no model."""

import numpy as np

from tinygrad_rnn.core.tensor import Array
from tinygrad_rnn.models.forecaster import seasonal_lags

from ..console import UserError
from .readers.series import Series

MIN_VALUES = 40


class Forecasting:
    """Every setting comes from the training part alone. `at` is (B, 1) moments to forecast from."""

    def __init__(
        self, series: Series, source: str, horizon: int | None, season: int | None
    ) -> None:
        self.name, self.source = series.name, source
        self.values, self.known = values, known = filled(series.values)
        n = len(values)
        train_end, test_start = int(0.7 * n), int(0.85 * n)
        self.horizon = horizon = horizon or max(1, min(12, n // 24))
        self.season = season = season or find_season(values[:train_end])
        self.cycles = best_cycles(values[:train_end], season)
        self.lead = season * self.cycles  # values that the model needs before its first step
        steps = min(48, (train_end - self.lead - horizon) // 4)
        if known.sum() < MIN_VALUES or steps < 4 or horizon > test_start - train_end:
            raise UserError(
                f"{source} has {known.sum()} values, too few to hold some out with a horizon of "
                f"{horizon} and a season of {season}. Give more ({MIN_VALUES} at the very least), "
                "or lower --horizon or --season."
            )
        self.past, self.ahead = np.arange(1 - self.lead - steps, 1), np.arange(1, horizon + 1)
        self.edges = (0, train_end, test_start, n)
        self.training = self._origins(0, train_end, most=20_000)
        self.validation = self._origins(train_end, test_start, most=300)
        self.test = self._origins(test_start, n, most=2000)
        simple = self.simple_forecasts(self.training)
        by_value, by_season = (self.errors(forecast, self.training).mean() for forecast in simple)
        # In these units, the better simple forecast has a loss of about 1.
        self.scale = float(np.sqrt(max(min(by_value, by_season), 1e-4 * by_value))) or 1.0

    def _origins(self, start: int, end: int, most: int) -> Array:
        """Moments to forecast from, such that every target lies between start and end."""
        moments = np.arange(max(start, len(self.past)) - 1, end - self.horizon)
        return moments[:: 1 + len(moments) // most, None]

    def changes(self, at: Array, offsets: Array) -> Array:
        return np.asarray((self.values[at + offsets] - self.values[at]) / self.scale)

    def examples(self, at: Array, window: Array) -> tuple[Array, Array, Array]:
        """Inputs (B, window), targets (B, T, horizon), and which of the targets are real."""
        offsets = window[self.lead :, None] + self.ahead
        known = self.known[at[..., None] + offsets]
        return self.changes(at, window), self.changes(at[..., None], offsets), known

    def simple_forecasts(self, at: Array) -> tuple[Array, Array]:
        """Repeating the last value, and repeating the last season."""
        lags = seasonal_lags(self.horizon, self.season)[0]
        return self.values[at + 0 * lags], self.values[at + lags]

    def errors(self, forecast: Array, at: Array) -> Array:
        """The mean squared error for each step ahead. Gaps that were filled in do not count."""
        truth, known = self.values[at + self.ahead], self.known[at + self.ahead]
        return np.asarray(((forecast - truth) ** 2 * known).sum(0) / np.maximum(known.sum(0), 1))


def filled(values: Array) -> tuple[Array, Array]:
    """Each gap takes the value before it, never one after it. Also which values are real."""
    values = values[np.isfinite(values).argmax() :]
    known = np.isfinite(values)
    return values[np.maximum.accumulate(np.arange(len(values)) * known)], known


def find_season(values: Array) -> int:
    """The first lag at which the series comes well back towards itself, or 1 if there is none."""
    values = values[-20_000:]
    lags = range(1, min(400, len(values) // 3) + 1)
    spread = np.array([np.var(values[lag:] - values[:-lag]) for lag in lags])
    if not lags or spread[0] <= 1e-12 * np.var(values):  # a straight line
        return 1
    dips = 1 - spread / np.maximum.accumulate(spread)
    first = int(np.argmax(dips >= 0.9 * dips.max()))
    return first + int(spread[first : first * 4 // 3 + 1].argmin()) + 1 if dips.max() > 0.3 else 1


def best_cycles(values: Array, season: int) -> int:
    """How many past seasons to average. More cancel more noise, but are more out of date."""
    most = min(6, len(values) // (3 * season)) if season > 1 else 0
    t = np.arange(most * season, len(values))[-5000:]
    averages = (
        values[t[:, None] - season * np.arange(1, k + 1)].mean(1) for k in range(1, most + 1)
    )
    return 1 + int(np.argmin([np.var(values[t] - average) for average in averages] or [0]))
