"""What is known about a function before it runs: its loops, and the variables that they bind."""

import inspect
import os
import sys
import weakref
from collections import Counter
from itertools import accumulate, pairwise
from types import CodeType, FrameType

from .flow import Cycle, Flow
from .statements import Statements, Value

_PYTHON = os.path.dirname(inspect.__file__), "<frozen"

# These loop in C, so one instruction may make many ops or calls, as in `sum(losses)`.
_REPEATING_FUNCTIONS = {"sum", "list", "tuple", "dict", "max", "min", "sorted", "any", "all"}
_REPEATING_METHODS = {"reduce", "prod", "extend", "deque"}
_REPEATING_INSTRUCTIONS = ("UNPACK_", "LIST_EXTEND", "CONTAINS_OP", "CALL_FUNCTION_EX")


class Repetition:
    """A loop as it is written. One that `is_hidden` lies within a single instruction."""

    def __init__(self, cycle: Cycle, listing: Listing) -> None:
        self.head, self.is_hidden = cycle.head, len(cycle.body) == 1
        self.is_watched = self.was_ignored = False  # see jumps.py
        statements, body = listing.statements, sorted(cycle.body)
        stores = Counter(name for i in body for name in statements.stores.get(i, ()))
        self.variables = frozenset(stores)
        self.yields = any(listing.flow.instructions[i].opname == "YIELD_VALUE" for i in body)

        # The variables that hold the items. Some loops count their own passes in one.
        is_for = listing.flow.instructions[self.head].opname == "FOR_ITER"
        items = {way: v[0] for (i, way), v in statements.names.items() if is_for and i == self.head}
        self.is_over_items = is_for and "range" not in statements.operands[self.head][0].mentions
        self.targets = frozenset(items.values())
        way, self.start = _counting(statements, self.head) if is_for else (None, 0)
        self.counter = items[way] if way in items and stores[items[way]] == 1 else None

        # What a pass reads before it binds it comes from the pass before.
        uses = ((statements.loads.get(i, ()), statements.stores.get(i, ())) for i in body)
        bound, self.carried = set[str](), set[str]()
        for loads, binds in uses:
            bound.update(binds)
            self.carried |= self.variables.intersection(loads) - bound


class Listing:
    def __init__(self, code: CodeType) -> None:
        self.file, self.name, self.flow = code.co_filename, code.co_name, Flow(code)
        self.arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        self.index, self.statements = self.flow.index, Statements(self.flow)
        self.suspends = bool(code.co_flags & inspect.CO_GENERATOR)
        # What runs a notebook's cell, or resumes a coroutine, is no part of the user's program.
        awaits = code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR)
        self.is_outermost = bool(awaits) or not code.co_flags & inspect.CO_OPTIMIZED

        count = len(self.flow.instructions)
        hidden = [Cycle(i, frozenset([i]), frozenset()) for i in range(count) if self._repeats(i)]
        self.loops: list[tuple[Repetition, ...]] = [()] * count  # round each, outermost first
        self.returns: dict[int, Repetition] = {}  # the loop whose pass each jump ends
        for cycle in self.flow.cycles() + hidden:
            loop = Repetition(cycle, self)
            self.returns |= dict.fromkeys(cycle.returns, loop)
            for i in cycle.body:
                self.loops[i] += (loop,)
        # Instructions in one stretch have the same loops round them, and no `yield` between them.
        yields = (each.opname == "YIELD_VALUE" for each in self.flow.instructions)
        ends = (a != b or c for (a, b), c in zip(pairwise(self.loops), yields, strict=False))
        self.stretches = list(accumulate(ends, initial=0))

    def _repeats(self, i: int) -> bool:
        opname = self.flow.instructions[i].opname
        if opname in ("CALL", "CALL_KW"):
            callee = self.statements.operands[i][0]
            return callee.variable in _REPEATING_FUNCTIONS or callee.label in _REPEATING_METHODS
        return opname.startswith(_REPEATING_INSTRUCTIONS)


_listings: dict[int, Listing | None] = {}  # by the id of the code, which is slow to hash


def listing_of(frame: FrameType) -> Listing | None:
    """None for Python's own code and for the library's, which marks its own steps and names."""
    try:
        return _listings[id(frame.f_code)]
    except KeyError:
        code, (package, _, part) = frame.f_code, str(frame.f_globals.get("__name__")).partition(".")
    is_library = package == __name__.partition(".")[0] and not part.startswith("demos")
    is_library |= package in sys.stdlib_module_names and code.co_filename.startswith(_PYTHON)
    weakref.finalize(code, _listings.pop, id(code), None)
    return _listings.setdefault(id(code), None if is_library else Listing(code))


def _counting(statements: Statements, head: int) -> tuple[tuple[int, ...] | None, int]:
    """For `range` and `enumerate`: where the count lies in an item, and what it starts at."""
    for call, _ in statements.operands[head][0].results if statements.operands[head] else ():
        callee, *arguments = statements.operands[call] or [Value()]
        if callee.variable in ("range", "enumerate") and len(arguments) in (1, 2):
            is_range = callee.variable == "range"
            start = arguments[0 if is_range else 1].constant if arguments[1:] else 0
            if type(start) is int:
                return () if is_range else (0,), start
    return None, 0
