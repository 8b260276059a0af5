"""The control flow of a function: where each instruction may lead, and the loops that this makes.

An instruction is known by its index in the list of them.
"""

import dis
from collections.abc import Callable, Container, Iterable
from itertools import takewhile
from types import CodeType
from typing import NamedTuple

_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_PREFIXES = ("EXTENDED_ARG", "PRECALL")  # they count as part of the next instruction
_NO_WAY_ON = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE", "JUMP_F", "JUMP_B")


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
            every += [] if each.opname in _PREFIXES else [each]
        self.jumps = {
            i: self.index[each.argval]
            for i, each in enumerate(every)
            if each.opcode in _JUMPS and not each.opname.startswith("END_")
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
        found: dict[object, Cycle] = {
            i: Cycle(i, frozenset([i]), frozenset())  # even one that always ends in `break`
            for i, each in enumerate(self.instructions)
            if each.opname == "FOR_ITER"
        }
        for source, head in sorted(self.jumps.items(), key=lambda jump: jump[1]):
            if head > source:
                continue
            body = reach([source], self.before, lambda i: i != head) | {head}  # noqa: B023
            if 0 in body:  # an `except` block, set at the end of the code, that only goes back
                continue
            # A `while` may be compiled with two copies of its test, and so two heads.
            is_for = self.instructions[head].opname == "FOR_ITER"
            key = head if is_for else ("while", min(map(self._line, body)))
            first = found.get(key, Cycle(head, frozenset(), frozenset()))
            found[key] = Cycle(first.head, first.body | body, first.returns | {source})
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
        return cycle._replace(body=cycle.body | reach([head], self.after, range(head, end)))

    def between(self, start: int, stop: int, around: Iterable[Cycle]) -> set[int]:
        """What may run on the way from one instruction to another within one pass of these loops.

        It is empty if there is no such way.
        """
        cycles = list(around)
        ends = {i for cycle in cycles for i in cycle.returns}
        ahead = {i: [j for j in self.after[i] if i not in ends or j > i] for i in cycles[-1].body}
        onward = reach(ahead[start], ahead, ahead)
        return reach([stop], self.before, onward)


def falls_through(instruction: dis.Instruction) -> bool:
    return not instruction.opname.startswith(_NO_WAY_ON)


def reach(
    starts: Iterable[int],
    edges: list[list[int]] | dict[int, list[int]],
    allowed: Container[int] | Callable[[int], bool],
) -> set[int]:
    """All that the edges lead to from the starts, through allowed instructions alone."""
    is_allowed = allowed if callable(allowed) else allowed.__contains__
    found, todo = set[int](), list(starts)
    while todo:
        if (i := todo.pop()) not in found and is_allowed(i):
            found.add(i)
            todo += edges[i]
    return found
