"""Which module calls are drawn as one box, and which are opened to show their insides."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, field

from tinygrad_rnn.core.tensor import Tensor
from tinygrad_rnn.engine.context import ModuleCall

from .pieces import Piece
from .places import call_chain
from .roles import Fold


@dataclass
class _Facts:
    ops: set[Tensor] = field(default_factory=set)
    times: set[Hashable] = field(default_factory=set)  # the steps or sequences that it works on
    reads: set[int] = field(default_factory=set)  # states, from another step
    makes: set[int] = field(default_factory=set)
    names: int = 0
    height: int = -1  # 0 for Linear, 1 for a module made of those, and so on; -1 with no weights


class Modules:
    """Modules up to `height` are closed, unless they are the cell or the whole picture.

    With `close_repeats`, so is every block of a list but the first.
    """

    def __init__(self, fold: Fold, height: int, close_repeats: bool) -> None:
        self._height, self._close_repeats = height, close_repeats
        self._chains: dict[ModuleCall | None, tuple[ModuleCall, ...]] = {}
        self._facts: dict[ModuleCall, _Facts] = {}
        for piece in fold.pieces:
            if piece.uses and not piece.gathers and piece not in fold.weights:
                self._note(piece, fold)
        # A last step makes no state that the result needs, but its module is a cell all the same.
        self._cells = {
            (call.kind, call.path)
            for call, facts in self._facts.items()
            if len(facts.times) == 1 and not facts.reads.isdisjoint(facts.makes)
        }
        self._total = len({piece.tensor for piece in fold.pieces if piece.uses})
        # Beside boxes titled "MultiHeadAttention", "Linear" reads better than x·W + b.
        self._titles_only = False
        large = [c for c, facts in self._facts.items() if facts.height > 0 or facts.names > 1]
        compiled = any(piece.tensor.op and piece.tensor.op.hides_steps for piece in fold.pieces)
        self._titles_only = not fold.has_steps and (compiled or any(map(self._is_closed, large)))

    def _note(self, piece: Piece, fold: Fold) -> None:
        node = piece.tensor
        weighted = any(x.is_parameter for x in node.inputs)
        time = piece.place.phase if piece.part and piece.place else piece.place
        reads = [fold.lanes.get((piece.role, use.slot)) for use in piece.uses]
        for depth, call in enumerate(reversed(self.chain(piece))):
            if (facts := self._facts.get(call)) is None:
                facts = self._facts[call] = _Facts()
            facts.ops.add(node)
            facts.times.add(time)
            facts.names += bool(piece.name)
            facts.reads.update([state for state in reads if state is not None])
            facts.makes.add(piece.role)
            if weighted and depth > facts.height:
                facts.height = depth

    def chain(self, piece: Piece) -> tuple[ModuleCall, ...]:
        """The calls that a piece was made in, outermost first."""
        innermost = None if piece.gathers else piece.tensor.call
        if innermost not in self._chains:
            self._chains[innermost] = call_chain(innermost)
        return self._chains[innermost]

    def _is_cell(self, call: ModuleCall) -> bool:
        facts = self._facts[call]
        return len(facts.times) == 1 and bool(facts.reads) and (call.kind, call.path) in self._cells

    def is_simple(self, call: ModuleCall) -> bool:
        """Whether a module has no modules with weights inside it, as LayerNorm has none."""
        return self._facts[call].height <= 0

    def _is_closed(self, call: ModuleCall) -> bool:
        facts = self._facts[call]
        repeat = self._close_repeats and re.search(r"\.[1-9]\d*$", call.label or "")
        if (
            (facts.height > self._height and not repeat)
            or len(facts.times) > 1
            or self._is_cell(call)
        ):
            return False
        if call.outer is None and 2 * len(facts.ops) > self._total:
            return False
        return self._titles_only or len(facts.ops) > 2 or facts.height < 0

    def has_names(self, call: ModuleCall) -> bool:
        """Whether a module names some of its tensors, and so is more than a function."""
        return self._facts[call].names > 1

    def closed_call(self, call: ModuleCall | None) -> bool:
        """Whether a call is closed, or lies within one that is."""
        while call and not (call in self._facts and self._is_closed(call)):
            call = call.outer
        return call is not None

    def closed(self, piece: Piece) -> ModuleCall | None:
        return next(filter(self._is_closed, self.chain(piece)), None)

    def cell(self, piece: Piece) -> ModuleCall | None:
        """The innermost call around a piece that takes a state and makes the next."""
        return next(filter(self._is_cell, reversed(self.chain(piece))), None)
