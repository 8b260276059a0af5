"""`animate`, and the player that it returns. story.py decides what is shown when."""

from __future__ import annotations

import base64
import html
import json
import os
import zlib
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from string import Template
from typing import Any, Literal, get_args

from numpy.typing import ArrayLike

from tinygrad_rnn.core.tensor import Array, Tensor
from tinygrad_rnn.core.walk import ancestors
from tinygrad_rnn.sequences.inferring import steps_of

from ..figure import Figure
from ..labels.tokens import Tokens
from ..pipeline import draw, require_result
from ..scene.frames import Positions
from ..views import VIEWS, ViewName
from .heat_maps import HeatMaps
from .slides import Slide
from .story import Story

PlayedView = Literal["auto", "ops", "unrolled", "cells"]
MOST_STEPS = 24  # past this, "auto" plays only the ends
ENDS = (0, 1, 2, -3, -2, -1)
COMFORTABLE_BOXES, MOST_BOXES = 320, 1500
GIF_WIDTH = 1500  # points. A GIF cannot pan, so past this "auto" has a box for each cell


def animate(
    y: Tensor,
    view: PlayedView = "auto",
    steps: Positions | None = None,
    *,
    inputs: Tokens | None = None,
    targets: Tokens | None = None,
    title: str | None = None,
    seed: ArrayLike | None = None,
) -> Player:
    """Play y's graph: its loop unrolls, values flow forward, and gradients flow back.

    `view` is what the folded cell opens into, and the other arguments are those of `draw`.
    No `.grad` is read or changed. A notebook shows the player; `.save("y.html")` writes it.
    """
    require_result(y, "animate")
    if view not in get_args(PlayedView):
        raise ValueError(
            f"The player cannot play the view {view!r}. It opens the folded view by itself, "
            f"into one of {', '.join(map(repr, get_args(PlayedView)))}."
        )
    return Player(y, view, steps, title or "", inputs=inputs, targets=targets, seed=seed)


class Player:
    """What `animate` returns. A notebook shows it inline, and `save` writes a web page or a GIF."""

    def __init__(self, y: Tensor, view: ViewName, steps: Any, title: str, **labels: Any) -> None:
        self.title, self._y, self._view = title, y, VIEWS[view]
        self._steps = list(steps) if hasattr(steps, "__next__") else steps
        self._labels = labels
        self.figure = self._detailed() if self._view.chooses else self._draw(view, self._steps)
        if (count := len(self.figure.scene.boxes)) > MOST_BOXES:
            raise ValueError(
                f"This player would have {count:,} boxes; the limit is {MOST_BOXES:,}. Use "
                'view="auto" with no `steps`, or fewer steps, as in steps=range(4).'
            )
        self.story = Story(y, self.figure.scene)
        self.folded: Figure | None = None
        if self.story.slides[0].stage == "folded":
            try:
                self.folded = self._draw("folded")
            except ValueError:  # one step is too large to lay out
                del self.story.slides[0]

    def _draw(self, view: ViewName, steps: Any = None) -> Figure:
        return draw(self._y, view, steps, **self._labels)

    def _detailed(self) -> Figure:
        """The player can pan, so it affords the unrolled view where `draw` would not."""
        positions = {step.position for step in steps_of(ancestors(self._y)).values()}
        automatic = [ENDS] if len(positions) > MOST_STEPS else [None, ENDS]
        choices = automatic if self._steps is None else [self._steps]
        for steps in choices if positions else ():
            with suppress(ValueError):  # too large; any other fault is raised again below
                figure = self._draw("unrolled", steps)
                if len(figure.scene.boxes) <= COMFORTABLE_BOXES:
                    return figure
        return self._draw("auto", self._steps)

    @cached_property
    def html(self) -> str:
        """The whole page. It needs no other file and no network."""
        page, style, script = (
            Path(__file__).with_suffix(suffix).read_text(encoding="utf-8")
            for suffix in (".html", ".css", ".js")
        )
        data = json.dumps(self._data(), ensure_ascii=False, separators=(",", ":"))
        return Template(page).substitute(
            title=html.escape(self.title or "Forward and backward"),
            style=style,
            folded=self.folded.svg if self.folded else "",
            unrolled=self.figure.svg,
            data=base64.b64encode(zlib.compress(data.encode())).decode(),
            script=script,
        )

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a web page or a GIF, as the path's ending says."""
        path = Path(path)
        if path.suffix.lower() not in (".html", ".htm", ".gif"):
            raise ValueError(
                f"Cannot tell a format from {path.name!r}. End it in .html or .gif; for a still "
                "picture, use viz.draw."
            )
        data = self._gif() if path.suffix.lower() == ".gif" else self.html.encode()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        return path

    def _gif(self) -> bytes:
        from .gif import to_gif

        story = self.story
        if self._view.chooses and self.folded and story.scene.width > GIF_WIDTH:
            many = self._steps is None and len(story.scene.frames) > len(ENDS)
            story = Story(self._y, self._draw("cells", ENDS if many else self._steps).scene)
        return to_gif(story, self.folded.scene if self.folded else None, self.title)

    def _data(self) -> dict[str, Any]:
        scene, heat = self.figure.scene, HeatMaps()

        def look(title: str, **arrays: Array | None) -> list[Any]:
            return [title, {k: heat.add(a) for k, a in arrays.items() if a is not None}]

        name = {box: self.story.names.term(box).text for box in scene.boxes}
        looks = {b.id: look(name[b], Value=b.value, Gradient=b.gradient) for b in scene.boxes}
        for wire in scene.wires:
            title = f"From {name[wire.target]} back to {name[wire.source]}"
            looks[wire.id] = look(title, Gradient=wire.gradient)
        for rail in scene.rails:
            box = rail.box
            looks[box.id] = look(box.name, Value=box.value, Gradient=box.gradient)
            for tap in rail.taps:
                where = self.story.names.where(tap) or "outside the steps"
                looks[tap.id] = look(f"{box.name}, {where}", Share=tap.share)
        columns = [
            [frame.id, *(box.id for box in frame.boxes)]
            + [wire.id for wire in scene.wires if wire.source.column == wire.target.column == i]
            for i, frame in enumerate(scene.frames)
            if frame.kind != "module"
        ]
        return {
            "slides": [_slide(slide, heat) for slide in self.story.slides],
            "looks": {key: look for key, look in looks.items() if look[1]},
            "columns": columns,
            "arrays": heat.packed(),
        }

    def _repr_html_(self) -> str:
        """A frame of its own keeps each player's keys and styles apart from the notebook's."""
        return (
            f'<iframe srcdoc="{html.escape(self.html)}" title="Player" allowfullscreen '
            'style="width:100%;height:660px;border:1px solid #d3d9e4">'
            "Run this cell again, or trust the notebook, to see the player.</iframe>"
        )

    def __repr__(self) -> str:
        return f"<Player: {self.figure.scene.view.name} view, {len(self.story.slides)} slides>"


def _slide(slide: Slide, heat: HeatMaps) -> dict[str, Any]:
    sections = {
        title: [[row.formula, *([s, c, heat.add(a)] for a, c, s in row.terms)] for row in rows]
        for title, rows in slide.sections.items()
        if rows
    }
    parts = {
        "stage": slide.stage,
        "title": slide.title,
        "remark": slide.remark,
        "sections": sections,
        "boxes": [box.id for box in slide.boxes],
        "wires": [w.id for w in slide.wires if slide.stage == "forward" or w.gradient is not None],
        "arrivals": [wire.id for wire in slide.arrivals],
        "taps": [tap.id for tap in slide.taps],
        "sums": {box.id: total for box, total in slide.sums.items()},
    }
    return {key: part for key, part in parts.items() if part}
