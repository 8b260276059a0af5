"""Which values stay in local variables, and what everything is called."""

import keyword
import re
from collections.abc import Iterable

from ..passes.scheduling import Block
from ..passes.statements import Buffer, Operation, Statement, View

_LOCALS = "call wants_d_x steps batch rows first place order t b r j count top range"
_REDUCED = {"sum": "total", "max": "most", "min": "least"}


class Variables:
    def __init__(self, blocks: list[Block], reserved: Iterable[str]) -> None:
        self._taken = {*reserved, *_LOCALS.split(), *keyword.kwlist}
        self._names: dict[object, str] = {}
        statements = [s for block in blocks for s in block.statements]
        _suggest_names(statements)
        self.writer: dict[tuple[Statement, View], Statement] = {}  # of a read that needs no load
        revised = {s.target.buffer for s in statements if not s.fresh}
        for block in blocks:
            self._pass_along(block, revised)
        self.held = set(self.writer.values())
        loaded = {v.buffer for s in statements for v in s.reads if (s, v) not in self.writer}
        self.stored = {s for s in statements if s.target.buffer in loaded or s.target.buffer.home}

    def _pass_along(self, block: Block, revised: set[Buffer]) -> None:
        numbers: dict[tuple[Buffer, int], Statement] = {}  # a lone number outlives its loop
        for loop in block.loops:
            vectors: dict[View, Statement] = {}
            for s in loop:
                for view in s.reads:
                    lone = None if any(view.strides) else numbers.get((view.buffer, view.offset))
                    if writer := lone or vectors.get(view):
                        self.writer[s, view] = writer
                if s.target.buffer in revised or isinstance(s.formula, float):
                    continue
                if not any(s.target.strides):
                    numbers[s.target.buffer, s.target.offset] = s
                elif not s.is_reduction:
                    vectors[s.target] = s

    def name(self, thing: object, wish: str | None) -> str:
        """An identifier for this thing alone. Users' names may hold anything."""
        if thing not in self._names:
            stem = re.sub(r"[^A-Za-z0-9_]+", "_", wish or "").strip("_")[:40] or "v"
            stem = f"v{stem}" if re.match(r"\d|[in]\d+$", stem) else stem
            name, count = stem, 1
            while name in self._taken:
                name = f"{stem}_{(count := count + 1)}"
            self._taken.add(name)
            self._names[thing] = name
        return self._names[thing]


def _suggest_names(statements: list[Statement]) -> None:
    """Name the nameless after what makes or meets them: by_W, d_by_W, tanh_C."""
    for s in statements:
        target, reads = s.target.buffer, [view.buffer for view in s.reads]
        if s.is_product and reads[1].rows != "shared":
            reads[1].name = reads[1].name or str(target.name).replace("d_", "d_by_", 1)
        elif s.is_product:
            target.name = target.name or f"by_{reads[1].name}"
    for s in statements:
        target, formula = s.target.buffer, s.formula
        if s.is_reduction:
            target.name = target.name or _REDUCED[str(s.combine)]
        elif isinstance(formula, Operation) and len(formula.operands) == 1 and len(s.reads) == 1:
            target.name = target.name or f"{formula.function}_{s.reads[0].buffer.name or 'v'}"
