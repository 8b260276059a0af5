"""A laid-out scene as DOT. Every position is given, so `neato -n2` draws it as it stands."""

import html
import math
import re
from functools import lru_cache
from itertools import zip_longest

from .. import text
from ..scene import style
from ..scene.elements import Box, Frame, Line, Point, Rail, Scene, Wire
from ..scene.lines import FRAME_TITLE, LEADING, SMALL, legend, line_height


def to_dot(scene: Scene, labels: bool = True) -> str:
    """Without `labels` boxes and taps are left bare, for a caller that sets their text itself."""
    return "digraph {\n" + "".join(f"  {line}\n" for line in _Writer(scene, labels).lines) + "}\n"


def ink(box: Box, line: Line) -> str:
    if box.alarm:
        return "#ffffff"
    if line.part == "note":
        return style.MARK
    return style.INK if line.part in ("title", "formula") else style.MUTED


class _Writer:
    """A user's text only ever goes into HTML labels, through `_markup`."""

    def __init__(self, scene: Scene, labels: bool) -> None:
        self.scene, self.labels = scene, labels
        font = f'fontname="{style.FONT}" fontcolor="{style.MUTED}" fontsize={SMALL:g}'
        self.lines = [
            f'graph [{font} bb="0,0,{scene.width},{scene.height}" bgcolor=white layout=nop2',
            "  notranslate=true outputorder=edgesfirst pad=0 margin=0]",
            f'node [{font} shape=box fixedsize=true margin=0 label=""]',
        ]
        for frame in scene.frames:
            self._frame(frame)
        self._point("top_left", (0, 0))
        self._point("bottom_right", (scene.width, scene.height))
        # Graphviz draws wires in the order of their boxes. Where they overlap, strong must win.
        strength = dict.fromkeys(scene.boxes, 0.0)
        for wire in scene.wires:
            for box in (wire.source, wire.target):
                strength[box] = max(strength.get(box, 0), wire.norm or 0)
        for box in sorted(scene.boxes, key=strength.__getitem__):
            self._box(box)
        for wire in scene.wires:
            self._wire(wire)
        for rail in scene.rails:
            self._rail(rail)
        for caption in scene.captions:
            self._text(caption.id, "caption", caption.line, (caption.x, caption.y))
        if scene.legend:
            self._legend(*scene.legend)

    def _at(self, *points: Point) -> str:
        height = self.scene.height
        return " ".join([f"{x:.1f},{height - y:.1f}" for x, y in points]).replace(".0", "")

    def _node(self, id: str, kind: str, at: Point, size: Point, look: str, name: str = "") -> None:
        self.lines.append(
            f'{name or id} [id={id} class="{kind}" pos="{self._at(at)}" '
            f"width={size[0] / 72:.3f} height={size[1] / 72:.3f} {look}]"
        )

    def _point(self, name: str, at: Point) -> None:
        self.lines.append(f'{name} [pos="{self._at(at)}" shape=point width=0 style=invis]')

    def _text(self, id: str, kind: str, line: Line, at: Point) -> None:
        width = text.width(line.text, line.size)
        colour = style.INK if line.part == "title" else style.MUTED
        cell = f'<td align="left" width="{width:.0f}">{_markup(line.text or " ")}</td>'
        look = f'shape=none fontsize={line.size:g} fontcolor="{colour}" label={_table([cell])}'
        self._node(id, kind, (at[0] + width / 2, at[1]), (width, line.size * LEADING), look)

    def _frame(self, frame: Frame) -> None:
        size, lines = FRAME_TITLE, [frame.title]
        if frame.kind == "module":  # narrow, to stay clear of the wire that leaves at the top
            size, lines = SMALL, re.split(r"\.(?=\D[^.]*(?:\.\d+)?$)", frame.title)
        width = max(text.width(line, size) for line in lines)
        at = frame.left + 10 + width / 2, frame.top + 6 + size * 0.6 * len(lines)
        label = "".join(_markup(line) + '<br align="left"/>' for line in lines)
        corners = (frame.left, frame.top + frame.height), (frame.left + frame.width, frame.top)
        self.lines.append(
            f'subgraph cluster_{frame.id} {{ graph [id={frame.id} class="frame {frame.kind}" '
            f'bb="{self._at(*corners).replace(" ", ",")}" label=<{label}> lp="{self._at(at)}" '
            f'fontsize={size:g} style="rounded,{"dashed" if frame.kind == "gap" else "filled"}" '
            f'fillcolor="{style.FRAME_FILL}" color="{style.FRAME_OUTLINE}"] }}'
        )

    def _box(self, box: Box) -> None:
        fill = style.ALARM if box.alarm else box.fill or style.FILLS.get(box.kind, "white")
        look = "shape=circle style=filled" if box.round else 'style="rounded,filled"'
        look += f' fillcolor="{fill}" color="{style.MARK if box.marked else style.OUTLINE}"'
        look = "shape=none" if box.kind == "gap" else look + " penwidth=4" * box.marked
        if self.labels and box.lines:
            lines = zip_longest(box.lines, box.tabs)
            cells = [_cell(line, ink(box, line), tab) if line else _pad(tab) for line, tab in lines]
            look += " label=" + _table([_pad(8) + "".join(cells)] if box.tabs else cells)
        self._node(box.id, f"box {box.kind}", (box.x, box.y), (box.width, box.height), look)

    def _stroke(self, norm: float | None) -> str:
        scale = self.scene.scale
        return f'color="{scale.colour(norm)}" penwidth={scale.width(norm):g}'

    def _wire(self, wire: Wire) -> None:
        dashed = wire.cut or wire.held or not math.isfinite(wire.norm or 0)
        arrow = 0.9 / (1 + 0.13 * self.scene.scale.width(wire.norm))
        self.lines.append(
            f"{wire.source.id} -> {wire.target.id} [id={wire.id} class=wire "
            f"{self._stroke(wire.norm)}{' style=dashed' * dashed} arrowsize={arrow:.2f} "
            f'pos="e,{self._at(wire.tip, *wire.curve)}"]'
        )
        if wire.badge:
            size, look = 11, f'fillcolor="{style.INK}"'
            if wire.cut:
                size = 20
                look = f'shape=circle fillcolor=white fontsize=17 fontcolor="{style.INK}" label="✂"'
            look += " style=filled color=white"
            self._node(wire.id, "badge", wire.badge, (size, size), look, f"{wire.id}_badge")

    def _level(self, id: str, kind: str, start: Point, end: float, look: str) -> None:
        x, y = start
        self._point(f"{id}_start", start)
        self._point(f"{id}_end", (end, y))
        curve = self._at(*((x + (end - x) * i / 3, y) for i in range(4)))
        self.lines.append(
            f'{id}_start -> {id}_end [id={id} class={kind} dir=none {look} pos="{curve}"]'
        )

    def _rail(self, rail: Rail) -> None:
        box, scale = rail.box, self.scene.scale
        self._box(box)
        start = box.x + box.width / 2, box.y
        self._level(rail.id, "rail", start, rail.end, f'color="{style.NO_GRADIENT}"')
        for tap in rail.taps:
            size, colour = 4 + 2.4 * scale.width(tap.norm), scale.colour(tap.norm)
            size, shape = (size + 3, "diamond") if tap.column is None else (size, "circle")
            look = f'shape={shape} style=filled color="{colour}" '
            look += f'fillcolor="{colour if tap.norm else "white"}"'
            self._node(tap.id, "tap", (tap.x, tap.y), (size, size), look)
            if tap.label and self.labels:
                self._text(f"{tap.id}_label", "tap", Line(tap.label, SMALL, "note"), tap.label_at)

    def _legend(self, left: float, top: float) -> None:
        entries = legend(self.scene.scale, self.scene.width - 2 * left)
        for i, (label, norm, dx, dy) in enumerate(entries):
            x, y = left + dx, top + dy
            if norm is not None:
                self._level(f"legend{i}", "legend", (x, y), x + 24, self._stroke(norm))
                x += 29
            self._text(f"legend{i}_label", "legend", Line(label, SMALL, "note"), (x, y))


def _markup(label: str) -> str:
    """Text for Graphviz's HTML, which reads escapes such as \\N even there."""
    escaped = html.escape(label, quote=False).replace("\\", "\\\\")
    return "&#93;" if escaped == "]" else escaped  # its parser trips on a lone bracket


@lru_cache(maxsize=1024)
def _cell(line: Line, colour: str, tab: float | None) -> str:
    small = f'<font point-size="{line.size * 0.9:g}">'
    runs = [
        f"{small}<sub>{_markup(run)}</sub></font>" if low else _markup(run)
        for run, low in text.runs(line.text) or [(" ", False)]
    ]
    size = f' height="{line_height(line):.0f}" valign="top"'
    if tab:
        size = f' width="{tab:.0f}" align="left"'
    font = f'<font point-size="{line.size:g}" color="{colour}">'
    return f"<td{size}>{font}{''.join(runs)}</font></td>"


def _pad(width: float) -> str:
    return f'<td width="{width:.0f}"></td>'


def _table(rows: list[str]) -> str:
    body = "</tr><tr>".join(rows)
    return f'<<table border="0" cellspacing="0" cellpadding="0"><tr>{body}</tr></table>>'
