"""A story as plain data for the page's scripts. Parts of the picture go by their ids in the SVG."""

from pathlib import PurePath
from typing import Any

from tinygrad_rnn.core.tensor import Array

from .. import text
from ..scene.elements import Box, Rail, Scene
from .alarms import alarm_slides
from .heat_maps import HeatMaps
from .names import Names, step_title, tap_title
from .slides import Slide
from .story import Story

LONGEST_LINE = 160  # letters of the user's code


def payload(story: Story, folded: Scene | None) -> dict[str, Any]:
    scene, heat = story.scene, HeatMaps()
    frames = {i: frame for i, frame in enumerate(scene.frames) if frame.kind != "module"}
    columns = [
        [frame.id, *(box.id for box in frame.boxes)]
        + [wire.id for wire in scene.wires if wire.source.column == wire.target.column == i]
        for i, frame in frames.items()
    ]
    steps: list[int | None] = [*frames]  # the columns of the strip. None is outside every step
    if any(tap.column is None for rail in scene.rails for tap in rail.taps):
        steps.append(None)
    slides = [_slide(slide, scene, steps, heat) for slide in story.slides]
    if folded and (equations := _equations(folded)):
        slides[0]["sections"] = {"At each step": [[line] for line in equations]}
    return {
        "slides": slides,
        "looks": _looks(story, heat),
        "ends": {wire.id: [wire.target.id, wire.source.id] for wire in scene.wires},
        "twins": _twins(folded, scene) if folded else {},
        "columns": columns,
        "steps": ["outside" if i is None else scene.frames[i].title for i in steps],
        "rails": [_rail(rail, scene, steps) for rail in scene.rails],
        "alarms": {part.id: at for part, at in alarm_slides(scene, story.slides).items()},
        "arrays": heat.packed(),
    }


def _slide(slide: Slide, scene: Scene, steps: list[int | None], heat: HeatMaps) -> dict[str, Any]:
    sections = {
        title: [
            [row.formula, *([t.sign, t.caption, heat.add(t.array)] for t in row.terms)]
            for row in rows
        ]
        for title, rows in slide.sections.items()
        if rows
    }
    parts: dict[str, Any] = {
        "stage": slide.stage,
        "title": slide.title,
        "remark": slide.remark,
        "line": _line(slide.boxes[0]) if slide.boxes else None,
        "sections": sections,
        "boxes": [box.id for box in slide.boxes],
        "wires": [w.id for w in slide.wires if slide.stage == "forward" or w.gradient is not None],
        "arrivals": [wire.id for wire in slide.arrivals],
        "taps": [tap.id for tap in slide.taps],
        "sums": {box.id: total for box, total in slide.sums.items()},
    }
    parts = {key: part for key, part in parts.items() if part}
    if slide.boxes and slide.stage != "done":
        column = slide.boxes[0].column
        parts["where"] = ", ".join(filter(None, (slide.stage.title(), step_title(scene, column))))
        parts["column"] = steps.index(column) if column in steps else None
    return parts


def _line(box: Box) -> list[str] | None:
    """The user's line that made a box. Pages get published, so the file's folder stays out."""
    if box.tensor is None or (line := box.tensor.line) is None:
        return None
    place = f"{text.literal(PurePath(line.file).name)}:{line.number}"
    return [place, text.literal(line.text.strip(), LONGEST_LINE)]


def _equations(folded: Scene) -> list[str]:
    """The folded cell is shown whole, so the panel repeats its formulas in large type."""
    names = Names(folded)
    boxes = [box for box in folded.boxes if box.column is not None and box.name and box.formula]
    return [names.title(box) for box in boxes]


def _looks(story: Story, heat: HeatMaps) -> dict[str, list[Any]]:
    """What inspecting each part shows: a title, its arrays, and for a box its line of code."""

    def look(title: str, **arrays: Array | None) -> list[Any]:
        return [title, {k: heat.add(a) for k, a in arrays.items() if a is not None}]

    scene = story.scene
    name = {box: story.names.term(box).text for box in scene.boxes}
    looks = {
        box.id: [*look(name[box], Value=box.value, Gradient=box.gradient), _line(box)]
        for box in scene.boxes
    }
    for wire in scene.wires:
        title = f"From {name[wire.target]} back to {name[wire.source]}"
        looks[wire.id] = look(title, Gradient=wire.gradient)
    for rail in scene.rails:
        box = rail.box
        looks[box.id] = look(box.name, Value=box.value, Gradient=box.gradient)
        for tap in rail.taps:
            looks[tap.id] = look(f"{box.name}, {tap_title(scene, tap)}", Share=tap.share)
    return {key: look for key, look in looks.items() if look[1]}


def _twins(folded: Scene, scene: Scene) -> dict[str, str]:
    """For each box of the folded cell, its first copy in the unrolled graph."""
    copies: dict[int, Box] = {b.role: b for b in reversed(scene.boxes) if b.value is not None}
    return {box.id: copies[box.role].id for box in folded.boxes if box.role in copies}


def _rail(rail: Rail, scene: Scene, steps: list[int | None]) -> dict[str, Any]:
    taps = {steps.index(t.column): [t.id, t.label, scene.scale.colour(t.norm)] for t in rail.taps}
    name, value = rail.box.name, rail.box.value
    if value is not None and value.size == 1:
        name += f" = {text.value(value)}"
    return {"id": rail.box.id, "name": name, "taps": taps}
