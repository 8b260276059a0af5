"""The lines of text in a box, and the size that holds them."""

from itertools import accumulate, zip_longest

import numpy as np

from tinygrad_rnn.core.tensor import Array

from .. import text
from ..graph.groups import Group
from ..views import ViewSpec
from .elements import Box, Line
from .style import Scale

TITLE, HEADING, FORMULA, SMALL = 17.0, 13.5, 11.5, text.SMALLEST
FRAME_TITLE, EQUATION = 11.5, 12.5
LEADING = 1.3  # a line's height over its font's size
GAP = "   "  # between a value and its gradient
_NO_INDEX = dict.fromkeys(map(ord, "₀₁₂₃₄₅₆₇₈₉"))  # h₉ and h₁₀ must be set in the same size
State = tuple[str, Array, Array | None]  # the name, value and gradient of one of a box's results


def label_sign(box: Box, sign: str) -> None:
    """For a lone operator in a circle, and for the dots of hidden steps."""
    box.lines, box.width, box.height = [Line(sign, TITLE, "title")], 28, 28


def label_box(
    box: Box, view: ViewSpec, group: Group, token: str, numbers: list[Line], notes: list[str]
) -> None:
    lines = _titles(box, view, text.literal(group.title), text.literal(group.detail))
    is_target = token.startswith("target")
    if token and not is_target and box.kind == "input" and len(lines) == 1 and not box.formula:
        lines, token = [Line(f"{box.name} = {token}", TITLE, "title")], ""
    lines += numbers
    if token:
        lines.insert(0 if is_target else len(lines), Line(token, HEADING, "title"))
    box.lines = lines + [Line(text.literal(note), SMALL, "note") for note in notes if note]
    box.width = max(max(text.width(line.text, line.size) for line in box.lines) + 16, 44)
    box.height = max(sum(map(line_height, box.lines)) + 8, 34)  # room for three wires at a side


def line_height(line: Line) -> float:
    return line.size * (1.5 if text.DOWN in line.text else LEADING)


def _titles(box: Box, view: ViewSpec, heading: str, detail: str) -> list[Line]:
    name, formula = box.name, box.formula
    if box.kind == "module":
        title = Line(f"{name} = {heading}" if name else heading, HEADING, "title")
        return [title, Line(detail, SMALL, "formula")] if detail else [title]
    if not name:
        size = HEADING if len(formula) < 16 else FORMULA
        return [
            Line(line, size, "title") for line in _wrapped(formula or heading, view.formula_width)
        ]
    if formula and not view.numbers:  # as in a book, every equation is set alike
        lines = _wrapped(f"{name} = {formula}", 1.2 * view.formula_width)
        return [Line(line, EQUATION, "title") for line in lines]
    room = view.formula_width // 8.5 if box.column is None else 7  # letters that fit beside a name
    if formula and len(text.plain(formula).translate(_NO_INDEX)) <= room:
        return [Line(f"{name} = {formula}", HEADING + 1, "title")]
    below = [
        Line(x, FORMULA, "formula") for x in _wrapped("= " + formula, view.formula_width) if formula
    ]
    kind = [Line(heading, SMALL, "formula")] if heading else []
    size = TITLE if len(name.translate(_NO_INDEX)) < 8 else HEADING + 1
    return [Line(name, size, "title"), *below, *kind]


def number_lines(box: Box, view: ViewSpec, states: list[State], pooled: bool) -> list[Line]:
    """A box's value and gradients. A `pooled` box stands for many steps."""
    if not view.numbers:
        return []
    slopes = [(name, text.gradient(g)) for name, _, g in states if g is not None]
    if len(states) > 1 and (slopes or len({value.shape for _, value, _ in states}) > 1):
        return [_state_line(*state) for state in states]
    assert box.value is not None
    value = text.value(box.value)
    if pooled or box.value.size > view.most_values:
        value = text.shape(box.value) if box.value.ndim else ""
        if not np.isfinite(box.value).all():
            value += " has NaN" if np.isnan(box.value).any() else " has ∞"
    narrow = box.kind == "op" or (view.every_op and not box.name) or 1 < box.value.size <= 3
    if value and slopes and not (narrow and not view.closes_cells):
        return [Line(value + GAP + slopes[0][1], SMALL, "numbers")]
    lines = [Line(value, SMALL, "value")] if value else []
    return lines + [Line(slope, SMALL, "gradient") for _, slope in slopes]


def _state_line(name: str, value: Array, gradient: Array | None) -> Line:
    """For one of several states in a box."""
    shown = f"{name}  {text.shape(value) if value.ndim else text.value(value)}"
    if gradient is None:
        return Line(shown, SMALL, "value")
    return Line(shown + GAP + text.gradient(gradient), SMALL, "numbers")


def _wrapped(formula: str, room: float) -> list[str]:
    """A long formula in several lines, broken at its outermost +, − or comma, near the middle.

    Never at a tighter sign: "a + b" over "/ c" would read as one fraction.
    """
    depths = accumulate((letter in "([") - (letter in ")]") for letter in formula)
    breaks = [
        (depth, formula[i - 1] != ",", abs(2 * i - len(formula)), i)
        for i, depth in enumerate(depths)
        if formula[i : i + 3] in (" + ", " − ") or formula[i - 1 : i + 1] == ", "
        if 4 < i < len(formula) - 6
    ]
    depth, *_, at = min(breaks, default=(0, 0))
    if not at or text.width(formula, FORMULA) <= room * (1.5 if depth > 1 else 1):
        return [formula]
    return [*_wrapped(formula[:at], room), *_wrapped(formula[at + 1 :], room)]


def legend(scale: Scale, room: float) -> list[tuple[str, float | None, float, float]]:
    """Its entries in rows, as (label, the norm of its stroke, x, y)."""
    entries, x, y = [], 0.0, 0.0
    for label, norm in [("gradient ‖∇‖, log scale", None), *scale.samples()]:
        width = text.width(label, SMALL) + (0 if norm is None else 29)
        if x and x + width > room:
            x, y = 0, y + 16
        entries.append((label, norm, x, y))
        x += width + 11
    return entries


def label_rail(box: Box, view: ViewSpec, notes: list[str]) -> None:
    """A rail is low, so its lines are set side by side."""
    assert box.value is not None
    value = text.value(box.value) if box.value.size == 1 else text.shape(box.value)
    if len(box.members) > 1:
        value = f"{len(box.members)} tensors"
    box.lines = [Line(box.name, HEADING, "title"), *[Line(value, SMALL, "value")] * view.numbers]
    if box.gradient is not None:
        box.lines.append(Line(text.gradient(box.gradient), SMALL, "gradient"))
    box.lines += [Line(text.literal(note), SMALL, "note") for note in notes if note]


def line_up(boxes: list[Box]) -> None:
    """Size the rails' boxes alike, so that their names, shapes and gradients form columns."""
    widths = [[text.width(line.text, line.size) + 10 for line in box.lines] for box in boxes]
    tabs = [round(max(column)) for column in zip_longest(*widths, fillvalue=0)]
    for box in boxes:
        box.tabs, box.width, box.height = [*tabs], sum(tabs) + 8, 22
