"""One run of a lesson. The fields that a constructor takes are command-line options."""

import functools
import importlib.util
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import tinygrad_rnn as tr

from .. import options
from ..console import say
from ..report.page import Page
from .checkpoints import Checkpoints


@dataclass
class Run:
    """What every lesson gets. `train` keeps no checkpoint for it and compiles nothing."""

    page: Page
    seed: options.Seed = 0
    quick: options.Quick = False

    def rng(self, stream: int = 0) -> np.random.Generator:
        """A fresh generator. The same seed and stream give the same numbers."""
        return np.random.default_rng([self.seed, stream])


@dataclass
class Training(Run):
    """What a training lesson gets: a budget, checkpoints, and compiled time loops."""

    updates: options.Updates = None
    seconds: options.Seconds = None
    lr: options.LearningRate = None
    resume: options.Resume = False
    fuse: options.Fuse = True
    checkpoints: Checkpoints = field(kw_only=True)

    def keep(self, **facts: Any) -> None:
        """Put JSON values, such as a vocabulary, in the checkpoints. Call it before `train`."""
        self.checkpoints.facts.update(facts)

    def fast[**Arguments, Result](
        self, function: Callable[Arguments, Result]
    ) -> Callable[Arguments, Result]:
        """`function`, with every `tr.unroll` inside it compiled if this run allows that.

        The model itself stays plain, so a call outside `function` can still be drawn step by step.
        """
        if not self.fuse or self.quick or not _can_compile():
            return function
        self.page.record(fused=True)
        return tr.fuse(function)


@functools.cache
def _can_compile() -> bool:
    if found := importlib.util.find_spec("numba") is not None:
        say("Numba is installed, so tr.fuse compiles the time loops. --no-fuse turns that off.")
    else:
        say('Training on plain NumPy. To compile the time loops: pip install ".[fast]"')
    return found
