"""`tr.steps` marks the passes of the loop that takes its items, and nothing outside that loop."""

from inspect import CO_GENERATOR
from types import FrameType
from typing import Any

from ..context import Step
from .cursors import Cursor, Pin
from .listing import Repetition, listing_of
from .scopes import Scope
from .stack import locate, pin


class Marker:
    """Marks the steps of one loop."""

    def __init__(self) -> None:
        self._pinned: tuple[Pin, Scope] | None = None  # in a loop of the library's, and round it
        self._has_begun = False

    def begin(self, frame: FrameType, step: Step) -> None:
        """Begin a step in the loop of a frame that is asking for its next item."""
        if self._pinned is None and listing_of(frame) is None:
            around = locate(frame)
            self._pinned = pin(frame, around.scope, around.at), around.scope
            step.loop.outer = around.scope.step
        if self._pinned:
            place, outer = self._pinned
            place.scope = Scope(outer, outer.listing, step)
            return
        for each, loop in reversed(_takers(frame)):
            cursor: Any = each.f_trace
            passes = cursor.passes if type(cursor) is Cursor else ()
            now = next((x.step for x in passes if x.loop is loop and x.run is None), None)
            if not (now and now.loop is step.loop):
                if now and now.loop.running:
                    continue  # the second of zip(steps(xs), steps(ys))
                cursor = locate(each)
            cursor.mark(loop, step)
            if not self._has_begun:
                step.loop.outer, self._has_begun = cursor.scope.outer.step, True

    def end(self) -> None:
        if self._pinned:
            self._pinned[0].scope = self._pinned[1]


def _takers(frame: FrameType | None) -> list[tuple[FrameType, Repetition]]:
    """The loop that asks for an item and, if that hands it on as a progress bar does, the next."""
    found: list[tuple[FrameType, Repetition]] = []
    while frame and (listing := listing_of(frame)):
        loops = listing.loops[at := listing.index[frame.f_lasti]]
        if not loops or loops[-1].head != at or (found and loops[-1].is_hidden):
            break
        found.append((frame, loops[-1]))
        frame = frame.f_back if loops[-1].yields and frame.f_code.co_flags & CO_GENERATOR else None
    return found
