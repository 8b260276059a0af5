"""The chain rule inside one box, line by line, each with the engine's own numbers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from tinygrad_rnn.core.tensor import Array, Tensor

from .. import text
from ..graph import patterns
from ..graph.groups import Group
from ..graph.pieces import Piece, Use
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
        self._on_rails = {w for rail in names.scene.rails for w in rail.box.members}
        self.measured = Measurement(self.writer.pieces.at, self.fold)
        shown = {box.group: None for box in names.scene.boxes if box.group}
        columns = column_of(names.scene.frames, self.fold.phases)
        self._owners = defaultdict[Hashable, dict[Piece, None]](dict)  # of a group or a column
        for group in self.grouping.groups:
            if group in shown and self.is_open(group):
                self._watch_each_use(group)
                continue
            for piece, use in self.grouping.inputs(group):
                if group in shown or (piece.place and use.source in self.fold.weights):
                    whole = group if group in shown else piece.place and columns[piece.place]
                    self._owners[whole][self._owner(use)] = None
                    self.measured.watch((whole, self._owner(use)), piece, use)
        if names.scene.seed is not None:
            pieces = [piece for group in shown if self.is_open(group) for piece in group.members]
            self.measured.run(y, names.scene.seed, pieces)

    def _watch_each_use(self, group: Group) -> None:
        for piece in group.members:
            own = {use.source: use for use in piece.uses}  # which gets the share of a twin too
            for use in (*piece.uses, *piece.also):
                meter = own.get(use.source, use) if use in piece.also and not use.held else use
                self.measured.watch(meter, piece, use)
                self._owners[group][self._owner(use)] = None

    def is_open(self, group: Group) -> bool:
        """Whether a box's rules are written out."""
        is_short = len(group.members) <= MOST_OPS or self.writer.naming.shows_formula(group)
        return is_short and not is_closed(group)

    def _owner(self, use: Use) -> Piece:
        return self.fold.weights.get(use.source, use.source)

    def lines(self, box: Box) -> list[Line]:
        """Inner gradients first, then each source's gain, and each use of a weight apart."""
        lines, arrived = list[Line](), defaultdict[Piece, list[Share]](list)
        sources = self._owners.pop(whole := box.group or box.column, {})
        if box.group and self.is_open(box.group):
            lines += self._inner(box.group, self.names.result(box), arrived)
        else:
            for source in sources:
                is_drawn = source in self.grouping.of or source in self.fold.weights
                if is_drawn and (array := self.measured.total((whole, source))) is not None:
                    arrived[source].append(Share(Words(array.shape, "its share"), array))
        for source in sources:
            shares = arrived[source]
            if source.tensor in self._on_rails:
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
        left = self.letters.derivative(self.writer.subject(piece, PANEL))
        return Equation(left, share, "+=") if tidy.ONE_HOT in share.text else None

    def _gain(self, source: Piece, shares: list[Share]) -> Line:
        left = self.letters.derivative(self.writer.subject(source, PANEL))
        return Line(left, "+=", shares, sum((s.array for s in shares[1:]), shares[0].array))

    def _inner(
        self, group: Group, result: Piece, arrived: dict[Piece, list[Share]]
    ) -> Iterator[Line]:
        """Pass g from the last op to the first. What leaves the box is left in `arrived`."""
        functions, count = self.grouping.functions, 0
        for piece in reversed(group.members):
            if (array := self.measured.gradient(piece)) is None or not piece.uses:
                continue
            if piece is result:  # the keys made from H may have sent it something already
                if shares := arrived.pop(piece, []):
                    yield self._gain(piece, shares)
                g: Expression = Symbol(array.shape, self.letters.g)
            else:
                shares = arrived.pop(piece, [])
                if any(self.grouping.of[user] is not group for user, _ in self.fold.users[piece]):
                    given = self.letters.derivative(self.writer.subject(piece, PANEL))
                    shares = [Share(given, array)]  # other boxes sent it, as they do to H·W_k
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
            is_alike = array.shape == incoming.shape and self._owner(use) is use.source
            if is_alike and not is_unchanged and (slope := rule.slope(use)) is not None:
                factors = g, incoming, slope.reshape(array.shape)
            arrived[self._owner(use)].append(Share(formula, array, factors))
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
                totals[self._owner(use)] = totals.get(self._owner(use), 0) + array
        phrase = f"the rule of {text.literal(self.grouping.functions[inside[0]].kind)}, given "
        for source, array in totals.items():
            arrived[source].append(Share(Words(array.shape, phrase, g), array))
