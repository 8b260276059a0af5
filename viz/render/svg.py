"""Graphviz's SVG, made fit for web pages.

It loses its ids, so that any number of pictures can share a page. Graphviz would place each run
of a label for the fonts of this machine, so the boxes' text is set here, for the reader's.
"""

import html
import re

from .. import text
from ..scene import style
from ..scene.elements import Box, Line, Scene, Tap
from ..scene.lines import GAP, LEADING, SMALL, line_height
from .backend import render
from .dot import ink, to_dot


def to_svg(scene: Scene, zoom: float = 1) -> str:
    svg = render(to_dot(scene, labels=False), "svg").decode()
    body = svg[svg.index("<g ") :]
    body = re.sub(r"<!--.*?-->\n|<title>.*?</title>\n", "", body, flags=re.S)
    body = body.replace(f' font-family="{style.FONT}"', "").replace(' xml:space="preserve"', "")
    texts = {box.id: _label(box, scene.height) for box in scene.boxes}
    for rail in scene.rails:
        texts[rail.box.id] = _label(rail.box, scene.height)
        texts |= {tap.id: _tap_label(tap, scene.height) for tap in rail.taps}
    groups = r'<g id="((?:box|weight|tap)\w+)".*?(?=</g>)'
    body = re.sub(groups, lambda group: group[0] + texts[group[1]], body, flags=re.S)
    ids = r'<g id="([^"]*)" class="(?:node |edge |cluster )?'
    body = re.sub(ids, r'<g data-id="\1" class="', body)
    name = html.escape(scene.title or f"Computation graph, {scene.view.name} view")
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" aria-label="{name}" '
        f'width="{scene.width * zoom:g}pt" height="{scene.height * zoom:g}pt" '
        f'viewBox="0 0 {scene.width} {scene.height}" font-family="{style.FONT}">\n{body}'
    )


def _label(box: Box, height: float) -> str:
    """A tooltip in plain text, then the lines. Graphviz counts y from the bottom of the picture."""
    tip = text.plain(" = ".join(filter(None, (box.name, box.formula))))
    parts = [f"<title>{html.escape(tip)}</title>"] if tip else []
    flat, x, y = bool(box.tabs), box.x - box.width / 2 + 8, box.y - height
    if not flat:
        x, y = box.x, y - sum(map(line_height, box.lines)) / 2
    for i, line in enumerate(box.lines):
        baseline = y + line.size * (0.35 if flat else 0.35 + LEADING / 2)
        parts.append(
            f'<text class="{line.part}" x="{x:.1f}" y="{baseline:.1f}" font-size="{line.size:g}" '
            f'text-anchor="{"start" if flat else "middle"}" fill="{ink(box, line)}" '
            f'xml:space="preserve">{_spans(line)}</text>'
        )
        if flat:
            x += box.tabs[i]
        else:
            y += line_height(line)
    return "\n".join(parts) + "\n"


def _tap_label(tap: Tap, height: float) -> str:
    x, y = tap.label_at
    place = f'x="{x:.1f}" y="{y - height + 0.35 * SMALL:.1f}"'
    return f'<text {place} font-size="{SMALL:g}" fill="{style.MUTED}">{tap.label}</text>\n'


def _spans(line: Line) -> str:
    if line.part == "numbers" and GAP in line.text:
        value, gradient = map(html.escape, line.text.split(GAP, 1))
        return (
            f'<tspan class="value">{value}</tspan>{GAP}<tspan class="gradient">{gradient}</tspan>'
        )
    spans, drop, lowered = [], round(line.size * 0.22, 1), False
    for run, low in text.runs(line.text):
        look = f' dy="{drop}" font-size="{text.lowered_size(line.size):g}"' if low else ""
        look = look or (f' dy="{-drop}"' if lowered else "")
        spans.append(f"<tspan{look}>{html.escape(run)}</tspan>" if look else html.escape(run))
        lowered = low
    return "".join(spans)
