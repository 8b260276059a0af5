"""Lay out a picture with steps: copies of one step in a row, and the rest around them."""

import math
from collections import defaultdict
from itertools import chain, groupby, pairwise
from statistics import mean
from typing import NamedTuple

from .. import text
from ..graph.roles import components
from ..scene.elements import Box, Caption, Frame, Line, Scene, Wire
from ..scene.lines import FRAME_TITLE
from .blocks import GRID, BoxBlock, Rectangle, around, arrange, enclosing, snap
from .router import Router
from .template import Shape, Template
from .wires import Wiring

FRAME_GAP, BLOCK_GAP = 8, 48


class _Link(NamedTuple):
    """A wire between a box of a block and one that is already placed."""

    wire: Wire
    own: Box
    other: Box


class Panels:
    """Places the boxes and frames, afresh each time. Wires take longer, and are asked for."""

    def __init__(self, scene: Scene, shape: Shape) -> None:
        self.scene, self.shape, self.router = scene, shape, Router()
        scene.captions.clear()
        self.taken: list[Rectangle] = []
        self.buses: dict[Wire, float] = {}  # wires that share a level line, and its y
        starts = (w for w in scene.wires[::-1] if w.carries is not None and w.source.column is None)
        self.starts = {wire.source: wire for wire in sorted(starts, key=lambda wire: wire.in_cell)}
        self.placed: set[Box] = set()
        x = 0.0
        for phase, frames in groupby(scene.frames, key=lambda frame: frame.phase):
            x = self._place_phase(phase, list(frames), x)
        self._place_outside()

    def add_wires(self) -> None:
        scene = self.scene
        for box in scene.boxes:
            if box.column is None or box.kind == "gap":
                self.router.block(box.x, box.y, box.width, box.height)
        Wiring(scene, self.router, self.buses)
        for caption in scene.captions:
            _step_aside(caption, scene.wires)

    def _place_outside(self) -> None:
        """A block for each connected group of boxes that stand in no step and start no lane."""
        loose = {b.role: b for b in self.scene.boxes if b.column is None and b not in self.starts}
        edges = [(wire.source.role, wire.target.role) for wire in self.scene.wires]
        sizes = {role: (box.width, box.height) for role, box in loose.items()}
        for part in components(list(loose), edges):
            self._place_block([loose[role] for role in part], arrange(part, sizes, edges, "BT"))

    def _place_phase(self, phase: int, frames: list[Frame], x: float) -> float:
        everything = [box for frame in frames for box in frame.boxes]
        boxes = [box for box in everything if box.kind != "gap"]
        own = set(everything)
        wires = [wire for wire in self.scene.wires if wire.target in own]
        folded = self.scene.view.folds
        inner = [wire for wire in wires if wire.target.kind != "gap"]
        template = Template(boxes or everything, inner, self.shape, gap=48 if folded else 32)
        step = template.block
        self._level_lanes(step, wires)
        left, top, right, bottom = step.bounds()
        margin = 48 if folded else 40 if template.has_detours() else 24
        left, right = snap(left - margin + 3), snap(right + margin - 3)
        top, bottom = top - 32 - 24 * folded, bottom + 16 + 16 * folded
        starts = [wire for wire in self.starts.values() if wire.target in own]
        x = self._place_starts([wire for wire in starts if not wire.backwards], x)
        levels = _levels_of_dots(everything, step, snap((top + bottom) / 2))
        gap = FRAME_GAP * (4 if any(wire.cut and wire.source in own for wire in wires) else 1)
        for frame in frames:
            frame.left, frame.top, frame.height = x, top, bottom - top
            self._fill_frame(frame, template, left, right, levels)
            x += frame.width + gap
        self.placed |= own
        if len(self.scene.headings) > 1:
            top -= 24
            self._add_heading(phase, frames[0].left + 4, top + 12)
        self.taken.append((frames[0].left, top, x - gap, bottom))
        return self._place_starts([wire for wire in starts if wire.backwards], x) + 32

    def _level_lanes(self, step: BoxBlock, wires: list[Wire]) -> None:
        """Give each wire into these steps the height at which it enters."""
        handed = [w for w in wires if w.source in self.placed and w.carries in step.centres]
        for wire in handed[:1]:  # a decoder goes level with the encoder that hands it its state
            step.move(0, wire.source.y - step.centres[wire.carries or 0][1])
        for wire in wires:
            on_lane = wire.in_cell and wire.carries in step.centres
            role = wire.carries if on_lane else wire.target.role
            wire.lane = step.centres.get(role or 0, (0, 0))[1]

    def _fill_frame(
        self, frame: Frame, template: Template, left: float, right: float, levels: dict[int, float]
    ) -> None:
        """Copy the template, which reaches from `left` to `right`, into one panel."""
        step, x, title = template.block, frame.left, text.width(frame.title, FRAME_TITLE)
        frame.width = right - left if frame.kind == "step" else 2 * snap(title / 2 + 14)
        self.router.block(x + 10 + title / 2, frame.top + 14, title, 10)
        self.router.keep_off(frame)
        for role, (cx, cy) in step.centres.items() if frame.kind == "step" else ():
            if role not in template.shared or any(box.role == role for box in frame.boxes):
                self.router.block(x + cx - left, cy, *step.sizes[role])
        for box in frame.boxes:
            if box.kind == "gap":
                box.x, box.y = x + frame.width / 2, levels[box.role]
            else:
                cx, box.y = step.centres[box.role]
                box.x, (box.width, box.height) = x + cx - left, step.sizes[box.role]

    def _add_heading(self, phase: int, x: float, y: float) -> None:
        heading = Line(self.scene.headings[phase], 13, "title")
        self.scene.captions.append(Caption(f"heading{phase}", heading, x, y))
        width = text.width(heading.text, heading.size)
        self.router.block(x + width / 2, y, width, 12)

    def _place_starts(self, wires: list[Wire], x: float) -> float:
        """Initial states stand on their lanes, in a column beside the steps."""
        if not wires:
            return x
        half = snap(max(wire.source.width for wire in wires) / 2 + 16)
        half += 2 * GRID * any(wire.cut for wire in wires)  # room for the scissors
        floor = -math.inf
        levels = {wire.source: wire.lane for wire in wires}
        for box in sorted(levels, key=levels.__getitem__):
            box.x, box.y = x + half, snap(max(levels[box], floor + box.height / 2))
            floor = box.y + box.height / 2 + 16
            self.taken.append(around(box.x, box.y, box.width, box.height))
            self.placed.add(box)
        return x + 2 * half + GRID

    def _place_block(self, boxes: list[Box], block: BoxBlock) -> None:
        """What reads the steps goes above them, and what only feeds them goes below."""
        own, wires = set(boxes), self.scene.wires
        ins = [_Link(w, w.target, w.source) for w in wires if w.target in own]
        outs = [_Link(w, w.source, w.target) for w in wires if w.source in own]
        reads, feeds = ([x for x in links if x.other in self.placed] for links in (ins, outs))
        if anchors := reads or feeds[:1]:
            xs = [link.other.x for link in anchors]
            middle = mean(block.centres[link.own.role][0] for link in anchors)
            block.move((min(xs) + max(xs)) / 2 - middle, 0)
        # What is made from one phase for the next sends its bus out sideways.
        fans, right = _fans(feeds), block.bounds()[2]
        onward = [fan for fan in fans if reads and all(link.other.x > right for link in fan)]
        fans = [*_fans(reads), *(fan for fan in fans if fan not in onward)]
        reach = [*block.bounds()[::2], *(link.other.x for fan in fans for link in fan)]
        _, top, _, bottom = block.bounds()
        _, ceiling, _, floor = self._taken_along(reach)
        way, edge = (-1, ceiling) if reads else (1, floor)
        levels: dict[tuple[Box, bool], int] = {}  # one for all that a box reads, or feeds
        for link in chain(*fans):
            level = levels.setdefault((link.own, link.own is link.wire.source), len(levels))
            self.buses[link.wire] = snap(edge + way * (20 + 16 * level))
        room = BLOCK_GAP + 16 * max(len(levels) - 1, 0)
        block.move(0, edge + way * room - (bottom if reads else top))
        reach += self._send_onward(onward, block)
        for box in boxes:
            box.x, box.y = block.centres[box.role]
        _, top, _, bottom = block.bounds()
        self.taken.append((min(reach), top, max(reach), bottom))
        self.placed |= own

    def _send_onward(self, fans: list[list[_Link]], block: BoxBlock) -> list[float]:
        """Inputs are reached from below, and the rest from above. Returns the reach up there."""
        above: list[_Link] = []
        for link in chain(*fans):
            frame = self.scene.frames[link.other.column or 0]
            if link.other.y == max(box.y for box in frame.boxes):
                self.buses[link.wire] = snap(frame.top + frame.height + 16)
            else:
                above.append(link)
        if xs := [link.other.x for link in above]:
            lowest = max(block.centres[link.own.role][1] for link in above)
            _, ceiling, _, _ = self._taken_along([block.bounds()[2], *xs])
            block.move(0, min(ceiling - 16 - lowest, 0))
        self.buses |= {link.wire: block.centres[link.own.role][1] for link in above}
        return xs

    def _taken_along(self, xs: list[float]) -> Rectangle:
        return enclosing([r for r in self.taken if r[0] < max(xs) + GRID and min(xs) - GRID < r[2]])


def _levels_of_dots(boxes: list[Box], step: BoxBlock, middle: float) -> dict[int, float]:
    """Dots stand on their state's lane or, if no step shown has it, near the middle."""
    roles = sorted({box.role for box in boxes if box.kind == "gap"})
    levels: dict[int, float] = {}
    for role in sorted(roles, key=lambda role: role not in step.centres):
        y = step.centres.get(role, (0, middle))[1]
        while any(abs(y - other) < 4 * GRID for other in levels.values()):
            y -= GRID
        levels[role] = y
    return levels


def _step_aside(heading: Caption, wires: list[Wire]) -> None:
    """Move a heading to the right, until no wire runs through it."""
    stretches = (ends for wire in wires for ends in pairwise(wire.curve[::3]))
    for x in sorted(x for (x, y0), (_, y1) in stretches if (y0 < heading.y) != (y1 < heading.y)):
        if -GRID < x - heading.x < text.width(heading.line.text, heading.line.size) + 2:
            heading.x = x + GRID


def _fans(links: list[_Link]) -> list[list[_Link]]:
    """The sets of wires that join one box to the same role in several steps."""
    alike = defaultdict[tuple[Box, int], list[_Link]](list)
    for link in links:
        if link.other.column is not None:
            alike[link.own, link.other.role].append(link)
    return [fan for fan in alike.values() if len(fan) > 1]
