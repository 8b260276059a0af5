"""The control flow of a function: where each instruction may lead, and the loops that this makes.

An instruction is known by its index in the list of them.
"""

import dis
from collections.abc import Container, Iterable
from itertools import takewhile
from types import CodeType
from typing import NamedTuple

_NO_WAY_ON = ("RETURN_VALUE", "RAISE_VARARGS", "RERAISE", "JUMP_F", "JUMP_B")


class Cycle(NamedTuple):
    """The instructions of a `for`, a `while` or a comprehension."""

    head: int  # where a pass begins
    body: frozenset[int]
    returns: frozenset[int]  # the jumps that end a pass


class Flow:
    def __init__(self, code: CodeType) -> None:
        bytecode = dis.Bytecode(code)
        self.instructions = every = list[dis.Instruction]()
        self.index: list[int] = []  # for each byte of the code, its instruction
        written = list(bytecode)
        ends = [each.offset for each in written[1:]] + [len(code.co_code)]
        for each, end in zip(written, ends, strict=True):
            self.index += [len(every)] * (end - each.offset)
            every += [] if each.opname == "EXTENDED_ARG" else [each]  # part of the next one
        self.jumps = {
            i: self.index[each.argval]
            for i, each in enumerate(every)
            if each.jump_target is not None and not each.opname.startswith("END_")
        }
        self.after: list[list[int]] = [[] for _ in every]
        for i, each in enumerate(every):
            self.after[i] += [i + 1] if i + 1 < len(every) and falls_through(each) else []
            self.after[i] += [self.jumps[i]] if i in self.jumps else []
        self.handlers = set[int]()  # of exceptions
        for entry in vars(bytecode)["exception_entries"]:
            self.handlers.add(handler := self.index[entry.target])
            for i in range(self.index[entry.start], self.index[entry.end - 1] + 1):
                self.after[i].append(handler)
        self.entries = self.handlers | set(self.jumps.values())  # reached from afar
        self.before: list[list[int]] = [[] for _ in every]
        for i, targets in enumerate(self.after):
            for target in targets:
                self.before[target].append(i)

    def _line(self, i: int) -> int:
        positions = self.instructions[i].positions
        return (positions and positions.lineno) or 1 << 30

    def cycles(self) -> list[Cycle]:
        """Each loop once, outer ones before those inside them."""
        found = {
            i: Cycle(i, frozenset([i]), frozenset())  # even one that always ends in `break`
            for i, each in enumerate(self.instructions)
            if each.opname == "FOR_ITER"
        }
        for source, head in self.jumps.items():
            if head > source:
                continue
            body = reach([source], self.before, set(range(len(self.before))) - {head}) | {head}
            if 0 in body:  # an `except` block, set at the end of the code, that only goes back
                continue
            known = found.get(head, Cycle(head, frozenset(), frozenset()))
            found[head] = Cycle(head, known.body | body, known.returns | {source})
        return sorted(map(self._with_exits, found.values()), key=lambda cycle: -len(cycle.body))

    def _with_exits(self, cycle: Cycle) -> Cycle:
        """What runs on the way to a `break` or a `return` belongs to the pass too."""
        head, top = cycle.head, min(map(self._line, cycle.body))
        end = self.jumps.get(head, head)
        if self.instructions[head].opname != "FOR_ITER":  # a `while` ends where its test leads
            tests = [i for i in cycle.body if i in self.jumps and self._line(i) == top]
            usual = takewhile(lambda i: i not in self.handlers, range(head, len(self.after)))
            ends = [*tests, *cycle.returns.intersection(usual)]
            end = max([head, *ends, *map(self.jumps.__getitem__, tests)])
            end = self._last_break(end)
        return cycle._replace(body=cycle.body | reach([head], self.after, range(head, end)))

    def _last_break(self, end: int) -> int:
        """In `while True`, a last `if …: …; break` lies past the jump back. Its columns show it."""
        least = 1 << 30
        for i in range(end + 1, len(self.after)) if end + 1 in self.jumps.values() else ():
            each = self.instructions[i]
            _, _, left, right = each.positions or dis.Positions()
            if left is None or right is None or i in self.handlers:
                break
            if each.opname in ("NOP", "JUMP_FORWARD") and right - left == len("break"):
                return i if left <= least else end
            least = min(least, left)
        return end


def falls_through(instruction: dis.Instruction) -> bool:
    return not instruction.opname.startswith(_NO_WAY_ON)


def reach(starts: Iterable[int], edges: list[list[int]], allowed: Container[int]) -> set[int]:
    """All that the edges lead to from the starts, through allowed instructions alone."""
    found, todo = set[int](), list(starts)
    while todo:
        if (i := todo.pop()) not in found and i in allowed:
            found.add(i)
            todo += edges[i]
    return found
