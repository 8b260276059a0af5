"""What may cut training short: Ctrl-C, and divergence. Each leaves a checkpoint to resume from."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ..console import UserError, say
from .learner import Learner


@contextmanager
def saving_on_interrupt(learner: Learner) -> Iterator[threading.Event]:
    """Let Ctrl-C wait for the update to end, so that it is saved whole. A second one does not."""
    interrupted = threading.Event()

    def handle(number: int, frame: object) -> None:
        if interrupted.is_set():
            raise KeyboardInterrupt
        interrupted.set()

    is_main = threading.current_thread() is threading.main_thread()
    before = {s: signal.signal(s, handle) for s in (signal.SIGINT, signal.SIGTERM) if is_main}
    try:
        yield interrupted
        if interrupted.is_set():
            history, files = learner.history, learner.checkpoints
            if path := files and (files.path(learner.name) if history.stopped else learner.save()):
                say(f"Saved {path} after {history.updates:,} updates. Continue with --resume.")
            raise KeyboardInterrupt
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def advice_on_divergence(learner: Learner, lr: float) -> Iterator[None]:
    """If the numbers blow up, go back to the last good weights and say how to go on."""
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
