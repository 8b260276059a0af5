"""A lesson's report: one offline index.html, its pictures as files, and metrics.json.

Only the prose given to `text` is Markdown. Everything else, and every value formatted into that
prose, is shown as typed.
"""

import base64
import inspect
import json
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from markdown_it import MarkdownIt
from markupsafe import Markup, escape

import tinygrad_rnn as tr
from tinygrad_rnn import viz
from tinygrad_rnn.viz import plots
from tinygrad_rnn.viz.figure import LEAST_ZOOM

from ..console import UserError, say
from ..data.files import write_text
from .history import History, learning_curve

Scores = Mapping[str, float]
TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True
)
_MARKDOWN = MarkdownIt("commonmark", {"html": False})
_NUMERIC = re.compile(r"([-−+]?[\d.,]+(e[-+]?\d+)? ?\S{0,2}|nan|inf|[-–—])?")
# A subscript, as in h_t, W_hh, C_{t-1} or word_t. Code spans are passed over.
_SUBSCRIPT = re.compile(
    r"<code>.*?</code>|(?<![A-Za-z_])([^\W\d_][\u0302\u0303]?|[a-z]+(?=_(?:\{|\w\b)))"
    r"_(?:\{(.+?)\}|([A-Za-z0-9]+))",
    re.S,
)


class Page:
    """Call its methods in reading order."""

    def __init__(self, out: Path, title: str, summary: str, command: Sequence[str] = ()) -> None:
        index = out / "index.html"
        if index.exists() and b"tinygrad_rnn" not in index.read_bytes():
            raise UserError(
                f"{index} is not a lesson's page, and would be lost. Give another --out."
            )
        out.mkdir(parents=True, exist_ok=True)
        self.out, self.title, self.summary, self.command = out, title, summary, shlex.join(command)
        self.metrics: dict[str, Any] = {}
        self.histories: dict[str, History] = {}  # of each model that was trained, by its name
        self.headings: list[str] = []
        self.blocks: list[Markup] = []

    def heading(self, title: str) -> None:
        self.headings.append(title)
        self.add("heading", title, len(self.headings))

    def text(self, prose: str, /, *values: Any, **named: Any) -> None:
        """Markdown, with h_t and C_{t-1} typeset. Values fill `{}` fields as in `str.format`."""
        html = _typeset(_MARKDOWN.render(inspect.cleandoc(prose)))
        self.blocks.append(html.format(*values, **named) if values or named else html)

    def equations(self, *lines: str) -> None:
        """Plain Unicode maths, with subscripts typeset as in `text`."""
        self.add("equations", [_typeset(escape(line)) for line in lines])

    def sample(self, text: str, caption: str = "") -> None:
        """Code or generated text, with its line breaks."""
        self.add("sample", text, caption)

    def table(
        self, header: Sequence[str], rows: Iterable[Sequence[Any]], caption: str = ""
    ) -> None:
        """Cells are text, numbers, `mark(…)`, or objects with HTML of their own."""
        cells = [[_cell(value) for value in row] for row in rows]
        numeric = [all(map(_NUMERIC.fullmatch, column)) for column in zip(*cells, strict=True)]
        self.add("table", header, cells, numeric or [False] * len(header), caption)

    def scores(self, caption: str, scores: Scores, *metrics: str, format: str = ".1%") -> None:
        """The lesson's result, then its baselines: as bars, on the terminal, and as `metrics`."""
        self.record(**dict(zip(metrics, scores.values(), strict=False)))
        shown = {name: f"{score:{format}}" for name, score in scores.items()}
        sizes = np.nan_to_num(np.abs(list(scores.values())), posinf=0)
        widths = 100 * sizes / max(sizes.max(), 1 if format.endswith("%") else 1e-30)
        self.add("scores", list(zip(shown, shown.values(), widths, strict=True)), caption)
        say(f"{caption.rstrip('.')}: " + "; ".join(f"{name} {s}" for name, s in shown.items()))

    def figure(self, figure: Any, name: str, caption: str = "", png: bool = False) -> None:
        """A plot or a `viz.draw` figure, also saved as NAME.svg and, if asked, NAME.png."""
        svg = figure.save(self.out / f"{name}.svg").read_bytes()
        if png:
            figure.save(self.out / f"{name}.png")
        points = re.search(rb'<svg[^>]*?\swidth="([\d.]+)', svg)
        width = float(points[1]) * 4 / 3 if points else 720  # in CSS pixels
        least = figure.scene.width * LEAST_ZOOM if isinstance(figure, viz.Figure) else width * 0.48
        self.add("figure", base64.b64encode(svg).decode(), name, width, least, caption)

    def graph(self, L: tr.Tensor, caption: str, name: str = "graph", **options: Any) -> None:
        """The graph behind a loss, by default with a box for each cell. See `viz.draw`."""
        options.setdefault("view", "cells")
        self.figure(viz.draw(L.named("L"), **options), name, caption)

    @contextmanager
    def plot(self, name: str, caption: str = "", **layout: Any) -> Iterator[Any]:
        """Gives axes to draw on, and then adds their figure. `layout` goes to `plots.figure`."""
        figure, axes = plots.figure(**layout)
        yield axes
        self.figure(figure, name, caption)

    def add_history(self, name: str, history: History) -> None:
        self.histories[name] = history
        self.metrics.setdefault("training", {})[name] = history.summary()

    def learning_curve(self, *models: str, caption: str = "", name: str = "", **axes: Any) -> None:
        """The curves of the models with these names, or of all. `axes` go to `learning_curve`."""
        histories = (self.histories[model] for model in models or self.histories)
        self.figure(learning_curve(*histories, **axes), name or "learning-curve", caption)

    def player(self, animation: Any, name: str = "player") -> None:
        """The result of `viz.animate`. It is also saved as NAME.html."""
        html = animation.save(self.out / f"{name}.html").read_text(encoding="utf-8")
        self.add("player", html, name)

    def html(self, content: Any, caption: str = "") -> None:
        """An object with HTML of its own, such as `viz.shaded_text`."""
        self.add("html", _cell(content), caption)

    def record(self, **metrics: Any) -> None:
        """Add to metrics.json. NumPy values are welcome; NaN and infinity become null."""
        self.metrics.update(metrics)

    def save(self) -> Path:
        loose = json.dumps(self.metrics, default=lambda array: array.tolist())
        strict = json.loads(loose, parse_constant=lambda _: None)  # JSON has no NaN or infinity
        metrics = json.dumps(strict, indent=2, ensure_ascii=False)
        write_text(self.out / "metrics.json", metrics + "\n")
        page = TEMPLATES.get_template("page.html").render(page=self)
        write_text(self.out / "index.html", page)
        return self.out / "index.html"

    def add(self, block: str, *arguments: Any) -> None:
        """Append a block, made by the macro of that name in blocks.html."""
        self.blocks.append(getattr(TEMPLATES.get_template("blocks.html").module, block)(*arguments))


def mark(text: str, right: bool) -> Markup:
    """A model's answer with a tick or a cross, for a table's cell."""
    kind, sign = ("right", "✓") if right else ("wrong", "✗")
    return Markup('<span class="{}">{} {}</span>').format(kind, sign, text)


def _typeset(html: str) -> Markup:
    def subscript(match: re.Match[str]) -> str:
        if not match[1]:
            return match[0]
        return f"{match[1]}<sub>{(match[2] or match[3]).replace('-', '−')}</sub>"

    return Markup(_SUBSCRIPT.sub(subscript, str(html)))


def _cell(value: Any) -> Any:
    if hasattr(value, "_repr_html_"):
        return Markup(value._repr_html_())
    if isinstance(value, (float, np.floating)):
        return f"{value:,.0f}" if 1e4 <= abs(float(value)) < 1e9 else f"{value:.4g}"
    if isinstance(value, (int, np.integer)) and not isinstance(value, bool):
        return f"{value:,}"
    return value if isinstance(value, str) else str(value)
