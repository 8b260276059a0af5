"""The one Matplotlib style that every plot shares."""

import functools
import io
import math
import os
import warnings
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib import font_manager, ticker
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.rcsetup import cycler
from matplotlib.text import Text

from .. import text

# Okabe and Ito's colours, which colour-blind readers can tell apart. Dashes serve greyscale.
COLOURS = ["#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#333333"]
DASHES = ["-", "--", "-.", (0, (1, 1)), (0, (6, 2)), (0, (4, 1, 1, 1, 1, 1)), (0, (2, 2))]
GREY = "#6b7280"
KOREAN_FONTS = [
    *("Noto Sans CJK KR", "Noto Sans KR", "Apple SD Gothic Neo", "Malgun Gothic", "NanumGothic"),
    *("AppleGothic", "Noto Sans CJK JP", "Source Han Sans KR", "UnDotum"),
]
MOST_TOKENS = 120  # on one axis; past this, steps are numbered


@functools.cache
def _style() -> dict[Any, Any]:
    installed = set(font_manager.get_font_names())
    korean = [name for name in KOREAN_FONTS if name in installed][:1]
    return {
        "font.family": ["DejaVu Sans", *korean, "sans-serif"],
        "font.size": 10,
        "text.parse_math": False,
        "text.usetex": False,
        "axes.prop_cycle": cycler(color=COLOURS, linestyle=DASHES),
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.edgecolor": GREY,
        "axes.axisbelow": True,
        "grid.color": "#e5e7eb",
        "savefig.dpi": 150,
        "svg.fonttype": "none",
        "svg.hashsalt": "tinygrad_rnn",  # the same plot gives the same file
    }


class Plot(Figure):
    """A Matplotlib figure that keeps the style, whatever is added to it and whenever.

    Its text is never parsed as maths, so a token such as `$5` stays as typed.
    """

    def draw(self, renderer: Any) -> None:
        for axis in (axis for ax in self.axes for axis in (ax.xaxis, ax.yaxis)):
            if isinstance(axis.get_major_formatter(), ticker.LogFormatter):  # it writes LaTeX
                axis.set_major_formatter(lambda value, _: _power_of_ten(value))
                axis.set_minor_formatter(ticker.LogFormatter())
        with mpl.rc_context(_style()):
            for label in self.findobj(Text):
                label.set_parse_math(False)
                label.set_fontfamily(_style()["font.family"])
            for legend in self.findobj(Legend):
                legend.get_frame().set_edgecolor("none")
            super().draw(renderer)

    def savefig(self, *args: Any, **options: Any) -> None:
        with mpl.rc_context(_style()), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # one for every letter
            super().savefig(*args, **options)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the plot in the format of the file's suffix, such as .svg, .png or .pdf."""
        path = Path(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        self.savefig(path, **({"metadata": {"Date": None}} if path.suffix == ".svg" else {}))
        return path

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png", dpi=100)
        return buffer.getvalue()


def figure(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (7.5, 3.6), **options: Any
) -> tuple[Plot, Any]:
    """As `pyplot.subplots`, in the shared style, and with no window or global state."""
    with mpl.rc_context(_style()):
        plot = Plot(figsize=size, layout="constrained")
        return plot, plot.subplots(rows, columns, **options)


def _power_of_ten(value: float) -> str:
    exponent = math.log10(value) if value > 0 else 0
    if abs(exponent) <= 3 or abs(exponent - round(exponent)) > 1e-9:
        return f"{value:g}"
    return "10" + text.superscript(round(exponent))


def visible(token: str) -> str:
    """A token for a label, with signs for what would be blank."""
    return text.literal(token.replace(" ", "␣").replace("\n", "↵"))
