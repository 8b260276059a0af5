"""A finished picture, and the ways to show and save it."""

import base64
import html
import math
import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from . import text
from .render.backend import render
from .render.dot import to_dot
from .render.svg import to_svg
from .scene.elements import Scene

FORMATS = ("svg", "png", "pdf", "dot")
PNG_SIDE, PNG_AREA = 32_000, 60e6  # pixels. Cairo stops at 32,767 a side.
PNG_LEAST_DPI = 50  # below this, the numbers cannot be read
COLUMN, SLIDE = 900, 2560  # CSS pixels: the widths assumed of a notebook, and of a file
# CSS pixels to a point. A page shrinks a picture until its smallest text is 11 px, then scrolls it.
FULL_ZOOM, LEAST_ZOOM = 4 / 3, 11.02 / text.SMALLEST
_SCROLLING = '<div style="overflow-x:auto;max-width:100%">{}</div>'


class Figure:
    """A finished picture, as `draw` returns it. A notebook shows it inline.

    `save` writes a file, `svg` and `html` go into a web page, and `source` is its DOT.
    """

    def __init__(self, scene: Scene, width: float | None, fit: Callable[[float], Scene]) -> None:
        """`width` is in CSS pixels, and `fit` draws the same graph for another width."""
        self.scene, self._width, self._fit = scene, width, fit

    @cached_property
    def source(self) -> str:
        """The picture in Graphviz's DOT language, with every position given."""
        return to_dot(self.scene)

    @cached_property
    def _svg(self) -> str:
        zoom = min(max((self._width or math.inf) / self.scene.width, LEAST_ZOOM), FULL_ZOOM)
        return to_svg(self.scene, zoom / FULL_ZOOM)

    @property
    def svg(self) -> str:
        """An `<svg>` element for a web page, which shrinks to fit."""
        return self._svg.replace("<svg ", '<svg style="max-width:100%;height:auto" ', 1)

    @property
    def html(self) -> str:
        """`svg`, set to scroll sideways once shrinking would take any text under 11 px."""
        return _SCROLLING.format(self._svg.replace("<svg ", f"<svg {self._style} ", 1))

    @property
    def _style(self) -> str:
        least = self.scene.width * LEAST_ZOOM
        return f'style="min-width:{least:.2f}px;max-width:100%;height:auto"'

    @cached_property
    def _in_column(self) -> Figure:
        return Figure(self._fit(COLUMN), COLUMN, self._fit)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write SVG, PNG, PDF or DOT, as the path's ending says."""
        path = Path(path)
        format = path.suffix.lower().removeprefix(".")
        if format not in FORMATS:
            endings = ", ".join("." + each for each in FORMATS)
            raise ValueError(
                f"Cannot tell a format from {path.name!r}. End it in one of {endings}."
            )
        if format in ("svg", "dot"):
            data = (self._svg if format == "svg" else self.source).encode()
        else:
            data = render(self.source, format, dpi=self._dpi() if format == "png" else None)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        return path

    def _dpi(self) -> float:
        width, height = self.scene.width / 72, self.scene.height / 72
        dpi = min(144, PNG_SIDE / max(width, height), math.sqrt(PNG_AREA / (width * height)))
        if dpi < PNG_LEAST_DPI:
            raise ValueError(
                f"This picture is too large for a readable PNG, which stops at {PNG_SIDE:,} pixels "
                'a side. Save it as SVG, or draw it with view="auto" or fewer steps.'
            )
        return dpi

    def _repr_html_(self) -> str:
        """As an image, since Jupyter strips inline SVG from a notebook that it does not trust."""
        if self._width is None and self.scene.width * LEAST_ZOOM > COLUMN:
            return self._in_column._repr_html_()
        image = "data:image/svg+xml;base64," + base64.b64encode(self._svg.encode()).decode()
        name = html.escape(self.scene.title or repr(self)[1:-1])
        return _SCROLLING.format(f'<img src="{image}" alt="{name}" {self._style}>')

    def __repr__(self) -> str:
        return f"<Figure: {self.scene.view.name} view, {len(self.scene.boxes)} boxes>"
