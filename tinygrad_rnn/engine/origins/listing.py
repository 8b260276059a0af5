"""What is known about a function before it runs: its loops, and the variables that they bind."""

from __future__ import annotations

import dis
import inspect
import os
import sys
import weakref
from collections import Counter
from collections.abc import Iterator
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
        self.cycle, self.head, self.is_hidden = cycle, cycle.head, len(cycle.body) == 1
        statements, body = listing.statements, sorted(cycle.body)
        stores = Counter(name for i in body for name in statements.stores.get(i, ()))
        self.variables = frozenset(stores) - listing.shared
        self.yields = any(listing.flow.instructions[i].opname == "YIELD_VALUE" for i in body)

        # The variables that hold the items. Some loops count their own passes in one.
        is_for = listing.flow.instructions[self.head].opname == "FOR_ITER"
        self.is_straight = is_for and sum(i in listing.flow.jumps for i in body) == 2  # no branch
        items = {way: v[0] for (i, way), v in statements.names.items() if is_for and i == self.head}
        self.is_over_items = is_for and "range" not in statements.operands[self.head][0].mentions
        self.targets = frozenset(items.values())
        way, self.start = _counting(statements, self.head) if is_for else (None, None)
        counter = None if way is None else items.get(way)
        self.counter = counter if counter in self.variables and stores[counter] == 1 else None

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
        self.locals = frozenset(code.co_varnames + code.co_cellvars + code.co_freevars)
        self.index, self.statements = self.flow.index, Statements(self.flow)
        self.suspends = bool(code.co_flags & inspect.CO_GENERATOR)
        self.is_function = bool(code.co_flags & inspect.CO_OPTIMIZED)
        # What runs a notebook's cell, or resumes a coroutine, is no part of the user's program.
        awaits = code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR)
        self.is_outermost = bool(awaits) or not self.is_function
        self.shared = frozenset([*code.co_freevars, *_bound_by_inner_functions(code)])

        count = len(self.flow.instructions)
        hidden = [Cycle(i, frozenset([i]), frozenset()) for i in range(count) if self._repeats(i)]
        self.loops: list[tuple[Repetition, ...]] = [()] * count  # round each, outermost first
        for cycle in self.flow.cycles() + hidden:
            loop = Repetition(cycle, self)
            for i in cycle.body:
                self.loops[i] += (loop,)
        self.ends = [count] * count  # of the straight stretch of code that each lies in
        for i in reversed(range(count - 1)):
            opname = self.flow.instructions[i].opname
            leaves = (i in self.flow.jumps and opname != "FOR_ITER") or opname == "YIELD_VALUE"
            joins = i + 1 in self.flow.entries or self.loops[i] != self.loops[i + 1]
            self.ends[i] = i + 1 if leaves or joins else self.ends[i + 1]
        self._bound: dict[tuple[int, int, int], frozenset[str] | None] = {}

    def _repeats(self, i: int) -> bool:
        opname = self.flow.instructions[i].opname
        if opname in ("CALL", "CALL_KW"):
            callee = self.statements.operands[i][0]
            return callee.variable in _REPEATING_FUNCTIONS or callee.label in _REPEATING_METHODS
        return opname.startswith(_REPEATING_INSTRUCTIONS)

    def bound_within_pass(self, first: int, last: int, to: int) -> frozenset[str] | None:
        """The variables that may be bound on the way from `first`, straight to `last`, and `to`.

        None if that takes a new pass of some loop.
        """
        if (key := (first, last, to)) not in self._bound:
            around = [loop.cycle for loop in self.loops[last] if to in loop.cycle.body]
            way = {to} if to == last else self.flow.between(last, to, around)
            stores = (self.statements.stores.get(i, ()) for i in {*range(first, last), *way})
            self._bound[key] = frozenset[str]().union(*stores) if way else None
        return self._bound[key]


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


def _counting(statements: Statements, head: int) -> tuple[tuple[int, ...] | None, int | None]:
    """For `range` and `enumerate`: where the count lies in an item, and its start if written."""
    for call, _ in statements.operands[head][0].results if statements.operands[head] else ():
        callee, *arguments = statements.operands[call] or [Value()]
        if callee.variable in ("range", "enumerate") and len(arguments) in (1, 2):
            is_range = callee.variable == "range"
            start = arguments[0 if is_range else 1].constant if arguments[1:] else 0
            return () if is_range else (0,), start if type(start) is int else None
    return None, None


def _bound_by_inner_functions(code: CodeType) -> Iterator[str]:
    """Variables that `nonlocal` or `global` may change at any time, so that they tell nothing."""
    for inner in (each for each in code.co_consts if isinstance(each, CodeType)):
        yield from _bound_by_inner_functions(inner)
        stores = {dis.opmap["STORE_GLOBAL"], dis.opmap["STORE_DEREF"]}
        for each in dis.get_instructions(inner) if stores & set(inner.co_code[::2]) else ():
            if each.opcode in stores and each.argval not in inner.co_cellvars:
                yield each.argval
