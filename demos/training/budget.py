"""How long a model trains: its budget, its validation, and when to stop."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ..report.history import History
from .run import Run, Training

QUICK_UPDATES = 30


class Budget(NamedTuple):
    """How long a lesson would train a model. --updates and --seconds override it."""

    updates: int
    most: int | None = None  # where more updates stop helping, however many --seconds are left
    share: float = 1.0  # this model's part of --seconds


class Validation(NamedTuple):
    """A score on held-out data, lower being better. It picks the weights, and may stop training."""

    score: Callable[[], float] | None = None  # with none, the last weights are kept
    checks: int = 20  # in the budget's updates
    patience: int | None = 5  # stop after this many checks with no new best
    good_enough: float = -math.inf  # or at this score; but with --updates, all of them run
    at_start: bool = False  # check before the first update too, if the model starts out useful


NO_VALIDATION = Validation()


class Stopping:
    """A lesson's budget and validation, as the options of this run change them."""

    def __init__(self, run: Run, budget: Budget, validation: Validation, history: History) -> None:
        self.history, self._timed = history, set[str]()
        self.patience, self.good_enough = validation.patience, validation.good_enough
        self.updates: float = min(budget.updates, QUICK_UPDATES) if run.quick else budget.updates
        self.seconds = math.inf
        if isinstance(run, Training) and (run.updates or run.seconds):
            self.updates = run.updates or budget.most or math.inf
            self.seconds = budget.share * (run.seconds or math.inf)
            if run.updates:
                self.patience, self.good_enough = None, -math.inf
        self.check_interval = max(5, int(min(budget.updates, self.updates)) // validation.checks)

    def spent(self) -> float:
        """The part of the budget that is used, from 0 to 1."""
        history = self.history
        return min(1.0, max(history.updates / self.updates, history.seconds / self.seconds))

    def reason(self) -> str | None:
        """Why training should stop now, if it should."""
        if self.history.checks and self.history.best_score <= self.good_enough:
            return "good enough"
        since_best = (updates > self.history.best_check[0] for updates, _ in self.history.checks)
        if self.patience and sum(since_best) >= self.patience:
            return "no longer improving"
        return "budget spent" if self.spent() >= 1 else None

    @contextmanager
    def timing(self, kind: str) -> Iterator[None]:
        """Charge work to the budget, but not the first of each kind, which may be compiling."""
        began = time.perf_counter()
        yield
        self.history.seconds += (time.perf_counter() - began) * (kind in self._timed)
        self._timed.add(kind)
