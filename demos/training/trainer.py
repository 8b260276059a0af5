"""One update of the weights, and the loop that repeats it for every lesson."""

from collections.abc import Callable
from typing import NamedTuple

import tinygrad_rnn as tr
from tinygrad_rnn import nn, optim

from ..console import progress_bar
from ..report.history import History
from .budget import NO_VALIDATION, Budget, Stopping, Validation
from .interruptions import advice_on_divergence, saving_on_interrupt
from .learner import Learner, Update
from .run import Run, Training


def update_weights(loss: Callable[[], tr.Tensor], optimiser: optim.Optimizer) -> None:
    """Forward, backward, clip, step. Training is this, again and again."""
    optimiser.zero_grad()
    L = loss()
    L.backward()
    optim.clip_grad_norm(optimiser.parameters, max_norm=1.0)
    optimiser.step()


def warm_up_then_decay(progress: float) -> float:
    """The learning rate as a part of its peak: a short climb, a plateau, a slope down."""
    return min(0.1 + progress / 0.02, 1.0, 0.02 + (1 - progress) / 0.6)


class Recipe(NamedTuple):
    """How each update is made."""

    lr: float  # the peak, unless --lr gives another
    weight_decay: float = 0.0
    average: float = 0.0  # validate and keep a moving average of the weights, with this decay
    fuse: bool = True  # compile the time loops, if the run allows it


def train(
    run: Run,
    model: nn.Module,
    loss: Callable[[Update], tr.Tensor],
    recipe: Recipe,
    budget: Budget,
    validation: Validation = NO_VALIDATION,
    name: str | None = None,
    label: str | None = None,
) -> History:
    """Minimise `loss` with AdamW, by `update_weights`. The model ends with its best weights.

    `name` tells a lesson's checkpoints apart, and the main model needs none. `label` is for plots.
    """
    lr, history = getattr(run, "lr", None) or recipe.lr, History(label or name or "training")
    optimiser = optim.AdamW(model.parameters(), lr, weight_decay=recipe.weight_decay)
    learner = Learner(run, model, optimiser, history, name)
    learner.start(loss)
    stopping, validate = Stopping(run, budget, validation, history), validation.score
    if recipe.fuse and isinstance(run, Training):
        loss, validate = run.fast(loss), validate and run.fast(validate)

    with (
        saving_on_interrupt(learner) as interrupted,
        advice_on_divergence(learner, lr),
        progress_bar(history.name) as show,
    ):
        if validate and validation.at_start and not history.checks:
            learner.check(validate)
        while not (reason := stopping.reason()) and not interrupted.is_set():
            with stopping.timing("update"):
                optimiser.lr = lr * warm_up_then_decay(stopping.spent())
                update_weights(lambda: learner.forward(loss, validate is not None), optimiser)
                learner.blend(recipe.average)
            if validate and history.updates % stopping.check_interval == 0:
                with stopping.timing("check"):
                    learner.check(validate)
            show(stopping.spent(), history.status())
            learner.save_if_due()
        if reason:
            learner.finish(validate, reason)
            show(1, history.status())
    run.page.add_history(name or "model", history)
    return history
