"""Following one call of the user's function through the passes of its loops.

Python reports no passes of loops, but each op can see which instruction its callers have reached.
A loop has come round if there is no other way from the last op's instruction to this one, or if a
variable has changed that nothing on that way binds.
"""

from __future__ import annotations

import sys
import weakref
from collections import ChainMap
from collections.abc import Mapping
from contextlib import suppress
from types import FrameType
from typing import Any

from ..context import Step
from .listing import Listing, Repetition
from .scopes import Invocation, Pass, Run, Scope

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

    __slots__ = (
        "call",
        "end",
        "index",
        "is_settled",
        "listing",
        "passes",
        "resumed",
        "sampled",
        "seen",
    )

    def __init__(self, call: Invocation, listing: Listing, tracer: Any, is_settled: bool) -> None:
        self.scope: Scope = call
        self.call, self.listing, self.index, self.tracer = call, listing, listing.index, tracer
        self.is_settled = is_settled  # its callers stand still until it ends, unlike a generator's
        self.at = self.end = self.sampled = -1  # it runs straight from `sampled` to `end`
        self.passes: list[Pass] = []  # outermost first
        self.seen: dict[str, int] = {}  # the id of each loop variable's value, at `sampled`
        self.resumed: tuple[int, Cursor] | None = None  # its latest generator, by the frame's id

    def move(self, frame: FrameType, way: int, restarted: Repetition | None = None) -> None:
        at = self.index[frame.f_lasti]
        if way == ITSELF and self.at < at < self.end and not restarted:
            self.at = at
            return
        loops, passes = self.listing.loops[at], self.passes
        while passes and passes[-1].loop not in loops:
            passes.pop()
        if loops and (restarted or len(loops) > 1 or not self._follows_alone(loops[0], at, way)):
            self._follow_loops(frame, at, way, restarted)
        self.scope = passes[-1] if passes else self.call
        self.at = self.sampled = at
        self.end = self.listing.ends[at]

    def _follows_alone(self, loop: Repetition, at: int, way: int) -> bool:
        """Follow a lone loop without reading its variables, which is slow, if that can be done."""
        # An op of a loop that has no branch runs in every pass, so no pass can go unseen.
        is_sure = way == ITSELF and loop.is_straight
        if not self.passes:
            if not (is_sure or loop.is_hidden):
                return False
            run, position = Run(loop), 0
        elif (run := self.passes[0].run) is None:  # type: ignore[assignment]
            return False
        elif loop.is_hidden:
            return way != FUNCTION
        elif not (is_sure or run.is_sure) or (
            at == self.at and (at == loop.head or way == GENERATOR)
        ):
            return False
        elif at > self.at:
            self.seen = {}
            return True
        else:
            position = run.length
        run.length, run.is_sure, self.seen = position + 1, is_sure or run.is_sure, {}
        self.passes[:] = [Pass(self.call, self.listing, self.call.step, loop, run, position)]
        return True

    def _follow_loops(self, frame: FrameType, at: int, way: int, restarted: Any) -> None:
        loops, passes, values = self.listing.loops[at], self.passes, frame.f_locals
        names = loops[0].variables
        if not (self.listing.is_function or type(values) is dict):  # only a comprehension's own
            values = ChainMap(values, frame.f_globals)  # type: ignore[assignment]
            names = frozenset(filter(values.__contains__, names))
        seen = dict(zip(names, map(id, map(values.get, names)), strict=True))
        changed = {name for name, was in self.seen.items() if seen.get(name, was) != was}
        if passes and not self._is_same_pass(at, way, changed):
            # The innermost loop that can have come round has. Those inside it start afresh.
            if passes[-1].loop is restarted:
                passes.pop()
            while passes and not self._goes_on(at, changed, values):
                passes.pop()
            if passes and (run := passes[-1].run):
                self._begin_pass(run, passes.pop().position + 1, at, values)
        for loop in loops[len(passes) :]:
            self._begin_pass(Run(loop, start=loop.start), 0, at, values)
        self.seen = seen
        # Before Python 3.13 this is a copy that the frame keeps, and it would keep graphs alive.
        is_copy = type(values) is dict and self.listing.is_function and sys.gettrace() is None
        # Not if somebody holds it as `locals()`, or `exec` has put a variable there.
        if is_copy and sys.getrefcount(values) == 3 and self.listing.locals.issuperset(values):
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
        count = values.get(loop.counter) if loop.counter and at != loop.head else None
        if run.start is None and type(count) is int:
            run.start = count - position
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


def _count(run: Run, at: int, values: Mapping[str, Any]) -> int | None:
    """The pass that a loop over `range` or `enumerate` is in, by its own count."""
    count = values.get(run.loop.counter) if run.loop.counter and at != run.loop.head else None
    return count - run.start if type(count) is int and run.start is not None else None
