"""One run of a lesson. The fields that a constructor takes are command-line options."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from .. import options
from ..report.page import Page
from .checkpoints import Checkpoints


@dataclass
class Run:
    """What every lesson gets. `train` keeps no checkpoint for it and compiles nothing."""

    out: Path
    page: Page
    seed: options.Seed = 0
    quick: options.Quick = False

    def rng(self, stream: int = 0) -> np.random.Generator:
        """A fresh generator. The same seed and stream give the same numbers."""
        return np.random.default_rng([self.seed, stream])


@dataclass
class Training(Run):
    """What a training lesson gets: a budget, and checkpoints."""

    updates: options.Updates = None
    seconds: options.Seconds = None
    lr: options.LearningRate = None
    resume: options.Resume = False
    fuse: options.Fuse = True
    checkpoints: Checkpoints = field(kw_only=True)

    def keep(self, **facts: Any) -> None:
        """Put JSON values, such as a vocabulary, in the checkpoints. Call it before `train`."""
        self.checkpoints.facts.update(facts)
