"""Typesetting: names as the equations write them, numbers in few digits, and widths of text.

A label is a plain string in which DOWN … UP encloses a subscript, as in W_xh. Time steps use
Unicode's own subscripts, so h₂ can be searched for and pasted.
"""

import math
import re
import unicodedata
from functools import lru_cache
from typing import Any

import numpy as np

from tinygrad_rnn.engine import kernels

DOWN, UP = "\x0e", "\x0f"
SUBSCRIPT_SIZE = 0.75

_ACCENTS = {"tilde": "\u0303", "hat": "\u0302", "bar": "\u0304", "prime": "′"}
_GREEK = {unicodedata.name(letter).split()[-1].lower(): letter for letter in "αβγδεηθκμνξπρστφψω"}
_GREEK["lambda"] = "λ"  # Unicode spells it lamda
_LOWERED = str.maketrans("0123456789+-tT", "₀₁₂₃₄₅₆₇₈₉₊₋ₜₜ")
_RAISED = str.maketrans("0123456789-−.()", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁻˙⁽⁾")

# Widths in ems, rounded up from DejaVu Sans. Measuring a real font would make the layout, and so
# the DOT, differ from one machine to the next.
_WIDTHS = {
    letter: ems
    for letters, ems in [
        (" ijlIJ.,·:;'|′", 0.32),
        ("ᶠᵇfrt()[]-/\\!₀₁₂₃₄₅₆₇₈₉ₜ⁰¹²³⁴⁵⁶⁷⁸⁹⁽⁾ᵀ", 0.41),
        ('cszxyvkL“”‖_*?"₊₋⁻', 0.57),
        ("ABCKRSUVXZ∇Σ", 0.7),
        ("DGHNOQw&", 0.8),
        ("+−=×÷⊙<>≤≥≠^#✂∞→←M□", 0.86),
        ("mW@%…⋯", 1.0),
    ]
    for letter in letters
}


def literal(text: object, limit: int = 60) -> str:
    """A user's text as typed, with what cannot be printed spelled out, as in \\n."""
    shown = str(text)
    if not shown.isprintable():
        shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in shown)
    return shown if len(shown) <= limit else shown[: limit - 1] + "…"


def quoted(token: object) -> str:
    """A token in quotes, so that a space or a comma can be seen."""
    return "“" + (literal(token, 24) if token != " " else "␣") + "”"


@lru_cache(maxsize=1024)
def symbol(name: str) -> str:
    """C_tilde as C̃, alpha as α, W_xh with xh lowered. Any other name stays as typed."""
    match = re.fullmatch(r"([^\W\d_]+)((?:_[^\W_]+){0,2})", name)
    if not match or len(base := _GREEK.get(match[1], match[1])) > 1 or len(name) > 24:
        return literal(name)
    parts = match[2].split("_")[1:]
    base += "".join(_ACCENTS[part] for part in parts if part in _ACCENTS)
    below = ",".join(part for part in parts if part not in _ACCENTS)
    return unicodedata.normalize("NFC", base) + (lowered(below) if below else "")


def lowered(text: str) -> str:
    return subscript(text) if text.isdecimal() else DOWN + text + UP


def subscript(index: int | str) -> str:
    """A time index, such as 12 or "t-1", in Unicode subscripts."""
    return str(index).translate(_LOWERED)


def superscript(index: int | str) -> str:
    return str(index).translate(_RAISED)


def runs(label: str) -> list[tuple[str, bool]]:
    """The label in pieces: (text, whether it is a subscript)."""
    pieces = re.split(f"[{DOWN}{UP}]", label)
    return [(piece, i % 2 == 1) for i, piece in enumerate(pieces) if piece]


def plain(label: str) -> str:
    """The label for places that cannot lower text: W_xh."""
    return label.replace(DOWN, "_").replace(UP, "")


@lru_cache(maxsize=4096)
def width(label: str, size: float) -> float:
    """A generous estimate, in points."""
    ems = (sum(map(_ems, piece)) * (SUBSCRIPT_SIZE if low else 1) for piece, low in runs(label))
    return size * sum(ems)


@lru_cache(maxsize=4096)
def _ems(letter: str) -> float:
    if unicodedata.combining(letter):
        return 0
    return _WIDTHS.get(letter, 1.0 if unicodedata.east_asian_width(letter) in "WF" else 0.64)


def number(x: float, digits: int = 3) -> str:
    """Such as 0.25, −1.75, 1200, 3.1e−7, NaN or ∞."""
    if not math.isfinite(x):
        return "NaN" if math.isnan(x) else "∞" if x > 0 else "−∞"
    text = f"{x + 0.0:.0f}" if 10**digits <= abs(x) < 1e5 else f"{x + 0.0:.{digits}g}"
    return text.replace("e+0", "e").replace("e+", "e").replace("e-0", "e-").replace("-", "−")


def norm(array: Any) -> float:
    return kernels.norm(np.asarray(array, np.float64))


def shape(array: Any) -> str:
    return "×".join(map(str, np.shape(array))) if np.ndim(array) > 1 else f"({np.size(array)},)"


def value(array: Any) -> str:
    """The numbers of a small array; the shape of a larger one."""
    if np.size(array) == 1:
        return number(float(np.ravel(array)[0]), 4)
    if 1 < np.size(array) <= 3:
        return "[" + ", ".join(number(float(x), 2) for x in np.ravel(array)) + "]"
    return shape(array)


def gradient(array: Any) -> str:
    """One number keeps its sign, as "∇ −0.25"; more give their norm, as "‖∇‖ 0.31"."""
    if np.size(array) == 1:
        return f"∇ {number(float(np.ravel(array)[0]), 4)}"
    return f"‖∇‖ {number(norm(array), 2)}"
