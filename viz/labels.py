"""The lines of text in a box, and the size that holds them."""

from collections.abc import Sequence

import numpy as np

from tinygrad_rnn.tensor import Array

from . import formulas, text
from .scene import Box, Line

TITLE, FORMULA, SMALL = 15.0, 11.5, 9.5
LEADING = 1.3  # a line's height over its font's size
GAP = "   "  # between a value and its gradient


def label_box(
    box: Box,
    view: str,
    heading: str = "",
    token: str = "",
    states: Sequence[tuple[str, Array | None]] = (),
    notes: Sequence[str] = (),
    pooled: bool = False,
) -> None:
    """`heading` names a module or cell. A `pooled` box stands for many steps, so has no one value."""
    if box.kind == "gap" or box.round:
        box.lines = [
            Line("⋯" if box.tensor is None else formulas.operator(box.tensor), TITLE, "title")
        ]
        box.width = box.height = 28
        return
    lines = _titles(box, view, text.literal(heading), token)
    value = text.shape(box.value) if pooled and np.size(box.value) > 1 else text.value(box.value)
    if pooled and np.size(box.value) <= 3:
        value = ""
    elif box.value is not None and box.value.size > 3 and not np.isfinite(box.value).all():
        value += " has NaN" if np.isnan(box.value).any() else " has ∞"
    slopes = [(name, text.gradient(g)) for name, g in states if g is not None]
    if len(states) > 1 and slopes:
        lines += [Line(f"{name}  {slope}", SMALL, "gradient") for name, slope in slopes]
    elif slopes and value and any(text.width(*line[:2]) > 70 for line in lines):
        lines.append(Line(value + GAP + slopes[0][1], SMALL, "numbers"))
    elif box.kind != "op" or view == "ops" or slopes:
        lines += [Line(value, SMALL, "value")] if value else []
        lines += [Line(slope, SMALL, "gradient") for _, slope in slopes]
    box.lines = lines + [Line(text.literal(note), SMALL, "note") for note in notes]
    box.width = max(max(text.width(*line[:2]) for line in box.lines) + 16, 44)
    box.height = sum(line.size * LEADING for line in box.lines) + 8


def _titles(box: Box, view: str, heading: str, token: str) -> list[Line]:
    name, formula = box.name, box.formula
    if box.kind == "module":
        named = [Line(name, FORMULA, "formula")] if name else []
        return [Line(heading, FORMULA + 1, "title"), *named, *_token(token)]
    if token and box.kind == "input":
        name, token = f"{name} = {token}" if name and not formula else f"{name}  {token}", ""
    elif token:
        name, token = (
            f"{name}  target {token}" if view != "cells" else name,
            token * (view == "cells"),
        )
    if not name:
        size = TITLE - 2 if len(formula) < 9 else FORMULA
        return [Line(line, size, "title") for line in _wrapped(formula or heading)] + _token(token)
    if formula and text.width(f"{name} = {formula}", TITLE - 2) < 112:
        return [Line(f"{name} = {formula}", TITLE - 2, "title"), *_token(token)]
    below = _wrapped("= " + formula) if formula else [heading] if heading else []
    size = FORMULA if formula else SMALL
    return [Line(name, TITLE, "title"), *(Line(x, size, "formula") for x in below), *_token(token)]


def _token(token: str) -> list[Line]:
    return [Line(f"target {token}", FORMULA, "formula")] if token else []


def _wrapped(formula: str, limit: float = 230) -> list[str]:
    """A long formula in two or more lines, broken before a + or a −."""
    lines = [""]
    for term in formula.replace(" + ", "\n+ ").replace(" − ", "\n− ").split("\n"):
        if lines[-1] and text.width(lines[-1] + term, FORMULA) > limit:
            lines.append("")
        lines[-1] = f"{lines[-1]} {term}".strip()
    return lines


def label_rail(box: Box) -> None:
    """A rail is low, so its lines are set side by side."""
    value = text.value(box.value) if len(box.members) == 1 else ""
    box.lines = [Line(box.name, FORMULA + 1, "title")]
    box.lines += [Line(value, SMALL, "value")] if value else []
    if box.gradient is not None:
        box.lines.append(Line(text.gradient(box.gradient), SMALL, "gradient"))
    box.width = sum(text.width(line.text + GAP, line.size) for line in box.lines) + 8
    box.height = 21
