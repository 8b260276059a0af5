"""Wires as on a circuit diagram: the cheapest way along a grid, round the boxes and each other."""

import heapq
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, pairwise, product
from typing import Any

from ..scene.elements import Box, Frame, Point
from .blocks import GRID

Cell = tuple[int, int]
State = tuple[Cell, Cell]  # a cell, and the way that a wire heads there
Goals = dict[State, tuple[float, Point]]  # the cost of ending there, and the very point
Ways = Sequence[Cell]  # headings, each as the move to the next cell
RIGHT, DOWN, LEFT, UP = (1, 0), (0, 1), (-1, 0), (0, -1)
ANY_WAY: Ways = (RIGHT, DOWN, LEFT, UP)
ARROW, CORNER = 9, 9  # points
STRIP = 128  # cells

# What a wire pays, in lengths of one grid cell.
BEND, CROSSING, OVERLAP = 7, 15, 30
ALONGSIDE, NEAR_BOX, ON_FRAME, OFF_CENTRE = 2.0, 1.2, 1.5, 0.8
SHARED = (-0.5, -0.1)  # upright and level: one signal's wires like to rise together
ON_THE_RIGHT = 0.01  # settles ties, so that wires go round boxes on the same side

# (Haste, cells to visit before giving up).
SEARCHES = ((1, 12_000), (1.6, 3_000), (4, 3_000), (OVERLAP + CROSSING, math.inf))
EXACT_VISITS, MOST_VISITS = 150_000, 600_000  # in one picture


class Router:
    def __init__(self) -> None:
        self._visits = 0
        self._blocked: set[Cell] = set()
        self._near: set[Cell] = set()
        self._outlines: set[tuple[int, int, bool]] = set()
        self._unmarked = defaultdict[int, list[tuple[Any, Iterator[Any]]]](list)
        self._tracks: dict[tuple[int, int, bool], Hashable] = {}  # (x, y, is level) → its signal

    def block(self, x: float, y: float, width: float, height: float) -> None:
        for cells, margin in ((self._blocked, 3), (self._near, 14)):
            columns, rows = _covered(x, width / 2 + margin), _covered(y, height / 2 + margin)
            self._later(x - width / 2, x + width / 2, cells, product(columns, rows))

    def keep_off(self, frame: Frame) -> None:
        """A wire along a frame's outline would seem to be neither inside nor outside."""
        left, right, bottom = frame.left, frame.left + frame.width, frame.top + frame.height
        columns = _covered((left + right) / 2, frame.width / 2)
        rows = _covered((frame.top + bottom) / 2, frame.height / 2)
        sides = product([*_covered(left, 6), *_covered(right, 6)], rows, [False])
        ends = product(columns, [*_covered(frame.top, 6), *_covered(bottom, 6)], [True])
        self._later(left, right, self._outlines, chain(sides, ends))

    def occupy(self, corners: Sequence[Point], signal: Hashable) -> None:
        """Note a wire. Others of the same signal may share its track, and the rest keep off."""
        xs = [x for x, _ in corners]
        tracks = ((track, signal) for a, b in pairwise(corners) for track in _tracks(a, b))
        self._later(min(xs), max(xs), self._tracks, tracks)

    def _later(self, left: float, right: float, store: Any, marks: Iterator[Any]) -> None:
        """Only a few steps of a long picture are ever searched, so mark the grid on demand.

        The first strip that a search enters uses the iterator up, so each mark is made once.
        """
        for strip in range(int(left / GRID - 4) // STRIP, int(right / GRID + 4) // STRIP + 1):
            self._unmarked[strip].append((store, marks))

    def between(
        self, source: Box, target: Box, signal: Hashable, leave: Ways, enter: Ways
    ) -> list[Point]:
        """The corners of a wire that leaves and enters heading in one of the given ways."""
        ports = _ports(target, [(-dx, -dy) for dx, dy in enter])
        goals = {(cell, (-dx, -dy)): (cost, end) for cell, (dx, dy), cost, end in ports}
        return self._search(source, leave, signal, goals)

    def to_level(self, box: Box, y: float, signal: Hashable) -> list[Point]:
        """The corners of a wire from a box to anywhere on a level line."""
        row, way = round(y / GRID), DOWN if y > box.y else UP
        columns = _covered(box.x, box.width / 2 + 400)
        goals = {((i, row), way): (0.0, (i * GRID * 1.0, y)) for i in columns}
        return self._search(box, ANY_WAY, signal, goals)

    def _price(self, cell: Cell, way: Cell, signal: Hashable) -> float:
        (x, y), (dx, dy), tracks = cell, way, self._tracks
        for store, marks in self._unmarked.pop(x // STRIP, ()):
            store.update(marks)
        level, near = dy == 0, cell in self._near
        price = 1 + (200 if cell in self._blocked else NEAR_BOX * near)
        if (x, y, level) in self._outlines:
            price += ON_FRAME
        if (owner := tracks.get((x, y, level))) is not None:
            price += SHARED[level] if owner == signal else OVERLAP
        elif (x + dy, y + dx, level) in tracks or (x - dy, y - dx, level) in tracks:
            price += ALONGSIDE
        if tracks.get((x, y, not level), signal) != signal:
            price += CROSSING * (1 + near)  # by a box, it would hide an arrowhead
        return price

    def _search(self, source: Box, leave: Ways, signal: Hashable, goals: Goals) -> list[Point]:
        """The best way if it is quick to find, or else a fair one from a hastier search."""
        if self._visits > MOST_VISITS:
            raise ValueError(
                'The wires of this view are too tangled to lay out. Use view="cells", or fewer '
                "steps, as in steps=range(2)."
            )
        searches = SEARCHES[self._visits > EXACT_VISITS :]
        found = (self._a_star(source, leave, signal, goals, *search) for search in searches)
        return next(filter(None, found))

    def _a_star(
        self, source: Box, leave: Ways, signal: Hashable, goals: Goals, haste: float, limit: float
    ) -> list[Point]:
        """Over (cell, heading). Boxes can be crossed, at a price, so a way always exists."""
        xs, ys = zip(*(cell for cell, _ in goals), strict=True)
        left, top, right, bottom, middle = min(xs), min(ys), max(xs), max(ys), source.x / GRID
        queue: list[tuple[float, float, Cell, Cell, State | None]] = []
        starts, came_from = {}, dict[State, State | None]()

        def push(cost: float, cell: Cell, way: Cell, before: State | None) -> None:
            x, y = cell
            cost += self._price(cell, way, signal) + ON_THE_RIGHT * (x > middle)
            dx, dy = max(left - x, x - right, 0), max(top - y, y - bottom, 0)
            guess = cost + haste * (dx + dy) + (BEND if dx and dy else 0)
            heapq.heappush(queue, (guess, cost, cell, way, before))

        for cell, way, cost, start in _ports(source, leave):
            starts[cell] = start
            push(cost, cell, way, None)
        limit += 2 * abs(middle - left)
        best, end = math.inf, None
        while queue[0][0] < best and len(came_from) < limit:
            _, cost, cell, way, before = heapq.heappop(queue)
            if (state := (cell, way)) in came_from:
                continue
            came_from[state] = before
            if state in goals and cost + goals[state][0] < best:
                best, end = cost + goals[state][0], state
            bend = 2 * BEND if cell in self._near else BEND  # leave room for an arrowhead
            for turn in (way, (way[1], way[0]), (-way[1], -way[0])):
                if ((step := (cell[0] + turn[0], cell[1] + turn[1])), turn) not in came_from:
                    push(cost + (bend if turn != way else 0), step, turn, state)
        self._visits += len(came_from)
        if end is None:
            return []
        first, bends = _trace_back(came_from, end)
        return [starts[first], *bends, goals[end][1]]


def _trace_back(came_from: dict[State, State | None], end: State) -> tuple[Cell, list[Point]]:
    """The cell where a way began, and the points where it bends."""
    bends: list[Point] = []
    while before := came_from[end]:
        if before[1] != end[1]:
            bends.append((before[0][0] * GRID, before[0][1] * GRID))
        end = before
    return end[0], bends[::-1]


def _covered(centre: float, half: float) -> range:
    return range(math.ceil((centre - half) / GRID), math.floor((centre + half) / GRID) + 1)


def _tracks(a: Point, b: Point) -> Iterator[tuple[int, int, bool]]:
    columns, rows = (_covered((p + q) / 2, abs(q - p) / 2) for p, q in zip(a, b, strict=True))
    return product(columns, rows, [a[1] == b[1]])


def _ports(box: Box, ways: Iterable[Cell]) -> Iterator[tuple[Cell, Cell, float, Point]]:
    """Where a wire can leave a box: the first free cell, the heading, a cost, the very point."""
    for dx, dy in ways:
        depth, breadth = (box.width, box.height) if dx else (box.height, box.width)
        out = math.floor((depth / 2 + 3) / GRID) + 1
        spread = 0 if box.round or box.kind == "gap" else max(int((breadth / 2 - 9) // GRID), 0)
        for side in range(-spread, spread + 1):
            sx, sy = (0, side) if dx else (side, 0)
            cell = round(box.x / GRID) + dx * out + sx, round(box.y / GRID) + dy * out + sy
            point = box.x + dx * depth / 2 + sx * GRID, box.y + dy * depth / 2 + sy * GRID
            yield cell, (dx, dy), OFF_CENTRE * abs(side) ** 0.5 * 2, point


def rounded(corners: Sequence[Point]) -> tuple[list[Point], Point]:
    """Béziers along the corners that stop an arrowhead short, and the arrowhead's tip."""
    shift = corners[0][0]
    *curve, tip = [(x + shift, y) for x, y in _rounded(*[(x - shift, y) for x, y in corners])]
    return curve, tip


@lru_cache(maxsize=512)
def _rounded(*corners: Point) -> list[Point]:
    points = [corners[0]]
    for corner, following in pairwise(corners[1:]):
        (x0, y0), (x1, y1), (x2, y2) = points[-1], corner, following
        if (x1 - x0) * (y2 - y1) != (y1 - y0) * (x2 - x1):
            points.append(corner)
    tip = corners[-1]
    points.append(_towards(tip, points[-1], min(ARROW, math.dist(tip, points[-1]) - 0.5)))
    curve = [points[0]]
    for before, corner, following in zip(points, points[1:], points[2:], strict=False):
        room = math.dist(corner, following) / (1 if following is points[-1] else 2)
        radius = min(CORNER, math.dist(before, corner) / 2, room)
        start, end = _towards(corner, before, radius), _towards(corner, following, radius)
        handles = [_towards(corner, side, radius * 0.45) for side in (before, following)]
        curve += [*_straight(curve[-1], start), *handles, end]
    return [*curve, *_straight(curve[-1], points[-1]), tip]


def _straight(a: Point, b: Point) -> list[Point]:
    length = math.dist(a, b)
    return [_towards(a, b, length / 3), _towards(a, b, 2 * length / 3), b] if length else []


def _towards(a: Point, b: Point, distance: float) -> Point:
    part = distance / (math.dist(a, b) or 1)
    return a[0] + (b[0] - a[0]) * part, a[1] + (b[1] - a[1]) * part
