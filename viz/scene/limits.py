"""The limits of a legible picture: the view and steps that fit them, and the errors past them."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import islice

from tinygrad_rnn.core.tensor import Tensor

from ..graph.groups import Grouping
from ..graph.roles import Fold
from ..views import CELLS, OPS, UNROLLED, ViewSpec
from .elements import Scene
from .frames import LEGIBLE_PHASES
from .gradients import is_broken

MAX_BOXES = 6000  # in all
MAX_LAID_OUT = 300  # in one step, or outside the steps: these go through Graphviz's layout
MAX_FAR_WIRES = 400  # that pass over a step: each needs a way of its own
LEGIBLE_WIDTH = 3000  # points
LEGIBLE_COLUMNS = 12
LEGIBLE_BOXES = 60  # with no steps
LEGIBLE_MODULES = 26  # which stand in a column


def legible_steps(fold: Fold, keep: Collection[Tensor]) -> list[set[int]]:
    """Both ends of each phase, any marked step, and the step where a NaN first turns up."""
    phases = fold.phases
    room = max(LEGIBLE_COLUMNS // len(phases), 5)
    end = max((room - 3) // 2, 2)
    chosen = [set(span) if len(span) <= room else {*span[:end], *span[-end:]} for span in phases]
    if len(phases) > LEGIBLE_PHASES:
        chosen[1:-1] = [set() for _ in phases[1:-1]]
    notable = [p.place for p in fold.pieces if p.place and p.tensor in keep and not p.part]
    if is_broken([fold.pieces[-1].tensor.value]):
        notable += islice((p.place for p in fold.pieces if p.place and is_broken([p.value])), 1)
    for phase, position in notable[:room]:
        chosen[phase].add(position)
    return chosen


def legible_view(fold: Fold, steps: int, keep: Collection[Tensor]) -> Grouping:
    """The most detailed view that fits a slide."""
    if not fold.has_steps:
        ops = [piece for piece in fold.pieces if piece.uses]
        if len(ops) <= 20 and not any(piece.tensor.call for piece in ops):
            return Grouping(fold, OPS, keep)
        for close_repeats in (False, True):
            unrolled = Grouping(fold, UNROLLED, keep, close_repeats)
            if len(unrolled.groups) <= LEGIBLE_MODULES or not any(g.call for g in unrolled.groups):
                return unrolled
    elif steps <= 8:
        unrolled = Grouping(fold, UNROLLED, keep)
        roles = {group.role for group in unrolled.groups if group.head.place}
        cells = Counter(fold.cells[role] for role in roles if role in fold.cells)
        width = 170 + 45 * (max(cells.values(), default=1) - 1)  # in points, roughly
        height = len(roles) - cells.total() + sum(min(size, 4) for size in cells.values())
        if steps * width <= 2200 and height <= (12 if cells else 9) * len(fold.phases):
            return unrolled
    return Grouping(fold, CELLS, keep)


def refuse_early(nodes: Sequence[Tensor], view: ViewSpec) -> None:
    """Each step needs a box, and in the ops view nearly each op does: that is quick to count."""
    steps = len({node.step for node in nodes if node.step and not node.step.loop.outer})
    ops = sum(node.op is not None for node in nodes) if view.every_op else 0
    if max(steps, ops // 2) > MAX_BOXES:
        _require(view, max(steps, ops), "boxes", MAX_BOXES, fewer_steps=steps > 0)


def require_room(view: ViewSpec, scene: Scene) -> None:
    _require(view, len(scene.boxes), "boxes", MAX_BOXES, fewer_steps=bool(scene.frames))
    ((column, crowd),) = Counter(box.column for box in scene.boxes).most_common(1)
    where = " outside its steps" if column is None else " in one step"
    _require(view, crowd, "boxes" + where * bool(scene.frames), MAX_LAID_OUT, fewer_steps=False)
    ends = ((wire.source.column, wire.target.column) for wire in scene.wires)
    far = sum(abs(a - b) > 1 for a, b in ends if a is not None and b is not None)
    _require(view, far, "wires that pass over a step", MAX_FAR_WIRES, fewer_steps=True)


def _require(view: ViewSpec, count: int, things: str, limit: int, fewer_steps: bool) -> None:
    if count > limit:
        remedy = "Draw a part of it" if view.chooses else 'Use view="auto", which leaves out more'
        raise ValueError(
            f"The {view.name!r} view of this graph would have {count:,} {things}; the limit is "
            f"{limit:,}. {remedy}{', or fewer steps, as in steps=range(4)' * fewer_steps}."
        )
