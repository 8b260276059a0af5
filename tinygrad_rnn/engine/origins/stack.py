"""The place that the user's program has reached, read from Python's stack of calls.

What is known about a running call lives in its frame's `f_trace`, the one attribute of a frame that
takes any object. So it ends with the call, and nothing here holds a frame.
"""

from inspect import CO_GENERATOR
from sys import _getframe
from types import FrameType
from typing import Any, cast

from .cursors import FUNCTION, GENERATOR, ITSELF, Cursor, Pin
from .listing import Listing, Repetition, listing_of
from .scopes import NOWHERE, Invocation, Pass, Scope

_OUTSIDE = Pin(NOWHERE, 0)


def note(node: Any) -> None:
    """Give an op's node its place. Every op comes here, so the two usual cases come first."""
    frame = _getframe(4)  # past `Op.record`, `Op.apply`, and the operator or function
    place = frame.f_trace
    if type(place) is Cursor and place.at < (at := place.index[frame.f_lasti]) < place.end:
        node.scope = place.scope
        node.at = place.at = at
        return
    if type(place) is Cursor and place.is_settled and _getframe(3).f_trace is None:
        place.move(frame, ITSELF)
    elif type(place) is not Pin:
        place = locate(_getframe(3))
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
        is_used_up = isinstance(outer, Pass) and outer.loop.is_hidden  # at once, as by `sum`
        call = Invocation(outer, listing, outer.step, caller.at, False)
        known = Cursor(call, listing, tracer, is_used_up)
    if type(caller) is Cursor:
        caller.resumed = id(frame), known
    frame.f_trace = cursor = cast(Cursor, known)
    return cursor
