"""A picture as plain data: what is in it, where it stands, and the tensors behind it.

Lengths are points, from the top left corner with y downwards, as in the SVG's viewBox. Each
element's `id` is its `data-id` in the SVG.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from tinygrad_rnn.core.tensor import Array, Tensor

from ..graph.groups import Group
from ..labels.expressions import Expression
from ..labels.writer import Writer
from ..views import ViewSpec
from .style import Scale

Point = tuple[float, float]


class Line(NamedTuple):
    """One line of a label, in the markup of `text`."""

    text: str
    size: float
    part: str  # "title", "formula", "value", "gradient", "numbers" (both of those) or "note"


@dataclass(eq=False)
class Box:
    """One tensor, with the unnamed ops that were collapsed into it."""

    id: str
    kind: str  # a key of style.FILLS, or "gap" for the dots that stand for hidden steps
    name: str = ""  # such as "f₂"
    formula: str = ""  # such as "σ([h₁, x₂]·W_f + b_f)"
    expression: Expression | None = None  # the tree that the formula was written from
    lines: list[Line] = field(default_factory=list)
    tensor: Tensor | None = None
    members: list[Tensor] = field(default_factory=list)  # everything inside, oldest first
    group: Group | None = None
    value: Array | None = None  # of a whole sequence, only this step's slice
    gradient: Array | None = None
    column: int | None = None  # which of the scene's step frames it stands in
    role: int = -1  # shared with its counterparts in other steps
    fill: str | None = None  # in place of its kind's
    round: bool = False  # a lone operator in a circle
    alarm: bool = False  # holds NaN or infinity
    marked: bool = False
    tabs: list[float] = field(default_factory=list)  # if its lines stand side by side, their widths
    x: float = 0  # the centre
    y: float = 0
    width: float = 0
    height: float = 0


@dataclass(eq=False)
class Wire:
    """A value goes from `source` to `target`, and a gradient comes back."""

    id: str
    source: Box
    target: Box
    uses: list[tuple[Tensor, int]] = field(default_factory=list)  # the walk's (node, slot) edges
    gradient: Array | None = None  # the sum of their shares
    norm: float | None = None
    carries: int | None = None  # if it hands a state to another step, that state's role
    in_cell: bool = False  # that state is computed from its own past, and so has a lane
    lane: float = 0  # the y at which it enters its step
    backwards: bool = False  # that state runs from right to left
    cut: bool = False  # by `detach` or `stop_gradient`
    held: bool = False  # a state that passes a padded step unchanged
    curve: list[Point] = field(default_factory=list)  # cubic Béziers: 3n + 1 points
    tip: Point = (0, 0)  # the arrowhead runs from the curve's end to here
    badge: Point | None = None  # where it shows ✂ for a cut, or ■ for the folded view's delay

    @property
    def loops(self) -> bool:
        """Whether it takes a state back into its own panel, as in the folded view."""
        hands_on = self.carries is not None and not self.held
        return hands_on and self.source.column == self.target.column


@dataclass(eq=False)
class Tap:
    """What one step, or one run of hidden steps, adds to a shared weight's gradient."""

    id: str
    column: int | None  # None for uses outside every step
    uses: list[tuple[Tensor, int]] = field(default_factory=list)
    share: Array | None = None
    norm: float | None = None
    label: str = ""
    x: float = 0
    y: float = 0

    @property
    def label_at(self) -> Point:
        """Where the label starts: just above the rail, so that it cannot be another's."""
        return self.x + 9, self.y - 7


@dataclass(eq=False)
class Rail:
    """A shared weight, drawn once. If there are very many, all the weights of one module."""

    id: str
    box: Box  # its `members` are the weights, and its `gradient` is the total
    taps: list[Tap] = field(default_factory=list)
    end: float = 0  # the line runs from the box to this x


@dataclass(eq=False)
class Frame:
    """The panel behind a time step ("step"), a run of hidden steps ("gap") or a "module"."""

    id: str
    kind: str
    title: str
    phase: int = 0  # an encoder is phase 0 and its decoder phase 1
    positions: range = range(0)  # the steps that it stands for, from 0
    whole_phases: range = range(0)  # or, for a gap between phases, those that it hides
    boxes: list[Box] = field(default_factory=list)
    left: float = 0
    top: float = 0
    width: float = 0
    height: float = 0


@dataclass(eq=False)
class Caption:
    """Free text, starting at x and centred on y."""

    id: str
    line: Line
    x: float
    y: float


@dataclass(eq=False)
class Scene:
    view: ViewSpec
    seed: Array | None = None  # the gradient that the walk started from; None for a constant
    boxes: list[Box] = field(default_factory=list)  # each after those it is computed from
    wires: list[Wire] = field(default_factory=list)
    rails: list[Rail] = field(default_factory=list)
    frames: list[Frame] = field(default_factory=list)  # steps and gaps first, left to right
    captions: list[Caption] = field(default_factory=list)
    writer: Writer | None = None  # of its formulas, for the player to write more
    title: str = ""
    headings: list[str] = field(default_factory=list)  # one for each phase
    notes: list[str] = field(default_factory=list)  # printed under the legend
    scale: Scale = field(default_factory=Scale)
    legend: Point | None = None  # where the legend starts
    width: float = 0
    height: float = 0
