"""Following one call of the user's function through the passes of its loops."""

from sys import _getframe
from types import CodeType, FrameType
from typing import Any
from weakref import WeakKeyDictionary

from ..context import Step
from . import jumps
from .listing import Listing, Repetition, listing_of
from .scopes import Invocation, Pass, Run, Scope


class Pin:
    """A place in the user's program. It stands still for as long as a call to the library lasts."""

    __slots__ = ("at", "scope", "tracer")

    def __init__(self, scope: Scope, at: int, tracer: Any = None) -> None:
        self.scope, self.at, self.tracer = scope, at, tracer

    def __call__(self, *event: Any) -> None:
        """A debugger or a coverage tool that had `f_trace` still gets its events."""
        self.tracer = self.tracer and (self.tracer(*event) or self.tracer)

    def __bool__(self) -> bool:
        return self.tracer is not None


class Cursor(Pin):
    """Where one call of a function of the user's has got to."""

    __slots__ = "call", "is_settled", "listing", "passes", "stretch"

    def __init__(self, call: Invocation, listing: Listing, tracer: Any, is_settled: bool) -> None:
        self.scope: Scope = call
        self.call, self.listing, self.tracer = call, listing, tracer
        self.is_settled = is_settled  # its callers stand still until it ends, unlike a generator's
        self.stretch = -1  # of the listing, in which `scope` holds
        self.passes: list[Pass] = []  # outermost first

    def move(self, frame: FrameType, calls: bool = False) -> None:
        """Catch up with the frame. With `calls`, it has just called a function of the user's."""
        listing, passes = self.listing, self.passes
        self.at = at = listing.index[frame.f_lasti]
        loops, self.stretch = listing.loops[at], listing.stretches[at]
        while passes and passes[-1].loop not in loops:
            passes.pop()
        if calls and passes and passes[-1].loop.is_hidden:  # as `reduce` does, once for each item
            self.come_round(passes[-1].loop)
        for loop in loops[len(passes) :]:
            if not (loop.is_watched or loop.is_hidden):
                jumps.watch(frame.f_code, loop, _on_jump)
            # Its first passes may have made no op, which only a counter shows.
            count = frame.f_locals.get(loop.counter) if loop.counter and at != loop.head else None
            self._begin(loop, Run(count - loop.start if type(count) is int else 0))
        self.scope = passes[-1] if passes else self.call

    def come_round(self, loop: Repetition) -> None:
        """End a pass of a loop, with all the loops inside it."""
        passes = self.passes
        if not (passes and passes[-1].loop is loop):
            if all(each.loop is not loop for each in passes):  # no op has run in it yet
                return
            while passes[-1].loop is not loop:
                passes.pop()
        if run := passes[-1].run:  # or else `tr.steps` begins the next pass
            run.finished += 1
            passes.pop()
            self._begin(loop, run)
        self.scope = passes[-1]
        self.stretch = self.listing.stretches[loop.head] if self.is_settled else -1

    def mark(self, loop: Repetition, step: Step) -> None:
        """Begin a marked pass of a loop, in place of whichever pass of it was going on."""
        del self.passes[len(self.listing.loops[loop.head]) - 1 :]
        self._begin(loop, None, step)
        self.scope = self.passes[-1]

    def _begin(self, loop: Repetition, run: Run | None, step: Step | None = None) -> None:
        outer = self.passes[-1] if self.passes else self.call
        position = run.finished if run else 0
        self.passes.append(Pass(outer, self.listing, step or outer.step, loop, run, position))


traced_generators = WeakKeyDictionary[Any, Cursor]()


def cursor_of(frame: Any) -> Cursor | None:
    """A tracer takes a generator's `f_trace` back whenever it is resumed, so those are noted."""
    if type(known := frame.f_trace) is Cursor:
        return known
    if known is None or frame.f_generator is None:
        return None
    if (cursor := traced_generators.get(frame.f_generator)) is not None:
        cursor.tracer, frame.f_trace = known, cursor
    return cursor


def _on_jump(code: CodeType, start: int, end: int) -> object:
    cursor = cursor_of(frame := _getframe(1))
    listing = listing_of(frame) if cursor is None else cursor.listing
    loop = listing.returns.get(listing.index[start]) if listing else None
    if not (loop and loop.is_watched):
        return jumps.ignore(loop)
    if cursor is not None:
        cursor.come_round(loop)
    return None
