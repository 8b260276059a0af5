"""Give everything in a scene its place: the graph, then the rails, the legend and the notes."""

import math
import textwrap
from collections import defaultdict
from itertools import pairwise
from statistics import mean

from .. import text
from ..scene.elements import Box, Caption, Line, Point, Scene, Tap, Wire
from ..scene.lines import SMALL, line_up
from .blocks import GRID, MODULE_MARGIN, Rectangle, around, arrange_freely, enclosing, snap
from .panels import Panels
from .router import Router
from .wires import Wiring

MARGIN = 14
RAIL_PITCH = 26


def lay_out(scene: Scene) -> None:
    if any(frame.kind != "module" for frame in scene.frames):
        Panels(scene)
    else:
        upright = any(box.kind == "module" for box in scene.boxes)
        arrange_freely(scene, "BT" if upright else "LR")
        if upright:
            _square_wires(scene)
    if scene.rails:
        _place_rails(scene, _bounds(scene)[3] + 16)
    left, top, right, bottom = _bounds(scene)
    if scene.title:
        scene.captions.append(Caption("title", Line(scene.title, 17, "title"), left, top - 22))
    if any(wire.norm is not None for wire in scene.wires) or scene.rails:
        bottom += 24
        scene.legend, right = (left, bottom), max(right, left + _legend_width(scene))
    columns = int(min(max(right - left, 320), 900) / (SMALL * 0.54))
    for i, line in enumerate(line for note in scene.notes for line in textwrap.wrap(note, columns)):
        bottom += 22 if i == 0 else 14
        scene.captions.append(Caption(f"note{i}", Line(line, SMALL, "note"), left, bottom))
    left, top, right, bottom = _bounds(scene)
    scene.width, scene.height = round(right - left + 2 * MARGIN), round(bottom - top + 2 * MARGIN)
    _shift(scene, round(MARGIN - left), round(MARGIN - top))
    _place_badges(scene)


def _square_wires(scene: Scene) -> None:
    """A diagram of modules has its wires at right angles, as in the textbook."""
    router, columns = Router(), list[float]()
    way = -1 if scene.boxes[0].x > scene.boxes[-1].x + GRID else 1  # an encoder goes on the left
    for box in scene.boxes:
        x = next((x for x in columns if abs(x - way * box.x) <= 2 * GRID), snap(way * box.x))
        box.x, box.y = x, snap(box.y)
        columns.append(x)
        router.block(box.x, box.y, box.width, box.height)
    for frame in scene.frames:
        half = max(box.width for box in frame.boxes) / 2 + MODULE_MARGIN
        frame.left = min(box.x for box in frame.boxes) - half
        frame.width = max(box.x for box in frame.boxes) + half - frame.left
        router.block(frame.left + 44, frame.top + 16, 72, 20)  # its title
        router.keep_off(frame)
    Wiring(scene, router, {}, upright=True)


def _place_badges(scene: Scene) -> None:
    """One sign for each state that is cut or delayed, on the stretch that its wires share."""
    signs = defaultdict[Box, list[Point]](list)
    for wire in scene.wires:
        if wire.cut or wire.loops:
            stretches = list(pairwise(wire.curve[::3]))
            if not any(_passes(a, b, sign) for a, b in stretches for sign in signs[wire.source]):
                wire.badge = _spot_for_badge(scene, wire, stretches)
                signs[wire.source].append(wire.badge)


def _spot_for_badge(scene: Scene, wire: Wire, stretches: list[tuple[Point, Point]]) -> Point:
    part = 0.5
    if wire.loops:  # on its way back, and off the middle, where another wire often crosses
        back = [(a, b) for a, b in stretches if (b[0] < a[0]) != wire.backwards]
        stretches, part = back or stretches, 0.8
    elif wire.in_cell and wire.target.column is not None:  # between the steps, if it can be
        frame, stretches = scene.frames[wire.target.column], stretches[:1]
        between = frame.left + (frame.width + 16 if wire.backwards else -16), wire.curve[0][1]
        if _passes(*stretches[0], between):
            return between
    a, b = max(stretches, key=lambda ends: math.dist(*ends))
    return a[0] + (b[0] - a[0]) * part, a[1] + (b[1] - a[1]) * part


def _passes(a: Point, b: Point, point: Point) -> bool:
    return math.dist(a, point) + math.dist(point, b) < math.dist(a, b) + 0.1


def _place_rails(scene: Scene, top: float) -> None:
    line_up([rail.box for rail in scene.rails])
    right = scene.frames[0].left - 16
    x_of = {tensor: box.x for box in scene.boxes if box.column is None for tensor in box.members}
    for i, rail in enumerate(scene.rails):
        box = rail.box
        box.x, box.y = right - box.width / 2, top + (i + 0.5) * RAIL_PITCH
        for tap in rail.taps:
            if tap.column is not None:
                frame = scene.frames[tap.column]
                tap.x, tap.y = frame.left + frame.width / 2, box.y
        for tap in rail.taps:
            if tap.column is None:  # under the box that uses the weight, if there is room
                x = mean([x_of[node] for node, _ in tap.uses if node in x_of] or [right])
                others = [other.x for other in rail.taps if other is not tap]
                free = all(abs(x - other) > 60 for other in others)
                tap.x, tap.y = max(x, right + 12) if free else max(others) + 70, box.y
        rail.end = max((tap.x for tap in rail.taps), default=right + 12)


def _legend_width(scene: Scene) -> float:
    return 150 + sum(40 + text.width(label, SMALL) for label, _ in scene.scale.samples())


def _bounds(scene: Scene) -> Rectangle:
    boxes = [*scene.boxes, *(rail.box for rail in scene.rails)]
    parts = [around(box.x, box.y, box.width, box.height) for box in boxes if box.column is None]
    parts += [(f.left, f.top, f.left + f.width, f.top + f.height) for f in scene.frames]
    parts += [(c.x, c.y - 8, c.x + text.width(*c.line[:2]), c.y + 8) for c in scene.captions]
    points = [(rail.end + 50, rail.box.y) for rail in scene.rails]
    for wire in scene.wires:
        if wire.source.column is None or wire.source.column != wire.target.column:
            points += wire.curve[::3]
    if scene.legend:
        points.append((scene.legend[0] + _legend_width(scene), scene.legend[1] + 8))
    return enclosing(parts + [(x, y, x, y) for x, y in points])


def _shift(scene: Scene, dx: float, dy: float) -> None:
    placed: list[Box | Tap | Caption] = [*scene.boxes, *scene.captions]
    for rail in scene.rails:
        placed += [rail.box, *rail.taps]
        rail.end += dx
    for each in placed:
        each.x, each.y = each.x + dx, each.y + dy
    for frame in scene.frames:
        frame.left, frame.top = frame.left + dx, frame.top + dy
    for wire in scene.wires:
        wire.lane += dy
        wire.tip, *wire.curve = [(x + dx, y + dy) for x, y in (wire.tip, *wire.curve)]
    if scene.legend:
        scene.legend = scene.legend[0] + dx, scene.legend[1] + dy
