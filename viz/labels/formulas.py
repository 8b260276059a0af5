"""Ops written as the equations write them, with no more brackets than are needed."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tinygrad_rnn.core.tensor import Tensor

from .. import text
from ..graph.axes import index_parts

COMPARISON, SUM, PRODUCT, SIGN, DOT, POWER, ATOM = range(7)
BLANK = "⋯"  # an operand that has no name: its arrow says what it is


class Term(NamedTuple):
    text: str
    binding: int = ATOM  # how tightly its outermost operator holds

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


_INFIX = {
    **dict.fromkeys(("add", "subtract"), SUM),
    **dict.fromkeys(("multiply", "divide"), PRODUCT),
    **dict.fromkeys(("less", "less_equal", "greater", "greater_equal"), COMPARISON),
    **dict.fromkeys(("equal", "not_equal", "bitwise_and", "bitwise_or"), COMPARISON),
}


def constant(value: Any) -> Term:
    shown = text.value(value)
    return Term(shown, SIGN if shown.startswith("−") else ATOM)


def operator(node: Tensor) -> str:
    """The op's symbol. A product is only element-wise if both sides have elements."""
    assert node.op is not None
    if node.op.name == "multiply" and any(x.size == 1 for x in node.inputs):
        return "×"
    return text.literal(node.op.symbol.replace("log_softmax", "log softmax"))


def listing(terms: Sequence[str], separator: str = ", ") -> str:
    return separator.join(terms if len(terms) <= 4 else [terms[0], "…", terms[-1]])


def written(node: Tensor, operands: Sequence[Term], index: str | None = None) -> Term:
    """The node's op applied to these operands. `index` stands for an array of indices."""
    assert node.op is not None
    name, sign, first = node.op.name, operator(node), operands[0]
    if name == "add":
        return Term(listing([term.within(SUM) for term in operands], " + "), SUM)
    if name == "matmul" or sign == "×":
        binding = DOT if name == "matmul" else PRODUCT
        return Term(f"{first.within(binding)}·{operands[1].within(DOT)}", binding)
    if name in _INFIX and len(operands) == 2:
        binding, sign = _INFIX[name], {"÷": "/", "=": "=="}.get(sign, sign)
        return Term(f"{first.within(binding)} {sign} {operands[1].within(binding + 1)}", binding)
    if name == "negative":
        return Term("−" + first.within(DOT), SIGN)
    if name == "power":
        power = operands[1].within(ATOM)
        raised = text.superscript(power) if power.isdecimal() else "^" + power
        base = f"({first.text})" if first.text.endswith(("⁾", "ᶠ", "ᵇ")) else first.within(ATOM)
        return Term(base + raised, POWER)
    if name == "transpose" and node.ndim > 1:
        return Term(first.within(ATOM) + "ᵀ", POWER)
    if name == "getitem":
        return Term(f"{first.within(ATOM)}[{indices(node, index)}]")
    arguments = listing([term.text for term in operands])
    if name in ("concatenate", "stack"):
        return Term(f"[{arguments}]")
    return Term(f"|{arguments}|" if name == "abs" else f"{sign}({arguments})")


def indices(node: Tensor, index: str | None = None) -> str:
    """An index as it would be typed. Of index arrays, only the last is named."""
    parts = index_parts(node)
    arrays = [part for part in parts if isinstance(part, (np.ndarray, list))]
    if arrays and (index or len(arrays) == len(parts)):
        return index or (text.value(arrays[-1]) if np.size(arrays[-1]) == 1 else "ids")
    return ", ".join(map(_index_part, parts))


def _index_part(part: Any) -> str:
    if isinstance(part, slice):
        ends = ["" if end is None else str(end) for end in (part.start, part.stop, part.step)]
        return ":".join(ends).removesuffix(":").replace("-", "−")
    if isinstance(part, (np.ndarray, list)):
        return "ids"
    return "…" if part is Ellipsis else str(part).replace("-", "−")


def formula(y: Tensor, names: Mapping[Tensor, str], depth: int = 12) -> str:
    """y written out, down to the tensors in `names`, to leaves, or to `depth` ops."""

    def term(node: Tensor, depth: int) -> Term:
        if node in names:
            return Term(names[node])
        if node.op is None:
            return Term(text.symbol(node.name)) if node.name else constant(node.value)
        return written(node, [term(x, depth - 1) for x in node.inputs]) if depth else Term("…")

    return term(y, depth).text
