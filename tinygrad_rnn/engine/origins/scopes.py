"""What a node was made in: a pass of a loop, within a call of a function, and so on outwards.

A node holds its innermost `scope`, and `at`, the instruction of that scope's listing that made it.
Scopes hold no frames and no variables, so they keep nothing else alive.
"""

from __future__ import annotations

import linecache
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from ...core.tensor import Tensor
    from ..context import Step
    from .listing import Listing, Repetition


class SourceLine(NamedTuple):
    """A line of the user's program. Its text is empty if Python has no source for it."""

    file: str
    number: int
    text: str

    def __str__(self) -> str:
        return f'File "{self.file}", line {self.number}: {self.text}'


@dataclass(eq=False, slots=True)
class Scope:
    outer: Scope | None
    listing: Listing | None
    step: Step | None  # the innermost one that `tr.steps` or `tr.unroll` marked

    def chain(self) -> Iterator[Scope]:
        """This scope, then each one round it."""
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.outer

    def instruction(self, at: int, within: Scope) -> int:
        """The instruction that was running in a scope round this one, while this was at `at`."""
        for scope in self.chain():
            if scope is within:
                break
            at = scope.at if isinstance(scope, Invocation) else at
        return at

    def line(self, at: int) -> SourceLine | None:
        positions = self.listing and self.listing.flow.instructions[at].positions
        if not (self.listing and positions and positions.lineno):
            return None
        file, number = self.listing.file, positions.lineno
        return SourceLine(file, number, linecache.getline(file, number).strip())

    def lasting(self) -> Scope:
        """The same place, for a tensor that must keep no graph alive."""
        return self


@dataclass(eq=False, slots=True)
class Invocation(Scope):
    """One call of a function of the user's."""

    at: int  # the caller's instruction
    is_direct: bool  # that instruction's result is what this call returns


@dataclass(eq=False, slots=True)
class Run:
    """One run of a plain loop. Whether it is time is decided later, from the graph."""

    finished: int  # passes so far


@dataclass(eq=False, slots=True)
class Pass(Scope):
    """One pass of a loop. With no `run` it is marked, and is its `step`."""

    loop: Repetition
    run: Run | None = None
    position: int = 0


@dataclass(eq=False, slots=True)
class Differentiation(Scope):
    """`tr.grad(of, …, create_graph=True)`, or its work on a node that `source` made."""

    of: Tensor
    wanted: dict[int, Tensor]  # x, by the order of the node that is ∂of/∂x
    source: Scope | None = None

    def lasting(self) -> Scope:
        return (self.outer or NOWHERE).lasting()


NOWHERE = Scope(None, None, None)  # for a number that became a constant, and under `no_grad`
