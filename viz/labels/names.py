"""What each box and weight is called, and what kind of thing it is.

Names come from the user's variables, or from `.named`. Where a formula needs one that is
missing, a free letter is used.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from itertools import chain, count

from networkx.utils import UnionFind

from tinygrad_rnn.sequences.variables import Variables

from .. import text
from ..graph import patterns
from ..graph.groups import Group, Grouping
from ..graph.pieces import Piece
from ..graph.places import Place
from ..graph.roles import Fold
from .weights import name_weights

DIGITS = "0123456789₀₁₂₃₄₅₆₇₈₉"


class Naming:
    def __init__(self, grouping: Grouping) -> None:
        self.grouping, self.fold, self.view = grouping, grouping.fold, grouping.view
        self.root = self.fold.pieces[-1]
        self.losses = self._loss_roles()
        self.referred: set[int] = set()  # the roles that some formula mentions
        self._given: dict[int, str] = {}
        self._outputs: dict[int | None, str] = {}  # by phase
        self._samples = {group.role: group for group in grouping.groups}
        self._taken = {text.symbol(piece.name) for piece in self.fold.pieces if piece.name}
        self._numbers: dict[int, str] = {}  # for roles that would share a symbol
        self._inner_losses: dict[int, str] = {}
        self._variables = _variables(self.fold)
        self._numbered = _numbered_roles(self.fold)
        self._spare = chain("uvadekmnpqrs", (f"u_{i}" for i in count(1)))
        self._states = self._name_states()
        self._name_the_usual()
        if not self.view.every_op:
            self._name_operands()
        elif not self.fold.has_steps:
            self._number_operands()
        self._marks = self._mark_layers()
        self._primes = self._mark_phases()
        self.cell_marks = {
            grouping.modules.cell.get(piece.tensor.call): self._marks.get(piece.role, "")
            for piece in self.fold.pieces
            if piece.role in self._states
        }
        self.weights = name_weights(self.fold, self.cell_marks)
        self._tell_apart()

    def base(self, piece: Piece) -> str | None:
        return self._given.get(piece.role) or piece.name

    def name(self, piece: Piece, viewer: Place | None = None) -> str:
        """Such as h₂; in the folded view, hₜ or hₜ₋₁ as seen from the `viewer`'s step."""
        if piece.tensor in self.weights or not (base := self.base(piece)):
            return self.weights.get(piece.tensor, "")
        state, place = self.fold.starts.get(piece), piece.place
        if state is not None and base == self._states.get(state):
            place = self.fold.would_stand(piece)
        index = self.index(place, viewer)
        if piece.role in self._numbered:
            base, own = base.rstrip(DIGITS), base[len(base.rstrip(DIGITS)) :]
            index = index if self.view.folds else own
        if self.view.folds and place and state is None and viewer is None:
            index = "t"
        mark = self._marks.get(state if state is not None and place else piece.role, "")
        mark += self._numbers.get(piece.role, "")
        primes = self._primes.get((place.phase, base), "") if place else ""
        return text.indexed(base, primes, index, mark)

    def inner_loss(self, gradient: Piece, loss: Piece | None, viewer: Place) -> str:
        """The ℓ of ∂ℓ/∂W. It has no box, unless the result depends on it in another way too."""
        if loss in self.grouping.of and loss and (name := self.name(loss, viewer)):
            return name
        assert gradient.gradient is not None
        of = gradient.gradient.of
        if gradient.role not in self._inner_losses:
            given = of.name or Variables([of], {}).names().get(of)
            is_free = given and text.symbol(given) not in self._taken
            self._inner_losses[gradient.role] = given if given and is_free else self._free("ℓJ")
        return text.indexed(
            self._inner_losses[gradient.role], "", self.index(gradient.place, viewer)
        )

    def index(self, place: Place | None, viewer: Place | None) -> int | str:
        if place and self.view.folds and viewer and viewer.phase == place.phase:
            return f"t{place.position - viewer.position:+}".removesuffix("+0")
        return "" if place is None else place.position + 1

    def state_name(self, start: Piece) -> str:
        """The state that an initial value is for."""
        return text.symbol(self._states.get(self.fold.starts[start], ""))

    def kind(self, group: Group) -> str:
        head, fold = group.head, self.fold
        if group.form == "module":
            return "module"
        if group.form in ("cell", "start") or head in fold.starts or head.role in self._states:
            return "state"
        if head.role in self.losses:
            return "loss"
        if not head.uses:
            return "weight" if head.tensor.is_parameter or self._is_matrix(head) else "input"
        if not self.base(head) or self.is_circle(group):
            return "op"
        if head is self.root:
            return "output"
        if not fold.has_steps or head.role in fold.cells:
            return "inner"
        of, after = self.grouping.of, head.role in self.grouping.after_state
        if head.role not in self.grouping.before_state and after:
            return "output"
        sources = [use.source for _, use in self.grouping.inputs(group) if use.source in of]
        if not sources and not head.place:  # made from weights alone
            return "weight"
        return "inner" if any(source.place for source in sources) else "input"

    def is_circle(self, group: Group) -> bool:
        """Whether a group is a lone + or ⊙ of two boxes, as at a gate or a residual connection."""
        head = group.head
        if not (sources := self._joined(group)) or head is self.root:
            return False
        if head.name:
            return _has_module(sources) and head.role not in self.referred
        return head.role not in self._given

    def _joined(self, group: Group) -> list[Group]:
        """The two boxes that a group adds or multiplies, if that is all that it does."""
        head, of = group.head, self.grouping.of
        if group.form != "formula" or len(group.members) > 1 or self.view.every_op:
            return []
        sources = list({of[use.source] for use in head.uses if use.source in of})
        combines = patterns.adds(head.op) or patterns.multiplies(head.op)
        return sources if combines and len(sources) == len(head.uses) == 2 else []

    def is_inserted(self, group: Group) -> bool:
        """Whether other formulas repeat this group's, as they do [h, x] and f ⊙ C."""
        head = group.head
        if self.base(head) or group.form != "formula" or len(group.members) > 2:
            return False
        uses = [use for piece in group.members for use in piece.uses]
        if self.view.every_op:  # one op on things that have names
            boxes = [use.source for use in uses if use.source in self.grouping.of]
            return 0 < len(uses) <= 2 and not head.gathers and all(map(self.base, boxes))
        is_gathered = any(user.gathers for user, _ in self.fold.users[head])
        if is_gathered or any(use.source in self.fold.weights for use in uses):
            return False
        feeds_state = head.place and head.role in self.grouping.before_state
        return bool(uses and (feeds_state or patterns.concatenates(head.op)))

    def shows_formula(self, group: Group) -> bool:
        head = group.head
        if group.form == "memory":
            return True
        if group.form != "formula" or not head.uses:
            return False
        brief = self.view.closes_cells and head.place and self.base(head)
        return not brief or (patterns.concatenates(head.op) and len(group.members) == 1)

    def is_target(self, piece: Piece, user: Piece) -> bool:
        """Whether data is what a result is compared with, as in (y − target)²."""
        early = self.grouping.before_state if user.place else self.grouping.before_steps
        is_compared = patterns.subtracts(user.op) and user.role not in early
        return is_compared and not piece.tensor.requires_grad

    def _is_matrix(self, piece: Piece) -> bool:
        """Whether a plain tensor is used as a layer's weights are: as in x·W."""
        uses = self.fold.users[piece]
        right = any(patterns.is_product(user.op) and use.slot == 1 for user, use in uses)
        return right and piece.tensor.requires_grad and piece.place is None

    def _loss_roles(self) -> set[int]:
        """The scalar result, and the terms from each step that are summed to make it."""
        root, states = self.root, self.fold.states
        if root.tensor.size != 1 or root.role in states or not root.uses:
            return set()
        roles, todo, seen = {root.role}, [root], set[Piece]()
        while todo and self.fold.has_steps:
            piece = todo.pop()
            if piece.place and piece is not root:
                if piece.role not in self.grouping.before_state and piece.role not in states:
                    roles.add(piece.role)
            elif patterns.makes_total(piece.op):
                sources = {use.source for use in piece.uses if use.source.uses} - seen
                seen |= sources
                todo += sources
        return roles

    def _free(self, wishes: Iterable[str] = "", is_usual: bool = False) -> str:
        """A letter that is no variable's. A usual one need only be free in the picture."""
        taken = self._taken if is_usual else self._taken | self._variables
        letter = next(x for x in chain(wishes, self._spare) if text.symbol(x) not in taken)
        self._taken.add(text.symbol(letter))
        return letter

    def _name_states(self) -> dict[int, str]:
        """A state is on a cycle. An output that a later step merely reads is not one."""
        fold = self.fold
        states = [p for p in fold.pieces if p.role in fold.states and p.role in fold.cells]
        names = {piece.role: piece.name for piece in states if piece.name}
        letters, used = list[str](), Counter[Hashable]()  # each phase and direction starts afresh
        for piece in reversed(states):
            if piece.role in names:
                continue
            starts = (p.name or "" for p, state in fold.starts.items() if state == piece.role)
            if not (name := next((n for n in starts if len(n) == 1), "")) or name in names.values():
                run = piece.place and piece.place.phase, piece.role in fold.backwards
                if used[run] == len(letters):
                    letters.append(self._free("hcs", is_usual=True))
                name = letters[used[run]]
                used[run] += 1
            names[piece.role] = self._given[piece.role] = name
        for piece, state in fold.starts.items():
            is_given = piece.is_named or piece.uses or piece.tensor.requires_grad
            is_blank = not (is_given or piece.value.any())
            if (is_blank or not piece.name) and state in names:  # as after h = c = zeros
                self._given[piece.role] = names[state]
        return names

    def _name_the_usual(self) -> None:
        """x for what goes in, y for what comes out, and L for the loss."""
        fold, grouping = self.fold, self.grouping
        places = defaultdict[int, set[Place | None]](set)
        for group in grouping.groups:
            places[group.role].add(group.head.place)
        entries = {group.head.place for group in grouping.groups if group.head.name == "x"}
        # The usual letter may stand in several places, but not beside a variable of that name.
        theirs = {piece.name for piece in fold.pieces if not piece.is_named}
        loss = "L" if "L" not in theirs else self._free("ℓJ")
        enters_as = "x" if "x" not in {*theirs, *self._states.values()} else ""
        for group in self._samples.values():
            head = group.head
            if self.base(head):
                continue
            users = [user for user, _ in fold.users[head]]
            lookup = any(patterns.is_lookup(p.tensor) or fold.reads_table(p) for p in group.members)
            enters = not head.uses or (lookup and group.role not in grouping.after_state)
            if head.role in self.losses:
                self._given[head.role] = loss if fold.has_steps else self._free("Lℓ", is_usual=True)
            elif enters and head.place and entries.isdisjoint(places[group.role]):
                entries |= places[group.role]
                self._given[head.role] = enters_as or self._free()
                self._taken.add("x")
            elif not head.uses:
                target = users and "x" in self._taken and self.is_target(head, users[0])
                wish = "W" if self._is_matrix(head) else "x"
                self._given[head.role] = self._free(["target" if target else wish], is_usual=True)
            elif not self.view.every_op and group.form == "formula" and not head.gathers:
                feeds = {grouping.of[user].head.role for user in users if user in grouping.of}
                if feeds <= self.losses and not self.is_circle(group):
                    self._name_output(head)

    def _name_output(self, piece: Piece) -> None:
        """The first output of every phase has the same letter."""
        phase = piece.place and piece.place.phase
        again = next(iter(self._outputs.values()), "") if phase not in self._outputs else ""
        self._given[piece.role] = name = again if again and piece.place else self._free("yz")
        self._outputs.setdefault(phase, name)

    def _name_operands(self) -> None:
        """A formula refers to other boxes, so each of those needs a name or a formula to insert."""
        sources: dict[int, Piece] = {}
        for group in reversed(self._samples.values()):
            hidden = self.is_circle(group) and group.head.role not in self.referred
            residual = _has_module(self._joined(group)) and group.head.role not in self.fold.cells
            is_written = self.shows_formula(group) or group.form == "gradient"
            if is_written and not hidden and not residual:
                for _, use in self.grouping.inputs(group):
                    if other := self.grouping.of.get(use.source):
                        source = other.members[0] if other.form == "memory" else use.source
                        sources[source.role] = source
                        self.referred.add(source.role)
        layers = (f"h_{i}" for i in count(1) if text.symbol(f"h_{i}") not in self._taken)
        for piece in sorted(sources.values(), key=lambda piece: piece.tensor.order):
            group = self.grouping.of[piece]
            if self.base(piece) or self.is_inserted(group):
                continue
            parts = {self.base(use.source) or "" for use in piece.uses}
            part = parts.pop() if len(parts) == 1 else ""
            feeds = {self.grouping.role_of.get(user.role) for user, _ in self.fold.users[piece]}
            if piece.gathers:
                self._given[piece.role] = self._free(part.upper() * (len(part) == 1) + "HM")
            elif patterns.concatenates(piece.op) and part and piece.place:  # both directions' h
                self._given[piece.role] = part
            elif feeds <= self.losses:
                self._name_output(piece)
            elif not self.fold.has_steps and any(patterns.is_product(p.op) for p in group.members):
                self._given[piece.role] = next(layers)
            else:
                self._given[piece.role] = self._free(self._letter_of_weights(group))

    def _letter_of_weights(self, group: Group) -> str:
        """z, for what is computed with W_z and U_z."""
        sources = [use.source for _, use in self.grouping.inputs(group)]
        endings = {(x.name or "").partition("_")[2] for x in sources if x in self.fold.weights}
        ending = endings.pop() if len(endings) == 1 else ""
        return ending if len(ending) == 1 and ending.isalpha() else ""

    def _number_operands(self) -> None:
        """With no steps, ops too long to repeat are v₁, v₂, …, as in an evaluation trace."""
        names = (name for i in count(1) if text.symbol(name := f"v_{i}") not in self._taken)
        for group in self.grouping.groups[:-1]:
            if not self.base(group.head) and not self.is_inserted(group):
                self._given[group.head.role] = next(names)

    def _mark_phases(self) -> dict[tuple[int, str], str]:
        """A decoder's h is h′ if the encoder has an h too."""
        phases = defaultdict[str, set[int]](set)
        for group in self._samples.values():
            for piece in group.members:
                if piece.place and (base := self.base(piece)):
                    phases[base].add(piece.place.phase)
        return {
            (phase, base): "′" * i
            for base, found in phases.items()
            for i, phase in enumerate(sorted(found))
            if len(found) <= 3 and len(text.symbol(base)) <= 2
        }

    def _mark_layers(self) -> dict[int, str]:
        """Tell apart states that share a name: ᶠ and ᵇ for directions, and numbers for layers."""
        alike = defaultdict[tuple[int, str], dict[int, None]](dict)
        results = {group.head for group in self.grouping.groups if group.form == "module"}
        for piece in self.fold.pieces:
            is_layer = piece.role in self._states or piece in results
            if is_layer and piece.place and (name := self.base(piece)):
                alike[piece.place.phase, name][piece.role] = None
        marks = {}
        for roles in alike.values():
            ways = [[r for r in roles if (r in self.fold.backwards) == back] for back in (0, 1)]
            for way, letter in zip(ways, "ᶠᵇ", strict=True):
                for i, role in enumerate(way, start=1):
                    number = text.superscript(f"({i})") if len(way) > 1 else ""
                    marks[role] = letter * all(ways) + number
        return marks

    def _tell_apart(self) -> None:
        """Whatever still shares a symbol gets its layer's mark, or else a number."""
        of, cells = self.grouping.of, self.grouping.modules.cell
        steps = self._telling_steps()
        shown = [
            p
            for p in of
            if (not p.place or p.place.position in steps) and p in self.grouping.outputs(of[p])
        ]
        for alike in self._clashes(shown):
            for piece in alike:
                mark = self.cell_marks.get(cell) if (cell := cells.get(piece.tensor.call)) else ""
                self._marks[piece.role] = self._marks.get(piece.role) or mark or ""
        sets = UnionFind()  # two clashes may have a role in common
        clashes = self._clashes(shown)
        for alike in clashes:
            sets.union(*(piece.role for piece in alike))
        pieces = {piece.role: piece for alike in clashes for piece in alike}
        for roles in sets.to_sets():
            alike = sorted(map(pieces.__getitem__, roles), key=lambda piece: piece.tensor.order)
            states = [p for p in alike if p.role in self._states or p in self.fold.starts]
            chief = states or [p for p in alike if p.is_named][-1:]
            others = [p for p in alike if p not in chief] if len(chief) == 1 < len(alike) else alike
            marks = {self._marks.get(p.role) for p in shown if self.base(p) == self.base(alike[0])}
            numbers = (text.superscript(f"({i})") for i in count(1))
            free = (number for number in numbers if number not in marks)  # no layer's
            self._numbers |= {piece.role: next(free) for piece in others}

    def _telling_steps(self) -> set[int]:
        """Where any clash would show: at each role's ends, and at step 2 if something is h2."""
        pieces = self.fold.pieces
        ends = ({p.role: p.place for p in order} for order in (pieces, pieces[::-1]))
        outside = " ".join(p.name for p in pieces if p.name and not p.place)
        numbers = {int(number) - 1 for number in re.findall("[0-9]{1,9}", outside)}
        return numbers | {place.position for each in ends for place in each.values() if place}

    def _clashes(self, shown: list[Piece]) -> list[list[Piece]]:
        """Sets of pieces that have one symbol, each set of roles once."""
        by_symbol = defaultdict[str, dict[int, Piece]](dict)
        for piece in sorted(shown, key=lambda piece: piece.tensor.order):
            if self.base(piece) and piece.tensor not in self.weights:
                by_symbol[self.name(piece, Place(-1, 0))].setdefault(piece.role, piece)
        weights = set(self.weights.values())
        clashes = (roles for name, roles in by_symbol.items() if len(roles) + (name in weights) > 1)
        return list({frozenset(roles): list(roles.values()) for roles in clashes}.values())


def _variables(fold: Fold) -> set[str]:
    """The symbols of all the variables in the functions that made the graph."""
    listings = {piece.tensor.scope.listing for piece in fold.pieces}
    uses = (x for each in listings if each for x in (each.statements.loads, each.statements.stores))
    return {text.symbol(name) for each in uses for names in each.values() for name in names}


def _numbered_roles(fold: Fold) -> set[int]:
    """Those whose names count their own steps, as h1, h2, … do."""
    names = defaultdict[int, set[str]](set)
    for piece in fold.pieces:
        if piece.is_named and piece.name and piece.name[-1] in DIGITS:
            names[piece.role].add(piece.name)
    return {role for role, found in names.items() if len(found) > 1}


def _has_module(groups: list[Group]) -> bool:
    return any(group.form == "module" for group in groups)
