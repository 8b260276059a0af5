"""Which module calls are drawn as one box, and which are opened to show their insides."""

import re
from collections import defaultdict
from collections.abc import Hashable

from tinygrad_rnn.engine.context import ModuleCall

from . import patterns
from .pieces import Piece
from .places import call_chain
from .roles import Fold


class Modules:
    """Modules up to `height` are closed, unless they are the cell or the whole picture.

    With `close_repeats`, so is every block of a list but the first.
    """

    def __init__(self, fold: Fold, height: int, close_repeats: bool) -> None:
        own = defaultdict[ModuleCall | None, list[Piece]](list)
        for piece in fold.ops:
            own[piece.tensor.call].append(piece)
        self._ops = defaultdict[ModuleCall, list[Piece]](list)  # with those of the calls inside it
        # 0 for Linear, 1 for a module made of those, and so on; -1 with no weights.
        self._height = defaultdict[ModuleCall, int](lambda: -1)
        for innermost, ops in own.items():
            weighted = any(x.is_parameter for piece in ops for x in piece.tensor.inputs)
            for depth, call in enumerate(reversed(call_chain(innermost))):
                self._ops[call] += ops
                self._height[call] = max(self._height[call], depth if weighted else -1)

        at_once = {call for call, ops in self._ops.items() if len(set(map(_time, ops))) == 1}
        cells = self._find_cells(fold, at_once)
        low = {call for call in at_once if self._height[call] <= height}
        repeats = {c for c in at_once if close_repeats and re.search(r"\.[1-9]\d*$", c.label or "")}
        closed = self._worth_closing(fold, (low | repeats) - cells)
        # For each call, the outermost closed call and the innermost cell that it is, or lies in.
        around = [(call, outer) for call in [None, *self._ops] for outer in call_chain(call)]
        self.closed = {call: outer for call, outer in reversed(around) if outer in closed}
        self.cell = {call: outer for call, outer in around if outer in cells}

    def _find_cells(self, fold: Fold, calls: set[ModuleCall]) -> set[ModuleCall]:
        """The calls that take a state and make the next."""
        readers, modules = {}, set()
        for call in calls:
            ops = self._ops[call]
            if states := {fold.lanes.get((p.role, u.slot)) for p in ops for u in p.uses} - {None}:
                readers[call] = call.kind, call.path
                if any(piece.role in states for piece in ops):
                    modules.add(readers[call])
        # A last step makes no state that the result needs, but its module is a cell all the same.
        return {call for call, module in readers.items() if module in modules}

    def _worth_closing(self, fold: Fold, calls: set[ModuleCall]) -> set[ModuleCall]:
        total = len({piece.tensor for piece in fold.pieces if piece.uses})
        size = {call: len({piece.tensor for piece in self._ops[call]}) for call in calls}
        parts = {call for call in calls if call.outer or 2 * size[call] <= total}
        closed = {call for call in parts if size[call] > 2 or self._height[call] < 0}
        if fold.has_steps:
            return closed
        # Beside boxes titled "MultiHeadAttention", "Linear" reads better than x·W + b.
        compiled = any(patterns.hides_steps(piece.tensor.op) for piece in fold.pieces)
        return parts if compiled or not all(map(self.is_function, closed)) else closed

    def is_simple(self, call: ModuleCall) -> bool:
        """Whether a module has no modules with weights inside it, as LayerNorm has none."""
        return self._height[call] <= 0

    def is_function(self, call: ModuleCall) -> bool:
        """Whether a module is simple and names no more than its result."""
        return self.is_simple(call) and sum(bool(piece.name) for piece in self._ops[call]) <= 1


def _time(piece: Piece) -> Hashable:
    """The step that a piece works on or, if it is one step of a sequence, the phase."""
    return piece.place.phase if piece.part and piece.place else piece.place
