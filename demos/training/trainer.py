"""The one training loop."""

from __future__ import annotations

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn import nn, optim

from ..console import UserError, progress_bar, say
from .compiling import fast
from .history import History
from .learner import Learner
from .run import Run, Training

QUICK_UPDATES = 30
SECONDS_BETWEEN_CHECKPOINTS = 2.0


@dataclass
class Update:
    """What a loss function may depend on. Nothing else may vary, or resuming would not be exact."""

    number: int  # from 0
    progress: float  # the part of the budget that is spent, from 0 to 1
    seed: int
    state: Any = None  # assign to it, and the next update gets it back, detached

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.number, 1])


@dataclass
class Budget:
    updates: float
    seconds: float

    def spent(self, history: History) -> float:
        return min(1.0, max(history.updates / self.updates, history.seconds / self.seconds))


def warm_up_then_decay(progress: float) -> float:
    """The learning rate as a part of its peak: a short climb, a plateau, a slope down."""
    return min(0.1 + progress / 0.02, 1.0, 0.02 + (1 - progress) / 0.6)


def train(
    run: Run,
    model: nn.Module,
    loss: Callable[[Update], tr.Tensor],
    validate: Callable[[], float] | None = None,
    *,
    updates: int,
    lr: float = 3e-3,
    name: str | None = None,
    label: str | None = None,
    share: float = 1.0,
    most_updates: int | None = None,
    checks: int = 20,
    check_start: bool = False,
    patience: int | None = 5,
    good_enough: float = -math.inf,
    clip: float = 1.0,
    weight_decay: float = 0.0,
    average: float = 0.0,
    schedule: Callable[[float], float] = warm_up_then_decay,
    fuse: bool = True,
) -> History:
    """Minimise `loss` with AdamW. The model ends in eval mode, with its best weights.

    validate      Scores held-out data, lower being better. It runs `checks` times per `updates`.
    updates, lr   The lesson's defaults, which --updates, --seconds and --lr override.
    name          Tells a lesson's models and their checkpoints apart. The main one needs none.
    label         Its name on the progress bar and the learning curve, if not `name`.
    share         This model's part of --seconds.
    most_updates  Where more training stops helping, however many --seconds are left.
    check_start   Validate before the first update too, for a model that starts out useful.
    patience      Stop after this many checks with no new best, or at a score of `good_enough`.
                  With --updates, all of them run.
    average       Validate and keep a moving average of the weights, with this decay, such as 0.99.
    """
    budget = Budget(min(updates, QUICK_UPDATES) if run.quick else updates, math.inf)
    checkpoints = None
    if isinstance(run, Training):
        checkpoints, lr = run.checkpoints, run.lr or lr
        if run.updates or run.seconds:
            limit = run.updates or most_updates or math.inf
            budget = Budget(limit, share * (run.seconds or math.inf))
        if run.updates:
            patience, good_enough = None, -math.inf
    interval = max(5, int(min(updates, budget.updates)) // checks)
    optimiser = optim.AdamW(model.parameters(), lr, weight_decay=weight_decay)
    learner = Learner(model, optimiser, History(label or name or "training"), checkpoints, name)
    learner.resume(lambda: _state_after(loss, Update(0, 0.0, run.seed)))
    history = learner.history
    if fuse:
        loss, validate = fast(run, loss), validate and fast(run, validate)

    def stop_reason() -> str | None:
        if history.checks and history.best_score <= good_enough:
            return "good enough"
        if patience and history.checks_since_best >= patience:
            return "no longer improving"
        return "budget spent" if budget.spent(history) >= 1 else None

    def step() -> None:
        update = Update(history.updates, budget.spent(history), run.seed, learner.state)
        optimiser.lr = lr * schedule(update.progress)
        optimiser.zero_grad()
        L = loss(update)
        if history.add(L.item()) and validate is None:
            learner.mark_best()  # these weights are known to give a sound loss
        L.backward()
        optim.clip_grad_norm(optimiser.parameters, clip)
        optimiser.step()
        learner.blend(average)
        learner.state = tr.detach(update.state)

    model.train()
    learner.save()
    saved_at, stopwatch = time.perf_counter(), _Stopwatch(history)
    with _deferred_interrupt() as interrupted:
        with _advice_on_divergence(learner, lr), progress_bar() as bar:
            task = bar.add_task(history.name, total=1, status="")
            if validate and check_start and not history.checks:
                learner.check(validate)
            while not (reason := stop_reason()) and not interrupted.is_set():
                with stopwatch.timing("update"):
                    step()
                if validate and history.updates % interval == 0:
                    with stopwatch.timing("check"):
                        learner.check(validate)
                bar.update(task, completed=budget.spent(history), status=history.status())
                if time.perf_counter() - saved_at > SECONDS_BETWEEN_CHECKPOINTS:
                    learner.save()
                    saved_at = time.perf_counter()
            if reason:
                learner.finish(validate, reason)
                bar.update(task, completed=1, status=history.status())
        if interrupted.is_set():
            if path := checkpoints and (checkpoints.path(name) if reason else learner.save()):
                say(f"Saved {path} after {history.updates:,} updates. Continue with --resume.")
            raise KeyboardInterrupt
    run.page.metrics.setdefault("training", {})[name or "model"] = history.summary()
    return history


class _Stopwatch:
    """Charges work to the budget, but not the first of each kind, which may be compiling."""

    def __init__(self, history: History) -> None:
        self.history, self.seen = history, set[str]()

    @contextmanager
    def timing(self, kind: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.history.seconds += (time.perf_counter() - began) * (kind in self.seen)
        self.seen.add(kind)


def _state_after(loss: Callable[[Update], tr.Tensor], update: Update) -> Any:
    loss(update)
    return update.state


@contextmanager
def _advice_on_divergence(learner: Learner, lr: float) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):  # one message says more than a page of NumPy's warnings
            yield
    except FloatingPointError as error:
        number, cause = learner.history.updates, str(error).split(". ")[0].rstrip(".")
        learner.roll_back()
        advice = "Try another --seed."
        if path := learner.save():
            advice = (
                f"The last good weights are in {path}. Continue from them with a lower learning "
                f"rate, as in --resume --lr {min(lr / 10, 1e-3):g}."
            )
        raise UserError(f"Training diverged at update {number:,}. {cause}. {advice}") from None


@contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """Let Ctrl-C wait for the update to end, so that it is saved whole. A second one does not."""
    interrupted = threading.Event()

    def handle(number: int, frame: Any) -> None:
        if interrupted.is_set():
            raise KeyboardInterrupt
        interrupted.set()

    is_main = threading.current_thread() is threading.main_thread()
    before = {s: signal.signal(s, handle) for s in (signal.SIGINT, signal.SIGTERM) if is_main}
    try:
        yield interrupted
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
