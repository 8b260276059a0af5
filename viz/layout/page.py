"""Give everything in a scene its place: the graph, then the rails, the legend and the notes."""

import math
from collections import Counter, defaultdict
from itertools import pairwise
from statistics import mean

from .. import text
from ..scene.colours import all_norms
from ..scene.elements import Box, Caption, Line, Point, Scene, Tap, Wire
from ..scene.lines import SMALL, TITLE, legend, line_up
from .blocks import GRID, MODULE_MARGIN, Rectangle, around, arrange_freely, enclosing, snap
from .panels import Panels
from .router import Router
from .template import Shape
from .wires import Wiring

MARGIN = 14
RAIL_PITCH = 26


def lay_out(scene: Scene, room: float, give_up: bool = False) -> None:
    """Keep within `room` points if that can be done.

    With `give_up`, a scene that is too wide gets its width, but is left unfinished.
    """
    line_up([rail.box for rail in scene.rails])
    room -= 2 * MARGIN
    if any(frame.kind != "module" for frame in scene.frames):
        panels = _panels(scene, room)
        if give_up and (width := _width(scene)) > room:
            scene.width = width + 2 * MARGIN
            return
        panels.add_wires()
    else:
        _without_steps(scene, room)
    left, top, right, bottom = _add_prose(scene, _with_rails(scene), room)
    scene.width, scene.height = round(right - left + 2 * MARGIN), round(bottom - top + 2 * MARGIN)
    _shift(scene, round(MARGIN - left), round(MARGIN - top))
    _place_badges(scene)


def _width(scene: Scene) -> float:
    """Of all that is placed so far, with the rails."""
    left, _, right, _ = _with_rails(scene)
    return right - left


def _panels(scene: Scene, room: float) -> Panels:
    """The usual arrangement, unless another is needed to fit, or to make a landscape."""
    if scene.view.upright:
        return Panels(scene, Shape.UPRIGHT)
    panels = Panels(scene, Shape.STACKED)
    width, (_, top, _, bottom) = _width(scene), _bounds(scene)
    shapes = [Shape.STACKED, Shape.TIGHT] if width < 2 * room else [Shape.STACKED]
    is_one_way = len(scene.frames) == 1 and not any(wire.backwards for wire in scene.wires)
    is_chain = scene.view.numbers and len(scene.frames[0].boxes) <= 6  # as an RNN, which stands
    if scene.view.folds and is_one_way and width < 1.1 * (bottom - top) and not is_chain:
        shapes[:0] = [Shape.FLAT, Shape.FLAT | Shape.TIGHT]
    for shape in shapes:
        panels = panels if shape is panels.shape else Panels(scene, shape)
        if _width(scene) <= room:
            break
    return panels


def _without_steps(scene: Scene, room: float) -> None:
    """A row, or else upright: as modules and trees stand, and whatever is too long for a row."""
    has_modules = any(box.kind == "module" for box in scene.boxes)
    is_tree = not has_modules and _is_tree(scene)
    first, second = ("BT", "LR") if has_modules or is_tree else ("LR", "BT")
    arrange_freely(scene, first, is_tree)
    if (width := _width(scene)) > room and not has_modules:
        arrange_freely(scene, second, is_tree)
        if _width(scene) > width:
            arrange_freely(scene, first, is_tree)
    if has_modules:
        _square_wires(scene)


def _is_tree(scene: Scene) -> bool:
    """Whether each result is used once, and results merge."""
    merges = Counter(wire.target for wire in scene.wires if wire.source.formula)
    is_used_once = len({wire.source for wire in scene.wires}) == len(scene.wires)
    return is_used_once and any(count > 1 for count in merges.values())


def _add_prose(scene: Scene, picture: Rectangle, room: float) -> Rectangle:
    """The title above; the legend and the notes below. All wrap to the picture."""
    left, top, right, bottom = picture
    room = min(max(right - left, 500), max(room, 100))
    title = text.paragraph(scene.title, TITLE, room) if scene.title else []
    for i, words in enumerate(reversed(title)):
        line = Line(words, TITLE, "title")
        scene.captions.append(Caption(f"title{i}", line, left, top - 22 * (i + 1)))
    if any(norm is not None for norm in all_norms(scene)):
        scene.legend = left, bottom + 24
        entries = legend(scene.scale, room)
        ends = (left + x + 31 + text.width(label, SMALL) for label, _, x, _ in entries)
        right = max(right, *ends)
        bottom += 24 + entries[-1][3]
    lines = (line for note in scene.notes for line in text.paragraph(note, SMALL, min(room, 780)))
    for i, words in enumerate(lines):
        line = Line(words, SMALL, "note")
        scene.captions.append(Caption(f"note{i}", line, left, bottom + 22 + 14 * i))
    return enclosing([_bounds(scene), (left, top, right, bottom + 8 * bool(scene.legend))])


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


def _with_rails(scene: Scene) -> Rectangle:
    """Place the rails under the graph, and return the bounds of both."""
    parts = [_bounds(scene)]
    if scene.rails:
        left, _, _, bottom = parts[0]
        # A dot stands under the middle of its step, or as far right as a folded one's end.
        steps = [frame for frame in scene.frames if frame.kind != "module"]
        dots = [f.left + (f.width if scene.view.folds else f.width / 2 - 24) for f in steps]
        _place_rails(scene, min([left + scene.rails[0].box.width, *dots]), bottom + 16)
    for rail in scene.rails:
        left, top, _, bottom = around(rail.box.x, rail.box.y, rail.box.width, rail.box.height)
        parts.append((left, top, rail.end + 56 * scene.view.numbers + 6, bottom))
    return enclosing(parts)


def _place_rails(scene: Scene, right: float, top: float) -> None:
    x_of = {tensor: box.x for box in scene.boxes if box.column is None for tensor in box.members}
    for i, rail in enumerate(scene.rails):
        box = rail.box
        box.x, box.y = right - box.width / 2, top + (i + 0.5) * RAIL_PITCH
        for tap in rail.taps:
            if tap.column is not None:
                frame = scene.frames[tap.column]
                tap.x, tap.y = max(frame.left + frame.width / 2, right + 24), box.y
        for tap in rail.taps:
            if tap.column is None:  # under the box that uses the weight, if there is room
                x = mean([x_of[node] for node, _ in tap.uses if node in x_of] or [right])
                others = [other.x for other in rail.taps if other is not tap]
                free = all(abs(x - other) > 60 for other in others)
                tap.x, tap.y = max(x, right + 12) if free else max(others) + 70, box.y
        rail.end = max((tap.x for tap in rail.taps), default=right + 12)


def _bounds(scene: Scene) -> Rectangle:
    parts = [around(b.x, b.y, b.width, b.height) for b in scene.boxes if b.column is None]
    parts += [(f.left, f.top, f.left + f.width, f.top + f.height) for f in scene.frames]
    for c in scene.captions:
        parts.append((c.x, c.y - 8, c.x + text.width(c.line.text, c.line.size), c.y + 8))
    # The handles too: a curve bulges towards them, and Graphviz shifts a picture to fit them in.
    points = {point for wire in scene.wires for point in wire.curve}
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
