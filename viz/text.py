"""Typesetting: names as the equations write them, numbers in few digits, and widths of text.

A label is a plain string in which DOWN … UP encloses a subscript, as in W_xh. Time steps use
Unicode's own subscripts, so h₂ can be searched for and pasted.
"""

import math
import re
import textwrap
import unicodedata
from functools import lru_cache
from itertools import groupby
from typing import Any

import numpy as np

from tinygrad_rnn.engine import kernels

DOWN, UP = "\x0e", "\x0f"
SMALLEST = 10.0  # points: no text is set smaller, not even a subscript

_ACCENTS = {"tilde": "\u0303", "hat": "\u0302", "bar": "\u0304", "dot": "\u0307", "prime": "′"}
_GREEK = {
    spell(unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")): case(letter)
    for letter in "αβγδεζηθικλμνξοπρστυφχψω"
    for spell, case in ((str.lower, str.lower), (str.title, str.upper))
}
# As in TeX, a Greek letter that looks like a Latin one is that letter, so that clashes show.
_AS_LATIN = str.maketrans("ΑΒΕΖΗΙΚΜΝΟΡΤΥΧο", "ABEZHIKMNOPTYXo")
_LETTERS = {name: letter.translate(_AS_LATIN) for name, letter in _GREEK.items()} | {"ell": "ℓ"}
_NAME = re.compile(r"([^\W\d_]+)(\d*)((?:_[^\W_]+){0,3})_?")  # as in k1, W_xh and lambda_
_DIGITS = str.maketrans("₀₁₂₃₄₅₆₇₈₉", "0123456789")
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
        ("ABCKRSUVXZ∇ΣΔΛ", 0.7),
        ("DGHNOQw&ΘΠΦΨΩ", 0.8),
        ("+−=×÷⊙<>≤≥≠^#✂∞→←M□⊕⊗ω", 0.86),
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


def symbol(name: str) -> str:
    """C_tilde as C̃, Delta as Δ, k1 as k₁, W_xh with xh lowered. Other names stay as typed.

    Two names look alike in a step just if their symbols are equal, so h_t has the symbol h.
    """
    return indexed(_timeless(name))


@lru_cache(maxsize=4096)
def indexed(name: str, primes: str = "", index: int | str = "", mark: str = "") -> str:
    """A name in full, such as h′₂⁽¹⁾. The index is a step's number, or "t", "t-1" and so on.

    It follows a name's own subscript after a comma, and takes the place of a name's own _t.
    """
    letter, below = _parts(name if index == "" else _timeless(name))
    if not below:
        return letter + primes + subscript(index) + mark
    if index != "":
        below += "," + str(index).replace("-", "−")
    return letter + primes + lowered(below) + mark


def _timeless(name: str) -> str:
    return re.sub(r"(?<=.)(_t|ₜ)$", "", name)


def _parts(name: str) -> tuple[str, str]:
    """What stands on the line, with its accents, and what stands below it."""
    match = _NAME.fullmatch(re.sub(r"\.(?=\d+$)", "_", name).translate(_DIGITS))  # W.0 of a list
    if not match or len(letter := _LETTERS.get(match[1], match[1])) > 1 or len(name) > 24:
        stem = name.rstrip("₀₁₂₃₄₅₆₇₈₉")
        return literal(stem), literal(name[len(stem) :].translate(_DIGITS))
    parts = [part for part in (match[2], *match[3].split("_")) if part]
    letter += "".join(_ACCENTS[part] for part in parts if part in _ACCENTS)
    below = ",".join(_LETTERS.get(part, part) for part in parts if part not in _ACCENTS)
    return unicodedata.normalize("NFC", letter), below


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


def lowered_size(size: float) -> float:
    return max(round(0.72 * size, 1), min(size, SMALLEST))


@lru_cache(maxsize=4096)
def width(label: str, size: float) -> float:
    """A generous estimate, in points."""
    sizes = size, lowered_size(size)
    return sum(sum(map(_ems, piece)) * sizes[low] for piece, low in runs(label))


def paragraph(words: str, size: float, room: float) -> list[str]:
    """Prose in lines that are at most `room` wide."""
    lines, letters = [words], len(words)
    while letters > 1 and (widest := max(width(line, size) for line in lines)) > room:
        letters = max(min(int(letters * room / widest), letters - 1), 1)
        lines = textwrap.wrap(words, letters) or [""]
    return lines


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


def spans(numbers: list[int]) -> str:
    """Such as 1 … 4, 7, 8."""
    runs = ([n for _, n in run] for _, run in groupby(enumerate(numbers), lambda x: x[1] - x[0]))
    return ", ".join(f"{r[0]} … {r[-1]}" if r[2:] else ", ".join(map(str, r)) for r in runs)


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
