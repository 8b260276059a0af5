"""Print the schedule as two Python functions, for Numba and for people to read."""

import textwrap
from collections.abc import Iterable
from itertools import groupby

from ..passes.scheduling import Block
from ..passes.statements import NEUTRAL, Buffer, Formula, Operation, Statement, View
from .intrinsics import OUTER_ROWS
from .variables import Variables

_HEADER = '''"""Backpropagation through time for one cell, written by tr.fuse.

Row r is one step of one sequence. The rows of step t are first[t] to first[t + 1], longest
sequence first, so padding has no rows. b numbers the sequences, and j is {lanes} columns at once.
An array named *_all has a row for every r, *_now for every b, and *_one has a single row.
product(c, a, W, …) is c = a·W, and add_outer_products(c, a, g, …) is c += aᵀ·g.
"""
'''
_REMARKS = {
    "start": "Start from the caller's numbers.",
    "before": "What needs no state is done for all the steps at once.",
    "loop": "The time loop.",
    "after": "What no state needs is done for all the steps at once.",
    "inputs": "The gradient of x.",
    "end": "Hand back what was carried.",
}
# fmt: off
_OPERATORS = {  # with how tightly each binds
    "less": ("<", 1), "less_equal": ("<=", 1), "greater": (">", 1), "greater_equal": (">=", 1),
    "equal": ("==", 1), "not_equal": ("!=", 1),
    "add": ("+", 2), "subtract": ("-", 2), "multiply": ("*", 3), "divide": ("/", 3),
    "negative": ("-", 4),
}
# fmt: on
_SUFFIXES = {"kept": "_all", "all": "_all", "now": "_now", "one": "_one"}
_ROW = {"step": "place[r]", "carry": "b", "now": "b", "kept": "r", "all": "r"}


class Writer:
    """`source` is the code, and `arrays` lists the buffers that each function asks for.

    If `variable_sizes`, sizes are variables in the code, and `sizes` lists their values.
    """

    def __init__(
        self,
        functions: tuple[list[Block], list[Block]],
        lanes: int,
        reserved: Iterable[str],
        variable_sizes: bool,
    ) -> None:
        self.lanes, self.variable_sizes = lanes, variable_sizes
        self.variables = Variables(functions[0] + functions[1], reserved)
        self.arrays: list[list[Buffer]] = []
        self.sizes: dict[int, str] = {}
        texts = map(self._function, ("forward", "backward"), functions, strict=True)
        self.source = _HEADER.format(lanes=lanes) + "".join(texts)

    def _function(self, name: str, blocks: list[Block]) -> str:
        self.used: dict[Buffer, None] = {}
        self.panels: dict[object, Buffer] = {}
        body = []
        for phase, group in groupby(blocks, lambda block: block.phase):
            self.phase, self.packing = phase, list[str]()
            lines = [line for block in group for line in self._block(block)]
            if phase == "loop":
                order = "steps" if name == "forward" else "steps - 1, -1, -1"
                head = ["top = first[t]", "count = first[t + 1] - top"]
                lines = _under(f"for t in range({order}):", head + lines)
            lines = self.packing + lines
            body += ["", f"# {_REMARKS[phase]}"]
            body += _under("if wants_d_x:", lines) if phase == "inputs" else lines
        self.arrays.append(list(self.used))
        head = [
            *_unpacking([*map(self._array, self.arrays[-1])], "arrays"),
            *_unpacking([*self.sizes.values()], "sizes"),
            "steps, batch, rows, first, place, order = timetable(call)",
        ]
        return "\n\n" + "\n".join(_under(f"def {name}(call, wants_d_x):", head + body)) + "\n"

    def _array(self, buffer: Buffer) -> str:
        self.used[buffer] = None
        suffix = _SUFFIXES.get(str(buffer.rows), "")
        return self.variables.name(buffer, (buffer.name or "v") + suffix)

    def _size(self, n: int) -> str:
        if self.variable_sizes and abs(n) > 1:
            return self.sizes.setdefault(n, f"n{len(self.sizes)}")
        return str(n)

    def _sizes(self, *numbers: int) -> str:
        return ", ".join(map(self._size, numbers))

    # Matrix products

    def _start(self, view: View, row: str = "0") -> str:
        array = self._array(view.buffer)
        is_inside = view.offset or row != "0"
        return f"view({array}, {row}, {self._size(view.offset)})" if is_inside else array

    def _matrix(self, view: View) -> str:
        has_all_steps = self.phase == "loop" and view.buffer.rows in ("kept", "all")
        start = self._start(view, "top" if has_all_steps else "0")
        if view.shape[0] == 1:
            return start
        return f"with_rows_of({start}, {self._size(view.strides[0])})"

    def _product(self, statement: Statement) -> str:
        a, b = statement.reads
        height = "count" if self.phase == "loop" else "rows"
        height += f" * {self._size(a.shape[0])}" if a.shape[0] > 1 else ""
        sizes = f"({height}, {self._sizes(a.shape[1], b.shape[1])})"
        padded = -(-b.shape[1] // (2 * self.lanes)) * 2 * self.lanes
        operands = f"{self._matrix(statement.target)}, {self._matrix(a)}"
        if b.buffer.rows != "shared":
            spare = self.panels.setdefault(padded, Buffer("spare", OUTER_ROWS * padded, "shared"))
            return (
                f"add_outer_products({operands}, {self._matrix(b)}, {self._array(spare)}, {sizes})"
            )
        if b not in self.panels:
            name = f"{b.buffer.name}{'_T' * (b.strides[1] != 1)}"
            name += "_packed" if self.phase == "loop" else "_hoisted"
            panels = self.panels[b] = Buffer(name, b.shape[0] * padded, "shared")
            layout = f"({self._sizes(*b.shape)}), ({self._sizes(*b.strides)})"
            self.packing.append(f"pack({self._array(panels)}, {self._start(b)}, {layout})")
        verb = "product" if statement.fresh else "add_product"
        return f"{verb}({operands}, {self._array(self.panels[b])}, {sizes})"

    # Loops over rows and columns

    def _block(self, block: Block) -> list[str]:
        if block.products:
            return [self._product(statement) for statement in block.products]
        body = [line for loop in block.loops for line in self._loop(loop)]
        if self.phase in ("start", "end"):
            return _under("for b in range(batch):", body)
        if self.phase == "loop":
            numbering = ["r = top + b"] * any("[r" in line for line in body)
            return _under("for b in range(count):", numbering + body)
        return _under("for r in range(rows):", body)

    def _loop(self, statements: list[Statement]) -> list[str]:
        shape, before, body, after = statements[0].target.shape, [], [], []
        for statement in statements:
            value, combine = self._formula(statement, statement.formula), statement.combine
            if not shape or statement.target.strides[-1]:
                body += self._store(statement, value)
                continue
            # Each lane keeps its own running result, and the lanes are combined at the end.
            neutral = NEUTRAL[str(combine)]
            so_far = self.variables.name((statement, "lanes"), f"{combine}_so_far")
            if isinstance(statement.formula, float):
                value = f"filled({value})"
            if shape[-1] % self.lanes or self.variable_sizes:
                value = f"within(j, {value}, {neutral})"
            before.append(f"{so_far} = filled({neutral})")
            body.append(_combined(so_far, value, combine))
            after += self._store(statement, f"{combine}_of_lanes({so_far})")
        if not shape:
            return body
        columns = _under(f"for j in lanes({self._size(shape[-1])}, {self.lanes}):", body)
        lines = before + columns + after
        for axis in reversed(range(len(shape) - 1)):
            lines = _under(f"for i{axis} in range({self._size(shape[axis])}):", lines)
        return lines

    def _store(self, statement: Statement, value: str) -> list[str]:
        lines = []
        if statement in self.variables.held:
            variable = self.variables.name(statement, statement.target.buffer.name)
            lines, value = [f"{variable} = {value}"], variable
        if statement in self.variables.stored:
            combine = None if statement.fresh else statement.combine
            lines.append(_combined(self._entry(statement.target), value, combine))
        return lines

    def _entry(self, view: View) -> str:
        counters = [*(f"i{axis}" for axis in range(len(view.shape) - 1)), "j"]
        pairs = [(s, c) for s, c in zip(view.strides, counters, strict=False) if s]
        terms = [counter if s == 1 else f"{self._size(s)} * {counter}" for s, counter in pairs]
        index = " + ".join([self._size(view.offset)] * bool(view.offset or not terms) + terms)
        row = _ROW.get(str(view.buffer.rows))
        if view.buffer.rows == "sequence":
            row = "order[b]" if self.phase in ("start", "loop", "end") else "place[r] // steps"
        return f"{self._array(view.buffer)}[{f'{row}, ' if row else ''}{index}]"

    def _formula(self, reader: Statement, formula: Formula, binding: int = 0) -> str:
        if isinstance(formula, View):
            writer = self.variables.writer.get((reader, formula))
            return self.variables.name(writer, None) if writer else self._entry(formula)
        if not isinstance(formula, Operation):
            return repr(formula)
        function, operands = formula
        symbol, own = _OPERATORS.get(function, ("", 0))
        # Brackets keep the order of the operations, on which rounding depends.
        bindings = [own and own + (i > 0 or own == 1) for i in range(len(operands))]
        texts = [*map(self._formula, [reader] * len(operands), operands, bindings, strict=True)]
        if all(isinstance(x, float) for x in operands):
            texts[0] = f"filled({texts[0]})"
        if not own:
            return f"{function}({', '.join(texts)})"
        text = f" {symbol} ".join(texts) if len(texts) == 2 else symbol + texts[0]
        return f"({text})" if own < binding else text


def _unpacking(names: list[str], function: str) -> list[str]:
    listed = textwrap.wrap(", ".join(names) + ",", 88)
    return [*_under("(", listed), f") = {function}(call, {len(names)})"] if names else []


def _combined(target: str, value: str, combine: str | None) -> str:
    if combine in ("max", "min"):
        return f"{target} = {combine}imum({target}, {value})"
    return f"{target} {'+=' if combine else '='} {value}"


def _under(head: str, lines: list[str]) -> list[str]:
    return [head, *(line and "    " + line for line in lines)] if lines else []
