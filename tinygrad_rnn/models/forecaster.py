"""Regression: from the values of a series so far, predict the next ones."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .. import nn
from ..core.tensor import Array, Tensor
from ..engine.functions import astype, stack
from ..nn.init import MakeCell, Seed, shared_options


class Forecaster(nn.Module):
    """values (…, lead + T) → at each of the last T steps, the next values (…, T, horizon).

    It corrects a simple forecast: the average of the last `cycles` seasons, each `season` steps
    long, which take up the first `lead` values. With no season, leave both at 1. The cell reads
    differences only, so a series may drift past every value that was seen in training.
    """

    def __init__(
        self,
        make_cell: MakeCell,
        hidden_size: int,
        horizon: int = 1,
        season: int = 1,
        cycles: int = 1,
        *,
        rng: Seed = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        nn.init.require_sizes(horizon=horizon, season=season, cycles=cycles)
        shared = shared_options(rng, dtype)
        self.season, self.lead = season, season * cycles
        self.lags = seasonal_lags(horizon, season, cycles)
        self.rnn = nn.Recurrent(make_cell, 4, hidden_size, **shared)
        self.head = nn.Linear(hidden_size, horizon, **shared)
        self.head.W.data *= 0.01  # start close to the simple forecast
        self.trust = nn.Parameter(np.zeros(horizon), dtype=dtype)  # in the earlier seasons
        self.scale = nn.Parameter(np.ones(4), dtype=dtype)  # each input's usual size
        self.scale.requires_grad = False  # saved with the weights, but measured and not learned

    def forward(self, values: ArrayLike) -> Tensor:
        """Forecasts (…, T, horizon). The last row is for the time after the last value."""
        values = astype(values, self.scale.dtype)
        if values.ndim == 0 or values.shape[-1] <= self.lead:
            raise ValueError(
                f"This Forecaster needs more than {self.lead} values on the last axis, but got "
                f"shape {values.shape}. Give a longer history."
            )
        t = np.arange(self.lead, values.shape[-1])
        hs, _ = self.rnn(self.differences(values, t) / self.scale)  # (…, T, H)
        v = values[..., t, None].named("v")
        s = values[..., t[:, None, None] + self.lags].mean(-2)  # (…, T, horizon)
        y = v + self.trust * (s - v).named("d") + self.head(hs)
        return y.named("y")

    def differences(self, v: Tensor | Array, t: Array) -> Tensor:
        """The cell's inputs at the steps t, (…, T, 4). None of them looks past its own step."""
        S = self.season
        since_last_step = v[..., t] - v[..., t - 1]
        since_last_season = v[..., t] - v[..., t - S]
        since_the_start = v[..., t] - v[..., : self.lead].mean(-1, keepdims=True)
        next_last_season = v[..., t - S + 1] - v[..., t - S]
        return stack([since_last_step, since_last_season, since_the_start, next_last_season], -1)

    def calibrate(self, windows: Array, following: Array) -> None:
        """Before training, measure the inputs and fit the simple forecast by least squares.

        Give training windows (B, lead + T), and the values that follow each (B, horizon).
        """
        inputs = self.differences(windows, np.arange(self.lead, windows.shape[-1])).value
        sizes = np.sqrt((inputs**2).mean((0, 1)))
        self.scale.data = np.where(sizes > 1e-6, sizes, 1)
        hint = windows[:, self.lags - 1].mean(1) - windows[:, -1:]
        change = following - windows[:, -1:]
        if self.season > 1 and self.head.b is not None and hint.var() > 0:
            trust, drift = np.polyfit(hint.ravel(), change.ravel(), 1)
            self.trust.data[:], self.head.b.data[:] = trust, drift


def seasonal_lags(horizon: int, season: int, cycles: int = 1) -> Array:
    """How far from now each step ahead lay, in each of the last seasons: (cycles, horizon)."""
    return np.arange(horizon) % season + 1 - season * np.arange(1, cycles + 1)[:, None]
