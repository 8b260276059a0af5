"""A model in training, with everything that its checkpoint must hold."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn import nn, optim
from tinygrad_rnn.core.tensor import Array
from tinygrad_rnn.engine.nested import leaves, map_leaves

from ..report.history import History
from .checkpoints import Saved
from .run import Run, Training

SECONDS_BETWEEN_CHECKPOINTS = 2.0


@dataclass
class Update:
    """What a loss function may depend on. Nothing else may vary, or resuming would not be exact."""

    number: int  # from 0
    seed: int
    state: Any = None  # assign to it, and the next update gets it back, detached

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.number, 1])


class Learner:
    """The weights, their best and their average, the optimiser, and the carried state."""

    def __init__(
        self, run: Run, model: nn.Module, optimiser: optim.AdamW, history: History, name: str | None
    ) -> None:
        self.model, self.optimiser, self.history = model, optimiser, history
        self.checkpoints = run.checkpoints if isinstance(run, Training) else None
        self.name, self.seed, self.saved_at = name, run.seed, -math.inf
        self.parameters = dict(model.named_parameters())
        self.state: Any = None  # carried from one update to the next
        self.average: dict[str, Array] = {}
        self.mark_best()

    def forward(self, loss: Callable[[Update], tr.Tensor], validated: bool) -> tr.Tensor:
        """The next update's loss. It goes into the history, and its state is carried on."""
        update = Update(self.history.updates, self.seed, self.state)
        L = loss(update)
        if self.history.add(L.item()) and not validated:
            self.mark_best()  # these weights are known to give a sound loss
        self.state = tr.detach(update.state)
        return L

    def weights(self) -> dict[str, Array]:
        """No copies are needed: an update makes new arrays, and leaves these as they are."""
        return {path: parameter.value for path, parameter in self.parameters.items()}

    def mark_best(self) -> None:
        self.best = self.average or self.weights()

    def blend(self, decay: float) -> None:
        """Move the average towards the weights, and faster while it is young."""
        if decay:
            rate = max(1 - decay, 9 / (10 + self.history.updates))
            old = self.average or self.weights()
            self.average = {k: old[k] + rate * (w - old[k]) for k, w in self.weights().items()}

    def _adopt(self, weights: dict[str, Array]) -> None:
        for path, value in weights.items():
            self.parameters[path].adopt(value)

    def check(self, validate: Callable[[], float]) -> None:
        latest = self.weights()
        self._adopt(self.average)
        self.model.eval()
        with tr.no_grad():
            score = float(validate())
        self.model.train()
        self._adopt(latest)
        if not math.isfinite(score):
            raise FloatingPointError(f"The validation score reached {score}.")
        if score <= self.history.best_score:
            self.mark_best()
        self.history.checks.append((self.history.updates, score))

    def finish(self, validate: Callable[[], float] | None, reason: str) -> None:
        history = self.history
        if validate is None:
            self.mark_best()
        elif not history.checks or history.checks[-1][0] != history.updates:
            self.check(validate)
        history.stopped = reason
        self.save()
        self.model.load_state_dict(self.best)
        self.model.eval().zero_grad()

    def roll_back(self) -> None:
        """Return to the best weights, and forget the momentum that led away from them."""
        self.model.load_state_dict(self.best)
        self.optimiser.load_state_dict({})
        self.state, self.average = None, {}
        self.history.forget_since_best()

    def save(self) -> Path | None:
        if self.checkpoints is None:
            return None
        carried = (getattr(part, "value", part) for part in leaves(self.state))
        groups = {
            "weights": self.weights(),
            "optimiser": self.optimiser.state_dict(),
            "state": {str(i): np.asarray(part) for i, part in enumerate(carried)},
            "average": self.average,
            "history": self.history.arrays(),
        }
        progress = {
            "updates": self.history.updates,
            "seconds": self.history.seconds,
            "finished": self.history.stopped is not None,
            "random": [rng.bit_generator.state for rng in self._generators()],
        }
        path = self.checkpoints.write(self.name, self.best, groups, progress)
        self.saved_at = time.perf_counter()
        return path

    def save_if_due(self) -> None:
        if time.perf_counter() - self.saved_at > SECONDS_BETWEEN_CHECKPOINTS:
            self.save()

    def start(self, loss: Callable[[Update], tr.Tensor]) -> None:
        """Go on from this model's checkpoint if the run has one, and write the first of its own."""
        if saved := self.checkpoints and self.checkpoints.read(self.name):
            self._resume(saved, loss)
        self.model.train()
        self.save()

    def _resume(self, saved: Saved, loss: Callable[[Update], tr.Tensor]) -> None:
        """A file holds only the arrays of the carried state. `loss` shows how they nest."""
        if carried := saved.group("state"):
            loss(example := Update(0, self.seed))
            arrays = (carried[str(i)] for i in range(len(carried)))
            self.state = tr.detach(map_leaves(lambda p: _like(p, arrays), example.state))
        self.best, self.average = saved.weights(), saved.group("average")
        self.model.load_state_dict(saved.group("weights"))
        self.optimiser.load_state_dict(saved.group("optimiser"))
        self.history.restore(saved.group("history"), saved.progress["seconds"])
        for rng, state in zip(self._generators(), saved.progress["random"], strict=True):
            rng.bit_generator.state = state

    def _generators(self) -> list[np.random.Generator]:
        found = (getattr(module, "rng", None) for module in self.model.modules())
        return [rng for rng in found if isinstance(rng, np.random.Generator)]


def _like(part: Any, arrays: Any) -> Any:
    if isinstance(part, tr.Tensor):
        return tr.Tensor(next(arrays), name=part.name)
    return next(arrays) if isinstance(part, np.ndarray) else next(arrays).item()
