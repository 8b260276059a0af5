"""`animate`, and the player that it returns. story.py decides what is shown when."""

import base64
import html
import json
import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from string import Template
from typing import Any, Literal, get_args

from numpy.typing import ArrayLike

from tinygrad_rnn.core.tensor import Tensor
from tinygrad_rnn.core.walk import ancestors
from tinygrad_rnn.sequences.recorded import steps_of

from ..figure import Figure
from ..labels.tokens import Tokens
from ..pipeline import draw, require_result
from ..render.svg import to_svg
from ..scene import style
from ..scene.frames import Positions
from ..scene.gradients import is_broken
from ..views import VIEWS, ViewName
from .alarms import first_broken_rule, gradient_entry, value_entry
from .payload import payload
from .story import Story

PlayedView = Literal["auto", "ops", "unrolled", "cells"]
MOST_STEPS = 24  # past this, "auto" plays only the ends
ENDS = (0, 1, 2, -3, -2, -1)
COMFORTABLE_BOXES, MOST_BOXES = 320, 1500
SCRIPTS = "data", "heat_maps", "graph", "panel", "camera", "controls"  # which share one scope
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
        for steps in self._choices():
            with suppress(ValueError):  # too large; any other fault is raised again below
                figure = self._draw("unrolled", steps)
                if len(figure.scene.boxes) <= COMFORTABLE_BOXES:
                    return figure
        return self._draw("auto", self._steps)

    def _choices(self) -> Iterator[Any]:
        """The steps to try unrolling, best first. None is all of them."""
        count = len({step.position for step in steps_of(ancestors(self._y)).values()})
        if count and self._steps is not None:
            yield self._steps
        elif count:
            if count <= MOST_STEPS:
                yield None
            yield self._ends

    @cached_property
    def _ends(self) -> tuple[int, ...]:
        """The first steps, the last, and the one where NaN or infinity enters."""
        y, seed = self._y, self._labels["seed"]
        if is_broken([y.value]):
            scene = self._draw("auto").scene  # which never leaves that step out
            box, _ = value_entry(scene, y) or (None, False)
        elif y.requires_grad and (node := first_broken_rule(y, seed)) is not None:
            scene = draw(y, mark=node, seed=seed).scene
            box = gradient_entry(scene)
        else:
            return ENDS
        if box is None or box.column is None or box.kind == "gap":
            return ENDS
        return (*ENDS, *scene.frames[box.column].positions)

    @cached_property
    def html(self) -> str:
        """The whole page. It needs no other file and no network."""
        folded = self.folded.scene if self.folded else None
        data = json.dumps(payload(self.story, folded), ensure_ascii=False, separators=(",", ":"))
        return Template(_read("page.html")).substitute(
            title=html.escape(self.title or "Forward and backward"),
            style=_read("page.css"),
            alarm=style.ALARM,
            folded=_calm(self.folded, gradients=False) if self.folded else "",
            unrolled=_calm(self.figure, gradients=True),
            data=base64.b64encode(zlib.compress(data.encode())).decode(),
            checksum=zlib.crc32(data.encode()),
            script="\n".join(_read(f"{name}.js") for name in SCRIPTS),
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
            story = Story(self._y, self._draw("cells", self._ends if many else self._steps).scene)
        return to_gif(story, self.folded.scene if self.folded else None, self.title)

    def _repr_html_(self) -> str:
        """A frame of its own keeps each player's keys and styles apart from the notebook's."""
        return (
            f'<iframe srcdoc="{html.escape(self.html)}" title="Player" allowfullscreen '
            'style="box-sizing:border-box;width:100%;height:clamp(400px,70vh,720px);'
            'border:1px solid #d3d9e4">'
            "Run this cell again, or trust the notebook, to see the player.</iframe>"
        )

    def __repr__(self) -> str:
        return f"<Player: {self.figure.scene.view.name} view, {len(self.story.slides)} slides>"


def _read(name: str) -> str:
    return (Path(__file__).parent / "web" / name).read_text(encoding="utf-8")


def _calm(figure: Figure, gradients: bool) -> str:
    """The SVG with no box in the alarm's colour. The page gives it to each in its turn."""
    scene = figure.scene
    calm = {box: replace(box, alarm=False) for box in scene.boxes}
    rails = [replace(rail, box=replace(rail.box, alarm=False)) for rail in scene.rails]
    wires = [replace(w, source=calm[w.source], target=calm[w.target]) for w in scene.wires]
    if not gradients:
        wires = [replace(wire, norm=None) for wire in wires]
    return to_svg(replace(scene, boxes=[*calm.values()], rails=rails, wires=wires))
