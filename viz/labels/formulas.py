"""Ops written as their declarations say, with no more brackets than are needed."""

from __future__ import annotations

import inspect
import math
import re
import string
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tinygrad_rnn.core.tensor import Op
from tinygrad_rnn.engine.ops import BUILT_IN

from .. import text
from ..graph import patterns

if TYPE_CHECKING:
    from .expressions import Apply

# How tightly a term holds together. MARKED is a name with a superscript, such as h⁽²⁾.
LOOSE, COMPARISON, SUM, QUOTIENT, PRODUCT, SIGN, DOT, POWER, MARKED, ATOM = range(10)
BLANK = "⋯"  # an operand that has no name: its arrow says what it is
OUTER = Op("outer", lambda a, b: a[..., :, None] * b[..., None, :], None, None, symbol="⊗")

# How tightly a sign holds, and how tightly its left and right operands must, to go unbracketed.
_SIGNS = {
    **dict.fromkeys(("==", "≠", "<", "≤", ">", "≥"), (COMPARISON, SUM, SUM)),
    "+": (SUM, SUM, SUM),
    "−": (SUM, SUM, QUOTIENT),
    "⊙": (PRODUCT, PRODUCT, SIGN),
    "×": (PRODUCT, PRODUCT, DOT),
    "·": (DOT, DOT, POWER),
}
_UNKNOWN_SIGN = LOOSE, POWER, POWER
_INFIX = re.compile(r"\{0\}(?: (\w+) | ?([^\w\s{}]+) ?)\{1\}")
_BRACKETS = re.compile(r"\([^()]*\)|\[[^][]*\]|⟨[^⟨⟩]*⟩|\|[^|]*\||‖[^‖]*‖")
_RAISED = "[ᵀ⁻⁰¹²³⁴⁵⁶⁷⁸⁹]+"


class Term(NamedTuple):
    text: str
    binding: int = ATOM  # how tightly its outermost operator holds


class Style:
    """Writes the labels of text.py. latex.py replaces the methods."""

    def plain(self, label: str) -> str:
        return label

    def within(self, term: Term, binding: int) -> str:
        return term.text if term.binding >= binding else f"({term.text})"

    def power(self, base: Term, exponent: Term) -> Term:
        raised = self.within(exponent, MARKED)
        raised = text.superscript(raised) if raised.isdecimal() else "^" + raised
        return Term(self.within(base, ATOM) + raised, POWER)

    def quotient(self, top: Term, bottom: Term) -> Term:
        return Term(f"{self.within(top, PRODUCT)} / {self.within(bottom, POWER)}", QUOTIENT)

    def derivative(self, top: Term, bottom: Term) -> Term:
        below = self.within(bottom, ATOM + 1 if " " in bottom.text else MARKED)
        return Term(f"∂{self.within(top, MARKED)}/∂{below}", QUOTIENT)

    def sum_over(self, span: str) -> str:
        return "Σ" + (text.lowered(span) if span else "ₜ")

    def name(self, label: str) -> Term:
        if re.search("[-−+*/·^ ]", re.sub(f"{text.DOWN}.*?{text.UP}", "", label)):  # as in dy/dx
            return Term(self.plain(label), LOOSE)
        return Term(self.plain(label), MARKED if label.endswith(("⁾", "ᶠ", "ᵇ")) else ATOM)

    def number(self, digits: str) -> Term:
        return Term(self.plain(digits), SIGN if digits.startswith("−") else ATOM)

    def elided(self, terms: Sequence[str]) -> Sequence[str]:
        return terms if len(terms) <= 4 else [terms[0], self.plain("…"), terms[-1]]


TEXT = Style()


def operator(op: Op, shapes: Sequence[tuple[int, ...]]) -> str:
    """The op's symbol. A product is only element-wise if both sides have elements."""
    has_scalar = patterns.multiplies(op) and 1 in map(math.prod, shapes)
    return "×" if has_scalar else text.literal(op.symbol)


def written(node: Apply, operands: Sequence[Term], style: Style) -> Term:
    """The node's op applied to these operands."""
    notation = node.op.notation or ""
    if patterns.transposes(node.op) and not swaps_last_axes(node):
        notation = "transpose({0}, {axes})"
    symbol, infix = operator(node.op, [x.shape for x in node.operands]), _INFIX.fullmatch(notation)
    if infix and len(operands) == 2:
        term = _between(text.literal(infix[1] or infix[2]), node, operands, style)
    elif notation and (filled := _filled(notation, node, operands, style)):
        term = filled
    elif len(operands) == 2 and not any(map(str.isalpha, symbol)):
        term, notation = _between(symbol, node, operands, style), ""
    else:
        call = f"{style.plain(symbol)}({', '.join(x.text for x in operands)})"
        term, notation = Term(call, LOOSE if symbol in _SIGNS else ATOM), ""
    if not (rest := node.args and ", ".join(_unsaid(node, notation))):
        return term
    if term.binding == ATOM and term.text.endswith(")"):
        return Term(f"{term.text[:-1]}, {style.plain(rest)})")
    return Term(style.within(term, ATOM) + style.plain(text.lowered(rest)), POWER)


def _between(sign: str, node: Apply, operands: Sequence[Term], style: Style) -> Term:
    first, last = operands
    if sign == "^":
        return style.power(first, last)
    if sign in ("/", "÷"):
        return style.quotient(first, last)
    binding, left, right = _SIGNS.get(sign, _UNKNOWN_SIGN)
    if node.op is OUTER:
        binding = QUOTIENT
    elif sign == "×" and patterns.multiplies(node.op):  # 2·x·W is safe, but x·a·b is not x·(a·b)
        sign, right = "·", DOT if node.operands[0].size == 1 else POWER
    between = style.plain(sign) if sign == "·" else f" {style.plain(sign)} "
    return Term(style.within(first, left) + between + style.within(last, right), binding)


def _filled(notation: str, node: Apply, operands: Sequence[Term], style: Style) -> Term | None:
    """None if the template asks for something that this call lacks."""
    if notation == "−{0}":
        return Term(style.plain("−") + style.within(operands[0], PRODUCT), PRODUCT)
    parsed = list(string.Formatter().parse(notation))
    around = [text.literal(words) for words, *_ in parsed] + [""]
    filled = skeleton = ""
    for (_, field, spec, _), before, after in zip(parsed, around, around[1:], strict=False):
        filled, skeleton = filled + style.plain(before), skeleton + before + "\0" * bool(field)
        if field == "inputs":
            term = Term(", ".join(style.elided([x.text for x in operands])), LOOSE)
        elif field and field.isdecimal() and int(field) < len(operands):
            term = operands[int(field)]
        elif field and field in node.args and field in ("index", *node.labels):
            term = Term(style.plain(node.labels.get(field) or indices(node.args[field])))
        elif field and field in node.args:
            term = style.number(_argument(node.args[field], spec or ""))
        elif field:
            return None
        else:
            continue
        is_enclosed = re.search(r"[(\[⟨|‖,;] ?$", before) and re.match(r"[)\]⟩|‖,;]", after)
        binding = LOOSE if is_enclosed else ATOM if re.match(_RAISED, after) else MARKED
        filled += style.within(term, binding)
    return Term(filled, _binding(skeleton))


@lru_cache(maxsize=256)
def _binding(skeleton: str) -> int:
    """How tightly a notation holds, from what stands outside its brackets. \\0 is a field."""
    while _BRACKETS.search(skeleton):
        skeleton = _BRACKETS.sub("\1", skeleton)
    if re.fullmatch("(\0|[^\\W\\d]\\w*)?\1", skeleton):  # |x|, x[i] or f(x)
        return ATOM
    return POWER if re.fullmatch("[\0\1]" + _RAISED, skeleton) else LOOSE


def _unsaid(node: Apply, notation: str) -> list[str]:
    """The static arguments that the notation lacks, and that a reader would not assume."""
    defaults, found = _defaults(node.op), []
    for key, value in node.args.items():
        if f"{{{key}" in notation or key in node.labels or _only_gives_shape(node.op, key):
            continue
        if key == "axis" and (axes := named_axes(node)) is not None:
            if not _is_usual(node, axes):
                found.append(f"axis={_argument(axes)}")
        elif key not in defaults or _argument(value) != _argument(defaults[key]):
            found.append(f"{text.literal(key)}={_argument(value)}")
    return found


def _only_gives_shape(op: Op, key: str) -> bool:
    """Whether an argument says no more than the result's shape does."""
    if key == "axes":
        return patterns.transposes(op)
    return key == "keepdims" or (key == "size" and op in BUILT_IN)


def named_axes(node: Apply) -> tuple[int, ...] | None:
    """The axes that the op works along, from 0, except that the last alone is −1."""
    named, rank = node.args.get("axis", ""), max(len(node.shape), len(node.operands[0].shape), 1)
    axes = range(rank) if named is None else named if isinstance(named, (tuple, list)) else [named]
    if not all(isinstance(i, (int, np.integer)) for i in axes):
        return None
    found = tuple(sorted(int(i) % rank for i in axes))
    return (-1,) if found == (rank - 1,) else found


def _is_usual(node: Apply, axes: tuple[int, ...]) -> bool:
    """With no axis, a reduction takes every entry, and any other op works along the last axis."""
    before = node.operands[0].shape
    if patterns.is_reduction(node.op) or len(node.shape) < len(before):
        return node.size == 1
    return axes == (-1,) or (patterns.joins(node.op) and len(node.shape) > len(before))


@lru_cache(maxsize=256)
def _defaults(op: Op) -> dict[str, Any]:
    with suppress(TypeError, ValueError):  # not every function in C has a signature
        keywords = inspect.signature(op.forward).parameters.values()
        return {each.name: each.default for each in keywords if each.default is not each.empty}
    return {}


def _argument(value: Any, spec: str = "") -> str:
    if isinstance(value, (tuple, list)):
        parts = [_argument(part, spec) for part in value]
        return parts[0] if len(parts) == 1 else text.literal(f"({', '.join(parts)})")
    if isinstance(value, slice):
        ends = ["" if end is None else str(end) for end in (value.start, value.stop, value.step)]
        return ":".join(ends).removesuffix(":").replace("-", "−")
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return text.value(value) if value.size <= 3 else "…"
    shown = text.number(float(value), 4) if isinstance(value, (float, np.floating)) else str(value)
    with suppress(TypeError, ValueError):
        shown = format(value, spec) if spec else shown
    if isinstance(value, str):
        return text.literal(shown.replace("->", "→").replace("...", "…"))
    if value is Ellipsis or " at 0x" in shown:  # an address would differ from run to run
        shown = "…"
    return text.literal(getattr(value, "__name__", shown.replace("-", "−")))


def swaps_last_axes(node: Apply) -> bool:
    last = len(node.shape) - 1
    return tuple(node.args["axes"]) == (*range(last - 1), last, last - 1)


def indices(index: Any, ids: str = "") -> str:
    """An index as it would be typed. `ids` stands for its arrays, which are otherwise listed."""
    parts: list[str] = []
    for part in patterns.index_parts(index):
        if not isinstance(part, (np.ndarray, list)):
            parts.append(_argument(part))
        elif not ids and (np.size(part) == 1 or (np.ndim(part) == 1 and len(part) <= 8)):
            listed = ", ".join(map(_argument, np.ravel(part).tolist()))
            parts.append(listed if np.size(part) == 1 else f"[{listed}]")
        elif parts[-1:] != [ids or "ids"]:
            parts.append(ids or "ids")
    return ", ".join(parts)
