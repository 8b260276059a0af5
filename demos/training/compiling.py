"""Compiled time loops for the lessons, when the `fast` extra is installed."""

import functools
import importlib.util
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import tinygrad_rnn as tr

from ..console import say
from .run import Run, Training

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def fast(run: Run, function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`function`, with every `tr.unroll` inside it compiled if this run allows that.

    The model itself stays plain, so a call outside this function can still be drawn step by step.
    """
    if not (isinstance(run, Training) and run.fuse and not run.quick and _can_compile()):
        return function
    run.page.record(fused=True)
    return tr.fuse(function)


@functools.cache
def _can_compile() -> bool:
    if found := importlib.util.find_spec("numba") is not None:
        say("Numba is installed, so tr.fuse compiles the time loops. --no-fuse turns that off.")
    else:
        say('Training on plain NumPy. To compile the time loops: pip install ".[fast]"')
    return found
