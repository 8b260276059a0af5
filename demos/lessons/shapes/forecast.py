"""Predict the next values of a series, and compare with two forecasts that need no model."""

from typing import Annotated, Literal

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn import models, nn, viz
from tinygrad_rnn.core.tensor import Array
from tinygrad_rnn.demos import kit
from tinygrad_rnn.demos.data.readers.series import Series, numbers_on_line
from tinygrad_rnn.demos.kit import options
from tinygrad_rnn.models.forecaster import seasonal_lags
from tinygrad_rnn.viz import plots

Column = Annotated[str | None, kit.option("The column to forecast: its name, or number from 1.")]
Horizon = Annotated[
    int | None, kit.option("Steps ahead.", min=1, max=500, show_default="12, for a long series")
]
Season = Annotated[
    int | None, kit.option("Steps in a cycle; 1 for none.", min=1, max=2000, show_default="found")
]
Decimal = Annotated[Literal["point", "comma"] | None, kit.option("The decimal mark, if in doubt.")]
Fill = Annotated[bool, kit.option("In a gap, repeat the value before it.", "--fill-missing")]

MIN_VALUES = 40


def lesson(
    run: kit.Training,
    data: options.File = None,
    column: Column = None,
    horizon: Horizon = None,
    season: Season = None,
    decimal: Decimal = None,
    fill_missing: Fill = False,
    cell: options.Cell = "gru",
    hidden: options.Hidden = 32,
) -> None:
    if data:
        series, source = kit.read_series(data, column, decimal, fill_missing), data.name
    elif column:
        raise kit.UserError("--column chooses a column of your own file. Give it with --data.")
    else:
        series, source = Series("°F", kit.datasets.temperatures()), kit.datasets.TEMPERATURES_CREDIT
    page, (values, known) = run.page, filled(series.values)

    # Split by time, and take every setting from the training part alone.
    n = len(values)
    train_end, test_start = int(0.7 * n), int(0.85 * n)
    horizon = horizon or max(1, min(12, n // 24))
    season = season or find_season(values[:train_end])
    cycles = best_cycles(values[:train_end], season)
    lead = season * cycles
    steps = min(48, (train_end - lead - horizon) // 4)
    if known.sum() < MIN_VALUES or steps < 4 or horizon > test_start - train_end:
        raise kit.UserError(
            f"{source} has {known.sum()} values, too few to hold some out with a horizon of "
            f"{horizon} and a season of {season}. Give more ({MIN_VALUES} at the very least), or "
            "lower --horizon or --season."
        )
    past, ahead = np.arange(1 - lead - steps, 1), np.arange(1, horizon + 1)

    def origins(start: int, end: int, most: int) -> Array:
        """Moments to forecast from, such that every target lies between start and end."""
        moments = np.arange(max(start, len(past)) - 1, end - horizon)
        return moments[:: 1 + len(moments) // most, None]

    def simple_forecasts(at: Array) -> tuple[Array, Array]:
        return values[at + 0 * ahead], values[at + seasonal_lags(horizon, season)[0]]

    def errors(forecast: Array, at: Array) -> Array:
        """The mean squared error for each step ahead. Gaps that were filled in do not count."""
        squares = (forecast - values[at + ahead]) ** 2 * known[at + ahead]
        return np.asarray(squares.sum(0) / np.maximum(known[at + ahead].sum(0), 1))

    training = origins(0, train_end, most=20_000)
    validation, test = origins(train_end, test_start, 300), origins(test_start, n, 2000)
    by_value, by_season = (errors(f, training).mean() for f in simple_forecasts(training))
    # In these units, the better simple forecast has a loss of about 1.
    scale = float(np.sqrt(max(min(by_value, by_season), 1e-4 * by_value))) or 1.0

    model = models.Forecaster(kit.CELLS[cell], hidden, horizon, season, cycles, rng=run.seed)
    some = training[:: 1 + len(training) // 1000]
    model.calibrate(*((values[some + at] - values[some]) / scale for at in (past, ahead)))
    run.keep(horizon=horizon, season=season, cycles=cycles, history=len(past), scale=scale)

    def loss_from(
        at: Array, reduction: nn.losses.Reduction = "mean", window: Array = past
    ) -> tr.Tensor:
        targets = (at + window[lead:])[..., None] + ahead  # (B, T, horizon)
        predictions = model((values[at + window] - values[at]) / scale)
        truth = (values[targets] - values[at, None]) / scale
        return nn.mse(predictions, truth, known[targets], reduction)

    def model_errors(at: Array) -> Array:
        return errors(forecast_after(model, values[at + past], scale), at)

    blend = forecast_after(model, values[test + past], scale)  # before the cell has learned
    batches = kit.Batches(training[:, 0], 32, run.seed)
    history = kit.train(
        run,
        model,
        lambda update: loss_from(batches[update.number][:, None]),
        validate=lambda: model_errors(validation).mean() / scale**2,
        updates=batches.updates_for(epochs=10, least=400, most=1500),
        lr=0.005,
        check_start=True,
        checks=30,
        patience=12,
        average=0.98,
    )

    page.text(
        """A forecast is a number, not a class, so the head has no softmax and the loss is the
        squared error. The series is {source}: {n:,} values. At every step the {cell} reads how the
        series v has changed, and predicts the next {horizon} values at once.""",
        source=source,
        n=n,
        cell=cell.upper(),
        horizon=horizon,
    )
    page.equations(
        "h_t = cell(x_t, h_{t-1})",
        "d_t = s_t − v_t      y_t = v_t + trust ⊙ d_t + W_hy·h_t + c",
        "L_t = ‖y_t − (v_{t+1}, v_{t+2}, …)‖²",
    )
    page.text(
        """The input x_t holds four differences, such as the change since the last step and since
        the last season. s_t is what came next at this point of the last {}.
        With W_hy and c at zero, a trust of 0 repeats the last value and a trust of 1 repeats the
        seasons. Training starts from the best such blend, and the cell's job is to correct it.""",
        f"{cycles} seasons, on average" if cycles > 1 else "season",
    )
    L = loss_from(test[:1], "sum", past[-lead - 4 :]).named("L")
    page.figure(viz.draw(L, "cells"), "graph", "The trained model on four steps.")

    page.heading("Split by time")
    page.text(
        """Neighbouring values are nearly alike, so a random split would put near-copies of the test
        into training. The model learns from the first 70%, the next 15% decides when to stop, and
        the last 15% gives the score. The scale and the season come from the first part only."""
    )
    page.figure(
        split_plot(np.where(known, values, np.nan), series.name, train_end, test_start),
        "series",
        f"The season is {season} steps." if season > 1 else "No season is used.",
    )
    page.figure(
        kit.learning_curve(history, loss="scaled squared error"),
        "learning-curve",
        "The scale gives the better simple forecast an error of about 1 on the training part.",
    )

    page.heading("Against forecasts that need no model")
    predicted = forecast_after(model, values[test + past], scale)
    last_value, last_season = simple_forecasts(test)
    forecasts = {cell.upper(): predicted, "Last value": last_value}
    forecasts |= {"Last season": last_season, "Untrained blend": blend} if season > 1 else {}
    by_step = {name: errors(forecast, test) for name, forecast in forecasts.items()}
    scores = {name: float(error.mean()) for name, error in by_step.items()}
    ours, *others = list(scores.values())[:3]
    page.scores(f"Held-out mean squared error, 1 to {horizon} steps ahead", scores, ".4g")
    page.text(
        "The model beats repeating the past here."
        if ours < min(others)
        else """Repeating the past is as good here. That is common: the next move of a price, say,
        has little to do with its past, and a short series gives a model little to learn from."""
    )
    if horizon > 1:
        page.figure(horizon_plot(by_step), "horizon", "The error by distance into the future.")
    page.record(
        column=series.name,
        horizon=horizon,
        season=season,
        test_mse=ours,
        last_value_mse=others[0],
        last_season_mse=others[-1],
        best_baseline_mse=min(others),
        mse_by_step=by_step,
    )

    page.heading("Good and bad forecasts")
    order = np.argsort(((predicted - values[test + ahead]) ** 2).mean(1))
    picks = {"Best": order[0], "Typical": order[len(order) // 2], "Worst": order[-1]}
    figure, axes = plots.figure(1, 3, (8.4, 3.2))
    shown = np.arange(-min(len(past) - 1, max(season, 2 * horizon, 12)), horizon + 1)
    for ax, (title, i) in zip(axes, picks.items(), strict=True):
        for name, forecast in forecasts.items():
            ax.plot(ahead, forecast[i], label=name, marker="." if horizon < 4 else "")
        ax.plot(shown, values[test[i] + shown], "-", color="#bbb", lw=3, zorder=1, label="Truth")
        ax.set(title=title, xlabel="steps from now")
    axes[0].set_ylabel(series.name)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    page.figure(figure, "examples", "Three held-out moments, chosen by the model's error.")

    page.heading("Past the end of the data")
    future = forecast_after(model, values[None, -len(past) :], scale)[0]
    rows = zip(ahead, future, np.sqrt(by_step[cell.upper()]), strict=True)
    page.table(
        ["Steps ahead", f"Forecast, {series.name}", "Held-out root mean squared error"],
        [(k, f"{value:.6g}", error) for k, value, error in rows][:: 1 + horizon // 25],
    )
    page.record(forecast=future)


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


@tr.no_grad()
def forecast_after(model: models.Forecaster, windows: Array, scale: float) -> Array:
    """(B, horizon). The level is taken off in float64, so a large one costs no precision."""
    now = windows[:, -1:]
    return np.asarray(now + scale * model((windows - now) / scale).value[:, -1].astype(float))


def split_plot(values: Array, name: str, train_end: int, test_start: int) -> plots.Plot:
    figure, ax = plots.figure(size=(7.5, 2.8))
    edges = (0, train_end, test_start, len(values))
    for label, start, end in zip(
        ("training", "validation", "test"), edges, edges[1:], strict=False
    ):
        ax.plot(range(start, end), values[start:end], "-", lw=0.8, label=label, rasterized=True)
    ax.set(xlabel="step", ylabel=name)
    figure.legend(loc="outside upper center", ncols=3)
    return figure


def horizon_plot(by_step: dict[str, Array]) -> plots.Plot:
    figure, ax = plots.figure(size=(7.5, 3.2))
    for name, error in by_step.items():
        ax.plot(range(1, len(error) + 1), error, label=name)
    ax.set(xlabel="steps ahead", ylabel="mean squared error")
    ax.set_yscale("log" if all(error.min() > 0 for error in by_step.values()) else "linear")
    ax.locator_params(axis="x", integer=True)
    figure.legend(loc="outside upper center", ncols=len(by_step))
    return figure


def predict(saved: kit.Saved, lines: list[str]) -> list[str]:
    """A line holds the latest values, oldest first. Its answer holds the values that follow."""
    sizes = (saved["hidden"], saved["horizon"], saved["season"], saved["cycles"])
    model = saved.load(models.Forecaster(kit.CELLS[saved["cell"]], *sizes))
    windows, length = {}, saved["history"]
    for i, line in enumerate(lines):
        if line.strip():
            values, _ = filled(numbers_on_line(line, f"--predict, line {i + 1}", saved["decimal"]))
            # A short history is lengthened with its first season, or else with its first value.
            first = values[: model.season if len(values) >= model.season else 1]
            windows[i] = np.concatenate([np.resize(first[::-1], length)[::-1], values])[-length:]
    answers = [""] * len(lines)
    for batch in kit.in_batches(list(windows)):
        forecasts = forecast_after(model, np.stack([windows[i] for i in batch]), saved["scale"])
        for i, forecast in zip(batch, forecasts, strict=True):
            answers[i] = " ".join(f"{value:.12g}" for value in forecast)
    return answers
