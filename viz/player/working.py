"""The chain rule inside one box, line by line, each with the engine's own numbers."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from tinygrad_rnn.core.tensor import Array, Tensor

from .. import text
from ..graph import patterns
from ..graph.groups import Group
from ..graph.pieces import Piece
from ..labels import tidy
from ..labels.expressions import Equation, Expression, Symbol, Words
from ..labels.rules import Rule
from ..labels.shapes import bare
from ..labels.writer import is_closed, primes
from ..scene.elements import Box
from ..scene.frames import column_of
from ..scene.gradients import Measurement
from .names import PANEL, Names

MOST_OPS = 24  # in a box whose rules are written out
MOST_IN_FUNCTION = 5  # ops. More, as in a LayerNorm, are past following


class Share(NamedTuple):
    """What one use sends back."""

    formula: Expression
    array: Array
    factors: tuple[Expression, Array, Array] | None = None  # its g, that array, and a local slope


class Line(NamedTuple):
    """`left` is the sum of these shares, or gains it."""

    left: Expression
    sign: str
    shares: list[Share]
    total: Array
    weight: Piece | None = None

    @property
    def equation(self) -> Equation:
        return Equation(self.left, tidy.total([share.formula for share in self.shares]), self.sign)


class Workings:
    def __init__(self, y: Tensor, names: Names) -> None:
        self.names, self.writer, self.letters = names, names.writer, names.letters
        self.grouping, self.fold = self.writer.grouping, self.writer.fold
        self.measured = Measurement(self.writer.pieces.at, self.fold)
        shown = {box.group: None for box in names.scene.boxes if box.group}
        columns = column_of(names.scene.frames, self.fold.phases)
        # What each group reads, in order. For hidden steps the key is their column.
        self._sources = defaultdict[Hashable, dict[Piece, None]](dict)
        for group in self.grouping.groups:
            if group in shown and self.is_open(group):
                self._watch_each_use(group)
                continue
            for piece, use in self.grouping.inputs(group):
                if group in shown or (piece.place and use.source in self.fold.weights):
                    whole = group if group in shown else piece.place and columns[piece.place]
                    self._sources[whole][names.owner(use)] = None
                    self.measured.watch((whole, names.owner(use)), piece, use)
        if names.scene.seed is not None:
            pieces = [piece for group in shown if self.is_open(group) for piece in group.members]
            self.measured.run(y, names.scene.seed, pieces)

    def _watch_each_use(self, group: Group) -> None:
        for piece in group.members:
            own = {use.source: use for use in piece.uses}  # which gets the share of a twin too
            for use in (*piece.uses, *piece.also):
                meter = own.get(use.source, use) if use in piece.also and not use.held else use
                self.measured.watch(meter, piece, use)
                self._sources[group][self.names.owner(use)] = None

    def is_open(self, group: Group) -> bool:
        """Whether a box's rules are written out."""
        is_short = len(group.members) <= MOST_OPS or self.writer.naming.shows_formula(group)
        return is_short and not is_closed(group)

    def lines(self, box: Box) -> list[Line]:
        """Inner gradients first, then each source's gain, and each use of a weight apart."""
        lines, arrived = list[Line](), defaultdict[Piece, list[Share]](list)
        sources = self._sources.pop(whole := box.group or box.column, {})
        if box.group and self.is_open(box.group):
            lines += self._inner(box.group, self.names.result(box), arrived)
        else:
            for source in sources:
                is_drawn = source in self.grouping.of or source in self.fold.weights
                if is_drawn and (array := self.measured.total((whole, source))) is not None:
                    arrived[source].append(Share(Words(array.shape, "its share"), array))
        for source in sources:
            shares = arrived[source]
            if source.tensor in self.names.rail_of:
                lines += [self._gain(source, [share])._replace(weight=source) for share in shares]
            elif shares:
                lines.append(self._gain(source, shares))
        return lines

    def summary(self, box: Box) -> Equation | None:
        """For a cross-entropy, whose rules come to much less in one line than they do apart."""
        members = box.group.members if box.group and self.is_open(box.group) else []
        logs = [piece for piece in members if patterns.gives_log_probabilities(piece.op)]
        if len(logs) != 1 or box.gradient is None:
            return None
        piece, g = members[-1], Symbol(box.gradient.shape, self.letters.g)
        share: Expression = g
        while piece in members[members.index(logs[0]) :]:
            if len(uses := [u for u in piece.uses if self.measured.total(u) is not None]) != 1:
                return None
            share, piece = Rule(self.writer, piece, share, PANEL).share(uses[0]), uses[0].source
        left = self.names.derivative_by(piece)
        return Equation(left, share, "+=") if tidy.ONE_HOT in share.text else None

    def _gain(self, source: Piece, shares: list[Share]) -> Line:
        total = sum((share.array for share in shares[1:]), shares[0].array)
        return Line(self.names.derivative_by(source), "+=", shares, total)

    def _inner(
        self, group: Group, result: Piece, arrived: dict[Piece, list[Share]]
    ) -> Iterator[Line]:
        """Pass g from the last op to the first. What leaves the box is left in `arrived`."""
        functions, count = self.grouping.functions, 0
        for piece in reversed(group.members):
            if (array := self.measured.gradient(piece)) is None or not piece.uses:
                continue
            shares = arrived.pop(piece, [])
            if piece is result:
                if shares:  # the keys made from H may have sent it something already
                    yield self._gain(piece, shares)
                g: Expression = Symbol(array.shape, self.letters.g)
            else:
                if any(self.grouping.of[user] is not group for user, _ in self.fold.users[piece]):
                    # Other boxes sent it, as they do to H·W_k.
                    shares = [Share(self.names.derivative_by(piece), array)]
                if not shares:
                    continue
                g = tidy.total([share.formula for share in shares])
                if not isinstance(bare(g), Symbol):  # a sum, for one, passes g on as it is
                    g = Symbol(array.shape, self.letters.delta + primes(count))
                    count += 1
                    yield Line(g, "=", shares, array)
            inside = [x for x in group.members if functions.get(x, x) is functions.get(piece)]
            if len(inside) > MOST_IN_FUNCTION:
                self._through_function(inside, g, arrived)
            else:
                self._through_op(piece, g, array, arrived)

    def _through_op(
        self, piece: Piece, g: Expression, incoming: Array, arrived: dict[Piece, list[Share]]
    ) -> None:
        rule = Rule(self.writer, piece, g, PANEL)
        for use in piece.uses:
            if (array := self.measured.total(use)) is None:
                continue
            formula, factors = rule.share(use), None
            if self.grouping.of.get(use.source) is self.grouping.of[piece]:
                formula = self.writer.masked(formula, use, 0)
            is_unchanged = bare(formula) is bare(g) and array.size > 1
            is_alike = array.shape == incoming.shape and self.names.owner(use) is use.source
            if is_alike and not is_unchanged and (slope := rule.slope(use)) is not None:
                factors = g, incoming, slope.reshape(array.shape)
            arrived[self.names.owner(use)].append(Share(formula, array, factors))
        for use in piece.also:
            if use.held and (array := self.measured.total(use)) is not None and array.any():
                words = Words(array.shape, "what passes a padded step unchanged")
                arrived[use.source].append(Share(words, array))

    def _through_function(
        self, inside: list[Piece], g: Expression, arrived: dict[Piece, list[Share]]
    ) -> None:
        totals: dict[Piece, Array] = {}
        for use in (use for piece in inside for use in piece.uses if use.source not in inside):
            if (array := self.measured.total(use)) is not None:
                source = self.names.owner(use)
                totals[source] = totals.get(source, 0) + array
        phrase = f"the rule of {text.literal(self.grouping.functions[inside[0]].kind)}, given "
        for source, array in totals.items():
            arrived[source].append(Share(Words(array.shape, phrase, g), array))
