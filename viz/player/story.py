"""What the player shows, as a list of slides: open the loop, go forward, then come back."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

import networkx as nx
import numpy as np

from tinygrad_rnn.core.tensor import Array, Tensor
from tinygrad_rnn.engine.backward import Edge, backpropagate
from tinygrad_rnn.engine.context import setting
from tinygrad_rnn.sequences.timeline import dense_share

from .. import text
from ..graph.roles import directed
from ..labels.formulas import ATOM, Term
from ..scene.elements import Box, Rail, Scene, Tap, Wire
from .ending import ending
from .names import Names, is_one, reads_sequence
from .rules import Link, links, slope
from .slides import Row, Shown, Slide, add_up

MOST_TERMS = 6  # side by side in one row
MOST_INNER = 5  # gradients inside one box. More, as in a LayerNorm, are past following
CROSS_ENTROPY = re.compile(r"−log softmax\((.+)\)\[target\]")


class Story:
    def __init__(self, y: Tensor, scene: Scene) -> None:
        self.scene, self.names = scene, Names(scene)
        self.into, self.out_of = self.names.into, defaultdict[Box, list[Wire]](list)
        for wire in scene.wires:
            self.out_of[wire.source].append(wire)
        # One box at a time, but the dots of one run of hidden steps together.
        runs = groupby(self._in_time(), lambda box: box.column if box.kind == "gap" else box)
        self.turns = [list(boxes) for _, boxes in runs]
        self.result = self.turns[-1][-1]
        self._boxes_with = Counter(node for box in scene.boxes for node in box.members)
        self._edges = defaultdict[Tensor, list[Edge]](list)
        self._sums: dict[str, Array | None] = {}
        with setting(watcher=None), np.errstate(all="ignore"):  # a gradient may well be NaN or ∞
            if scene.seed is not None:
                backpropagate(y, scene.seed, observe=self._passed)
            self.slides = [*self._opening(), *self._forward(), *self._backward()]
            self.slides.append(ending(self.names, self.result))

    def _passed(self, edge: Edge) -> None:
        if edge.node in self._boxes_with:
            self._edges[edge.node].append(edge)

    def _in_time(self) -> list[Box]:
        """Each box after its sources and, where that leaves a choice, the earlier step first."""
        boxes = self.scene.boxes
        keys = {box: (-1 if box.column is None else box.column, i) for i, box in enumerate(boxes)}
        graph = directed([(wire.source, wire.target) for wire in self.scene.wires], boxes)
        parts = nx.condensation(graph)  # closed cells that feed each other form a cycle
        members = {i: sorted(part, key=keys.__getitem__) for i, part in parts.nodes("members")}
        order = nx.lexicographical_topological_sort(parts, lambda i: keys[members[i][0]])
        return [box for i in order for box in members[i]]

    def _derivative(self, of: Term) -> str:
        loss = self.result.name or "out"
        return f"∂{loss}/∂" + (f"({of.text})" if " " in of.text else of.within(ATOM))

    def _opening(self) -> Iterator[Slide]:
        steps = sum(len(frame.positions) for frame in self.scene.frames)
        if not steps:
            remark = "Each box is computed from the boxes that point to it."
            yield Slide("unrolled", "The graph", remark)
            return
        remark = "The same equations run at every step. ■ hands a state on to the next one."
        yield Slide("folded", "One cell, with a loop", remark)
        remark = "The loop becomes a chain, with a copy of the cell for each step."
        remark += " All the copies share the weights below." * bool(self.scene.rails)
        yield Slide("unrolled", f"Unrolled over {steps:,} step{'s' * (steps > 1)}", remark)

    def _forward(self) -> Iterator[Slide]:
        for boxes in self.turns:
            box, slide = boxes[0], self._turn("forward", boxes)
            if box.value is None:
                slide.remark = "What is left out of the picture runs in the same way."
            else:
                sources = [*dict.fromkeys(wire.source for wire in slide.wires)]
                sources += [rail.box for rail, _ in self._taps_of(box)]
                given = self._values(sources)
                slide.sections["Reads"] = [Row("", given)] * bool(given)
                slide.sections["Computes"] = [Row("", self._values([box]))]
            if slide.wires or box.formula:
                yield slide

    def _turn(self, stage: str, boxes: list[Box]) -> Slide:
        wires = [wire for box in boxes for wire in self.into[box]]
        return Slide(stage, self.names.title(boxes[0]), boxes=boxes, wires=wires)

    def _values(self, boxes: list[Box]) -> list[Shown]:
        return [Shown(x.value, self.names.term(x).text) for x in boxes if x.value is not None]

    def _taps_of(self, box: Box) -> list[tuple[Rail, Tap]]:
        """The taps in a box's step that it adds to. The dots of hidden steps add to them all."""
        members = set(box.members)
        taps = [(r, tap) for r in self.scene.rails for tap in r.taps if tap.column == box.column]
        own = [(r, tap) for r, tap in taps if any(node in members for node, _ in tap.uses)]
        return taps if box.kind == "gap" else own

    def _backward(self) -> Iterator[Slide]:
        turns = [boxes for boxes in self.turns if any(map(self._is_reached, boxes))]
        # A step's share is whole once the earliest box that uses the weight has had its turn.
        whole_at = {tap: boxes[0] for boxes in turns[::-1] for _, tap in self._taps_of(boxes[0])}
        for boxes in reversed(turns):
            box, slide = boxes[0], self._turn("backward", boxes)
            slide.arrivals = [w for b in boxes for w in self.out_of[b] if w.gradient is not None]
            taps = [(r, t) for r, t in self._taps_of(box) if whole_at[t] is box and t.label]
            if box.gradient is None:
                slide.remark = "The gradient passes through what is left out in the same way."
            else:
                slide.remark = self._remark(box, slide.arrivals)
                slide.sections["Incoming gradient"] = self._incoming(box, slide.arrivals)
            self._pass_on(slide, box, taps)
            yield slide

    def _is_reached(self, box: Box) -> bool:
        return box.gradient is not None or any(w.gradient is not None for w in self.out_of[box])

    def _remark(self, box: Box, arrivals: list[Wire]) -> str:
        name, remark = self.names.term(box).text, ""
        if box is self.result:
            remark = "The backward pass starts here, at the result."
        elif meeting := self._meeting(arrivals):
            own, later = (part.caption for part in meeting)
            remark = f"Two gradients meet at {name}: one {own}, and one back through time {later}."
        elif len(arrivals) > 1:
            remark = f"{name} was used in {len(arrivals)} places, so their gradients add."
        elif scores := CROSS_ENTROPY.fullmatch(box.formula):
            remark = f"Together these rules give g·(softmax({scores[1]}) − one-hot target)."
        if any(wire.cut for wire in self.into[box]):
            remark += " No gradient crosses the cut ✂."
        return remark.strip()

    def _arriving(self, wires: Sequence[Wire], meets: bool = False) -> Shown:
        """What these wires bring, together."""
        users, place = [wire.target for wire in wires], self.names.where(wires[0].target)
        source = f"{len(users)} uses" if users[1:] else self.names.term(users[0]).text
        if meets and wires[0].carries is not None and place and (users[1:] or not users[0].name):
            source = place
        arrays = [wire.gradient for wire in wires if wire.gradient is not None]
        return Shown(sum(arrays[1:], arrays[0]), f"from {source}", "+")

    def _meeting(self, arrivals: list[Wire]) -> list[Shown]:
        """At a state: the gradient from its own step's output, and the one from the next step."""
        sides = [[w for w in arrivals if (w.carries is None) == own] for own in (True, False)]
        shapes = [{w.gradient.shape for w in side if w.gradient is not None} for side in sides]
        alike = all(len(each) == 1 for each in shapes)
        return [self._arriving(side, meets=True) for side in sides] if alike else []

    def _incoming(self, box: Box, arrivals: list[Wire]) -> list[Row]:
        assert box.gradient is not None
        parts = self._meeting(arrivals) or [self._arriving([wire]) for wire in arrivals]
        own = self.names.term(box)
        if box.name and not is_one(box):
            own = Term(box.name.split(", ")[0])
        passes_on = bool(self.into[box] or self._taps_of(box))
        formula = "g = " * passes_on + self._derivative(own)
        if add_up([part.array for part in parts], box.gradient):
            return [Row(formula, _equation(parts, "sum", box.gradient))]
        # Some come from steps that are left out, or belong to another state of the same cell.
        others = [Row("", [part._replace(sign="") for part in parts])] * bool(parts)
        return [*others, Row(formula, [Shown(box.gradient)])]

    def _pass_on(self, slide: Slide, box: Box, taps: list[tuple[Rail, Tap]]) -> None:
        """The working: a row for each inner gradient, each wire and each shared weight."""
        inner, leaving = [], dict[tuple[Tensor, int], Link]()
        whole = all(self._boxes_with[node] == 1 for node in box.members[:1])  # not one step of it
        working = self._working(box)
        for link in working:
            if link.defines:
                terms = _product(link, link.defines, _sum(link.edges)) if whole else []
                inner.append(Row(f"{link.defines} = {link.formula}", terms))
            else:
                leaving[link.edges[0].node, link.edges[0].slot] = link
        if not working and box.kind != "gap" and any(w.gradient is not None for w in slide.wires):
            inner.append(Row('Each op inside applies its own rule. view="ops" plays them all.'))

        def row(to: Term, uses: list[tuple[Tensor, int]], terms: Sequence[Shown]) -> Row:
            found = " + ".join(leaving[use].formula for use in uses if use in leaving)
            return Row(f"{self._derivative(to)} += {found or 'its share'}", terms)

        for wire in slide.wires:
            if wire.gradient is not None:
                own = [leaving[use] for use in wire.uses if use in leaving and whole]
                line = row(self.names.term(wire.source), wire.uses, _shares(own, wire.gradient))
                inner.append(_for_one_step(line, wire))
        slide.sections["Local rule, and its result"] = inner
        slide.sections["Shared weights"] = [
            row(Term(rail.box.name), tap.uses, self._add_share(slide, rail, tap))
            for rail, tap in taps
        ]

    def _working(self, box: Box) -> list[Link]:
        """Nothing for a box that stands for a whole cell or module, or is as long as one."""
        if box.tensor is None or (not box.formula and box.kind in ("state", "module")):
            return []
        ops = [n for n in box.members if n in self._edges and n.order <= box.tensor.order]
        found = list(links(box.tensor, {n: self._edges[n] for n in ops}, self.names.at(box)))
        return found if sum(bool(link.defines) for link in found) <= MOST_INNER else []

    def _add_share(self, slide: Slide, rail: Rail, tap: Tap) -> list[Shown]:
        total = rail.box.gradient
        assert tap.share is not None and total is not None
        slide.taps.append(tap)
        share = Shown(tap.share, self.names.where(tap) or "here", "+")
        before = self._sums.get(rail.id, np.zeros_like(total))
        if before is None or before.shape != tap.share.shape:  # a rail for several weights
            self._sums[rail.id], slide.sums[rail.box] = None, "‖∇‖ …"
            return [share._replace(sign="")]
        after = self._sums[rail.id] = before + tap.share
        slide.sums[rail.box] = text.gradient(after)
        return [Shown(before, "before"), share, Shown(after, "so far", "=")]


def _shares(own: list[Link], total: Array) -> list[Shown]:
    """How the rules along one wire make its gradient."""
    if len(own) == 1:
        return _product(own[0], "", total)
    if add_up(parts := [_sum(link.edges) for link in own], total):
        shares = [Shown(part, link.formula, "+") for part, link in zip(parts, own, strict=True)]
        return _equation(shares, "", total)
    return [Shown(total)]


def _for_one_step(row: Row, wire: Wire) -> Row:
    """A rule that speaks of a whole sequence, as […], gives one step only a part of its result."""
    left, _, rule = row.formula.partition(" += ")
    whole = (reads_sequence(wire, node.inputs[slot]) for node, slot in wire.uses if node.op)
    return Row(f"{left} += its part of {rule}", row.terms) if "[" in rule and any(whole) else row


def _sum(edges: Sequence[Edge]) -> Array:
    return np.asarray(sum(map(dense_share, edges)))


def _equation(parts: Sequence[Shown], caption: str, total: Array) -> list[Shown]:
    if not 1 < len(parts) <= MOST_TERMS:
        return [Shown(total, parts[0].caption if len(parts) == 1 else "")]
    return [parts[0]._replace(sign=""), *parts[1:], Shown(total, caption, "=")]


def _product(link: Link, caption: str, result: Array) -> list[Shown]:
    """incoming × local slope = result, for an op that works entry by entry."""
    edge, unchanged = link.edges[0], link.formula == link.given and result.size > 1
    local = slope(edge) if len(link.edges) == 1 and not unchanged else None
    if local is None or local.shape != result.shape:
        return [Shown(result, caption)]
    factor = Shown(local, "local slope", "×" if result.size == 1 else "⊙")
    return [Shown(np.asarray(edge.incoming), link.given), factor, Shown(result, caption, "=")]
