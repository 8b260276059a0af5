"""From pieces to expressions: a box's own ops in full, and other boxes by their names."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from .. import text
from ..graph import patterns
from ..graph.groups import Group
from ..graph.pieces import Piece, Pieces, Use
from ..graph.places import Place
from . import formulas, tidy
from .expressions import (
    Apply,
    Call,
    Data,
    Equation,
    Expression,
    InnerGradient,
    Number,
    Steps,
    Sum,
    Symbol,
    Undrawn,
)
from .formulas import BLANK
from .names import Naming
from .operations import Operation, is_random, is_total, operation, seen
from .shapes import bare, fitted

OUTSIDE = Place(-1, 0)  # seen from here, every step goes by its number
LONGEST = 44  # letters in a box without a name, where another formula writes it out
Known = Mapping[Piece, Expression]  # what the body of a function calls its pieces


class Viewpoint(NamedTuple):
    step: Place = OUTSIDE  # which is t, in the folded view
    depth: float = 0  # boxes without a name are written out to this depth, and are ⋯ past it
    sees_scissors: bool = True  # if not, each cut is written stop(…)


class Writer:
    def __init__(self, naming: Naming, pieces: Pieces) -> None:
        self.naming, self.pieces = naming, pieces
        self.grouping, self.fold, self.view = naming.grouping, naming.fold, naming.view
        self._computed: dict[tuple[Piece, Viewpoint], Expression] = {}
        self._words = defaultdict[Hashable, dict[Hashable, int]](dict)

    def formula(self, group: Group, depth: int = 0) -> Expression | None:
        """What a box shows."""
        if group.form == "gradient" and len(outputs := self.grouping.outputs(group)) == 1:
            return self.inner_gradient(outputs[0], Viewpoint(group.head.place or OUTSIDE))
        if not self.naming.shows_formula(group):
            return None
        piece = self.grouping.outputs(group)[0]
        at = Viewpoint(piece.place or OUTSIDE, depth)
        found = self.computed(piece, at)
        is_typed = self.view.every_op or (_is_symbol(found) and not self.naming.name(piece))
        return self._applied(piece, at, tidy.AS_TYPED) if is_typed else found

    def sign(self, piece: Piece) -> str:
        """What a circle shows of a sum or a product."""
        top = bare(self.computed(piece, Viewpoint()))
        if not isinstance(top, Apply):
            return "+"
        return formulas.operator(top.op, [x.shape for x in top.operands])

    def subject(self, piece: Piece, at: Viewpoint) -> Expression:
        """What to call a piece in ∂L/∂…, where it matters that the box x¹ is not the box x."""
        found = self.mention(piece, at)
        if piece.uses and _is_symbol(found) and not self.naming.name(piece):
            return self._applied(piece, at, tidy.AS_TYPED)
        return found

    def computed(self, piece: Piece, at: Viewpoint) -> Expression:
        """How a piece is computed."""
        if (key := (piece, at)) not in self._computed:
            rewrites = tidy.ARITHMETIC if self.view.every_op else tidy.ALL
            is_call = self._ends_function(piece)
            found = self._call(piece, at) if is_call else self._applied(piece, at, rewrites)
            self._computed[key] = found
        return self._computed[key]

    def mention(self, piece: Piece, at: Viewpoint) -> Expression:
        """What a formula that reads a piece calls it."""
        group, shape = self.grouping.of.get(piece), piece.value.shape
        if piece.uses and piece.is_number:
            return self._applied(piece, at, tidy.ALL)
        if group is None:
            return self._spelled_out(piece, at)
        is_inside = not piece.gathers if group.form == "memory" else piece is not group.head
        if (is_inside and not is_closed(group)) or self.naming.is_inserted(group):
            return self.computed(piece, at)
        if name := self.naming.name(piece, at.step):
            return Symbol(shape, name)
        if not (at.depth and piece.uses) or is_closed(group):
            title = text.literal(group.title) if at.depth else ""
            return Data(shape, title or BLANK, self.fold.value(piece))
        found = self.computed(piece, at := at._replace(depth=at.depth - 1))
        while 0 < at.depth < math.inf and len(text.plain(found.text)) > LONGEST:
            found = self.computed(piece, at := at._replace(depth=at.depth - 1))
        return found

    def _applied(
        self, piece: Piece, at: Viewpoint, rewrites: tidy.Rewrites, known: Known | None = None
    ) -> Expression:
        """A piece's op on its sources."""
        shape = piece.value.shape
        if is_random(piece):
            step_index = text.subscript(
                self.naming.index(piece.place, at.step)
            )  # it is drawn afresh
            return Data(shape, self._word("mask", piece.role) + step_index, piece.value)
        if is_total(piece):
            terms = [fitted(self._read(piece, use, at, known), shape) for use in piece.uses]
            return Sum(shape, terms[terms[0].text == "0" :], is_series=True)  # after loss = 0
        step = operation(piece)
        labels = {"index": self.index(piece, step)} if patterns.indexes(step.op) else {}
        operands = self.operands(piece, step, at, known)
        node = Apply(np.shape(step.out), step.op, operands, step.args, labels)
        return fitted(tidy.tidy(node, rewrites if step.op is piece.op else tidy.ALL), shape)

    def operands(
        self, piece: Piece, step: Operation, at: Viewpoint, known: Known | None = None
    ) -> list[Expression]:
        """Each input, in the shape in which the op saw it."""
        found = []
        for value, uses in zip(step.inputs, step.uses, strict=True):
            items = [self._read(piece, use, at, known) for use in uses]
            if (part := uses[0].part) and np.size(seen(uses[0])) < np.size(value):
                labels = [use.part[1] for use in uses if use.part]
                items = [Steps(value.shape, dict(zip(labels, items, strict=True)), part[0])]
            found.append(fitted(items[0], np.shape(value)))
        return found

    def _read(self, user: Piece, use: Use, at: Viewpoint, known: Known | None) -> Expression:
        """The source of a use, with all that happened to it on the way and has no piece."""
        source, value = use.source, np.asarray(seen(use))
        found = (known or {}).get(source) or self.mention(source, at)
        if use.part and source.value.size > value.size:  # one step of something drawn whole
            index, label = self.step_index(use, at)
            found = tidy.picked(found, index, value.shape, label)
        elif source.value.size != value.size:  # a cache that holds more than its last entry
            return Data(value.shape, self._word("cache", source.role), value)
        else:
            found = fitted(found, value.shape)
            found = self.masked(found, use, value)
            if value.dtype.kind != source.tensor.dtype.kind and value.ndim:
                found = tidy.cast(found, value.dtype)
        group = self.grouping.of.get(user)
        has_scissors = (
            use.cut and at.sees_scissors and group and self.grouping.is_cut_off(group, source)
        )
        return tidy.stopped(found) if use.cut and not has_scissors else found

    def masked(self, x: Expression, use: Use, fill: Any) -> Expression:
        """x, but with `fill` wherever a mask for padding stood between a use and its source."""
        if not self.pieces.masked or np.size(value := seen(use)) != use.source.value.size:
            return x
        kept = np.isclose(
            value, self.fold.value(use.source).reshape(np.shape(value)), equal_nan=True
        )
        kept = np.reshape(kept, x.shape)
        return x if kept.all() else Undrawn(x.shape, x, lambda old: np.where(kept, old, fill))

    def step_index(self, use: Use, at: Viewpoint) -> tuple[Any, str]:
        """The index of the step that a use reads in a sequence, and how to write it."""
        assert use.part is not None
        time, label = use.part
        rows, leading = time.entries[label], (slice(None),) * time.axis
        index, word = (*leading, rows if rows[1:] else rows[0]), ""
        if self.view.folds and self.pieces.at.place(time.loop, label).phase == at.step.phase:
            lag = rows[0] - at.step.position - 1  # t counts from 1, and an index from 0
            word = "ids" if rows[1:] else f"t {'−' if lag < 0 else '+'} {abs(lag)}" if lag else "t"
        return index, formulas.indices((*leading, rows), word)

    def index(self, piece: Piece, step: Operation) -> str:
        """What stands in the brackets of W[…] or log softmax(y)[…]."""
        index, source = step.args["index"], piece.uses[0].source
        if not patterns.is_lookup(piece.tensor):
            pick, parts = patterns.picked(piece.tensor), patterns.index_parts(index)
            if not (self.view.folds and piece.place and pick and self._picks[piece.role] > 1):
                return formulas.indices(index)
            # In the folded view, a number that is not the same at each step is no more than an id.
            index = tuple(x if x is ... or isinstance(x, slice) else [x] for x in parts)
        if patterns.gives_log_probabilities(source.op):
            return formulas.indices(index, "target")
        if source in self.fold.weights:
            return formulas.indices(index, "token")
        is_one = piece.value.size == 1 and not self.view.folds
        return formulas.indices(index, "" if is_one else self._word("ids", piece.role))

    @cached_property
    def _picks(self) -> Counter[int]:
        """For each role that takes x[i], how many different i it takes."""
        inputs = (p for p in self.fold.pieces if p.uses and not p.uses[0].part)
        return Counter(role for role, _ in {(p.role, patterns.picked(p.tensor)) for p in inputs})

    def _ends_function(self, piece: Piece) -> bool:
        call, users = self.grouping.functions.get(piece), self.fold.users[piece]
        is_inner = users and all(self.grouping.functions.get(user) is call for user, _ in users)
        return call is not None and not is_inner

    def _call(self, piece: Piece, at: Viewpoint) -> Expression:
        given, body = self._body(piece, at, (f"#{i}" for i in count()))
        arguments = [self.mention(x, at) for x in given]
        return Call(body.shape, text.literal(self.grouping.functions[piece].kind), arguments, body)

    def _body(
        self, piece: Piece, at: Viewpoint, names: Iterable[str]
    ) -> tuple[list[Piece], Expression]:
        """What a function was given, and its result in terms of these names for that."""
        functions, of = self.grouping.functions, self.grouping.of
        inside = [x for x in of[piece].members if functions.get(x) is functions[piece]]
        sources = dict.fromkeys(
            use.source for x in inside for use in x.uses if use.source not in inside
        )
        given = [x for x in sources if (not x.is_number if piece.helper else x in of)]
        body: dict[Piece, Expression] = {
            x: Symbol(x.value.shape, name) for x, name in zip(given, names, strict=False)
        }
        for x in inside:
            body[x] = self._applied(x, at, tidy.ALL, body)
        return given, body[piece]

    def inner_gradient(self, piece: Piece, at: Viewpoint) -> Expression | None:
        """∂ℓ/∂W, for a result of `tr.grad`. None if ℓ is not one number, or W has no name."""
        call = piece.gradient
        wanted = call.wanted.get(piece.tensor.order) if call else None
        if call is None or wanted is None or (x := self.pieces.of(wanted)) is None:
            return None
        if x not in self.fold.users or not isinstance(bare(name := self.mention(x, at)), Symbol):
            return None
        loss = self.naming.inner_loss(piece, self.pieces.of(call.of), at.step)
        return InnerGradient(piece.value.shape, loss, name, call.of, wanted)

    def definitions(self, pieces: Iterable[Piece]) -> list[Equation | str]:
        """What the formulas of these pieces take for granted: each helper, and each ℓ of ∂ℓ/∂W."""
        found: dict[object, Equation | str] = {}
        for piece in pieces:
            listing = piece.helper and piece.helper.listing
            if listing and listing not in found and self._ends_function(piece):
                u = Symbol(piece.value.shape, text.symbol(listing.arguments[0]))
                body = self._body(piece, Viewpoint(), [u.name])[1]
                found[listing] = Equation(
                    Call(u.shape, text.literal(listing.name), [u], body), body
                )
            line = (
                piece.gradient and not self.pieces.of(piece.gradient.of) and piece.gradient.of.line
            )
            if line and line.text and not self.view.every_op:
                found[line] = f"tr.grad differentiates this line: {text.literal(line.text, 200)}"
        return list(found.values())

    def _spelled_out(self, piece: Piece, at: Viewpoint) -> Expression:
        """A weight or a constant, which has no box."""
        node, value = piece.tensor, self.fold.value(piece)
        if node in self.naming.weights:
            return Symbol(value.shape, self.naming.weights[node])
        if piece.uses:
            return self.computed(piece, at)
        if piece.name:
            return Data(value.shape, text.symbol(piece.name), value)
        if node.dtype == bool:
            return Data(value.shape, self._word("mask", piece.role), value)
        if node.ndim == 0 and not piece.varies:
            return Number((), value.item())
        user = self.fold.users[piece][0][0]
        if self.naming.is_target(piece, user):  # each run of steps has its own
            return Data(
                value.shape,
                self._word("target", piece.role, user.place and user.place.phase),
                value,
            )
        if not value.any():
            return Number(value.shape, 0)
        return Data(value.shape, self._word("const", piece.role), value)

    def _word(self, word: str, thing: Hashable, scope: Hashable = None) -> str:
        """The same word for the same thing: const, then const′ for the next."""
        known = self._words[word, scope]
        return word + primes(known.setdefault(thing, len(known)))

    def constant(self, value: Any) -> Expression:
        """Numbers that a rule brings with it."""
        value = np.asarray(value)
        if value.size == 1:
            return Number(value.shape, value.item())
        word = self._word("mask" if value.dtype == bool else "const", value.tobytes())
        return Data(value.shape, word, value)


def primes(count: int) -> str:
    return "′" * count if count < 3 else text.superscript(f"({count})")


def is_closed(group: Group) -> bool:
    """Whether a group hides its ops, as a module or a whole cell does."""
    return group.form not in ("formula", "memory")


def _is_symbol(x: Expression) -> bool:
    return isinstance(bare(x), Symbol)
