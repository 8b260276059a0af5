"""What each box is called, what kind of thing it is, and the formula that it shows."""

from collections import Counter, defaultdict
from itertools import chain, count

from tinygrad_rnn.tensor import Tensor

from . import axes, formulas, text
from .formulas import Term
from .grouping import Group, Grouping
from .pieces import Piece, Use
from .placing import Place


class Naming:
    """Names come from `.named`. Where a formula needs one that is missing, a free letter is used."""

    def __init__(self, grouping: Grouping, folded: bool) -> None:
        self.grouping, self.fold, self.folded = grouping, grouping.fold, folded
        self.losses = self._loss_roles()
        self.weight_names = self._weight_names()
        self._given: dict[int, str] = {}
        self._marks: dict[int, tuple[str, str]] = {}
        self._samples = {group.role: group for group in grouping.groups}
        self._taken = {piece.name for piece in self.fold.pieces}
        self._name_the_usual()
        self._mark_layers()
        if grouping.view == "unrolled":
            self._name_operands()

    def _loss_roles(self) -> set[int]:
        """The scalar result, and the terms from each step that are summed to make it."""
        root, grouping = self.fold.pieces[-1], self.grouping
        if root.tensor.size != 1 or root.role in self.fold.states or not root.uses:
            return set()
        roles, todo = {root.role}, [root]
        while todo:
            piece = todo.pop()
            if piece.place and piece is not root:
                if piece.role not in grouping.before_state and piece.role not in self.fold.states:
                    roles.add(piece.role)
            elif piece.op in ("add", "divide", "multiply", "stack", "sum", "mean"):
                sources = {use.source for use in piece.uses if use.source.uses}
                if len(sources) == 1 or len({source.place for source in sources}) > 1:
                    todo += sources
        return roles

    def _weight_names(self) -> dict[Tensor, str]:
        """Several modules call their weight W, so those take their module's name: W_head."""
        owners: dict[Tensor, str] = {}
        for piece in self.fold.pieces:
            if piece.tensor.op is None and (
                piece in self.fold.weights or piece.tensor.is_parameter
            ):
                call = next((use.node.call for _, use in self.fold.users[piece]), None)
                owners[piece.tensor] = (call.label or call.kind) if call else ""
        counts, unnamed = Counter(w.name for w in owners), count(1)
        cells = {owner for w, owner in owners.items() if "_" in (w.name or "")}  # W_xh, W_hh, b
        names = {}
        for w, owner in owners.items():
            names[w] = text.symbol(w.name) if w.name else "θ" + text.subscript(next(unnamed))
            if len(names[w]) == 1 and counts[w.name] > 1 and owner and owner not in cells:
                names[w] += text.lowered(text.literal(owner, 18))
        return names

    def _free(self, wishes: str) -> str:
        letters = chain(wishes, "uvadegkmnpqrs", (f"u{i}" for i in count(1)))
        letter = next(letter for letter in letters if letter not in self._taken)
        self._taken.add(letter)
        return letter

    def _name_the_usual(self) -> None:
        fold, grouping, root = self.fold, self.grouping, self.fold.pieces[-1]
        named = {piece.role: piece.name for piece in fold.pieces if piece.name}
        for piece in reversed(fold.pieces):
            if piece.role in fold.states and piece.role not in named:
                named[piece.role] = self._given[piece.role] = self._free("hcs")
        self._state_names = {role: named[role] for role in fold.states}
        for role, group in self._samples.items():
            head = group.head
            if head.role in named:
                continue
            feeds = {grouping.role_of.get(user.role) for user, _ in fold.users[head]}
            if head in fold.starts:
                self._given[head.role] = named[fold.starts[head]]
            elif head.role in self.losses and (fold.has_steps or "L" not in self._taken):
                self._given[head.role] = "L"
            elif not head.uses and not head.gathers:
                self._given[head.role] = self._free("W" if _is_matrix(head) else "x")
            elif grouping.view == "ops" or group.form != "formula" or not fold.has_steps:
                continue
            elif head is root or (feeds <= self.losses and role in grouping.after_state):
                self._given[head.role] = self._free("yz")
            elif head.place and role not in grouping.after_state and "x" not in self._taken:
                if any(axes.is_lookup(piece.tensor) for piece in group.members):
                    self._given[head.role] = self._free("x")
        for piece, state in fold.starts.items():
            if not piece.name:
                self._given[piece.role] = named[state]

    def _mark_layers(self) -> None:
        """Tell apart states that share a name: arrows for directions, and numbers for layers."""
        alike = defaultdict[tuple[int, str], dict[int, None]](dict)
        for piece in self.fold.pieces:
            if piece.role in self.fold.states and piece.place and (name := self._base(piece)):
                alike[piece.place.phase, name][piece.role] = None
        for roles in alike.values():
            ways = [[r for r in roles if (r in self.fold.backwards) == back] for back in (0, 1)]
            for way, arrow in zip(ways, "\u20d7\u20d6", strict=True):
                for layer, role in enumerate(way, start=1):
                    number = text.superscript(f"({layer})") if len(way) > 1 else ""
                    self._marks[role] = arrow if all(ways) else "", number

    def _name_operands(self) -> None:
        """A formula refers to other boxes, so each of those needs a name or a formula to insert."""
        needed: set[int] = set()
        for group in reversed(self._samples.values()):
            if group.form != "formula" or (self.is_circle(group) and group.role not in needed):
                continue
            needed |= {
                source.role
                for _, use in self.grouping.inputs(group)
                if (source := self.grouping.of.get(use.source))
            }
        for role, group in self._samples.items():
            if role in needed and not self._base(group.head) and not self._is_inserted(group):
                self._given[group.head.role] = self._free("")

    def _is_inserted(self, group: Group) -> bool:
        """Whether other formulas repeat this group's, as they do [h, x] and f ⊙ C."""
        head = group.head
        if self._base(head) or group.form != "formula" or len(group.members) > 2:
            return False
        light = all(use.source not in self.fold.weights for p in group.members for use in p.uses)
        small = head.role in self.fold.cells or head.op in ("concatenate", "gather")
        return light and small and bool(head.uses)

    def is_circle(self, group: Group) -> bool:
        head = group.head
        if group.form != "formula" or len(group.members) > 1 or self.grouping.view == "ops":
            return False
        sources = {self.grouping.of.get(use.source) for use in head.uses}
        if head.op not in ("add", "multiply") or None in sources or len(sources) != 2:
            return False
        residual = any(source and source.form == "module" for source in sources)
        plain = head.role not in self._given and head.role not in self.fold.states
        return plain and (not head.name or residual)

    def _base(self, piece: Piece) -> str | None:
        return piece.name or self._given.get(piece.role)

    def name(self, piece: Piece, viewer: Place | None = None) -> str:
        """Such as h₂; in the folded view, hₜ or hₜ₋₁ as seen from the `viewer`'s step."""
        if not (base := self._base(piece)):
            return ""
        state = self.fold.starts.get(piece)
        arrow, layer = self._marks.get(piece.role if state is None else state, ("", ""))
        shown = text.symbol(base)
        shown = shown[0] + arrow + shown[1:]
        if base[-1].isdigit():
            return shown + layer
        return shown + text.subscript(self._index(piece, state, viewer)) + layer

    def _index(self, piece: Piece, state: int | None, viewer: Place | None) -> int | str:
        place = piece.place
        if state is not None:
            if self._base(piece) != self._state_names[state]:
                return ""
            phase, position = next(u.place for u, _ in self.fold.users[piece] if u.place)
            place = Place(phase, position + (1 if state in self.fold.backwards else -1))
        if place is None:
            return ""
        if not self.folded:
            return place.position + 1
        if viewer and viewer.phase == place.phase:
            return f"t{place.position - viewer.position:+}".removesuffix("+0")
        return "t" if state is None and viewer is None else place.position + 1

    def formula(self, group: Group) -> str:
        head = group.head
        if not head.uses or group.form != "formula":
            return ""
        if self.grouping.view == "unrolled":
            return self._term(head, group).text
        boxes = [use.source for use in head.uses if use.source in self.grouping.of]
        if self.grouping.view == "cells":
            return "" if self._base(head) and head.place else self._term(head, group).text
        if all(map(self._base, boxes)):
            return self._term(head, group).text
        # The arrows say what the operands are: · W, + b, σ.
        operands = [
            Term("") if u.source in boxes else self._operand(u, head, group) for u in head.uses
        ]
        if not any(term.text for term in operands) and head.op != "getitem":
            return formulas.operator(head.tensor)
        return formulas.written(head.tensor, operands).text.strip()

    def _term(self, piece: Piece, group: Group) -> Term:
        if call := self.grouping.functions.get(piece):
            inside = [p for p in group.members if self.grouping.functions.get(p) is call]
            uses = {u.source: u for p in inside for u in p.uses if u.source in self.grouping.of}
            given = [self._operand(u, piece, group) for x, u in uses.items() if x not in inside]
            return Term(f"{text.literal(call.kind)}({', '.join(term.text for term in given)})")
        slots = defaultdict[tuple[Tensor, int], list[Use]](list)
        for use in piece.uses:
            slots[use.node, use.slot].append(use)
        operands = []
        for uses in slots.values():
            ends = uses if len(uses) <= 4 else [*uses[:4], uses[-1]]
            terms = [self._operand(use, piece, group) for use in ends]
            if (
                len(terms) > 1
                and piece.op == "sum"
                and uses[0].source.of(uses[0].source.tensor.value).size == 1
            ):
                return Term(
                    formulas.listing([t.within(formulas.SUM) for t in terms], " + "), formulas.SUM
                )
            listed = formulas.listing([term.text for term in terms])
            bare = piece.op in axes.REDUCTIONS
            operands.append(
                terms[0] if len(terms) == 1 else Term(listed if bare else f"[{listed}]")
            )
        if piece.gathers:
            return operands[0]
        return formulas.written(piece.tensor, operands, self._lookup(piece, group))

    def _lookup(self, piece: Piece, group: Group) -> str | None:
        """What stands in the brackets of W[…] or log softmax(y)[…]."""
        if piece.op != "getitem":
            return None
        source = piece.uses[0].source
        if source.op == "log_softmax" and axes.is_lookup(piece.tensor):
            return "target"
        return "token" if source in self.fold.weights and axes.is_lookup(piece.tensor) else None

    def _operand(self, use: Use, user: Piece, group: Group) -> Term:
        source = use.source
        other = self.grouping.of.get(source)
        if other is group:
            return self._term(source, group)
        if other is None:
            return self._spelled_out(source, user)
        if self._is_inserted(other) and self.grouping.view != "ops":
            return self._term(source, other)
        viewer = user.place or Place(-1, 0)
        return Term(self.name(source, viewer) or self.name(other.head, viewer) or "·")

    def _spelled_out(self, piece: Piece, user: Piece) -> Term:
        node = piece.tensor
        if node in self.weight_names:
            return Term(self.weight_names[node])
        if piece.uses:
            return formulas.written(node, [self._spelled_out(piece.uses[0].source, user)])
        if piece.name:
            return Term(text.symbol(piece.name))
        if node.dtype == bool:
            return Term("mask")
        if node.ndim == 0 and not piece.varies:
            return formulas.constant(node.value)
        after = user.role in self.grouping.after_state
        return Term("target" if after and user.op == "subtract" else "const")

    def kind(self, group: Group) -> str:
        head, fold = group.head, self.fold
        if group.form in ("cell", "start") or head in fold.starts:
            return "state"
        if group.form == "module":
            return "module"
        if head.role in fold.states:
            return "state"
        if head.role in self.losses:
            return "loss"
        if not head.uses:
            return "weight" if head.tensor.is_parameter or _is_matrix(head) else "input"
        if not self._base(head):
            return "op"
        if head is fold.pieces[-1]:
            return "output"
        if not fold.has_steps or head.role in fold.cells:
            return "inner"
        if head.role in self.grouping.after_state:
            return "inner" if head.role in self.grouping.before_state else "output"
        return "input"


def _is_matrix(piece: Piece) -> bool:
    return piece.tensor.requires_grad and piece.tensor.ndim == 2 and piece.place is None
