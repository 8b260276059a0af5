"""The graph as it is drawn: one piece for each tensor, or for each step of a whole sequence.

Ops that only hand a value on, such as stacking outputs and taking them apart again, get no piece.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tinygrad_rnn.core.tensor import Array, Op, Tensor
from tinygrad_rnn.engine.axes import moved
from tinygrad_rnn.engine.context import Loop
from tinygrad_rnn.engine.origins.scopes import Differentiation, Invocation

from . import patterns
from .helpers import differentiation
from .places import Place, Placement
from .slices import TimeAxis, moves_steps

Part = tuple[TimeAxis, int]  # one step of a sequence


@dataclass(eq=False, slots=True, repr=False)
class Use:
    """`node` reads `source` as its input number `slot`, or only `part` of that input."""

    node: Tensor
    slot: int
    source: Piece
    part: Part | None = None
    cut: bool = False
    held: bool = False

    @property
    def is_cut(self) -> bool:
        return self.cut or self.source.tensor.is_cut or self.node.is_cut


@dataclass(eq=False, slots=True, repr=False)  # a repr would hold the whole graph, many times
class Piece:
    tensor: Tensor
    place: Place | None = None
    loop: Loop | None = None
    part: Part | None = None
    name: str | None = None
    is_named: bool = False  # by `.named`, and not only by a variable
    uses: list[Use] = field(default_factory=list)
    also: tuple[Use, ...] = ()  # uses outside its formula, as of an old state that padding keeps
    twins: tuple[Tensor, ...] = ()  # copies of it, whose gradients add to its own
    skipped: tuple[Tensor, ...] = ()  # tensors that it stands for too
    gathers: bool = False  # a sequence put together, for steps that each read all of it
    helper: Invocation | None = None  # the call of a small function that it was made in
    gradient: Differentiation | None = None  # or that of `tr.grad`, if it is one box
    inner: Loop | None = None  # a loop that runs within its step
    alone: Tensor | None = None  # its op on this step's slices, if the arguments differ there
    role: int = -1
    varies: bool = False  # a constant that is not the same in every step, and so is an input

    @property
    def op(self) -> Op | None:
        """None for a leaf, for what is drawn as one, and for a gathered sequence."""
        return self.tensor.op if self.uses and not self.gathers else None

    @property
    def sums_steps(self) -> bool:
        """Whether it is the sum of one number from each of several steps."""
        return patterns.sums(self.op) and len(self.uses) == self.tensor.inputs[0].size > 1

    @property
    def is_number(self) -> bool:
        """Whether it is made of plain numbers alone, as the 1·2 in the graph of a gradient is."""
        node = self.tensor
        if self.name or self.varies or node.requires_grad or node.is_cut:
            return False
        if not self.uses:
            return node.ndim == 0
        is_simple = patterns.scales(self.op) or patterns.broadcasts(self.op)
        return is_simple and all(use.source.is_number for use in self.uses)

    @property
    def value(self) -> Array:
        return self.of(self.tensor.value)

    def of(self, array: Any) -> Array:
        """This piece's share of an array that is shaped like its tensor."""
        return self.part[0].take(array, self.part[1]) if self.part else np.asarray(array)


class Pieces:
    """`all` lists the pieces that the last node depends on, each after its sources."""

    def __init__(
        self, nodes: Sequence[Tensor], seed: Array | None, every_op: bool, keep: Collection[Tensor]
    ) -> None:
        self.at = Placement(nodes, seed, keep)
        self.masked = False  # whether some masking was left out
        self._every_op, self._keep, self._last = every_op, keep, nodes[-1]
        self._made: list[Piece] = []
        self._whole: dict[Tensor, Piece] = {}
        self._steps: dict[tuple[Tensor, int], Piece] = {}
        self._picks: dict[Hashable, Piece] = {}
        self._gathers: dict[Hashable, Piece] = {}
        self._cut: set[Tensor] = set()
        self._origins = _origins(nodes)
        for node in nodes:
            if time := self.at.time.get(node):
                for label in time.entries:
                    self._steps[node, label] = self._add(self._step_of(node, time, label))
            else:
                self._whole[node] = self._add(self._piece_of(node))
        self.root = self._gathered(nodes[-1])
        self.all = self._reachable()
        if self.at.step:
            self._merge_sums()

    def _add(self, piece: Piece) -> Piece:
        """The piece, or its source if it only hands that on."""
        piece.is_named, piece.helper = bool(piece.tensor.name), self.at.helpers.get(piece.tensor)
        piece.gradient = self.at.gradients.get(piece.tensor)
        if twin := self._twin(piece):
            twin.also += tuple(piece.uses)
            twin.twins += (piece.tensor,)
            return twin
        if (use := self._handed_on(piece)) is None:
            self._made.append(piece)
            return piece
        source = use.source
        another_loops = source.loop is not piece.loop and not piece.part
        if source.place == piece.place:
            source.skipped += (piece.tensor,)
            outranks = not source.name or (piece.tensor.name and not source.is_named)
            if piece.name and outranks and not another_loops:
                source.is_named = bool(piece.tensor.name)
                source.name = piece.name
        if use.cut:
            self._cut.add(piece.tensor)
        return source

    def _twin(self, piece: Piece) -> Piece | None:
        """The piece that stands for this copy too: of Wᵀ, or of the xₜ of the other direction."""
        node = piece.tensor
        if (original := self.at.fixed.get(node, node)) is not node:
            return self._whole[original] if self._whole[original].tensor is original else None
        if piece.part or not piece.place or not patterns.indexes(node.op):
            return None
        if node not in self.at.inputs and (len(piece.uses) != 1 or piece.uses[0].source.place):
            return None
        sources = tuple(use.source for use in piece.uses)
        first = self._picks.setdefault((piece.place, sources, node.value.tobytes()), piece)
        return first if first.loop is not piece.loop and node not in self._keep else None

    def _handed_on(self, piece: Piece) -> Use | None:
        node, uses = piece.tensor, piece.uses
        if not uses or node in self._keep:
            return None
        stops = patterns.stops_gradient(node.op) and not self._every_op and not node.name
        if node.is_cut or stops:
            uses[0].cut = True
            return uses[0]
        if patterns.masks(node.op) and len(uses) == 3:
            mask = node.inputs[0]
            is_typed = mask.op or mask.name or node.name or _calls_by_name(node)
            return None if is_typed else self._unmasked(piece)
        if patterns.is_power(node.op) and differentiation(node) and np.all(node.saved[2] == 1):
            return uses[0]  # the x¹ in the derivative of x²
        is_silent = patterns.casts(node.op) or (len(uses) == 1 and patterns.only_changes_axes(node))
        if is_silent and not self._every_op and piece.tensor is not self._last:
            return uses[0]
        return _only_moved(piece) if len(uses) == 1 else None

    def _unmasked(self, piece: Piece) -> Use | None:
        """The new value, if `where` only zeroes the padding or holds the old state through it."""
        node, (_, new, old) = piece.tensor, piece.uses
        if not old.source.uses and node.inputs[2].ndim == 0 and not node.saved[3]:
            if self._every_op and not piece.part:
                return None
        elif piece.place and new.source.place == piece.place != old.source.place:
            old.held = True
            new.source.also += (old,)
        else:
            return None
        self.masked = True
        return new

    def _piece_of(self, node: Tensor) -> Piece:
        piece = Piece(node, name=self.at.names.get(node), inner=self.at.inner.get(node))
        if step := self.at.step.get(node):
            piece.place, piece.loop = self.at.place(*step), step.loop
        if (origin := self._origins.get(node)) is not None:
            piece.uses = [Use(node, 0, self._gathered(origin))]
        elif node not in self.at.inputs:
            for slot, x in enumerate(node.inputs):
                time = self.at.time.get(x)
                labels = _labels_read(node, time, piece.place is None) if time else None
                if time and labels:
                    piece.uses += [Use(node, slot, self._steps[x, t], (time, t)) for t in labels]
                else:
                    piece.uses.append(Use(node, slot, self._gathered(x), cut=x in self._cut))
        return piece

    def _step_of(self, node: Tensor, time: TimeAxis, label: int) -> Piece:
        piece = Piece(node, self.at.place(time.loop, label), time.loop, (time, label))
        piece.name = self.at.names.get(node)
        if joined := self.at.joined.get(node):
            piece.uses = [Use(node, joined[label], self._whole[node.inputs[joined[label]]])]
            return piece
        piece.alone = self.at.slicer.one_step(node, time, label)
        for slot, x in enumerate(node.inputs):
            if (read := self.at.reads[node].get(slot)) is None:
                piece.uses.append(Use(node, slot, self._gathered(x), cut=x in self._cut))
            elif (t := label + self.at.shifts.get((node, slot), 0)) in read.entries:
                source = self._entry(x, (read, t), piece)
                piece.uses.append(Use(node, slot, source, (read, t), x in self._cut))
        return piece

    def _entry(self, x: Tensor, part: Part, user: Piece) -> Piece:
        """Step t of an input: computed by step, or data, or part of something computed whole."""
        time, known = part[0], self.at.time.get(x)
        if known and known.lies_as(time.axis, time.labels):
            return self._steps[x, part[1]]
        if x.is_parameter or not patterns.is_raw(x):
            return self._gathered(x)
        self._made.append(Piece(x, user.place, user.loop, part, self.at.names.get(x)))
        return self._made[-1]

    def of(self, x: Tensor) -> Piece | None:
        """The piece that stands for the whole of x, if there is one."""
        return self._whole.get(x)

    def _gathered(self, x: Tensor) -> Piece:
        """The one piece for all of x. A sequence's steps are put together when first asked for."""
        if x in self._whole:
            return self._whole[x]
        time = self.at.time[x]
        if patterns.transposes(x.op) and time.axis == x.ndim - 1 and x.inputs[0] in self.at.time:
            # The kᵀ of attention, so that keys and values are gathered only once.
            self._whole[x] = Piece(x, uses=[Use(x, 0, self._gathered(*x.inputs))])
            self._whole[x].name = self.at.names.get(x)
        else:
            uses = [Use(x, -1, self._steps[x, t], (time, t)) for t in time.entries]
            key = x.shape, time.axis, *(use.source for use in uses)
            if key in self._gathers:  # the two differ by a mask at most
                return self._gathers[key]
            self._whole[x] = self._gathers[key] = Piece(x, uses=uses, gathers=True)
            self._whole[x].name = None if x.name else self.at.names.get(x)
        self._made.append(self._whole[x])
        return self._whole[x]

    def _reachable(self) -> list[Piece]:
        needed = {self.root}
        for piece in reversed(self._made):
            if piece in needed:
                needed.update([use.source for use in (*piece.uses, *piece.also)])
        return [piece for piece in self._made if piece in needed]

    def _merge_sums(self) -> None:
        """A running total, loss = loss + Lₜ, becomes one sum that stands outside the steps."""
        users = Counter(use.source for piece in self.all for use in piece.uses)
        todo, merged = [self.root], set()
        while todo:
            total = todo.pop()
            if not patterns.adds(total.op):
                if total.tensor.size == 1 and patterns.scales(total.op):
                    todo += [use.source for use in total.uses if users[use.source] == 1]
                continue
            terms, inner = self._terms(total, users)
            places = {_first_place(use.source) for use in terms if use.source.uses} - {None}
            if len(places) > 1 and total.tensor.size == 1 and not _is_state(total, terms):
                total.uses, total.place, total.loop = terms, None, None
                total.skipped += tuple(piece.tensor for piece in inner)
                merged.update(inner)
        self.all = [piece for piece in self.all if piece not in merged]
        if merged and patterns.scales(self.root.op) and not self.root.uses[0].source.place:
            self.root.place = self.root.loop = None  # the total's mean, taken in the last step

    def _terms(self, total: Piece, users: Counter[Piece]) -> tuple[list[Use], list[Piece]]:
        """What a sum of sums adds up, and the partial sums on the way."""
        terms, inner, pending = [], [], total.uses[::-1]
        while pending:
            source = (use := pending.pop()).source
            unnamed = (
                not source.name or _goes_on_adding(source, total)
            ) and source.tensor not in self._keep
            adds = patterns.adds(source.op) or source.sums_steps
            if adds and users[source] == 1 and unnamed and not use.cut:
                inner.append(source)
                pending += source.uses[::-1]
            else:
                terms.append(use)
        return terms, inner


def _calls_by_name(node: Tensor) -> bool:
    """Whether the user's own line calls this op, and not a layer that uses it."""
    operands = node.scope.listing and node.scope.listing.statements.operands.get(node.at)
    return bool(operands and node.op and operands[0].label == node.op.name)


def _first_place(term: Piece) -> Place | None:
    """A term's step or, for the mean loss of a chunk, the first step of that."""
    for _ in range(3):
        if term.place is None and (patterns.is_reduction(term.op) or patterns.scales(term.op)):
            term = term.uses[0].source
    return term.place


def _goes_on_adding(partial: Piece, total: Piece) -> bool:
    """Whether this is what a total's variable held on the way, as in L = L + …."""
    return not partial.is_named and bool(partial.place or partial.name == total.name)


def _is_state(total: Piece, terms: list[Use]) -> bool:
    """Whether a sum such as h = h + x has its own name in an earlier step, and so is no total."""
    sums = (use.source for use in terms if patterns.adds(use.source.op))
    return bool(total.is_named and total.place) and any(each.name == total.name for each in sums)


def _only_moved(piece: Piece) -> Use | None:
    """The use with the same numbers, if a piece only takes a step out or puts it in."""
    node, (use,), op = piece.tensor, piece.uses, piece.tensor.op
    if piece.part and moves_steps(node, piece.part[0].axis):
        return use
    stacks = patterns.joins(op) and not patterns.concatenates(op)
    is_moved = piece.part or use.part or (piece.place and stacks)
    if not (is_moved and (patterns.is_view(op) or patterns.joins(op))):
        return None
    value, source = piece.value, use.source
    added = value.ndim - source.value.ndim
    if piece.part and use.part and added > 0 and value.shape[added:] != source.value.shape:
        return None  # h[..., None] changes which entries broadcasting pairs up
    if value.size == source.value.size and _keeps_order(piece, source):
        return use
    if piece.part and patterns.indexes(op) and patterns.concatenates(source.op):
        # One direction's half of [hᶠ, hᵇ].
        halves = [half for half in source.uses if np.array_equal(half.source.value, value)]
        return halves[0] if len(halves) == 1 else None
    return None


def _keeps_order(piece: Piece, source: Piece) -> bool:
    may_reorder = patterns.transposes(piece.op) or patterns.indexes(piece.op)
    if not may_reorder or patterns.picked(piece.tensor):
        return True
    same = piece.value.tobytes() == source.value.tobytes()
    return same and not patterns.is_lookup(piece.tensor)


def _labels_read(node: Tensor, time: TimeAxis, outside: bool) -> list[int] | None:
    """The steps of a sequence that a node reads, unless it needs them gathered first."""
    if (label := time.step_picked(node)) is not None:
        return [label]
    if patterns.indexes(node.op):
        labels: list[int] = np.unique(moved(node, time.axis, time.labels)).tolist()
        return labels if outside or len(labels) == 1 else None
    return list(time.entries) if outside and patterns.is_reduction(node.op) else None


def _origins(nodes: Sequence[Tensor]) -> dict[Tensor, Tensor]:
    """The tensor that each `detach` was taken from, if that is in the graph for another reason.

    A cut holds no reference to it, but shares its array. A cache of recent rows does not even do
    that, and is traced to the tensor of its step that ends in the same row.
    """
    if not any(node.is_cut for node in nodes):
        return {}
    origins: dict[Tensor, Tensor] = {}
    by_array: dict[int, Tensor] = {}
    for i, node in enumerate(nodes):
        if not node.is_cut:
            by_array.setdefault(id(node.value), node)
        elif id(node.value) in by_array:
            origins[node] = by_array[id(node.value)]
        elif node.step and node.ndim > 1 and node.size and (row := node.value[..., -1, :]).any():
            for x in reversed(nodes[max(i - 200, 0) : i]):
                alike = x.step == node.step and x.ndim == node.ndim and x.size and not x.is_cut
                if alike and np.array_equal(x.value[..., -1, :], row):
                    origins[node] = x
                    break
    return origins
