"""One slide of the player: what is lit in the graph, and what the panel says."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tinygrad_rnn.core.tensor import Array

from .. import text
from ..labels.expressions import Equation, Expression
from ..scene.elements import Box, Tap, Wire


class Shown(NamedTuple):
    """An array in the panel, after a sign such as + or =."""

    array: Array
    caption: str = ""
    sign: str = ""


class Row(NamedTuple):
    formula: str
    terms: Sequence[Shown] = ()
    equation: Equation | None = None  # the trees that the formula was written from


@dataclass
class Slide:
    stage: str  # "folded", "unrolled", "forward", "backward" or "done"
    title: str
    remark: str = ""
    sections: dict[str, list[Row]] = field(default_factory=dict)
    boxes: list[Box] = field(default_factory=list)  # whose turn it is
    wires: list[Wire] = field(default_factory=list)  # into those boxes
    arrivals: list[Wire] = field(default_factory=list)  # that brought them their gradient
    taps: list[Tap] = field(default_factory=list)
    sums: dict[Box, str] = field(default_factory=dict)  # a weight's gradient so far
    expression: Expression | None = None  # the tree in the title
    summary: Equation | None = None  # the one in the remark


def add_up(parts: Sequence[Array], total: Array) -> bool:
    """The panel writes an equals sign only where it holds."""
    if not parts or any(part.size != total.size for part in parts):
        return False
    gap = text.norm(sum(part.ravel() for part in parts) - total.ravel())
    return not gap > 1e-4 * sum(map(text.norm, parts))


def as_sum(parts: Sequence[Shown], total: Shown) -> list[Shown]:
    """a + b + c = total."""
    return [parts[0], *(part._replace(sign="+") for part in parts[1:]), total._replace(sign="=")]
