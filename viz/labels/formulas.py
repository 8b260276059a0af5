"""Ops written as their declarations say, with no more brackets than are needed."""

import inspect
import re
import string
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tinygrad_rnn.core.tensor import Op, Tensor

from .. import text
from ..graph import patterns

LOOSE, COMPARISON, SUM, PRODUCT, SIGN, DOT, POWER, ATOM = range(8)
BLANK = "⋯"  # an operand that has no name: its arrow says what it is

# How tightly a sign holds, and how tightly its left and right operands must, to go unbracketed.
_SIGNS = {
    **dict.fromkeys(("==", "≠", "<", "≤", ">", "≥"), (COMPARISON, SUM, SUM)),
    "+": (SUM, SUM, SUM),
    "−": (SUM, SUM, PRODUCT),
    **dict.fromkeys("⊙/÷", (PRODUCT, PRODUCT, SIGN)),
    "×": (PRODUCT, PRODUCT, DOT),
    "·": (DOT, DOT, DOT),
}
_UNKNOWN_SIGN = LOOSE, POWER, POWER
_INFIX = re.compile(r"\{0\}(?: (\w+) | ?([^\w\s{}]+) ?)\{1\}")
_BRACKETS = re.compile(r"\([^()]*\)|\[[^][]*\]|⟨[^⟨⟩]*⟩|\|[^|]*\||‖[^‖]*‖")


class Term(NamedTuple):
    text: str
    binding: int = ATOM  # how tightly its outermost operator holds

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


def constant(value: Any) -> Term:
    shown = text.value(value)
    return Term(shown, SIGN if shown.startswith("−") else ATOM)


def operator(node: Tensor) -> str:
    """The op's symbol. A product is only element-wise if both sides have elements."""
    assert node.op is not None
    return "×" if _has_scalar(node) else text.literal(node.op.symbol)


def _has_scalar(node: Tensor) -> bool:
    return patterns.multiplies(node.op) and any(x.size == 1 for x in node.inputs)


def listing(terms: Sequence[str], separator: str = ", ") -> str:
    return separator.join(terms if len(terms) <= 4 else [terms[0], "…", terms[-1]])


def written(
    node: Tensor, operands: Sequence[Term], index: str | None = None, over_list: bool = False
) -> Term:
    """The node's op applied to these operands.

    `index` stands for an array of indices. With `over_list`, the op's axis is a list of steps.
    """
    assert node.op is not None
    notation = node.op.notation or ""
    if patterns.transposes(node.op) and not _swaps_last_axes(node):
        notation = "transpose({0}, {axes})"
    symbol, infix = operator(node), _INFIX.fullmatch(notation)
    if infix and len(node.inputs) == 2:
        term = _between(text.literal(infix[1] or infix[2]), operands)
    elif notation and (filled := _filled(notation, node, operands, index)):
        term = filled
    elif len(node.inputs) == 2 and not any(map(str.isalpha, symbol)):
        term, notation = _between(symbol, operands, is_scalar=_has_scalar(node)), ""
    else:
        arguments = listing([operand.text for operand in operands])
        term, notation = Term(f"{symbol}({arguments})", LOOSE if symbol in _SIGNS else ATOM), ""
    if not (rest := node.args and ", ".join(_unsaid(node, notation, over_list))):
        return term
    if term.binding == ATOM and term.text.endswith(")"):
        return Term(f"{term.text[:-1]}, {rest})")
    return Term(term.within(ATOM) + text.lowered(rest))


def _between(sign: str, operands: Sequence[Term], is_scalar: bool = False) -> Term:
    first, last = operands[0], operands[-1]
    if sign == "+":  # a total may have any number of terms
        return Term(listing([term.within(SUM) for term in operands], " + "), SUM)
    if sign == "^":
        power = last.within(ATOM)
        base = f"({first.text})" if first.text.endswith(("⁾", "ᶠ", "ᵇ")) else first.within(ATOM)
        return Term(base + (text.superscript(power) if power.isdecimal() else "^" + power), POWER)
    binding, left, right = _SIGNS.get(sign, _UNKNOWN_SIGN)
    between = "·" if sign == "·" or is_scalar else f" {sign} "
    return Term(first.within(left) + between + last.within(right), binding)


def _filled(
    notation: str, node: Tensor, operands: Sequence[Term], index: str | None
) -> Term | None:
    """None if the template asks for something that this call lacks."""
    if notation == "−{0}":
        return Term("−" + operands[0].within(DOT), SIGN)
    parsed = list(string.Formatter().parse(notation))
    around = [text.literal(words) for words, *_ in parsed] + [""]
    filled = skeleton = ""
    for (_, field, spec, _), before, after in zip(parsed, around, around[1:], strict=False):
        filled, skeleton = filled + before, skeleton + before + "\0" * bool(field)
        is_enclosed = re.search(r"[(\[⟨|‖,;] ?$", before) and re.match(r"[)\]⟩|‖,;]", after)
        if field == "inputs":
            term = Term(listing([operand.text for operand in operands]), LOOSE)
        elif field and field.isdecimal() and int(field) < len(operands):
            term = operands[int(field)]
        elif field == "index" and field in node.args:
            term = Term(indices(node.args[field], index))
        elif field and field in node.args:
            shown = _argument(node.args[field], spec or "")
            term = Term(shown, SIGN if shown.startswith("−") else ATOM)
        elif field:
            return None
        else:
            continue
        filled += term.text if is_enclosed else term.within(ATOM)
    return Term(filled, _binding(skeleton))


@lru_cache(maxsize=256)
def _binding(skeleton: str) -> int:
    """How tightly a notation holds, from what stands outside its brackets. \\0 is a field."""
    while _BRACKETS.search(skeleton):
        skeleton = _BRACKETS.sub("\1", skeleton)
    if re.fullmatch("(\0|[^\\W\\d]\\w*)?\1", skeleton):  # |x|, x[i] or f(x)
        return ATOM
    return POWER if re.fullmatch("[\0\1][ᵀ⁻⁰¹²³⁴⁵⁶⁷⁸⁹]+", skeleton) else LOOSE


def _unsaid(node: Tensor, notation: str, over_list: bool) -> list[str]:
    """The static arguments that a reader would get wrong: an unusual axis, or not the default."""
    assert node.op is not None
    defaults, args = _defaults(node.op), node.args
    keys = [key for key in defaults if key in args and f"{{{key}" not in notation]
    changed = [key for key in keys if not np.array_equal(args[key], defaults[key])]
    found = [f"{key}={_argument(args[key])}" for key in changed]
    if (axes := patterns.named_axes(node)) and not over_list and "{axis" not in notation:
        rank = max(x.ndim for x in node.inputs)
        is_total = patterns.is_reduction(node.op) and len(axes) == rank
        is_list = patterns.joins(node.op) and node.ndim > rank
        if axes != (max(rank, node.ndim) - 1,) and not (is_total or is_list):
            found.append(f"axis={_argument(axes)}")
    return found


@lru_cache(maxsize=256)
def _defaults(op: Op) -> dict[str, Any]:
    with suppress(TypeError, ValueError):  # not every function in C has a signature
        keywords = inspect.signature(op.forward).parameters.values()
        own = (each for each in keywords if each.name not in ("axis", "keepdims"))
        return {each.name: each.default for each in own if each.default is not each.empty}
    return {}


def _argument(value: Any, spec: str = "") -> str:
    if isinstance(value, (tuple, list)):
        parts = [_argument(part, spec) for part in value]
        return parts[0] if len(parts) == 1 else text.literal(f"({', '.join(parts)})")
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return text.value(value) if value.size <= 3 else "const"
    shown = text.number(float(value), 4) if isinstance(value, (float, np.floating)) else str(value)
    with suppress(TypeError, ValueError):
        shown = format(value, spec) if spec else shown
    if isinstance(value, str):
        return text.literal(shown.replace("->", "→"))
    return text.literal(getattr(value, "__name__", shown.replace("-", "−")))


def _swaps_last_axes(node: Tensor) -> bool:
    last = node.ndim - 1
    return tuple(node.args["axes"]) == (*range(last - 1), last, last - 1)


def indices(index: Any, ids: str | None = None) -> str:
    """An index as it would be typed. Of index arrays, only the last is named."""
    parts = patterns.index_parts(index)
    arrays = [part for part in parts if isinstance(part, (np.ndarray, list))]
    if arrays and (ids or len(arrays) == len(parts)):
        return ids or (text.value(arrays[-1]) if np.size(arrays[-1]) == 1 else "ids")
    return ", ".join(map(_index_part, parts))


def _index_part(part: Any) -> str:
    if isinstance(part, slice):
        ends = ["" if end is None else str(end) for end in (part.start, part.stop, part.step)]
        return ":".join(ends).removesuffix(":").replace("-", "−")
    if isinstance(part, (np.ndarray, list)):
        return "ids"
    return "…" if part is Ellipsis else _argument(part)
