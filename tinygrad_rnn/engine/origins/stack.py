"""The place that the user's program has reached, read from Python's stack of calls.

What is known about a running call lives in its frame's `f_trace`, the one attribute of a frame that
takes any object. So it ends with the call, and nothing here holds a frame.
"""

from inspect import CO_GENERATOR
from sys import _getframe
from types import FrameType
from typing import Any, cast

from .cursors import Cursor, Pin, cursor_of, traced_generators
from .listing import Listing, listing_of
from .scopes import NOWHERE, Invocation, Pass, Scope

_OUTSIDE = Pin(NOWHERE, 0)


def note(node: Any) -> None:
    """Give an op's node its place. Every op comes here, so the two usual cases come first."""
    frame = _getframe(4)  # past `Op.record`, `Op.apply`, and the operator or function
    place = frame.f_trace
    if type(place) is Cursor:
        listing = place.listing
        at = listing.index[frame.f_lasti]
        if listing.stretches[at] == place.stretch:
            node.scope, node.at = place.scope, at
            return
    if type(place) is not Pin:
        place = locate(frame)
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


def locate(innermost: FrameType) -> Pin:
    """Bring what is known about a frame and its callers up to date."""
    frames: list[tuple[Any, Listing | None]] = []
    frame: Any = innermost  # its `f_trace` is typed as a tracer
    while type(place := frame.f_trace) is not Pin:
        frames.append((frame, listing := listing_of(frame)))
        is_known = type(place) is Cursor and place.is_settled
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
        if type(cursor := frame.f_trace) is Cursor and cursor.is_settled:
            pass
        elif listing.suspends:
            cursor = _resumed(frame, listing, place)
        else:
            call = Invocation(place.scope, listing, place.scope.step, place.at, is_direct)
            cursor = frame.f_trace = Cursor(call, listing, cursor, True)
        callee = frames[-1][1] if frames else None
        cursor.move(frame, calls=callee is not None and not callee.suspends)
        place, is_direct = cursor, not (cursor.passes and cursor.passes[-1].loop.is_hidden)
    return cast(Pin, place)


def _resumed(frame: Any, listing: Listing, caller: Pin) -> Cursor:
    """A generator starts afresh in each pass of the loop that takes its items."""
    cursor, outer = cursor_of(frame), caller.scope
    is_set_up = not any(loop.yields for loop in listing.loops[listing.index[frame.f_lasti]])
    if is_set_up and isinstance(outer, Pass) and outer.loop.head == caller.at:
        outer = outer.outer or NOWHERE
    if cursor is None or cursor.call.outer is not outer:
        is_used_up = isinstance(outer, Pass) and outer.loop.is_hidden  # at once, as by `sum`
        call = Invocation(outer, listing, outer.step, caller.at, False)
        tracer = frame.f_trace if cursor is None else cursor.tracer
        frame.f_trace = cursor = Cursor(call, listing, tracer, is_used_up)
        if tracer is not None:
            traced_generators[frame.f_generator] = cursor
    return cursor
