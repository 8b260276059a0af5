"""Lay out a picture with steps: copies of one step in a row, and the rest around them."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable
from itertools import groupby
from statistics import mean

from . import text
from .arranging import GRID, Block, arrange, snap
from .folding import reachable
from .routing import ANY_WAY, LEFT, RIGHT, Router, rounded
from .scene import Box, Caption, Frame, Line, Scene, Wire
from .template import template

FRAME_TITLE = 11.5
FRAME_GAP, BLOCK_GAP = 8, 40

Rectangle = tuple[float, float, float, float]  # left, top, right, bottom


class Tiling:
    def __init__(self, scene: Scene) -> None:
        self.scene, self.router = scene, Router()
        self.taken: list[Rectangle] = []
        self.buses: dict[Wire, float] = {}  # wires that share a level line, and its y
        self.starts = {w.source: w for w in scene.wires[::-1] if _is_start(w)}
        self.placed: set[Box] = set()
        self.blocks = self._outside_blocks()
        x = 0.0
        for phase, frames in groupby(scene.frames, key=lambda frame: frame.phase):
            x = self._place_phase(phase, list(frames), x)
        for boxes, block in self.blocks:
            self._place_block(boxes, block)
        for box in scene.boxes:
            if box.column is None or box.kind == "gap":
                self.router.block(box.x, box.y, box.width, box.height)
        self._route()

    def _outside_blocks(self) -> list[tuple[list[Box], Block]]:
        """The connected groups of boxes that stand in no step and start no lane."""
        loose = {b.role: b for b in self.scene.boxes if b.column is None and b not in self.starts}
        edges = [(w.source.role, w.target.role) for w in self.scene.wires if w.source.role in loose]
        links = defaultdict[int, set[int]](set)
        for a, b in edges:
            if b in loose:
                links[a].add(b)
                links[b].add(a)
        blocks, done = [], set[int]()
        for role in loose:
            if role not in done:
                done |= (found := reachable([role], links) | {role})
                boxes = [box for box in loose.values() if box.role in found]
                sizes = {box.role: (box.width, box.height) for box in boxes}
                blocks.append((boxes, arrange(list(sizes), sizes, edges, "BT")))
        return blocks

    def _place_phase(self, phase: int, frames: list[Frame], x: float) -> float:
        everything = [box for frame in frames for box in frame.boxes]
        boxes = [box for box in everything if box.kind != "gap"]
        own = set(everything)
        wires = [wire for wire in self.scene.wires if wire.target in own]
        folded = self.scene.view == "folded"
        step = template(boxes or everything, [w for w in wires if w.target.kind != "gap"], folded)
        for wire in wires:  # a decoder goes level with the encoder that hands it its state
            if wire.source in self.placed and wire.carries in step.centres:
                step.move(0, wire.source.y - step.centres[wire.carries][1])
                break
        left, top, right, bottom = step.bounds()
        margin = 40 if folded else 24 if len(step.centres) > 1 else 16
        left, right = snap(left - margin + 3), snap(right + margin - 3)
        top, bottom = top - 32 - 16 * folded, bottom + 16 + 16 * folded
        starts = [wire for wire in self.starts.values() if wire.target in own]
        x = self._place_starts([wire for wire in starts if not wire.backwards], step, x)
        for frame in frames:
            frame.left, frame.top, frame.height = x, top, bottom - top
            title = text.width(frame.title, FRAME_TITLE)
            frame.width = right - left if frame.kind == "step" else 2 * snap(title / 2 + 14)
            self.router.block(x + 10 + title / 2, top + 14, title, 10)
            for role, (cx, cy) in step.centres.items() if frame.kind == "step" else ():
                self.router.block(x + cx - left, cy, *step.sizes[role])
            for box in frame.boxes:
                cx, box.y = step.centres.get(box.role, (0, snap((top + bottom) / 2)))
                box.x = x + (cx - left if frame.kind == "step" else frame.width / 2)
                if box.kind != "gap":
                    box.width, box.height = step.sizes[box.role]
            x += frame.width + FRAME_GAP
        self.placed |= own
        if len(self.scene.headings) > 1:
            heading, top = Line(self.scene.headings[phase], 13, "title"), top - 24
            self.scene.captions.append(
                Caption(f"heading{phase}", heading, frames[0].left + 4, top + 12)
            )
            width = text.width(*heading[:2])
            self.router.block(frames[0].left + 4 + width / 2, top + 12, width, 12)
        self.taken.append((frames[0].left, top, x - FRAME_GAP, bottom))
        return self._place_starts([wire for wire in starts if wire.backwards], step, x) + 32

    def _place_starts(self, wires: list[Wire], step: Block, x: float) -> float:
        """Initial states stand on their lanes, in a column beside the steps."""
        if not wires:
            return x
        half = snap(max(wire.source.width for wire in wires) / 2 + 16)
        floor = -math.inf
        levels = {
            wire.source: step.centres.get(-1 if wire.carries is None else wire.carries, (0, 0))[1]
            for wire in wires
        }
        for box in sorted(levels, key=levels.__getitem__):
            box.x, box.y = x + half, snap(max(levels[box], floor + box.height / 2))
            floor = box.y + box.height / 2 + 16
            self.taken.append(_around(box))
            self.placed.add(box)
        return x + 2 * half + GRID

    def _place_block(self, boxes: list[Box], block: Block) -> None:
        """What reads the steps goes above them, and what only feeds them goes below."""
        links = [
            (wire, own, other)
            for wire in self.scene.wires
            for own, other in ((wire.source, wire.target), (wire.target, wire.source))
            if other in self.placed and own in boxes
        ]
        above = any(own is wire.target for wire, own, _ in links)
        anchors = [link for link in links if link[1] is link[0].target] or links[:1]
        if anchors:
            xs = [other.x for _, _, other in anchors]
            block.move(
                (min(xs) + max(xs)) / 2 - mean(block.centres[own.role][0] for _, own, _ in anchors),
                0,
            )
        fans = Counter((own, other.role) for _, own, other in links)
        bused = [link for link in links if fans[link[1], link[2].role] > 1]
        left, top, right, bottom = block.bounds()
        reach = [left, right, *(other.x for _, _, other in bused)]
        beside = [r for r in self.taken if r[0] < max(reach) + 8 and min(reach) - 8 < r[2]]
        if above:
            block.move(0, min((r[1] for r in beside), default=0) - BLOCK_GAP - bottom)
        else:
            block.move(0, max((r[3] for r in beside), default=0) + BLOCK_GAP - top)
        _, top, _, bottom = block.bounds()
        levels: dict[Hashable, float] = {}
        for wire, own, _ in bused:
            if (key := (own, own is wire.target)) not in levels:
                block.move(0, (-16 if above else 16) * bool(levels))
                levels[key] = snap(
                    bottom + 24 - 16 * len(levels) if above else top - 24 + 16 * len(levels)
                )
            self.buses[wire] = levels[key]
        for box in boxes:
            box.x, box.y = block.centres[box.role]
        _, top, _, bottom = block.bounds()
        self.taken.append((min(reach), top, max(reach), bottom))
        self.placed.update(boxes)

    def _route(self) -> None:
        """Find a way for one wire of each kind, and copy it to its counterparts in other steps."""
        alike = defaultdict[Hashable, list[Wire]](list)
        for wire in self.scene.wires:
            a, b = wire.source, wire.target
            offset = None if wire in self.buses else (b.x - a.x, b.y - a.y)
            alike[a.role, a.kind == "gap", b.role, b.kind == "gap", wire.carries, offset].append(
                wire
            )
        for wires in sorted(alike.values(), key=self._urgency):
            model = wires[len(wires) // 2]
            if model in self.buses:
                self._route_bus(wires, model)
                continue
            ways = ANY_WAY
            if model.carries is not None and not model.held and self._on_lane(model):
                ways = (LEFT if model.backwards else RIGHT,)
            leave = ways if model.source.column is not None or _is_level(model) else ANY_WAY
            corners = self.router.between(model.source, model.target, model.source, leave, ways)
            for wire in wires:
                copy = [(x + wire.source.x - model.source.x, y) for x, y in corners]
                self.router.occupy(copy, wire.source)
                wire.curve, wire.tip = rounded(copy)

    def _on_lane(self, wire: Wire) -> bool:
        return _is_level(wire) or wire.source.column == wire.target.column

    def _urgency(self, wires: list[Wire]) -> tuple[float, ...]:
        """Straight wires go first, so that they stay straight; then short ones."""
        a, b = wires[0].source, wires[0].target
        loops = wires[0].carries is not None and a.column == b.column
        bent = loops or wires[0].held or (a.x != b.x and a.y != b.y)
        return (
            wires[0] in self.buses,
            bent,
            loops,
            -len(wires) if bent else 0,
            math.dist((a.x, a.y), (b.x, b.y)),
        )

    def _route_bus(self, wires: list[Wire], model: Wire) -> None:
        """Wires between one box and every step run to a level line, and along it."""
        inwards = model.target.column is None
        hub, spoke = (model.target, model.source) if inwards else (model.source, model.target)
        signal, level = (hub, inwards), self.buses[model]
        trunk = self.router.to_level(hub, level, signal)
        branch = self.router.to_level(spoke, level, spoke if inwards else signal)
        self.router.occupy(trunk, signal)
        ends = [trunk[-1][0]]
        for wire in wires:
            end = wire.source if inwards else wire.target
            copy = [(x + end.x - spoke.x, y) for x, y in branch]
            self.router.occupy(copy, signal)
            ends.append(copy[-1][0])
            corners = copy + trunk[::-1] if inwards else trunk + copy[::-1]
            wire.curve, wire.tip = rounded(corners)
        self.router.occupy([(min(ends), level), (max(ends), level)], signal)


def _is_start(wire: Wire) -> bool:
    return wire.carries is not None and wire.source.column is None


def _is_level(wire: Wire) -> bool:
    return wire.source.y == wire.target.y


def _around(box: Box) -> Rectangle:
    return (
        box.x - box.width / 2,
        box.y - box.height / 2,
        box.x + box.width / 2,
        box.y + box.height / 2,
    )
