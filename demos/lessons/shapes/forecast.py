"""Predict the next values of a series, and compare with two forecasts that need no model."""

from itertools import pairwise
from typing import Annotated, Literal

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn import nn
from tinygrad_rnn.demos import kit
from tinygrad_rnn.demos.data.forecasting import Forecasting, filled
from tinygrad_rnn.demos.data.readers.series import Series, numbers_on_line
from tinygrad_rnn.demos.kit import Array, options, plots
from tinygrad_rnn.models import Forecaster

Column = Annotated[str | None, kit.option("The column to forecast: its name, or number from 1.")]
Horizon = Annotated[
    int | None, kit.option("Steps ahead.", min=1, max=500, show_default="12, for a long series")
]
Season = Annotated[
    int | None, kit.option("Steps in a cycle; 1 for none.", min=1, max=2000, show_default="found")
]
Decimal = Annotated[Literal["point", "comma"] | None, kit.option("The decimal mark, if in doubt.")]
Fill = Annotated[bool, kit.option("In a gap, repeat the value before it.", "--fill-missing")]

PARTS = ("training", "validation", "test")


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
    page, task = run.page, Forecasting(series, source, horizon, season)
    model = untrained(task, cell, hidden, run.seed)
    blend = forecast_from(model, task, task.test)  # before the cell has learned
    fit(run, model, task)
    forecasts = {cell.upper(): forecast_from(model, task, task.test)} | baselines(task, blend)
    introduce(page, model, task, cell)
    split_by_time(page, task)
    against_baselines(page, task, forecasts)
    good_and_bad(page, task, forecasts)
    past_the_end(page, model, task, forecasts[cell.upper()])


def untrained(task: Forecasting, cell: str, hidden: int, seed: int) -> Forecaster:
    model = Forecaster(kit.CELLS[cell], hidden, task.horizon, task.season, task.cycles, rng=seed)
    some = task.training[:: 1 + len(task.training) // 1000]
    model.calibrate(task.changes(some, task.past), task.changes(some, task.ahead))
    return model


def fit(run: kit.Training, model: Forecaster, task: Forecasting) -> None:
    run.keep(horizon=task.horizon, season=task.season, cycles=task.cycles)
    run.keep(history=len(task.past), scale=task.scale)
    batches = kit.Batches(task.training[:, 0], 32, run.seed)

    def loss(update: kit.Update) -> tr.Tensor:
        inputs, targets, known = task.examples(batches[update.number][:, None], task.past)
        return nn.mse(model(inputs), targets, known)

    def validate() -> float:
        forecast = forecast_from(model, task, task.validation)
        return float(task.errors(forecast, task.validation).mean() / task.scale**2)

    budget = kit.Budget(min(batches.updates_for(10, least=400), 1500))
    validation = kit.Validation(validate, checks=30, patience=12, at_start=True)
    kit.train(run, model, loss, kit.Recipe(lr=0.005, average=0.98), budget, validation)


def baselines(task: Forecasting, blend: Array) -> dict[str, Array]:
    """(B, horizon) from each held-out moment."""
    last_value, last_season = task.simple_forecasts(task.test)
    seasonal = {"Last season": last_season, "Untrained blend": blend} if task.season > 1 else {}
    return {"Last value": last_value} | seasonal


def introduce(page: kit.Page, model: Forecaster, task: Forecasting, cell: str) -> None:
    page.text(
        """A forecast is a number, not a class, so the head has no softmax and the loss is the
        squared error. The series is {}: {:,} values. At every step the {} reads how the
        series v has changed, and predicts the next {} values at once.""",
        *(task.source, len(task.values), cell.upper(), task.horizon),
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
        f"{task.cycles} seasons, on average" if task.cycles > 1 else "season",
    )
    inputs, targets, known = task.examples(task.test[:1], task.past[-task.lead - 4 :])
    page.graph(nn.mse(model(inputs), targets, known, "sum"), "The trained model on four steps.")


def split_by_time(page: kit.Page, task: Forecasting) -> None:
    page.heading("Split by time")
    page.text(
        """Neighbouring values are nearly alike, so a random split would put near-copies of the test
        into training. The model learns from the first 70%, the next 15% decides when to stop, and
        the last 15% gives the score. The scale and the season come from the first part only."""
    )
    caption = f"The season is {task.season} steps." if task.season > 1 else "No season is used."
    values = np.where(task.known, task.values, np.nan)
    with page.plot("series", caption, size=(7.5, 2.8)) as ax:
        for label, (start, end) in zip(PARTS, pairwise(task.edges), strict=True):
            ax.plot(range(start, end), values[start:end], "-", lw=0.8, label=label, rasterized=True)
        ax.set(xlabel="step", ylabel=task.name)
        ax.figure.legend(loc="outside upper center", ncols=3)
    caption = "The scale gives the better simple forecast an error of about 1 on the training part."
    page.learning_curve(loss="scaled squared error", caption=caption)


def against_baselines(page: kit.Page, task: Forecasting, forecasts: dict[str, Array]) -> None:
    page.heading("Against forecasts that need no model")
    by_step = {name: task.errors(forecast, task.test) for name, forecast in forecasts.items()}
    scores = {name: float(error.mean()) for name, error in by_step.items()}
    ours, *others = list(scores.values())[:3]
    caption = f"Held-out mean squared error, 1 to {task.horizon} steps ahead"
    page.scores(caption, scores, format=".4g")
    page.text(
        "The model beats repeating the past here."
        if ours < min(others)
        else """Repeating the past is as good here. That is common: the next move of a price, say,
        has little to do with its past, and a short series gives a model little to learn from."""
    )
    if task.horizon > 1:
        with page.plot("horizon", "The error by distance into the future.", size=(7.5, 3.2)) as ax:
            for name, error in by_step.items():
                ax.plot(task.ahead, error, label=name)
            ax.set(xlabel="steps ahead", ylabel="mean squared error")
            ax.set_yscale("log" if all(error.min() > 0 for error in by_step.values()) else "linear")
            ax.locator_params(axis="x", integer=True)
            ax.figure.legend(loc="outside upper center", ncols=len(by_step))
    page.record(
        column=task.name,
        horizon=task.horizon,
        season=task.season,
        test_mse=ours,
        last_value_mse=others[0],
        last_season_mse=others[-1],
        best_baseline_mse=min(others),
        mse_by_step=by_step,
    )


def good_and_bad(page: kit.Page, task: Forecasting, forecasts: dict[str, Array]) -> None:
    values, test, ahead, horizon = task.values, task.test, task.ahead, task.horizon
    predicted = next(iter(forecasts.values()))
    page.heading("Good and bad forecasts")
    order = np.argsort(((predicted - values[test + ahead]) ** 2).mean(1))
    picks = {"Best": order[0], "Typical": order[len(order) // 2], "Worst": order[-1]}
    figure, axes = plots.figure(1, 3, (8.4, 3.2))
    shown = np.arange(-min(len(task.past) - 1, max(task.season, 2 * horizon, 12)), horizon + 1)
    for ax, (title, i) in zip(axes, picks.items(), strict=True):
        for name, forecast in forecasts.items():
            ax.plot(ahead, forecast[i], label=name, marker="." if horizon < 4 else "")
        ax.plot(shown, values[test[i] + shown], "-", color="#bbb", lw=3, zorder=1, label="Truth")
        ax.set(title=title, xlabel="steps from now")
    axes[0].set_ylabel(task.name)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    page.figure(figure, "examples", "Three held-out moments, chosen by the model's error.")


def past_the_end(page: kit.Page, model: Forecaster, task: Forecasting, tested: Array) -> None:
    page.heading("Past the end of the data")
    future = forecast_after(model, task.values[None, -len(task.past) :], task.scale)[0]
    rows = zip(task.ahead, future, np.sqrt(task.errors(tested, task.test)), strict=True)
    page.table(
        ["Steps ahead", f"Forecast, {task.name}", "Held-out root mean squared error"],
        [(k, f"{value:.6g}", error) for k, value, error in rows][:: 1 + task.horizon // 25],
    )
    page.record(forecast=future)


@tr.no_grad()
def forecast_after(model: Forecaster, windows: Array, scale: float) -> Array:
    """(B, horizon). The level is taken off in float64, so a large one costs no precision."""
    now = windows[:, -1:]
    return np.asarray(now + scale * model((windows - now) / scale).value[:, -1].astype(float))


def forecast_from(model: Forecaster, task: Forecasting, at: Array) -> Array:
    return forecast_after(model, task.values[at + task.past], task.scale)


def predict(saved: kit.Saved, lines: list[str]) -> list[str]:
    """A line holds the latest values, oldest first. Its answer holds the values that follow."""
    sizes = (saved["hidden"], saved["horizon"], saved["season"], saved["cycles"])
    model = saved.load(Forecaster(kit.CELLS[saved["cell"]], *sizes))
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
