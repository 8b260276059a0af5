"""A laid-out scene as DOT. Every position is given, so `neato -n2` draws it as it stands."""

import html
import math
import re
from collections.abc import Sequence
from typing import Any

import graphviz

from . import style, text
from .labels import GAP, LEADING, SMALL, height
from .scene import Box, Frame, Line, Point, Rail, Scene, Wire
from .tiling import FRAME_TITLE


def to_dot(scene: Scene, labels: bool = True) -> str:
    """Without `labels` the boxes are left empty, for a caller that sets their text itself."""
    return _Writer(scene, labels).graph.source  # type: ignore[no-any-return]


def ink(box: Box, line: Line) -> str:
    if box.alarm:
        return "#ffffff"
    if line.part == "note":
        return style.ALARM
    return style.INK if line.part in ("title", "formula") else style.MUTED


class _Writer:
    def __init__(self, scene: Scene, labels: bool) -> None:
        self.scene, self.labels = scene, labels
        font = {"fontname": style.FONT, "fontcolor": style.MUTED, "fontsize": str(SMALL)}
        self.graph = graphviz.Digraph(
            graph_attr={
                **font,
                "bb": f"0,0,{scene.width},{scene.height}",
                "bgcolor": "white",
                "layout": "nop2",
                "notranslate": "true",
                "outputorder": "edgesfirst",
                "pad": "0",
            },
            node_attr={**font, "shape": "box", "fixedsize": "true", "margin": "0", "label": ""},
            edge_attr=font,
        )
        for frame in scene.frames:
            self._frame(frame)
        self._point("top left", (0, 0))
        self._point("bottom right", (scene.width, scene.height))
        # Graphviz draws wires in the order of their boxes. Where they overlap, strong must win.
        strength = dict.fromkeys(scene.boxes, 0.0)
        for wire in scene.wires:
            for box in (wire.source, wire.target):
                strength[box] = max(strength.get(box, 0), scene.scale.width(wire.norm))
        for box in sorted(scene.boxes, key=strength.__getitem__):
            self._box(box)
        for wire in scene.wires:
            self._wire(wire)
        for rail in scene.rails:
            self._rail(rail)
        for caption in scene.captions:
            self._text(caption.id, caption.line, (caption.x, caption.y), "caption")
        if scene.legend:
            self._legend(*scene.legend)

    def _at(self, point: Point) -> str:
        return f"{round(point[0], 1):g},{round(self.scene.height - point[1], 1):g}"

    def _node(self, name: str, kind: str, at: Point, size: Point, /, **look: Any) -> None:
        inches = {"width": f"{size[0] / 72:.3f}", "height": f"{size[1] / 72:.3f}"}
        self.graph.node(name, **{"id": name, "class": kind, "pos": self._at(at), **inches, **look})

    def _point(self, name: str, at: Point) -> None:
        self._node(name, "", at, (0, 0), shape="point", style="invis")

    def _text(self, name: str, line: Line, at: Point, kind: str) -> None:
        width = text.width(line.text, line.size)
        label = graphviz.nohtml(graphviz.escape(line.text).replace("&", "&amp;") + r"\l")
        colour = style.INK if line.part == "title" else style.MUTED
        look = {"shape": "none", "label": label, "fontsize": str(line.size), "fontcolor": colour}
        self._node(name, kind, (at[0] + width / 2, at[1]), (width, line.size * LEADING), **look)

    def _frame(self, frame: Frame) -> None:
        corners = (frame.left, frame.top + frame.height), (frame.left + frame.width, frame.top)
        look = {
            "id": frame.id,
            "class": f"frame {frame.kind}",
            "bb": ",".join(map(self._at, corners)),
            "style": "rounded,dashed" if frame.kind == "gap" else "rounded,filled",
            "fillcolor": style.FRAME_FILL,
            "color": style.FRAME_OUTLINE,
        }
        size, lines = FRAME_TITLE, [frame.title]
        if frame.kind == "module":  # narrow, to stay clear of the wire that leaves at the top
            size, lines = SMALL, re.sub(r"\.(?=\D[^.]*(\.\d+)?$)", "\n", frame.title).split("\n")
        width = max(text.width(line, size) for line in lines)
        at = frame.left + 10 + width / 2, frame.top + 6 + size * 0.6 * len(lines)
        label = "".join(_markup(line) + '<br align="left"/>' for line in lines)
        look |= {"label": f"<{label}>", "lp": self._at(at), "fontsize": str(size)}
        self.graph.subgraph(graphviz.Digraph(f"cluster_{frame.id}", graph_attr=look))

    def _box(self, box: Box, flat: bool = False) -> None:
        look = {
            "style": "rounded,filled",
            "fillcolor": style.ALARM
            if box.alarm
            else box.fill or style.FILLS.get(box.kind, "white"),
            "color": style.ALARM if box.marked else style.OUTLINE,
            "penwidth": "4" if box.marked else "1",
        }
        if box.round or box.kind == "gap":
            look |= {"shape": "circle" if box.round else "none", "style": "filled" * box.round}
        if self.labels and box.lines:
            look["label"] = _table(box, flat)
        self._node(box.id, f"box {box.kind}", (box.x, box.y), (box.width, box.height), **look)

    def _stroke(self, norm: float | None) -> dict[str, str]:
        scale = self.scene.scale
        return {"color": scale.colour(norm), "penwidth": f"{scale.width(norm):g}"}

    def _wire(self, wire: Wire) -> None:
        look = self._stroke(wire.norm) | {"id": wire.id, "class": "wire"}
        if wire.cut or wire.held or not math.isfinite(wire.norm or 0):
            look["style"] = "dashed"
        look["arrowsize"] = f"{0.9 / (1 + 0.13 * float(look['penwidth'])):.2f}"
        look["pos"] = " ".join(["e," + self._at(wire.tip), *map(self._at, wire.curve)])
        self.graph.edge(wire.source.id, wire.target.id, **look)
        if wire.badge:
            sign = {"label": "✂", "fontsize": "17", "fontcolor": style.INK, "color": "white"}
            sign |= {"shape": "circle", "style": "filled", "fillcolor": "white"}
            if not wire.cut:
                sign = {"style": "filled", "fillcolor": style.INK, "color": "white"}
            size = 20 if wire.cut else 11
            self._node(f"{wire.id}_badge", "badge", wire.badge, (size, size), **sign, id=wire.id)

    def _line(self, name: str, kind: str, ends: Sequence[Point], **look: str) -> None:
        (x0, y), (x1, _) = ends
        self._point(f"{name} start", ends[0])
        self._point(f"{name} end", ends[1])
        pos = " ".join(self._at((x0 + (x1 - x0) * i / 3, y)) for i in range(4))
        look |= {"id": name, "class": kind, "pos": pos, "dir": "none"}
        self.graph.edge(f"{name} start", f"{name} end", **look)

    def _rail(self, rail: Rail) -> None:
        box = rail.box
        self._box(box, flat=True)
        ends = (box.x + box.width / 2, box.y), (rail.end, box.y)
        self._line(rail.id, "rail", ends, color=style.NO_GRADIENT)
        for tap in rail.taps:
            size = 4 + 2.4 * self.scene.scale.width(tap.norm)
            colour = self.scene.scale.colour(tap.norm)
            look = {"shape": "circle", "style": "filled", "color": colour}
            look["fillcolor"] = colour if tap.norm else "white"
            if tap.label:
                at = tap.x + 9 + text.width(tap.label, SMALL) / 2, tap.y - 7
                look |= {"xlabel": tap.label, "xlp": self._at(at)}
            self._node(tap.id, "tap", (tap.x, tap.y), (size, size), **look)

    def _legend(self, x: float, y: float) -> None:
        title = Line("gradient ‖∇‖, log scale", SMALL, "note")
        self._text("legend", title, (x, y), "legend")
        x += text.width(title.text, SMALL) + 12
        for i, (shown, norm) in enumerate(self.scene.scale.samples()):
            label = Line(shown, SMALL, "note")
            self._line(f"legend{i}", "legend", [(x, y), (x + 24, y)], **self._stroke(norm))
            self._text(f"legend{i}_label", label, (x + 29, y), "legend")
            x += 40 + text.width(label.text, SMALL)


def _markup(label: str) -> str:
    """A label for Graphviz's HTML, which reads escapes such as \\N even there."""
    return html.escape(label, quote=False).replace("\\", "\\\\").replace("]", "&#93;")


def _table(box: Box, flat: bool) -> str:
    cells = []
    for line in box.lines:
        small = f"{line.size * 0.9:g}"
        parts = [
            f'<font point-size="{small}"><sub>{_markup(run)}</sub></font>' if low else _markup(run)
            for run, low in text.runs(line.text + GAP * flat) or [(" ", False)]
        ]
        font = f'<font point-size="{line.size:g}" color="{ink(box, line)}">{"".join(parts)}</font>'
        size = "" if flat else f' height="{height(line):.0f}" valign="top"'
        cells.append(f"<td{size}>{font}</td>")
    rows = "".join(cells) if flat else "</tr><tr>".join(cells)
    return f'<<table border="0" cellspacing="0" cellpadding="0"><tr>{rows}</tr></table>>'
