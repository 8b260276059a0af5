"""The formula in each box: its own ops in full, and other boxes by name."""

from collections import defaultdict
from dataclasses import replace

from .. import text
from ..graph import patterns
from ..graph.groups import Group
from ..graph.pieces import Piece, Use
from ..graph.places import Place
from . import formulas
from .formulas import BLANK, SUM, Term
from .names import Naming


class Equations:
    def __init__(self, naming: Naming) -> None:
        self.naming, self.grouping, self.fold = naming, naming.grouping, naming.fold

    def formula(self, group: Group) -> str:
        if not self.naming.shows_formula(group):
            return ""
        return self._term(self.grouping.outputs(group)[0], group).text

    def _term(self, piece: Piece, group: Group) -> Term:
        functions = self.grouping.functions
        if call := functions.get(piece):
            inside = [member for member in group.members if functions.get(member) is call]
            uses = {use.source: replace(use, cut=False) for each in inside for use in each.uses}
            given = [use for x, use in uses.items() if x in self.grouping.of and x not in inside]
            arguments = ", ".join(self._operand(use, piece, group).text for use in given)
            return Term(f"{text.literal(call.kind)}({arguments})")
        slots: dict[Use | int, list[Use]] = defaultdict(list)
        for use in piece.uses:
            slots[use if patterns.adds(piece.op) else use.slot].append(use)
        if piece.sums_steps:
            return Term(self._listed(piece.uses, piece, group, " + "), SUM)
        operands = [self._steps(uses, piece, group) for uses in slots.values()]
        if not self.grouping.view.every_op or len(operands) > 2:
            if patterns.adds(piece.op) and operands[0].text == "0":  # where a running total started
                del operands[0]
            elif _is_idle(piece):
                return operands[0]
        if piece.gathers:
            return operands[0]
        node = piece.tensor if piece.alone is None else piece.alone
        part = piece.uses[0].part
        over_list = part is not None and patterns.named_axes(piece.tensor) == (part[0].axis,)
        return formulas.written(node, operands, self._index(piece), over_list)

    def _steps(self, uses: list[Use], piece: Piece, group: Group) -> Term:
        """One operand, which may be a sequence that is drawn step by step."""
        if len(uses) == 1:
            return self._operand(uses[0], piece, group)
        listed = self._listed(uses, piece, group, ", ")
        return Term(listed if patterns.is_reduction(piece.op) else f"[{listed}]")

    def _listed(self, uses: list[Use], piece: Piece, group: Group, separator: str) -> str:
        terms = [self._operand(use, piece, group) for use in [*uses[:-1][:4], uses[-1]]]
        return formulas.listing([term.within(SUM) for term in terms], separator)

    def _index(self, piece: Piece) -> str | None:
        """What stands in the brackets of W[…] or log softmax(y)[…]."""
        if not patterns.is_lookup(piece.tensor) or piece.gathers:
            return None
        source = piece.uses[0].source
        if patterns.gives_log_probabilities(source.op):
            return "target"
        return "token" if source in self.fold.weights else None

    def _operand(self, use: Use, user: Piece, group: Group) -> Term:
        source = use.source
        other = self.grouping.of.get(source)
        if other is None:
            return self._spelled_out(source, user)
        inside = not source.gathers if other.form == "memory" else other is group
        if inside or self.naming.is_inserted(other):
            return self._term(source, other)
        name = self.naming.name(source, user.place or Place(-1, 0))
        if use.cut and not self.grouping.is_cut_off(group, source):  # so its wire has no ✂
            return Term(f"stop({name or BLANK})")
        return Term(name) if name else Term(BLANK, SUM)

    def _spelled_out(self, piece: Piece, user: Piece) -> Term:
        """A weight or a constant, which has no box."""
        node = piece.tensor
        if node in self.naming.weights:
            return Term(self.naming.weights[node])
        if piece.uses:
            return formulas.written(node, [self._spelled_out(piece.uses[0].source, user)])
        if piece.name:
            return Term(text.symbol(piece.name))
        if node.dtype == bool:
            return Term("mask")
        if node.ndim == 0 and not piece.varies:
            return formulas.constant(node.value)
        return Term("target" if self.naming.is_target(piece, user) else "const")


def _is_idle(piece: Piece) -> bool:
    """Whether an op gives what it was given, as the sum of one number does."""
    node = piece.tensor
    if patterns.changes_no_number(piece.op):
        return node.shape == node.inputs[0].shape
    return patterns.sums_or_averages(piece.op) and node.inputs[0].size == 1
