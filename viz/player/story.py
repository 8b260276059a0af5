"""What the player shows, as a list of slides: open the loop, go forward, then come back."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from tinygrad_rnn.core.tensor import Array, Tensor
from tinygrad_rnn.engine.context import setting

from .. import text
from ..graph.order import in_order
from ..labels.expressions import Equation, Symbol
from ..scene.elements import Box, Rail, Scene, Tap, Wire
from ..scene.gradients import joined
from .ending import ending
from .names import Names
from .slides import Row, Shown, Slide, add_up, as_sum
from .working import Line, Workings

MOST_TERMS = 6  # side by side in one row


class Story:
    def __init__(self, y: Tensor, scene: Scene) -> None:
        self.scene, self.names = scene, Names(scene)
        self._out_of = defaultdict[Box, list[Wire]](list)
        for wire in scene.wires:
            self._out_of[wire.source].append(wire)
        # One box at a time, but the dots of one run of hidden steps together.
        runs = groupby(self._in_time(), lambda box: box.column if box.kind == "gap" else box)
        self._turns = [list(boxes) for _, boxes in runs]
        self._result = self._turns[-1][-1]
        self._sums: dict[Tensor, Array] = {}  # each weight's gradient so far
        with setting(watcher=None), np.errstate(all="ignore"):  # a gradient may well be NaN or ∞
            self._workings = Workings(y, self.names)
            self.slides = [*self._opening(), *self._forward(), *self._backward()]
            self.slides.append(ending(self.names, self._result))

    def _in_time(self) -> list[Box]:
        """Each box after its sources and, where that leaves a choice, the earlier step first."""
        boxes = self.scene.boxes
        keys = {box: (-1 if box.column is None else box.column, i) for i, box in enumerate(boxes)}
        return in_order(keys, [(wire.source, wire.target) for wire in self.scene.wires])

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
        for boxes in self._turns:
            box, slide = boxes[0], self._turn("forward", boxes)
            if box.value is None:
                slide.remark = "What is left out of the picture runs in the same way."
            else:
                given = [Shown(value, name) for name, value in self.names.sources(box)]
                slide.sections["Reads"] = [Row("", given)] if given else []
                computed = Shown(box.value, self.names.term(box).text)
                slide.sections["Computes"] = [Row("", [computed])]
            if slide.wires or box.formula:
                yield slide

    def _turn(self, stage: str, boxes: list[Box]) -> Slide:
        wires = [wire for box in boxes for wire in self.names.into[box]]
        title, expression = self.names.title(boxes[0]), self.names.formula(boxes[0])
        return Slide(stage, title, boxes=boxes, wires=wires, expression=expression)

    def _taps_of(self, box: Box) -> list[tuple[Rail, Tap]]:
        """The taps in a box's step that it adds to. The dots of hidden steps add to them all."""
        members = set(box.members)
        taps = [(r, tap) for r in self.scene.rails for tap in r.taps if tap.column == box.column]
        own = [(r, tap) for r, tap in taps if any(node in members for node, _ in tap.uses)]
        return taps if box.kind == "gap" else own

    def _backward(self) -> Iterator[Slide]:
        turns = [boxes for boxes in self._turns if any(map(self._is_reached, boxes))]
        # A step's share is whole once the earliest box that uses the weight has had its turn.
        whole_at = {tap: boxes[0] for boxes in turns[::-1] for _, tap in self._taps_of(boxes[0])}
        for boxes in reversed(turns):
            box, slide = boxes[0], self._turn("backward", boxes)
            slide.arrivals = [w for b in boxes for w in self._out_of[b] if w.gradient is not None]
            slide.taps = [t for _, t in self._taps_of(box) if whole_at[t] is box and t.label]
            if box.gradient is None:
                slide.remark = "The gradient passes through what is left out in the same way."
            else:
                slide.summary = self._workings.summary(box)
                slide.remark = self._remark(box, slide.arrivals, slide.summary)
                slide.sections["Incoming gradient"] = self._incoming(box, slide.arrivals)
            self._pass_on(slide, box)
            yield slide

    def _is_reached(self, box: Box) -> bool:
        return box.gradient is not None or any(w.gradient is not None for w in self._out_of[box])

    def _remark(self, box: Box, arrivals: list[Wire], summary: Equation | None) -> str:
        name, remark = self.names.term(box).text, ""
        if box is self._result:
            remark = "The backward pass starts here, at the result."
            if self.names.letters.is_seeded:
                loss = self.names.letters.loss
                remark += f" {loss} is the sum of its entries, each times the gradient given here."
        elif meeting := self._meeting(arrivals):
            own, later = (part.caption for part in meeting)
            remark = f"Two gradients meet at {name}: one {own}, and one back through time {later}."
        elif len(arrivals) > 1:
            remark = f"{name} was used in {len(arrivals)} places, so their gradients add."
        if summary:
            remark += f" Together these rules give {summary.write()}."
        if any(wire.cut for wire in self.names.into[box]):
            remark += " No gradient crosses the cut ✂."
        return remark.strip()

    def _arriving(self, wires: Sequence[Wire], meets: bool = False) -> Shown:
        """What these wires bring, together."""
        users, place = [wire.target for wire in wires], self.names.where(wires[0].target)
        source = f"{len(users)} uses" if users[1:] else self.names.term(users[0]).text
        if meets and wires[0].carries is not None and place and (users[1:] or not users[0].name):
            source = place
        arrays = [wire.gradient for wire in wires if wire.gradient is not None]
        return Shown(sum(arrays[1:], arrays[0]), f"from {source}")

    def _meeting(self, arrivals: list[Wire]) -> list[Shown]:
        """At a state: the gradient from its own step's output, and the one from the next step."""
        sides = [[w for w in arrivals if (w.carries is None) == own] for own in (True, False)]
        shapes = [{w.gradient.shape for w in side if w.gradient is not None} for side in sides]
        alike = all(len(each) == 1 for each in shapes)
        return [self._arriving(side, meets=True) for side in sides] if alike else []

    def _incoming(self, box: Box, arrivals: list[Wire]) -> list[Row]:
        assert box.gradient is not None
        parts = self._meeting(arrivals) or [self._arriving([wire]) for wire in arrivals]
        derivative, equation = self.names.derivative(box), None
        if box.group and self.names.writer.grouping.inputs(box.group):  # it passes g on
            equation = Equation(Symbol(derivative.shape, self.names.letters.g), derivative)
        formula = equation.write() if equation else derivative.text
        if add_up([part.array for part in parts], box.gradient):
            return [Row(formula, _short_sum(parts, Shown(box.gradient, "sum")), equation)]
        # Some come from steps that are left out, or belong to another state of the same cell.
        whole = Row(formula, [Shown(box.gradient)], equation)
        return [Row("", parts), whole] if parts else [whole]

    def _pass_on(self, slide: Slide, box: Box) -> None:
        """The working: a row for each inner gradient, each source and each use of a weight."""
        inner, weights, lines = list[Row](), list[Row](), self._workings.lines(box)
        is_open = box.group is not None and self._workings.is_open(box.group)
        if lines and box.group and not is_open:
            inner.append(Row('Each op inside applies its own rule. view="ops" plays them all.'))
        by_rail = defaultdict[Rail, list[Line]](list)
        for line in lines:
            if rail := line.weight and self.names.rail_of.get(line.weight.tensor):
                by_rail[rail].append(line)
            else:
                inner.append(Row(line.equation.write(), _terms(line), line.equation))
        for rail, own in by_rail.items():
            if is_open:
                parts = [(line.equation, [line]) for line in own]
            else:  # its weights have no names in the picture, so they go by their rail's
                parts = [(own[0].equation._replace(left=self.names.derivative(rail.box)), own)]
            weights += [Row(e.write(), self._add_shares(slide, rail, some), e) for e, some in parts]
        slide.sections |= {"Local rule, and its result": inner, "Shared weights": weights}

    def _add_shares(self, slide: Slide, rail: Rail, lines: list[Line]) -> list[Shown]:
        shares = {line.weight.tensor: line.total for line in lines if line.weight}
        before = [self._sums.get(w, np.zeros_like(share)) for w, share in shares.items()]
        self._sums |= {w: old + shares[w] for w, old in zip(shares, before, strict=True)}
        slide.sums[rail.box] = text.gradient(joined(map(self._sums.get, rail.box.members)))
        old, share = np.asarray(joined(before)), np.asarray(joined(shares.values()))
        here = Shown(share, self.names.where(slide.boxes[0]) or "here")
        return as_sum([Shown(old, "before"), here], Shown(old + share, "so far"))


def _terms(line: Line) -> list[Shown]:
    """The arrays under a line: the shares that add up to it, or incoming × local slope."""
    total = Shown(line.total, line.left.text if line.sign == "=" else "")
    if line.shares[1:] and add_up([share.array for share in line.shares], line.total):
        parts = [Shown(share.array, share.formula.text) for share in line.shares]
        return _short_sum(parts, total)
    if line.shares[1:] or not (factors := line.shares[0].factors):
        return [total]
    g, incoming, slope = factors
    if not add_up([incoming * slope], line.total):  # a mask for padding came between
        return [total]
    factor = Shown(slope, "local slope", "×" if slope.size == 1 else "⊙")
    return [Shown(incoming, g.text), factor, total._replace(sign="=")]


def _short_sum(parts: Sequence[Shown], total: Shown) -> list[Shown]:
    """The total stands alone if it has only one part, or too many for a row."""
    if len(parts) == 1:
        return [Shown(total.array, parts[0].caption)]
    return as_sum(parts, total) if len(parts) <= MOST_TERMS else [Shown(total.array)]
