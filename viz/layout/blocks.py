"""Small layouts by Graphviz's `dot`: the inside of one cell, or a graph that has no steps."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import graphviz

from ..render.backend import render
from ..scene.elements import Point, Scene

GRID = 8  # in a picture with steps, centres and wires lie on a grid of this many points
COLUMN_GAP = 38  # between the columns of a cell
MODULE_MARGIN = 36  # between a block's boxes and its frame, where residual wires run

Size = tuple[float, float]
Rectangle = tuple[float, float, float, float]  # left, top, right, bottom


def snap(length: float) -> float:
    return round(length / GRID) * GRID


def around(x: float, y: float, width: float, height: float) -> Rectangle:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def enclosing(rectangles: Sequence[Rectangle]) -> Rectangle:
    lefts, tops, rights, bottoms = zip(*rectangles or [(0, 0, 0, 0)], strict=True)
    return min(lefts), min(tops), max(rights), max(bottoms)


@dataclass
class BoxBlock:
    """Boxes, by role, that have been placed relative to each other."""

    centres: dict[int, Point]
    sizes: Mapping[int, Size]

    def bounds(self) -> Rectangle:
        return enclosing([around(*at, *self.sizes[role]) for role, at in self.centres.items()])

    def move(self, dx: float, dy: float) -> None:
        self.centres = {role: (x + snap(dx), y + snap(dy)) for role, (x, y) in self.centres.items()}

    def close_up(self) -> None:
        """Take out the columns that no box stands in."""
        edge, shift = self.bounds()[0], 0.0
        for role in sorted(self.centres, key=lambda r: self.centres[r][0] - self.sizes[r][0] / 2):
            (x, y), half = self.centres[role], self.sizes[role][0] / 2
            shift += snap(max(x - half - edge - COLUMN_GAP, 0))
            edge = max(edge, x + half)
            self.centres[role] = x - shift, y

    def squeeze(self, edges: Sequence[tuple[int, int]]) -> None:
        """Slide each column left, until it meets a box in its own rows or is over its inputs."""
        columns, done = defaultdict[float, list[int]](list), BoxBlock({}, self.sizes)
        for role, (x, _) in self.centres.items():
            columns[x].append(role)
        for _, roles in sorted(columns.items()):
            stops = [self.sizes[role][0] / 2 for role in roles]
            stops += [done.centres[a][0] for a, b in edges if b in roles and a in done.centres]
            for role in roles:
                y, (width, height) = self.centres[role][1], self.sizes[role]
                rows = y - height / 2 - 2 * GRID, y + height / 2 + 2 * GRID
                for other in done.in_the_way([-math.inf, math.inf], rows):
                    stops.append(done.centres[other][0] + (self.sizes[other][0] + width) / 2 + 34)
            done.centres |= {role: (snap(max(stops)), self.centres[role][1]) for role in roles}
        self.centres = done.centres

    def in_the_way(self, xs: Sequence[float], ys: Sequence[float]) -> set[int]:
        """The roles whose boxes reach into the rectangle round these coordinates."""
        boxes = {role: around(*at, *self.sizes[role]) for role, at in self.centres.items()}
        return {
            role
            for role, (left, top, right, bottom) in boxes.items()
            if left < max(xs) and min(xs) < right and top < max(ys) and min(ys) < bottom
        }

    def mirror(self, sx: int, sy: int) -> None:
        self.centres = {role: (x * sx, y * sy) for role, (x, y) in self.centres.items()}


def arrange(
    roles: Sequence[int],
    sizes: Mapping[int, Size],
    edges: Iterable[tuple[int, int]],
    direction: str,
    lanes: Sequence[Sequence[int]] = (),
    entries: Iterable[tuple[int, int]] = (),
) -> BoxBlock:
    """Lay boxes out in a direction, "LR" or "BT".

    Each lane is a path to be kept straight, and each entry a (lane, role) that its start feeds.
    """
    if len(roles) == 1:
        return BoxBlock({roles[0]: (0, 0)}, sizes)
    nodesep, ranksep = (22, COLUMN_GAP) if lanes else (28, 32)
    graph = _graph(direction, nodesep, ranksep, splines="false")
    inside = set(roles)
    edges = [(a, b) for a, b in edges if a in inside and b in inside]
    lane_of = {role: str(i) for i, lane in enumerate(lanes) for role in lane}
    for role in roles:  # a circle needs room for wires from above and below
        width, height = sizes[role][0], max(sizes[role][1], 52 if lanes else 0)
        graph.node(str(role), group=lane_of.get(role), **_size(width, height))
    ends = {lane[-1] for lane in lanes}
    wide = [role for role in roles if role not in ends and sizes[role][0] > sizes[role][1]]
    _add_columns(graph, wide, edges, has_lanes=bool(lanes))
    _add_lanes(graph, lanes)
    graph.edges((f"in{i}", str(role)) for i, role in entries if role != lanes[i][0])
    main = {} if lanes else _main_inputs(roles, edges)
    for a, b in edges:
        if not any((a, b) in pairwise(lane) for lane in lanes):
            # One state computed from another can stand right under it, which saves a column.
            minlen = "0" if a in ends and b in ends else None
            graph.edge(str(a), str(b), minlen=minlen, weight="50" if main.get(b) == a else "1")
    placed = {node["name"]: _point(node["pos"]) for node in _run(graph)["objects"] if "pos" in node}
    centres = {role: placed[str(role)] for role in roles}
    for lane in lanes:  # dot may leave a lane a hair off straight
        level = centres[lane[-1]][1]
        centres |= {r: (centres[r][0], level) for r in lane if abs(centres[r][1] - level) < GRID}
    return BoxBlock({role: (snap(x), snap(y)) for role, (x, y) in centres.items()}, sizes)


def _add_columns(
    graph: graphviz.Digraph, roles: list[int], edges: list[tuple[int, int]], has_lanes: bool
) -> None:
    """Gates that read the same things form a column."""
    siblings = defaultdict[frozenset[int], list[int]](list)
    for role in roles:
        siblings[frozenset(a for a, b in edges if b == role)].append(role)
    for sources, alike in siblings.items():
        if (sources or has_lanes) and len(alike) > 1:
            with graph.subgraph(graph_attr={"rank": "same"}) as column:
                for role in alike:
                    column.node(str(role))


def _add_lanes(graph: graphviz.Digraph, lanes: Sequence[Sequence[int]]) -> None:
    """Stretch each lane from one side to the other."""
    for i, lane in enumerate(lanes):
        path = [f"in{i}", *map(str, lane), f"out{i}"]
        for end, rank in ((path[0], "source"), (path[-1], "sink")):
            with graph.subgraph(graph_attr={"rank": rank}) as side:
                side.node(end, group=str(i), **_size(1, 1))
        for pair in pairwise(path):
            graph.edge(*pair, weight="100")


def arrange_freely(scene: Scene, direction: str, is_tree: bool) -> None:
    """With no steps to keep alike, `dot` places every box and draws every wire."""
    graph = _graph(direction, nodesep=24, ranksep=48 if direction == "BT" else 40)
    for box in scene.boxes:
        graph.node(box.id, shape="circle" if box.round else "box", **_size(box.width, box.height))
    for frame in scene.frames:
        with graph.subgraph(name=f"cluster{frame.id}") as cluster:
            cluster.graph_attr["margin"] = str(MODULE_MARGIN)
            for box in frame.boxes:
                cluster.node(box.id)
    order = {box: i for i, box in enumerate(scene.boxes)}
    edges = [(order[wire.source], order[wire.target]) for wire in scene.wires]
    weights = {i for box, i in order.items() if box.kind == "weight" or box.name == "target"}
    main = _main_inputs(range(len(order)), [edge for edge in edges if edge[0] not in weights])
    main = {} if is_tree else main  # a parent stands midway between its children
    uses, flanks = Counter(a for a, _ in edges), Counter[int]()
    layered = direction == "LR" and len(main) == sum(a not in weights for a, _ in edges)
    for wire, (a, b) in zip(scene.wires, edges, strict=True):
        ends = wire.source.id, wire.target.id
        if a in weights and uses[a] == 1 and flanks[b] < 2 and layered:
            flanks[b] += 1  # a layer's weights stand over it and under it
            with graph.subgraph(graph_attr={"rank": "same"}) as column:
                if flanks[b] == 1:
                    column.edge(*ends, id=wire.id, minlen="2")
                else:
                    column.edge(*ends[::-1], id=wire.id, minlen="2", dir="back")
        else:
            graph.edge(*ends, id=wire.id, weight="50" if main.get(b) == a else "1")
    _take_positions(scene, _run(graph))


def _take_positions(scene: Scene, result: Any) -> None:
    placed = {each["name"]: each for each in result["objects"]}
    for box in scene.boxes:
        box.x, box.y = _point(placed[box.id]["pos"])
    for frame in scene.frames:
        left, bottom, right, top = map(float, placed[f"cluster{frame.id}"]["bb"].split(","))
        frame.left, frame.top, frame.width, frame.height = left, -top, right - left, top - bottom
    splines = {edge["id"]: edge["pos"].split() for edge in result.get("edges", ())}
    for wire in scene.wires:
        tip, *curve = splines[wire.id]
        wire.tip, wire.curve = _point(tip[2:]), [_point(p) for p in curve]
        if tip.startswith("s,"):  # the arrowhead is at the start
            wire.curve.reverse()


def _main_inputs(nodes: Sequence[int], edges: Sequence[tuple[int, int]]) -> dict[int, int]:
    """For each node, the input that it stands in line with: the one made just before it, if no
    other node took that. A residual wire is then the one that bends.
    """
    order = {node: i for i, node in enumerate(nodes)}
    main, computed = dict[int, int](), {b for _, b in edges}
    sources = Counter(a for a, _ in edges)
    targets = Counter(b for a, b in edges if a in computed)
    for a, b in sorted(edges, key=lambda e: (e[0] not in computed, order[e[1]] - order[e[0]])):
        forks = max(sources[a], targets[b]) > 2  # three alike, as Q, K and V are, stay centred
        if b not in main and a not in main.values() and not forks:
            main[b] = a
    return main


def _graph(direction: str, nodesep: float, ranksep: float, **more: str) -> graphviz.Digraph:
    spacing = {"nodesep": f"{nodesep / 72:.3f}", "ranksep": f"{ranksep / 72:.3f}"}
    return graphviz.Digraph(
        graph_attr={"rankdir": direction, "nslimit": "20", **spacing, **more},
        node_attr={"shape": "box", "fixedsize": "true", "label": ""},
    )


def _size(width: float, height: float) -> dict[str, str]:
    return {"width": f"{width / 72:.3f}", "height": f"{height / 72:.3f}"}


def _run(graph: graphviz.Digraph) -> Any:
    return json.loads(render(graph.source, "json0", layout="dot"))


def _point(text: str) -> Point:
    x, y = text.split(",")
    return float(x), -float(y)
