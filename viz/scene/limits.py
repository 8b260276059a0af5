"""The limits of a picture's size, and the errors past them."""

from collections import Counter
from collections.abc import Sequence

from tinygrad_rnn.core.tensor import Tensor

from ..views import ViewSpec
from .elements import Scene

MAX_BOXES = 6000  # in all
MAX_LAID_OUT = 300  # in one step, or outside the steps: these go through Graphviz's layout
MAX_FAR_WIRES = 400  # that pass over a step: each needs a way of its own
LEGIBLE_BOXES = 60  # with no steps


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
