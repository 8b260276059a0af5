"""What happened in training, and its picture."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tinygrad_rnn.core.tensor import Array
from tinygrad_rnn.viz import plots

BLOWN_UP = 100  # times the first loss


@dataclass
class History:
    """The losses and validation scores of one model's training."""

    name: str
    losses: list[float] = field(default_factory=list)  # one per update
    checks: list[tuple[int, float]] = field(default_factory=list)  # (updates, validation score)
    seconds: float = 0.0
    stopped: str | None = None  # why

    @property
    def updates(self) -> int:
        return len(self.losses)

    @property
    def best_check(self) -> tuple[int, float]:
        """The check whose weights are kept: the last of the lowest."""
        return min(reversed(self.checks), key=lambda check: check[1], default=(0, math.inf))

    @property
    def best_score(self) -> float:
        return self.best_check[1]

    def add(self, loss: float) -> bool:
        """Note an update's loss, and say if it is sound. One bad batch is not yet divergence."""
        self.losses.append(loss)
        limit = BLOWN_UP * max(1.0, abs(self.losses[0]))
        if not math.isfinite(loss) or min(map(abs, self.losses[-3:])) > limit:
            raise FloatingPointError(f"The loss reached {loss:.3g}.")
        return abs(loss) <= limit

    def forget_since_best(self) -> None:
        kept = self.best_check[0]
        self.checks = [check for check in self.checks if check[0] <= kept]
        del self.losses[kept:]

    def status(self) -> str:
        recent = self.losses[-20:]
        status = f"update {self.updates:,}  loss {sum(recent) / max(len(recent), 1):.3f}"
        return status + (f"  validation {self.best_score:.3f}" if self.checks else "")

    def summary(self) -> dict[str, Any]:
        tenth = max(1, min(20, self.updates // 10))
        return {
            "updates": self.updates,
            "seconds": round(self.seconds, 2),
            "stopped": self.stopped,
            "first_loss": np.mean(self.losses[:tenth]),
            "last_loss": np.mean(self.losses[-tenth:]),
            "best_update": self.best_check[0] if self.checks else self.updates,
            "best_validation": self.best_score,
        }

    def arrays(self) -> dict[str, Array]:
        return {"losses": np.array(self.losses), "checks": np.reshape(self.checks, (-1, 2))}

    def restore(self, arrays: Mapping[str, Array], seconds: float) -> None:
        self.losses, self.seconds = arrays["losses"].tolist(), seconds
        self.checks = [(int(updates), score) for updates, score in arrays["checks"].tolist()]


def learning_curve(
    *histories: History, loss: str = "loss", validation: str | None = None, log: bool = False
) -> plots.Plot:
    """Training loss and validation score by update, with a ring at the weights that were kept.

    `loss` labels the axis. If validation measures something else, name it, and it gets a panel.
    """
    figure, axes = plots.figure(1, 2 if validation else 1, squeeze=False)
    left, right, alone = axes[0, 0], axes[0, -1], len(histories) == 1
    colours = plots.COLOURS * len(histories)
    for i, history in enumerate(histories):
        groups = np.array_split(np.arange(history.updates), min(history.updates, 120))
        losses, paired = np.array(history.losses), bool(history.checks and not validation)
        left.plot(
            [group.mean() + 1 for group in groups],
            [losses[group].mean() for group in groups],
            color=colours[i],
            linestyle="-",
            alpha=0.45 if paired and not alone else 1,
            label="training" if alone else None if paired else history.name,
        )
        if history.checks:
            colour, label = (colours[1], "validation") if alone else (colours[i], history.name)
            right.plot(*zip(*history.checks, strict=True), "o-", ms=3.5, color=colour, label=label)
            ring = {"ms": 11, "mfc": "none", "color": colour, "label": "kept" if alone else None}
            right.plot(*history.best_check, "o", **ring)
    if not alone and not validation and any(history.checks for history in histories):
        left.plot([], [], color="grey", alpha=0.45, label="pale: training; dots: validation")
    for panel, title in {right: validation, left: loss}.items():
        panel.set(xlabel="update", ylabel=title, yscale="log" if log else "linear")
        panel.set_xlim(left=0)
        panel.grid(alpha=0.25)
    left.legend()
    return figure
