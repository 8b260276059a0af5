"""Following the user's program as it runs, to tell each node where it is being made.

Python reports no passes of loops, but each op can see which instruction its callers have reached.
A loop has come round if there is no other way from the last op's instruction to this one, or if a
variable has changed that nothing on that way binds.

What is known about a running call lives in its frame's `f_trace`, the one attribute of a frame that
takes any object. So it ends with the call, and nothing here holds a frame.
"""

from __future__ import annotations

import sys
import weakref
from collections import ChainMap
from collections.abc import Mapping
from contextlib import suppress
from inspect import CO_GENERATOR
from sys import _getframe
from types import FrameType
from typing import Any, cast

from ..context import Step
from .listing import Listing, Repetition, listing_of
from .scopes import NOWHERE, Invocation, Pass, Run, Scope

# How a frame came to make an op: itself or through the library, or in another frame of the user's.
ITSELF, FUNCTION, GENERATOR = range(3)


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

    __slots__ = ("call", "end", "index", "listing", "passes", "resumed", "sampled", "seen")

    def __init__(self, call: Invocation, listing: Listing, tracer: Any) -> None:
        self.scope: Scope = call
        self.call, self.listing, self.index, self.tracer = call, listing, listing.index, tracer
        self.at = self.end = self.sampled = -1  # it runs straight from `sampled` to `end`
        self.passes: list[Pass] = []  # outermost first
        self.seen: dict[str, int] = {}  # the id of each loop variable's value, at `sampled`
        self.resumed: tuple[int, Cursor] | None = None  # its latest generator, by the frame's id

    def move(self, frame: FrameType, way: int, restarted: Repetition | None = None) -> None:
        listing, at = self.listing, self.index[frame.f_lasti]
        loops, passes = listing.loops[at], self.passes
        if loops or passes:
            while passes and passes[-1].loop not in loops:
                passes.pop()
            if loops:
                self._follow_loops(frame, at, way, restarted)
            self.scope = passes[-1] if passes else self.call
        self.at = self.sampled = at
        self.end = listing.ends[at]

    def _follow_loops(self, frame: FrameType, at: int, way: int, restarted: Any) -> None:
        loops, passes, values = self.listing.loops[at], self.passes, frame.f_locals
        names = loops[0].variables
        if not (self.listing.is_function or type(values) is dict):  # only a comprehension's own
            values = ChainMap(values, frame.f_globals)  # type: ignore[assignment]
            names = frozenset(filter(values.__contains__, names))
        seen = {name: id(values.get(name)) for name in names}
        changed = {name for name, was in self.seen.items() if seen.get(name, was) != was}
        if passes and not self._is_same_pass(at, way, changed):
            # The innermost loop that can have come round has. Those inside it start afresh.
            while passes and (
                passes[-1].loop is restarted or not self._goes_on(at, changed, values)
            ):
                passes.pop()
            if passes and (run := passes[-1].run):
                self._begin_pass(run, passes.pop().position + 1, at, values)
        for loop in loops[len(passes) :]:
            self._begin_pass(Run(loop, start=loop.start), 0, at, values)
        self.seen = seen
        # Before Python 3.13 this is a copy that the frame keeps, and it would keep graphs alive.
        is_copy = type(values) is dict and self.listing.is_function and sys.gettrace() is None
        if is_copy and sys.getrefcount(values) == 3:  # so nobody holds it as `locals()`
            values.clear()

    def _is_same_pass(self, at: int, way: int, changed: set[str]) -> bool:
        inner = self.passes[-1]
        if at == self.at and way != GENERATOR:  # only what gets items makes ops again and again
            makes_items = inner.loop.head == at and (way == ITSELF or not inner.loop.is_hidden)
            if not (makes_items or inner.loop.counter):
                return False
        bound = self.listing.bound_within_pass(self.sampled, self.at, at)
        return bound is not None and changed <= bound and inner.is_live

    def _goes_on(self, at: int, changed: set[str], values: Mapping[str, Any]) -> bool:
        """Whether the innermost loop can have taken its next item, and not been started again."""
        each, run = self.passes[-1], self.passes[-1].run
        if not (changed <= each.loop.variables and each.is_live):
            return False
        if run and (count := _count(run, at, values)) is not None:
            return count > each.position
        if run and run.first_layer and isinstance(each.outer, Pass) and not each.outer.loop.counter:
            name, layer = run.first_layer
            return name not in changed or layer() is not values.get(name)
        return True

    def _begin_pass(self, run: Run, position: int, at: int, values: Mapping[str, Any]) -> None:
        loop, outer = run.loop, self.passes[-1] if self.passes else self.call
        if run.start is None and loop.counter and at != loop.head:
            run.start = values.get(loop.counter, 0) - position
        for name in loop.targets if position == 0 and at != loop.head else ():
            if callable(item := values.get(name)) or getattr(item, "is_parameter", False):
                with suppress(TypeError):  # not everything has a weak reference
                    run.first_layer = name, weakref.ref(item)
        position = max(_count(run, at, values) or 0, position)  # some passes may make no op
        run.length = position + 1
        self.passes.append(Pass(outer, self.listing, outer.step, loop, run, position))

    def mark(self, loop: Repetition, step: Step) -> None:
        """Begin a marked pass of a loop, in place of whichever pass of it was going on."""
        del self.passes[len(self.listing.loops[loop.head]) - 1 :]
        outer = self.passes[-1] if self.passes else self.call
        self.scope = marked = Pass(outer, self.listing, step, loop)
        self.passes.append(marked)
        self.at = self.sampled = self.end = loop.head


_OUTSIDE = Pin(NOWHERE, 0)


def _count(run: Run, at: int, values: Mapping[str, Any]) -> int | None:
    """The pass that a loop over `range` or `enumerate` is in, by its own count."""
    count = values.get(run.loop.counter) if run.loop.counter and at != run.loop.head else None
    return count - run.start if type(count) is int and run.start is not None else None


def note(node: Any) -> None:
    """Give an op's node its place. Every op comes here, so the two usual cases come first."""
    frame = _getframe(4)  # past `Op.record`, `Op.apply`, and the operator or function
    place = frame.f_trace
    if type(place) is Cursor and place.at < (at := place.index[frame.f_lasti]) < place.end:
        node.scope = place.scope
        node.at = place.at = at
    else:
        place = place if type(place) is Pin else locate(_getframe(3))
        node.scope, node.at = place.scope, place.at


def here() -> tuple[Scope, int]:
    """The place that the user's program has reached."""
    place = locate(_getframe(1))
    return place.scope, place.at


def pin(frame: FrameType, scope: Scope, at: int) -> Pin:
    """Give this place to all that a function of the library goes on to make."""
    known: Any = frame.f_trace
    frame.f_trace = place = Pin(scope, at, known.tracer if type(known) is Pin else known)
    return place


def locate(innermost: FrameType, restarted: Repetition | None = None) -> Pin:
    """Bring what is known about a frame and its callers up to date."""
    frames: list[tuple[Any, Listing | None]] = []
    frame: Any = innermost  # its `f_trace` is typed as a tracer
    while type(place := frame.f_trace) is not Pin:
        frames.append((frame, listing := listing_of(frame)))
        is_known = listing and type(place) is Cursor and not listing.suspends
        if is_known or (listing and listing.is_outermost) or not (frame := frame.f_back):
            place = _OUTSIDE
            break
    is_direct = False  # whether the user's instruction gets what the next frame returns
    while frames:
        frame, listing = frames.pop()
        if listing is None:
            is_direct = is_direct and frame.f_code.co_name == "__call__"  # that of a Module
            if type(place) is Cursor or frame.f_trace is not None or place.tracer is not None:
                place = Pin(place.scope, place.at, frame.f_trace)
            if not frame.f_code.co_flags & CO_GENERATOR:
                frame.f_trace = place
            continue
        if listing.suspends:
            cursor = _resumed(frame, listing, place)
        elif type(cursor := frame.f_trace) is not Cursor:
            call = Invocation(place.scope, listing, place.scope.step, place.at, is_direct)
            cursor = frame.f_trace = Cursor(call, listing, cursor)
        if frames:
            callee, is_users = frames[-1]
            is_generator = callee.f_code.co_flags & CO_GENERATOR
            cursor.move(frame, GENERATOR if is_generator else FUNCTION if is_users else ITSELF)
        else:
            cursor.move(frame, ITSELF, restarted)
        place, is_direct = cursor, not (cursor.passes and cursor.passes[-1].loop.is_hidden)
    return cast(Pin, place)


def _resumed(frame: FrameType, listing: Listing, caller: Pin) -> Cursor:
    """A generator starts afresh in each pass of the loop that takes its items."""
    known: Any = frame.f_trace
    tracer, outer = known.tracer if type(known) is Cursor else known, caller.scope
    if type(caller) is Cursor:
        if tracer is not None and caller.resumed and caller.resumed[0] == id(frame):
            known = caller.resumed[1]  # a tracer takes `f_trace` back on each resuming
        is_set_up = not any(loop.yields for loop in listing.loops[listing.index[frame.f_lasti]])
        if is_set_up and isinstance(outer, Pass) and outer.loop.head == caller.at:
            outer = outer.outer or NOWHERE
    if type(known) is not Cursor or known.listing is not listing or known.call.outer is not outer:
        known = Cursor(Invocation(outer, listing, outer.step, caller.at, False), listing, tracer)
    if type(caller) is Cursor:
        caller.resumed = id(frame), known
    frame.f_trace = cursor = cast(Cursor, known)
    return cursor
