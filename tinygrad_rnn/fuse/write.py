"""Pass 6: print the schedule as two Python functions, for Numba and for people to read."""

import keyword
import re
import textwrap
from collections import Counter
from collections.abc import Iterator
from itertools import groupby

from .calls import OUTER_ROWS
from .schedule import Block
from .statements import NEUTRAL, Buffer, Call, Formula, Statement, View

_HEADER = '''"""Backpropagation through time for one cell, written by tr.fuse.

Row r is one step of one sequence. The rows of step t are first[t] to first[t + 1], longest
sequence first, so padding has no rows. b numbers the sequences, and j is {lanes} columns at once.
An array named *_all has a row for every r, *_now for every b, and *_one has a single row.
"""
'''
_REMARKS = {
    "start": "Start from the caller's numbers.",
    "before": "What needs no state is done for all the steps at once.",
    "loop": "The time loop.",
    "after": "What no state needs is also done for all the steps at once.",
    "inputs": "The gradient of x.",
    "end": "Hand back what was carried.",
}
_OPERATORS = {  # with how tightly each binds
    "less": ("<", 1), "less_equal": ("<=", 1), "greater": (">", 1), "greater_equal": (">=", 1),
    "equal": ("==", 1), "not_equal": ("!=", 1),
    "add": ("+", 2), "subtract": ("-", 2), "multiply": ("*", 3), "divide": ("/", 3),
}
_SUFFIXES = {"kept": "_all", "all": "_all", "now": "_now", "one": "_one"}
_LOCALS = "call wants_d_x steps batch rows first place order t b r j count top at sequence range"


class Writer:
    """`source` is the code; `arrays` lists, for each function, the buffers it asks to be given."""

    def __init__(
        self, forward: list[Block], backward: list[Block], lanes: int, words: set[str]
    ) -> None:
        self.lanes, self.taken = lanes, {*words, *_LOCALS.split(), *keyword.kwlist}
        self.names: dict[object, str] = {}
        self.arrays: list[list[Buffer]] = []
        statements = [s for block in forward + backward for s in block.statements]
        self.variables, self.stored = _variables(forward + backward)
        _suggest_names(statements)
        functions = self._function("forward", forward), self._function("backward", backward)
        self.source = _HEADER.format(lanes=lanes) + "".join(functions)

    def _function(self, name: str, blocks: list[Block]) -> str:
        self.used: dict[Buffer, None] = {}
        self.panels: dict[object, Buffer] = {}
        body = []
        for phase, group in groupby(blocks, lambda block: block.phase):
            members = list(group)
            lines = [line for block in members for line in self._block(block)]
            if phase == "loop":
                order = "steps" if name == "forward" else "steps - 1, -1, -1"
                head = ["top = first[t]", "count = first[t + 1] - top"]
                lines = _under(f"for t in range({order}):", head + lines)
            lines = [*self._packing(members), *lines]
            body += ["", f"# {_REMARKS[phase]}"]
            body += _under("if wants_d_x:", lines) if phase == "inputs" else lines
        self.arrays.append(list(self.used))
        listed = textwrap.wrap(", ".join(map(self._array, self.arrays[-1])) + ",", 88)
        head = [*_under("(", listed), f") = arrays(call, {len(self.used)})"] if self.used else []
        head += ["steps, batch, rows, first, place, order = timetable(call)"]
        return "\n\n" + "\n".join(_under(f"def {name}(call, wants_d_x):", head + body)) + "\n"

    # Names

    def _name(self, thing: object, wish: str | None) -> str:
        if thing not in self.names:
            stem = re.sub(r"[^A-Za-z0-9_]+", "_", wish or "").strip("_")[:40] or "v"
            stem = f"v{stem}" if stem[0].isdigit() or re.fullmatch(r"i\d", stem) else stem
            name, count = stem, 1
            while name in self.taken:
                name = f"{stem}{(count := count + 1)}"
            self.taken.add(name)
            self.names[thing] = name
        return self.names[thing]

    def _array(self, buffer: Buffer) -> str:
        self.used[buffer] = None
        return self._name(buffer, (buffer.name or "v") + _SUFFIXES.get(str(buffer.rows), ""))

    # Matrix products

    def _packing(self, blocks: list[Block]) -> Iterator[str]:
        for block in blocks:
            for statement in block.products:
                W = statement.reads[1]
                if W.buffer.rows == "shared":
                    yield f"pack({self._array(self.panels[W])}, {self._start(W, '0')}, {W.shape}, {W.strides})"

    def _start(self, view: View, row: str) -> str:
        array = self._array(view.buffer)
        return f"view({array}, {row}, {view.offset})" if view.offset or row != "0" else array

    def _matrix(self, view: View, phase: str) -> str:
        row = "top" if phase == "loop" and view.buffer.rows in ("kept", "all") else "0"
        start = self._start(view, row)
        return start if view.shape[0] == 1 else f"with_rows_of({start}, {view.strides[0]})"

    def _product(self, statement: Statement) -> str:
        target, (a, b), phase = statement.target, statement.reads, statement.phase
        height = "count" if phase == "loop" else "rows"
        height += f" * {a.shape[0]}" if a.shape[0] > 1 else ""
        sizes = f"({height}, {a.shape[1]}, {b.shape[1]})"
        padded = -(-b.shape[1] // (2 * self.lanes)) * 2 * self.lanes
        if b.buffer.rows != "shared":
            spare = self.panels.setdefault(padded, Buffer("spare", OUTER_ROWS * padded, "shared"))
            into = f"with_rows_of({self._start(target, '0')}, {target.strides[0]})"
            operands = [into, self._matrix(a, phase), self._matrix(b, phase), self._array(spare)]
            return f"add_outer_products({', '.join(operands)}, {sizes})"
        name = f"{b.buffer.name}{'_T' * (b.strides[1] != 1)}_{'hoisted' if phase != 'loop' else 'packed'}"
        panels = self.panels.setdefault(b, Buffer(name, b.shape[0] * padded, "shared"))
        operands = [self._matrix(target, phase), self._matrix(a, phase), self._array(panels)]
        return f"{'add_' * (not statement.fresh)}product({', '.join(operands)}, {sizes})"

    # Loops over rows and columns

    def _block(self, block: Block) -> list[str]:
        if block.products:
            return [self._product(statement) for statement in block.products]
        self.phase, self.rows_used = block.phase, set[str]()
        body = [line for loop in block.loops for line in self._loop(loop)]
        used = self.rows_used
        if block.phase in ("start", "end"):
            return _under("for b in range(batch):", body)
        if block.phase == "loop":
            return _under(
                "for b in range(count):", ["r = top + b"] * bool(used & {"r", "place[r]"}) + body
            )
        return _under("for r in range(rows):", body)

    def _loop(self, statements: list[Statement]) -> list[str]:
        shape, before, body, after = statements[0].target.shape, [], [], []
        for statement in statements:
            formula, combine = statement.formula, statement.combine
            value = self._formula(statement, formula)
            if not shape or statement.target.strides[-1]:
                body += self._store(statement, value)
                continue
            total, neutral = (
                self._name((statement, "lanes"), f"{combine}_so_far"),
                NEUTRAL[str(combine)],
            )
            value = f"filled({value})" if isinstance(formula, float) else value
            value = f"within(j, {value}, {neutral})" if shape[-1] % self.lanes else value
            before.append(f"{total} = filled({neutral})")
            body.append(_combined(total, value, combine))
            after += self._store(statement, f"{combine}_of_lanes({total})")
        if not shape:
            return body
        lines = [*before, *_under(f"for j in lanes({shape[-1]}, {self.lanes}):", body), *after]
        for axis in reversed(range(len(shape) - 1)):
            lines = _under(f"for i{axis} in range({shape[axis]}):", lines)
        return lines

    def _store(self, statement: Statement, value: str) -> list[str]:
        lines = []
        if statement in self.variables.values():
            variable = self._name(statement, statement.target.buffer.name)
            lines, value = [f"{variable} = {value}"], variable
        if statement in self.stored:
            combine = None if statement.fresh else statement.combine
            lines.append(_combined(self._entry(statement.target), value, combine))
        return lines

    def _entry(self, view: View) -> str:
        counters = [*(f"i{axis}" for axis in range(len(view.shape) - 1)), "j"]
        terms = [
            c if s == 1 else f"{s} * {c}" for s, c in zip(view.strides, counters, strict=False) if s
        ]
        column = " + ".join([str(view.offset)] * bool(view.offset or not terms) + terms)
        sequence = "order[b]" if self.phase in ("start", "loop", "end") else "place[r] // steps"
        rows = {
            "step": "place[r]",
            "sequence": sequence,
            "carry": "b",
            "now": "b",
            "kept": "r",
            "all": "r",
        }
        row = rows.get(str(view.buffer.rows), "")
        self.rows_used.add(row)
        return f"{self._array(view.buffer)}[{row and row + ', '}{column}]"

    def _formula(self, reader: Statement, formula: Formula, binding: int = 0) -> str:
        if isinstance(formula, View):
            writer = self.variables.get((reader, formula))
            return self.names[writer] if writer else self._entry(formula)
        if not isinstance(formula, Call):
            return repr(formula)
        function, operands = formula
        constant = not any(isinstance(x, (View, Call)) for x in operands)
        own = _OPERATORS[function][1] if function in _OPERATORS else 4 * (function == "negative")
        texts = [
            self._formula(reader, x, own + (i > 0 or own == 1) if own else 0)
            for i, x in enumerate(operands)
        ]
        texts[0] = f"filled({texts[0]})" if constant else texts[0]
        if not own:
            return f"{'absolute' if function == 'abs' else function}({', '.join(texts)})"
        text = f" {_OPERATORS[function][0]} ".join(texts) if own < 4 else f"-{texts[0]}"
        return f"({text})" if own < binding else text


def _variables(
    blocks: list[Block],
) -> tuple[dict[tuple[Statement, View], Statement], set[Statement]]:
    """Which reads can take a local variable, from which statement; and what must still be stored."""
    everything = [s for block in blocks for s in block.statements]
    revised = {s.target.buffer for s in everything if not s.fresh}
    variables = {}
    for block in blocks:
        numbers: dict[tuple[Buffer, int], Statement] = {}  # a lone number outlives its loop
        for loop in block.loops:
            vectors: dict[View, Statement] = {}
            for s in loop:
                for view in s.reads:
                    lone = None if any(view.strides) else numbers.get((view.buffer, view.offset))
                    if writer := lone or vectors.get(view):
                        variables[s, view] = writer
                if s.target.buffer not in revised and not isinstance(s.formula, float):
                    if not any(s.target.strides):
                        numbers[s.target.buffer, s.target.offset] = s
                    elif not s.is_reduction:
                        vectors[s.target] = s
    loaded = {view.buffer for s in everything for view in s.reads if (s, view) not in variables}
    return variables, {s for s in everything if s.target.buffer in loaded or s.target.buffer.home}


def _suggest_names(statements: list[Statement]) -> None:
    """Name a nameless array after the weights that it meets, as `by_W` or `d_by_W`."""
    votes = Counter(s.target.buffer for s in statements)
    for s in statements:
        if s.is_product:
            a, b = (view.buffer for view in s.reads)
            if b.rows != "shared":
                b.name = b.name or str(s.target.buffer.name).replace("d_", "d_by_", 1)
            elif votes[s.target.buffer]:
                s.target.buffer.name = s.target.buffer.name or f"by_{b.name}"


def _combined(target: str, value: str, combine: str | None) -> str:
    if combine in ("max", "min"):
        return f"{target} = {combine}imum({target}, {value})"
    return f"{target} {'+=' if combine else '='} {value}"


def _under(head: str, lines: list[str]) -> list[str]:
    return [head, *(line and "    " + line for line in lines)]
