"""Hearing from Python, through `sys.monitoring`, each time that a loop comes round.

Only a loop in which an op has run is watched. Any other costs one call, and then nothing.
"""

import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from types import CodeType

from .listing import Repetition

Listener = Callable[[CodeType, int, int], object]  # the code, and the jump's start and end
SPARE_TOOL_IDS = 4, 3, 5  # 0, 1 and 2 are for debuggers, coverage tools and profilers
_lock = threading.RLock()


def watch(code: CodeType, loop: Repetition, listener: Listener) -> None:
    with _lock:
        sys.monitoring.set_local_events(_tool(listener), code, sys.monitoring.events.JUMP)
        loop.is_watched = True
        if loop.was_ignored:
            sys.monitoring.restart_events()


def ignore(loop: Repetition | None) -> object:
    """What a listener returns, to hear no more of a jump."""
    if loop:
        loop.was_ignored = True
    return sys.monitoring.DISABLE


@cache
def _tool(listener: Listener) -> int:
    for tool in SPARE_TOOL_IDS:
        with suppress(ValueError):  # it is taken
            sys.monitoring.use_tool_id(tool, __name__)
            sys.monitoring.register_callback(tool, sys.monitoring.events.JUMP, listener)
            return tool
    users = ", ".join(str(sys.monitoring.get_tool(tool)) for tool in SPARE_TOOL_IDS)
    raise RuntimeError(
        f"Following a loop takes one of the tool ids of sys.monitoring, but {users} have them all. "
        "Turn one of those tools off."
    )
