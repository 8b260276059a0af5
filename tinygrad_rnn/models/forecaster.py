"""Regression: from the values of a series so far, predict the next ones."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .. import nn
from ..functions import astype, stack
from ..nn.init import Seed
from ..tensor import Array, Tensor


class Forecaster(nn.Module):
    """values (…, season + T) → at each of the last T steps, the next values (…, T, horizon).

    The cell reads differences, and the head predicts one. So a series that drifts past every value
    seen in training is still forecast from where it now stands. With no season, leave it at 1.
    """

    def __init__(
        self,
        make_cell: Callable[..., Any],
        hidden_size: int,
        horizon: int = 1,
        season: int = 1,
        *,
        rng: Seed = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        nn.init.require_sizes(horizon=horizon, season=season)
        shared: dict[str, Any] = {"rng": np.random.default_rng(rng), "dtype": dtype}
        self.horizon, self.season = horizon, season
        self.rnn = nn.Recurrent(make_cell, 4, hidden_size, **shared)
        self.head = nn.Linear(hidden_size, horizon, **shared)
        self.head.W.data *= 0.1  # start close to the simple forecast
        self.scale = nn.Parameter(np.ones(4), dtype=dtype)  # each input's usual size
        self.scale.requires_grad = False  # saved with the weights, but measured and not learned
        self.trust = nn.Parameter(np.zeros(horizon), dtype=dtype)  # in the last season

    def forward(self, values: Any) -> Tensor:
        v, S = astype(values, self.scale.dtype), self.season
        if v.ndim == 0 or v.shape[-1] <= S:
            raise ValueError(
                f"Forecaster needs more than a season ({S}) of values on the last axis, but got "
                f"shape {v.shape}. Give a longer history."
            )
        hs, _ = self.rnn(self.inputs(v) / self.scale)  # (…, T, H)
        now = v[..., S:, None].named("v")
        earlier = np.arange(S, v.shape[-1])[:, None] + seasonal_lags(self.horizon, S)
        last_season = v[..., earlier].named("s")
        forecast: Tensor = now + self.trust * (last_season - now) + self.head(hs)
        return forecast.named("y")

    def inputs(self, v: Any) -> Tensor:
        """Four differences for each step t, none of which looks past t: (…, T, 4)."""
        S = self.season
        now = v[..., S:]
        since_last_step = now - v[..., S - 1 : -1]
        since_last_season = now - v[..., :-S]
        since_the_start = now - v[..., :S].mean(-1, keepdims=True)
        next_step_last_season = v[..., 1 : v.shape[-1] - S + 1] - v[..., :-S]
        return stack(
            [since_last_step, since_last_season, since_the_start, next_step_last_season], -1
        )

    def calibrate(self, values: Array, trust: float) -> None:
        """Before training, measure the inputs on training windows, and set the first trust."""
        sizes = np.sqrt((self.inputs(values).value.reshape(-1, 4) ** 2).mean(0))
        self.scale.data = np.where(sizes > 1e-6, sizes, 1)
        self.trust.data = np.full(self.horizon, trust)


def seasonal_lags(horizon: int, season: int) -> Array:
    """For each step ahead, how far from now the latest value at that point of the season lies."""
    return np.arange(horizon) % season + 1 - season
