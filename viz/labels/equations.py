"""A graph's equations for one step t, and backpropagation through time as a book would list it.

Every step is written out with t for itself. Steps whose text is the same then share one line.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from itertools import groupby
from typing import NamedTuple

from tinygrad_rnn.core.tensor import Array

from .. import text
from ..graph.order import in_order
from ..graph.pieces import Piece, Use
from ..graph.places import Place
from . import tidy
from .expressions import Derivative, Equation, Expression, Number, OverSteps, Symbol, Words
from .letters import Letters
from .operations import sends_gradient
from .rules import Rule
from .shapes import bare
from .writer import OUTSIDE, Viewpoint, Writer, is_closed, primes

LONGEST = 64  # letters in a gradient that is written out where it is used, and gets no letter
Sender = tuple[Piece, Use]  # of a share of a gradient
Cases = dict[Place | None, Equation]  # a line, as each step that it holds for has it


class Listed(NamedTuple):
    cases: Cases
    condition: str  # such as "t = 1 … 3", unless it holds for every step

    @property
    def equation(self) -> Equation:
        return next(iter(self.cases.values()))


class Derivation:
    def __init__(self, writer: Writer, seed: Array | None, headings: list[str]) -> None:
        self.writer, self.naming, self.fold = writer, writer.naming, writer.fold
        self.of, self._headings = writer.grouping.of, headings
        self.letters = Letters(self.naming, seed)
        self._senders = defaultdict[Piece, list[Sender]](list)  # of its gradient
        self._deltas: dict[int, tuple[str, str]] = {}  # role → the name and primes of its δ
        self._rules: dict[tuple[Piece, Place], Rule] = {}
        self._rank = self._running_order()
        if seed is not None:
            self._find_senders()
            self._give_letters()

    def forward(self) -> list[Listed]:
        pieces = sorted(self.fold.pieces, key=lambda piece: self._rank[piece.role])
        return self._listed({p: self._computed(p) for p in pieces if p.uses and self._name(p)})

    def backward(self) -> list[Listed]:
        """From the result back to the inputs, and then to the weights."""
        pieces = sorted(self._senders, key=lambda piece: -self._rank[piece.role])
        weights = [piece for piece in reversed(pieces) if self._is_weight(piece)]
        lines = {}
        for piece in [*(piece for piece in pieces if not self._is_weight(piece)), *weights]:
            at = piece.place or OUTSIDE
            if (self._name(piece) or piece.role in self._deltas) and self._senders[piece]:
                lines[piece] = Equation(self._gradient(piece, at), self._total(piece, at))
            elif piece is self.naming.root and piece.place and not self.letters.is_seeded:
                lines[piece] = Equation(self._gradient(piece, at), Number(piece.value.shape, 1))
        return self._listed(lines)

    def _is_weight(self, piece: Piece) -> bool:
        return piece.tensor in self.naming.weights

    def _name(self, piece: Piece, at: Place = OUTSIDE) -> str:
        """The name of a piece that has a line of its own, and otherwise nothing."""
        group = self.of.get(piece)
        if group and is_closed(group) and piece is not self.naming.root:
            if all(self.of.get(user) is group for user, _ in self.fold.users[piece]):
                return ""
        elif group and piece is not self.writer.grouping.outputs(group)[0]:
            return ""
        if piece is self.naming.root:
            return self.naming.name(piece, at) or self.letters.result
        return self.naming.name(piece, at) if group or self._is_weight(piece) else ""

    def _running_order(self) -> dict[int, int]:
        """The rank of each role: after those that it reads in its own step, and else as it ran."""
        first = {piece.role: i for i, piece in reversed(list(enumerate(self.fold.pieces)))}
        uses = ((use.source, piece) for piece in self.fold.pieces for use in piece.uses)
        edges = {(x.role, y.role) for x, y in uses if x.place == y.place or not _in_phase(x, y)}
        return {role: i for i, role in enumerate(in_order(first, edges))}

    def _computed(self, piece: Piece) -> Equation:
        at, group = Viewpoint(piece.place or OUTSIDE, math.inf, False), self.of[piece]
        left = Symbol(piece.value.shape, self._name(piece, at.step))
        if not is_closed(group):
            return Equation(left, self.writer.computed(piece, at))
        if derivative := self.writer.inner_gradient(piece, at):
            return Equation(left, derivative)
        sources = (use.source for _, use in self.writer.grouping.inputs(group))
        names = dict.fromkeys(self.writer.mention(x, at).text for x in sources if x in self.of)
        phrase = f"what {text.literal(group.title)} makes of {', '.join(names) or 'its weights'}"
        return Equation(left, Words(left.shape, phrase))

    def _find_senders(self) -> None:
        self._senders[self.naming.root] = []
        for piece in reversed(self.fold.pieces):
            for use in piece.uses if piece in self._senders else ():
                if sends_gradient(piece, use):
                    self._senders[use.source].append((piece, use))

    def _give_letters(self) -> None:
        """Each δ has the letter of its own equation below it, unless it is the only one."""
        owners = Counter[str]()
        cases = {(x.role, len(uses), _readers(x)): x for x, uses in self._senders.items() if uses}
        for piece in sorted(cases.values(), key=lambda piece: -self._rank[piece.role]):
            if piece.role not in self._deltas and self._needs_letter(piece):
                owner = self.naming.base(self.writer.grouping.outputs(self.of[piece])[0]) or ""
                stem = owner.partition("_")[0]
                is_letter = len(text.symbol(stem)) == 1 and stem.isalpha()
                name = f"{self.letters.delta}_{stem}" if is_letter else self.letters.delta
                self._deltas[piece.role] = name, primes(owners[name])
                owners[name] += 1
        if len(self._deltas) == 1:
            self._deltas = dict.fromkeys(self._deltas, (self.letters.delta, ""))
        self._rules.clear()

    def _needs_letter(self, piece: Piece) -> bool:
        """Whether a gradient has no name, and is long or is read twice."""
        if piece not in self.of or is_closed(self.of[piece]) or self._name(piece):
            return False
        total = bare(self._total(piece, piece.place or OUTSIDE))
        if isinstance(total, (Symbol, Derivative, Number)):
            return False
        return _readers(piece) > 1 or len(text.plain(total.text)) > LONGEST

    def _gradient(self, piece: Piece, at: Place) -> Expression:
        """What the rules of step `at` call a piece's gradient."""
        shape = piece.value.shape
        if piece is self.naming.root and not (piece.place or self.letters.is_seeded):
            return Number(shape, 1)
        if name := self._name(piece, at):
            return self.letters.derivative(Symbol(shape, name))
        if piece.role not in self._deltas:
            return self._total(piece, at)
        index: int | str = piece.place.position + 1 if piece.place else ""
        if piece.place and piece.place.phase == at.phase:
            index = f"t{piece.place.position - at.position:+}".removesuffix("+0")
        return Symbol(shape, text.indexed(*self._deltas[piece.role], index))

    def _total(self, piece: Piece, at: Place) -> Expression:
        """The sum of what each use sends back. Uses in many steps of a loop make a Σₜ."""

        def order(sender: Sender) -> tuple[bool, int, Place]:  # its own step comes first
            user = sender[0]
            is_later = _in_phase(piece, user) and user.place != piece.place
            return is_later, self._rank[user.role], user.place or OUTSIDE

        terms, loops = list[Expression](), defaultdict[int, list[Sender]](list)
        for user, use in sorted(self._uses(piece), key=order):
            if user.place and user.place.phase != at.phase:
                loops[user.place.phase].append((user, use))
            else:
                terms.append(self._share(user, use, at))
        terms.sort(key=lambda term: term.text.startswith("−"))  # b − a, and not −a + b
        for uses in loops.values():
            terms += self._over_steps(uses)
        return tidy.total(terms)

    def _uses(self, piece: Piece) -> list[Sender]:
        """A weight's uses include those of its views, such as Wᵀ. A closed box counts once."""
        found: dict[object, Sender] = {}
        for user, use in self._senders[piece]:
            for sender in self._uses(user) if user in self.fold.weights else [(user, use)]:
                group = self.of[sender[0]]
                found[group if is_closed(group) else sender[1]] = sender
        return list(found.values())

    def _over_steps(self, uses: list[Sender]) -> Iterator[Expression]:
        if len({user.place for user, _ in uses}) == 1:
            yield from (self._share(user, use, OUTSIDE) for user, use in uses)
            return
        alike = defaultdict[tuple[str, int], dict[Place, Expression]](dict)
        repeats = Counter[tuple[str, Place]]()
        for user, use in uses:
            assert user.place is not None
            term = self._share(user, use, user.place)
            repeats[key := (term.text, user.place)] += 1  # one step may send two equal terms
            alike[key[0], repeats[key]][user.place] = term
        for terms in alike.values():
            span = self._steps(terms)
            span += ", t" * (span in self._headings)
            yield OverSteps(next(iter(terms.values())).shape, terms, span)

    def _share(self, user: Piece, use: Use, at: Place) -> Expression:
        if is_closed(group := self.of[user]):
            phrase = f"what {text.literal(group.title)} sends back"
            return Words(use.source.value.shape, phrase)
        home = OUTSIDE if use.part and not user.place else at  # one rule serves a whole sequence
        if (user, home) not in self._rules:
            g = self._gradient(user, home)
            self._rules[user, home] = Rule(self.writer, user, g, Viewpoint(home, math.inf))
        return self._rules[user, home].share(use, Viewpoint(at, math.inf))

    def _listed(self, lines: Mapping[Piece, Equation]) -> list[Listed]:
        """Of the forms of one equation, that which holds for the most steps comes first."""
        alike, roles = defaultdict[str, Cases](dict), defaultdict[int, dict[str, Cases]](dict)
        for piece, equation in lines.items():
            if (written := equation.write()) not in alike:
                roles[piece.role][written] = alike[written]
            alike[written][piece.place] = equation
        forms = (sorted(each.values(), key=_generality) for each in roles.values())
        return [Listed(cases, self._steps(cases)) for each in forms for cases in each]

    def _steps(self, places: Collection[Place | None]) -> str:
        """Such as "t = 2 … 5" or "decoder". Nothing, if these are all the steps that there are."""
        found, phases = list[str](), self.fold.phases
        for phase, steps in groupby(sorted(filter(None, places)), lambda place: place.phase):
            at = [place.position + 1 for place in steps]
            heading = [self._headings[phase]] if phases[1:] else []
            span = [f"t = {text.spans(at)}"] if len(at) < len(phases[phase]) else []
            found.append(", ".join(heading + span))
        return "; ".join(found)


def _generality(cases: Cases) -> tuple[int, Place]:
    return -len(cases), min(place or OUTSIDE for place in cases)


def _readers(piece: Piece) -> int:
    """How many rules read a piece's gradient."""
    return sum(sends_gradient(piece, use) for use in piece.uses)


def _in_phase(a: Piece, b: Piece) -> bool:
    return bool(a.place and b.place and a.place.phase == b.place.phase)
