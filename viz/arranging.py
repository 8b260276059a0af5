"""Small layouts by Graphviz's `dot`: the inside of one cell, or a graph that has no steps."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import graphviz

from .backend import render
from .scene import Box, Point, Scene

GRID = 8  # in a picture with steps, centres and wires lie on a grid of this many points

Size = tuple[float, float]


def snap(length: float) -> float:
    return round(length / GRID) * GRID


@dataclass
class Block:
    """Boxes, by role, that have been placed relative to each other."""

    centres: dict[int, Point]
    sizes: Mapping[int, Size]

    def bounds(self) -> tuple[float, float, float, float]:
        """Left, top, right and bottom."""
        xs, ys = (
            [
                c[i] + side * self.sizes[r][i] / 2
                for r, c in self.centres.items()
                for side in (-1, 1)
            ]
            for i in (0, 1)
        )
        return min(xs), min(ys), max(xs), max(ys)

    def move(self, dx: float, dy: float) -> None:
        self.centres = {role: (x + snap(dx), y + snap(dy)) for role, (x, y) in self.centres.items()}

    def mirror(self, sx: int, sy: int) -> None:
        self.centres = {role: (x * sx, y * sy) for role, (x, y) in self.centres.items()}


def arrange(
    roles: Sequence[int],
    sizes: Mapping[int, Size],
    edges: Iterable[tuple[int, int]],
    direction: str,
    lanes: Sequence[Sequence[int]] = (),
    entries: Iterable[tuple[int, int]] = (),
) -> Block:
    """Lay boxes out in a direction, "LR" or "BT".

    Each lane is a path to be kept straight, and each entry a (lane, role) that its start feeds.
    """
    if len(roles) == 1:
        return Block({roles[0]: (0, 0)}, sizes)
    graph = _graph(direction, nodesep=18 if direction == "LR" else 26, ranksep=30, splines="false")
    lane_of = {role: str(i) for i, lane in enumerate(lanes) for role in lane}
    for role in roles:
        graph.node(str(role), group=lane_of.get(role), **_size(*sizes[role]))
    along = set()
    for i, lane in enumerate(lanes):
        path = [f"in{i}", *map(str, lane), f"out{i}"]
        for end, rank in ((path[0], "source"), (path[-1], "sink")):
            with graph.subgraph(graph_attr={"rank": rank}) as side:
                side.node(end, group=str(i), **_size(1, 1))
        for pair in zip(path, path[1:], strict=False):
            graph.edge(*pair, weight="100")
            along.add(pair)
    graph.edges((f"in{i}", str(role)) for i, role in entries if role != lanes[i][0])
    ends = {lane[-1] for lane in lanes}
    for a, b in edges:
        if a in roles and b in roles and (str(a), str(b)) not in along:
            # One state computed from another can stand right under it, which saves a column.
            graph.edge(str(a), str(b), minlen="0" if a in ends and b in ends else None)
    placed = {node["name"]: _point(node["pos"]) for node in _run(graph)["objects"] if "pos" in node}
    centres = {role: placed[str(role)] for role in roles}
    for lane in lanes:  # dot may leave a lane a hair off straight
        level = centres[lane[-1]][1]
        centres |= {r: (centres[r][0], level) for r in lane if abs(centres[r][1] - level) < GRID}
    return Block({role: (snap(x), snap(y)) for role, (x, y) in centres.items()}, sizes)


def arrange_freely(scene: Scene, direction: str) -> None:
    """With no steps to keep alike, `dot` places every box and draws every wire."""
    graph = _graph(direction, nodesep=24, ranksep=26 if direction == "BT" else 40)
    main = _main_inputs(scene) if direction == "BT" else {}
    for box in scene.boxes:
        shape = "circle" if box.round else "box"
        graph.node(box.id, shape=shape, **_size(box.width, box.height))
    for frame in scene.frames:
        with graph.subgraph(name=f"cluster{frame.id}", graph_attr={"margin": "22"}) as cluster:
            for box in frame.boxes:
                cluster.node(box.id)
    for wire in scene.wires:
        weight = "50" if main.get(wire.target) is wire.source else "1"
        graph.edge(wire.source.id, wire.target.id, id=wire.id, weight=weight)
    result = _run(graph)
    placed = {each["name"]: each for each in result["objects"]}
    for box in scene.boxes:
        box.x, box.y = _point(placed[box.id]["pos"])
    for frame in scene.frames:
        left, bottom, right, top = map(float, placed[f"cluster{frame.id}"]["bb"].split(","))
        frame.left, frame.top, frame.width, frame.height = left, -top, right - left, top - bottom
    splines = {edge["id"]: edge["pos"].split() for edge in result.get("edges", ())}
    for wire in scene.wires:
        tip, *curve = splines[wire.id]
        wire.tip, wire.curve = _point(tip.removeprefix("e,")), [_point(p) for p in curve]


def _main_inputs(scene: Scene) -> dict[Box, Box]:
    """For each box, the input that it stands straight above, so that a residual wire is the one
    to bend: the latest one, which is not one that other boxes already stand on.
    """
    order = {box: i for i, box in enumerate(scene.boxes)}
    main: dict[Box, Box] = {}
    for wire in sorted(scene.wires, key=lambda wire: -order[wire.source]):
        if wire.target not in main and wire.source not in main.values():
            main[wire.target] = wire.source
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
