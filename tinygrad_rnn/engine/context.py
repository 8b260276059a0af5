"""What each thread is in the middle of: recording or not, and in which call of a module."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from ..core.tensor import Op, Tensor
    from .backward import Edge


@dataclass(eq=False)
class Loop:
    """One run of a time loop. It holds no tensor, so it keeps no graph alive."""

    name: str
    outer: Step | None = None  # the step of the loop that this one is nested in
    reverse: bool = False
    length: int = 0
    running: bool = False


class Step(NamedTuple):
    """A position in a loop's sequence, from 0. Messages and pictures count from 1."""

    loop: Loop
    position: int


@dataclass(eq=False, slots=True)
class ModuleCall:
    """One call of a module. Names only: a module that keeps a tensor must not form a cycle."""

    kind: str  # the module's class, such as "LSTMCell"
    label: str | None  # its attribute in the parent module, such as "cells.0"
    outer: ModuleCall | None

    @property
    def path(self) -> str:
        """The labels from the outermost module down, such as "encoder.cells.0"."""
        labels, call = list[str](), self
        while True:
            labels[:0] = [call.label] if call.label else []
            if call.outer is None:
                return ".".join(labels)
            call = call.outer


class Watcher:
    """Follows a computation as it runs. Subclasses override what they care about."""

    def made(self, out: Tensor, op: Op, inputs: Sequence[Tensor], args: Mapping[str, Any]) -> None:
        """An op ran, recorded or not."""

    def read(self, tensor: Any) -> None:
        """A tensor's numbers left the graph: by `.value`, `.item()`, `if`, `detach` and so on."""

    def read_ids(self, ids: Any, checked: bool) -> None:
        """A read of whole numbers that an op will take as its index. `checked`: none may be < 0."""
        self.read(ids)

    def passed(self, edge: Edge) -> None:
        """The backward walk sent a gradient along an edge."""


class _Now(threading.local):
    recording: bool = True
    call: ModuleCall | None = None
    watcher: Watcher | None = None
    run_loop: Callable[..., Any] | None = None  # stands in for `unrolling.run_loop`


now = _Now()


@contextmanager
def setting(**changes: Any) -> Iterator[None]:
    """Change fields of `now` for the length of a block."""
    before = {field: getattr(now, field) for field in changes}
    vars(now).update(changes)
    try:
        yield
    finally:
        vars(now).update(before)


@contextmanager
def no_grad() -> Iterator[None]:
    """Record no graph inside this `with` block, in this thread. Also works as a decorator."""
    with setting(recording=False):
        yield
