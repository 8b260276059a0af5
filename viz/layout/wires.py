"""Route the wires of a scene whose boxes are placed: one of each kind, copied to every step."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import replace

from ..scene.elements import Box, Point, Scene, Wire
from .router import ANY_WAY, DOWN, LEFT, RIGHT, UP, Router, rounded


class Wiring:
    """`buses` gives the y of the level line that some wires between a box and all steps share.

    In an `upright` diagram, wires fork above their box and enter the next one from below.
    """

    def __init__(
        self, scene: Scene, router: Router, buses: Mapping[Wire, float], upright: bool = False
    ) -> None:
        self.scene, self.router, self.buses, self.upright = scene, router, buses, upright
        self._loops = defaultdict[Box, list[tuple[Wire, list[Point]]]](list)
        alike = defaultdict[Hashable, list[Wire]](list)
        for wire in scene.wires:
            alike[self._likeness(wire)].append(wire)
        # The middle wire of each kind is routed, as a model for the others.
        copies = {wires[len(wires) // 2]: wires for wires in alike.values()}
        for model in sorted(copies, key=self._urgency):
            if model in buses:
                self._route_bus(model, copies[model])
            elif self._on_lane(model):
                self._route_lane(model, copies[model])
            else:
                self._route_plain(model, copies[model])
        self._route_loops()

    def _on_lane(self, wire: Wire) -> bool:
        """Whether a wire hands a state to the next step, and so enters it along the lane."""
        a, b = wire.source, wire.target
        if wire.carries is None or not wire.in_cell or wire.held or b.kind == "gap":
            return False
        assert b.column is not None
        frames = self.scene.frames
        if a.column is None:  # an initial state, which stands at one end
            same = [i for i, frame in enumerate(frames) if frame.phase == frames[b.column].phase]
            return b.column == same[-1 if wire.backwards else 0]
        return abs(a.column - b.column) <= 1 or frames[a.column].phase != frames[b.column].phase

    def _likeness(self, wire: Wire) -> Hashable:
        a, b = wire.source, wire.target
        if wire in self.buses:
            return "bus", a.role, b.role, a.kind == "gap"
        if self._on_lane(wire):
            return "lane", wire.carries, b.role
        # Copies of a wire that skips a step would run over each other, so two kinds take turns.
        turn = a.column is not None and b.column and abs(b.column - a.column) > 1 and b.column % 2
        ends = (a.role, a.kind == "gap"), (b.role, b.kind == "gap")
        return ends, wire.carries, b.x - a.x, b.y - a.y, turn

    def _urgency(self, wire: Wire) -> tuple[float, ...]:
        """Straight wires go first, so that they stay straight; then short ones."""
        a, b = wire.source, wire.target
        bent = wire.held or (a.x != b.x and a.y != b.y)
        if self._on_lane(wire):
            a, bent = self._door(wire), wire.lane != b.y
        length = math.dist((a.x, a.y), (b.x, b.y))
        if bent and self._on_lane(wire):  # the longest first, for the rest to branch from
            return False, 2, -length
        return wire in self.buses, 3 if bent and a.column != b.column else bent, length

    def _finish(self, wire: Wire, corners: list[Point], signal: Hashable) -> None:
        self.router.occupy(corners, signal)
        wire.curve, wire.tip = rounded(corners)

    def _route_plain(self, model: Wire, wires: list[Wire]) -> None:
        a, b, leave, enter = model.source, model.target, ANY_WAY, ANY_WAY
        if self.upright:
            inputs = sum(wire.target is b for wire in self.scene.wires)
            a, leave, enter = replace(a, width=0), (UP,), ANY_WAY if inputs == 2 else (UP,)
            b = replace(b, width=0) if inputs == 1 else b
        elif model.carries is not None and not model.held and a.column != b.column:
            leave = enter = (LEFT if model.backwards else RIGHT,)
        corners = self.router.between(a, b, model.source, leave, enter)
        for wire in wires:
            copy = [(x + wire.source.x - model.source.x, y) for x, y in corners]
            self._finish(wire, copy, wire.source)

    def _route_lane(self, model: Wire, wires: list[Wire]) -> None:
        """Every step takes its state in at the same door, and the same way from there."""
        way = LEFT if model.backwards else RIGHT
        door = self._door(model)
        inside = self.router.between(door, model.target, (door.x, door.y), (way,), ANY_WAY)
        for wire in wires:
            own, source = self._door(wire), wire.source
            signal = own.x, own.y
            rest = [(x + own.x - door.x, y) for x, y in inside]
            self.router.occupy(rest, signal)
            if source.y == own.y and (own.x - source.x) * way[0] > 0:
                lead = [(source.x + way[0] * source.width / 2, source.y)]
            elif source.column == wire.target.column:  # the folded view's loop
                self._loops[source].append((wire, rest))
                continue
            else:
                leave = ANY_WAY if source.column is None else (way, UP, DOWN)
                lead = self.router.between(source, own, signal, leave, (way,))
            self._finish(wire, lead + rest, signal)

    def _route_loops(self) -> None:
        """These go last, and so round everything else."""
        for source, wires in self._loops.items():
            door, way = self._door(wires[0][0]), LEFT if wires[0][0].backwards else RIGHT
            lead = self.router.between(source, door, door, (way,), (UP, DOWN))
            for wire, rest in wires:
                self._finish(wire, lead + rest, (door.x, door.y))

    def _door(self, wire: Wire) -> Box:
        """A point on the lane, at the side of the step that a wire enters."""
        assert wire.target.column is not None
        frame = self.scene.frames[wire.target.column]
        inset = 16 if self.scene.view.folds else 0
        x = frame.left + (frame.width - inset if wire.backwards else inset)
        return Box("door", "gap", x=x, y=wire.lane)

    def _route_bus(self, model: Wire, wires: list[Wire]) -> None:
        inwards = model.target.column is None
        hub, spoke = (model.target, model.source) if inwards else (model.source, model.target)
        signal, level = (hub, inwards), self.buses[model]
        side = hub.x + math.copysign(hub.width / 2, spoke.x - hub.x), hub.y
        if level == hub.y:
            trunk = [side]
        elif hub.y < spoke.y < level and spoke.column is not None:  # down between two phases
            frames = self.scene.frames
            x = min(f.left for f in frames if f.phase == frames[spoke.column].phase) - 12
            trunk = [side, (x, hub.y), (x, level)]
        else:
            trunk = self.router.to_level(hub, level, signal)
        branch = self.router.to_level(spoke, level, spoke if inwards else signal)
        self.router.occupy(trunk, signal)
        ends = [trunk[-1][0]]
        for wire in wires:
            end = wire.source if inwards else wire.target
            copy = [(x + end.x - spoke.x, y) for x, y in branch]
            self.router.occupy(copy, signal)
            ends.append(copy[-1][0])
            wire.curve, wire.tip = rounded(copy + trunk[::-1] if inwards else trunk + copy[::-1])
        self.router.occupy([(min(ends), level), (max(ends), level)], signal)
