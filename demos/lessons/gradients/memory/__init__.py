"""See why a network needs recurrence, and why a long memory needs gates."""

from typing import Annotated

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn import nn, viz
from tinygrad_rnn.demos import kit
from tinygrad_rnn.demos.kit import Array, number, options, plots

from . import tasks
from .gates import inside_gru, inside_lstm
from .tasks import LENGTH, LETTERS, PLACES, WORD, EveryState, LastState, WholeString

Steps = Annotated[int, kit.option("Length of the adding problem.", min=4, max=1000)]
EARLY = PLACES // 2  # in training, the word starts at one of this many places
SOLVED = 0.02  # mean squared error


def lesson(run: kit.Training, steps: Steps = 100, hidden: options.Hidden = 32) -> None:
    why_recurrence(run, hidden)
    models = long_gap(run, steps, hidden)
    xs, targets = tasks.adding(run.rng(5), 10, steps)
    clearest = targets.argmax()  # a marked number near 0 would leave little to see
    inside_lstm(run, models["lstm"], xs[clearest], targets[clearest])
    inside_gru(run.page, models["gru"], xs[clearest], targets[clearest])


def accuracy_by_place(run: kit.Training, name: str, model: nn.Module) -> list[float]:
    """Train with the word in the early places, then test with it in each place."""

    def loss(update: kit.Update) -> tr.Tensor:
        xs, labels = tasks.strings(update.rng, update.rng.integers(EARLY, size=64))
        return nn.cross_entropy(model(xs), labels)

    recipe, budget = kit.Recipe(lr=0.01, fuse=False), kit.Budget(600, share=0.05)
    label = f"“{WORD}”, {name}"
    kit.train(run, model, loss, recipe, budget, name=f"word-{name.lower()}", label=label)
    tests = (tasks.strings(run.rng(1), np.full(400, place)) for place in range(PLACES))
    with tr.no_grad():
        return [np.mean(model(xs).argmax(-1)[:, -1] == labels[:, -1]) for xs, labels in tests]


def why_recurrence(run: kit.Training, hidden: int) -> None:
    page = run.page
    models = {"RNN": EveryState(hidden, run.rng()), "feed-forward": WholeString(hidden, run.rng())}
    accuracy = {name: accuracy_by_place(run, name, model) for name, model in models.items()}

    page.heading("Why recurrence")
    page.text(
        """Two networks read {length} random letters from “{letters}”, and say at each position
        whether “{word}” has turned up yet. In training, the word always starts within the first
        {early} letters. A feed-forward network has separate weights for each position, so what it
        learns in one place tells it nothing about another. An RNN uses the same weights at
        every position.""",
        length=LENGTH,
        letters=LETTERS,
        word=WORD,
        early=EARLY,
    )
    caption = "New strings, half of them with the word. Guessing gets 50%."
    with page.plot("positions", caption) as ax:
        ax.axvspan(0.5, EARLY + 0.5, color="#eef1f5", label="seen in training")
        for name, scores in accuracy.items():
            ax.plot(range(1, PLACES + 1), 100 * np.array(scores), marker="o", label=name)
        ax.set(xlabel=f"where “{WORD}” starts", ylabel="final answers right, %", ylim=(40, 103))
        ax.legend(loc="lower left")
    late = {name: float(np.mean(scores[EARLY:])) for name, scores in accuracy.items()}
    page.record(early_accuracy={name: np.mean(scores[:EARLY]) for name, scores in accuracy.items()})
    metrics = "late_accuracy_rnn", "late_accuracy_feed_forward"
    page.scores("Accuracy where the word was never seen in training", late, *metrics)


def fit(run: kit.Training, name: str, model: LastState, steps: int) -> None:
    def loss(update: kit.Update) -> tr.Tensor:
        return model.error(*tasks.adding(update.rng, 32, steps))

    held_out = tasks.adding(run.rng(2), 20 if run.quick else 400, steps)
    # No patience: the error stays flat for a long time before it falls.
    validation = kit.Validation(
        lambda: model.error(*held_out).item(), checks=40, patience=None, good_enough=SOLVED / 10
    )
    recipe, budget = kit.Recipe(lr=0.01), kit.Budget(2000, share=0.3)
    kit.train(run, model, loss, recipe, budget, validation, name, name.upper())


def flows(models: dict[str, LastState], xs: Array, targets: Array) -> dict[str, Array]:
    """The gradient that reaches each state, as a part of the last state's."""
    norms = {
        name: plots.gradient_norms(model.error(xs, targets), "C" if name == "lstm" else "h")
        for name, model in models.items()
    }
    return {name.upper(): each / (each[-1] or 1) for name, each in norms.items()}


def long_gap(run: kit.Training, steps: int, hidden: int) -> dict[str, LastState]:
    page, test = run.page, tasks.adding(run.rng(3), 100 if run.quick else 2000, steps)
    cells = {name: cell(2, hidden, rng=run.rng()) for name, cell in kit.CELLS.items()}
    models = {name: LastState(cell, run.rng(4)) for name, cell in cells.items()}
    few = test[0][:16], test[1][:16]
    before = flows(models, *few)
    for name, model in models.items():
        fit(run, name, model, steps)
    with tr.no_grad():
        errors = {name: model.error(*test).item() for name, model in models.items()}
    guessing = float(np.mean((test[1] - 1) ** 2))

    page.heading("A long gap")
    page.text(
        """In the *adding problem*, a network reads {} random numbers between 0 and 1. Two of them
        are marked, one in each half, and after the last step it must give their sum. It has to keep
        the first for up to {} steps, and ignore everything in between. Each cell has {} units and
        the same training.""",
        *(steps, steps - 1, hidden),
    )
    show_errors(page, errors, guessing)
    caption = "A model stops training once it is well past solving the task."
    page.learning_curve(*models, loss="mean squared error", log=True, caption=caption)
    show_flows(page, before, flows(models, *few))
    page.record(
        **{f"{name}_mse": score for name, score in errors.items()},
        baseline_mse=guessing,
        steps=steps,
    )
    return models


def show_errors(page: kit.Page, errors: dict[str, float], guessing: float) -> None:
    scores = {name.upper(): errors[name] for name in sorted(errors, key=errors.__getitem__)}
    page.scores(
        "Mean squared error on new sequences (lower is better)",
        scores | {"Always answering 1": guessing},
        format=".4f",
    )
    solved = [name for name, score in scores.items() if score < SOLVED]
    page.text("Below {}, which counts as solved: {}.", SOLVED, ", ".join(solved) or "none of them")
    if not {"LSTM", "GRU"} <= set(solved):
        page.text("A gated cell has not got there, so what follows is rough. Try more `--updates`.")


def show_flows(page: kit.Page, before: dict[str, Array], after: dict[str, Array]) -> None:
    page.text(
        """The error at the end can only teach the steps that its gradient reaches. Gates do not
        promise a path back: untrained, a gated cell may lose the gradient faster than the RNN. What
        they offer is a path that is easy to *learn*, by holding one gate open. For the LSTM, the
        state that is measured here is C."""
    )
    first = {name: norms[0] for name, norms in after.items()}
    parts = ", ".join(f"{number(part, 1)} in the {name}" for name, part in first.items())
    caption = f"After training, the part that reaches step 1 is {parts}."
    with page.plot("gradient-flow", caption, columns=2, size=(9, 3.6), sharey=True) as axes:
        viz.gradient_flow(before, ax=axes[0], title="Before training")
        viz.gradient_flow(after, ax=axes[1], title="After")
        axes[0].set_ylabel("gradient, as a part of the last step's")
        axes[1].set_ylabel("")
    page.record(first_gradient_after_training=first)
