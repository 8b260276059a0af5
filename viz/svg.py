"""Graphviz's SVG, made fit for web pages.

It loses its ids, so that any number of pictures can share a page. Graphviz would place each run
of a label for the fonts of this machine, so the boxes' text is set here, for the reader's.
"""

import html
import re

from . import labels, style, text
from .backend import render
from .dot import ink, to_dot
from .labels import GAP, LEADING
from .scene import Box, Line, Scene


def to_svg(scene: Scene) -> str:
    svg = render(to_dot(scene, labels=False), "svg").decode()
    body = svg[svg.index("<g ") :]
    body = re.sub(r"<!--.*?-->\n|<title>.*?</title>\n", "", body, flags=re.S)
    body = body.replace(f' font-family="{style.FONT}"', "").replace(' xml:space="preserve"', "")
    boxes = {box.id: (box, False) for box in scene.boxes}
    boxes |= {rail.box.id: (rail.box, True) for rail in scene.rails}

    def labelled(group: re.Match[str]) -> str:
        box, flat = boxes[group[2]]
        return group[1] + _label(box, flat, scene.height)

    body = re.sub(r'(<g id="((?:box|weight)\d+)".*?)(?=</g>)', labelled, body, flags=re.S)
    body = re.sub(
        r'<g id="([^"]*)" class="(?:node |edge |cluster )?', r'<g data-id="\1" class="', body
    )
    name = html.escape(scene.title or f"Computation graph, {scene.view} view")
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" aria-label="{name}" '
        f'width="{scene.width}pt" height="{scene.height}pt" '
        f'viewBox="0 0 {scene.width} {scene.height}" font-family="{style.FONT}">\n{body}'
    )


def _label(box: Box, flat: bool, height: float) -> str:
    """A tooltip in plain text, then the lines. Graphviz counts y from the bottom of the picture."""
    tip = text.plain(" = ".join(filter(None, (box.name, box.formula))))
    parts = [f"<title>{html.escape(tip)}</title>"] if tip else []
    x, y = box.x - box.width / 2 + 8, box.y - height
    if not flat:
        x, y = box.x, y - sum(map(labels.height, box.lines)) / 2
    for line in box.lines:
        baseline = y + line.size * (0.35 if flat else 0.35 + LEADING / 2)
        parts.append(
            f'<text class="{line.part}" x="{x:.1f}" y="{baseline:.1f}" font-size="{line.size:g}" '
            f'text-anchor="{"start" if flat else "middle"}" fill="{ink(box, line)}" '
            f'xml:space="preserve">{_spans(line)}</text>'
        )
        if flat:
            x += text.width(line.text + GAP, line.size)
        else:
            y += labels.height(line)
    return "\n".join(parts) + "\n"


def _spans(line: Line) -> str:
    if line.part == "numbers" and GAP in line.text:
        value, gradient = map(html.escape, line.text.split(GAP, 1))
        return (
            f'<tspan class="value">{value}</tspan>{GAP}<tspan class="gradient">{gradient}</tspan>'
        )
    spans, drop, lowered = [], round(line.size * 0.22, 1), False
    for run, low in text.runs(line.text):
        look = f' dy="{drop}" font-size="{line.size * text.SUBSCRIPT_SIZE:.1f}"' if low else ""
        look = look or (f' dy="{-drop}"' if lowered else "")
        spans.append(f"<tspan{look}>{html.escape(run)}</tspan>" if look else html.escape(run))
        lowered = low
    return "".join(spans)
