"""Choose the view and the steps that keep a picture legible, and refuse one that cannot be."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import groupby
from operator import index
from typing import Any

import numpy as np

from tinygrad_rnn.core.tensor import Tensor

from ..graph.groups import Grouping
from ..graph.pieces import Piece
from ..graph.places import Place
from ..graph.roles import Fold
from .elements import Frame, Scene

VIEWS = ("auto", "ops", "unrolled", "cells", "folded")
MAX_BOXES = 6000  # in all
MAX_LAID_OUT = 300  # in one step, or outside the steps: these go through Graphviz's layout
MAX_FAR_WIRES = 400  # that pass over a step: each needs a way of its own
LEGIBLE_WIDTH = 3000  # points
LEGIBLE_COLUMNS = 12
LEGIBLE_PHASES = 3
LEGIBLE_BOXES = 60  # with no steps
LEGIBLE_MODULES = 26  # which stand in a column


def spans(pieces: Iterable[Piece]) -> list[range]:
    """The positions of each phase that the result depends on."""
    positions = defaultdict[int, set[int]](set)
    for piece in pieces:
        if piece.place:
            positions[piece.place.phase].add(piece.place.position)
    found = [positions[phase] for phase in range(max(positions, default=-1) + 1)]
    return [range(min(at), max(at) + 1) if at else range(0) for at in found]


def asked_steps(steps: Any, phases: list[range]) -> list[set[int]]:
    if not phases:
        raise ValueError(
            "This graph has no time steps, so `steps` has nothing to choose from. Leave it out, "
            "or mark the loop with `for x in tr.steps(xs)`."
        )
    try:
        if isinstance(steps, slice):
            chosen = [set(range(span.stop)[steps]) for span in phases]
        else:
            longest = max(span.stop for span in phases)
            if isinstance(steps, range) and steps.step > 0:
                steps = range(steps.start, min(steps.stop, longest), steps.step)
            asked = [index(step) for step in steps]
            chosen = [{t + span.stop if t < 0 else t for t in asked} for span in phases]
    except TypeError:
        raise TypeError(
            f"`steps` is a range of positions from 0, such as range(4) or [0, 1, 9], not {steps!r}."
        ) from None
    chosen = [{t for t in at if t in span} for at, span in zip(chosen, phases, strict=True)]
    if not any(chosen):
        have = " and ".join(f"range({span.start}, {span.stop})" for span in phases)
        raise ValueError(f"`steps` picks no step of this graph. Its positions are {have}.")
    return chosen


def legible_steps(fold: Fold, phases: list[range], keep: Collection[Tensor]) -> list[set[int]]:
    """Both ends of each phase, any marked step, and the step where a NaN first turns up."""
    room = max(LEGIBLE_COLUMNS // len(phases), 5)
    end = max((room - 3) // 2, 2)
    chosen = [set(span) if len(span) <= room else {*span[:end], *span[-end:]} for span in phases]
    if len(phases) > LEGIBLE_PHASES:
        chosen[1:-1] = [set() for _ in phases[1:-1]]
    stepped = [piece for piece in fold.pieces if piece.place]
    notable = [piece for piece in stepped if piece.tensor in keep and not piece.part]
    if not np.isfinite(fold.pieces[-1].tensor.value).all():
        broken = (p for p in stepped if not np.isfinite(p.of(p.tensor.value)).all())
        notable += [piece for piece in [next(broken, None)] if piece]
    for piece in notable[:room]:
        assert piece.place is not None
        chosen[piece.place.phase].add(piece.place.position)
    return chosen


def columns(phases: list[range], shown: list[set[int]], folded: bool) -> list[Frame]:
    """A frame for each step that is shown, and one for each run of steps that are not."""
    frames: list[Frame] = []
    for phase, (span, chosen) in enumerate(zip(phases, shown, strict=True)):
        if frames and not chosen and len(phases) > LEGIBLE_PHASES:
            if not frames[-1].whole_phases:
                frames.append(Frame(f"frame{len(frames)}", "gap", "", frames[-1].phase))
            gap = frames[-1]
            gap.whole_phases = range(gap.phase + 1, phase + 1)
            gap.title = f"+ {len(gap.whole_phases)} more"
            continue
        for is_shown, run in groupby(span, key=chosen.__contains__):
            at = list(run)
            for first, last in (
                [(t, t) for t in at] if is_shown and not folded else [(at[0], at[-1])]
            ):
                title = f"t = {first + 1}" + (f" … {last + 1}" if last > first else "")
                kind, positions = "step" if is_shown else "gap", range(first, last + 1)
                frames.append(Frame(f"frame{len(frames)}", kind, title, phase, positions))
    return frames


def column_of(frames: list[Frame], phases: list[range]) -> dict[Place, int]:
    places = {Place(f.phase, t): i for i, f in enumerate(frames) for t in f.positions}
    for i, frame in enumerate(frames):
        places |= {Place(phase, t): i for phase in frame.whole_phases for t in phases[phase]}
    return places


def legible_view(fold: Fold, steps: int, keep: Collection[Tensor]) -> Grouping:
    """The most detailed view that fits a slide."""
    if not fold.has_steps:
        ops = [piece for piece in fold.pieces if piece.uses]
        if len(ops) <= 20 and not any(piece.tensor.call for piece in ops):
            return Grouping(fold, "ops", keep)
        for close_repeats in (False, True):
            unrolled = Grouping(fold, "unrolled", keep, close_repeats)
            if len(unrolled.groups) <= LEGIBLE_MODULES or not any(g.call for g in unrolled.groups):
                return unrolled
    elif steps <= 8:
        unrolled = Grouping(fold, "unrolled", keep)
        roles = {group.role for group in unrolled.groups if group.head.place}
        cells = Counter(fold.cells[role] for role in roles if role in fold.cells)
        width = 170 + 45 * (max(cells.values(), default=1) - 1)  # in points, roughly
        height = len(roles) - cells.total() + sum(min(size, 4) for size in cells.values())
        if steps * width <= 2200 and height <= (12 if cells else 9) * len(spans(fold.pieces)):
            return unrolled
    return Grouping(fold, "cells", keep)


def refuse_early(nodes: Sequence[Tensor], view: str) -> None:
    """Each step needs a box, and in the ops view nearly each op does: that is quick to count."""
    steps = len({node.step for node in nodes if node.step and not node.step.loop.outer})
    ops = sum(node.op is not None for node in nodes) if view == "ops" else 0
    if max(steps, ops // 2) > MAX_BOXES:
        _require(view, max(steps, ops), "boxes", MAX_BOXES, fewer_steps=steps > 0)


def require_room(view: str, scene: Scene) -> None:
    _require(view, len(scene.boxes), "boxes", MAX_BOXES, fewer_steps=bool(scene.frames))
    ((column, crowd),) = Counter(box.column for box in scene.boxes).most_common(1)
    where = " outside its steps" if column is None else " in one step"
    _require(view, crowd, "boxes" + where * bool(scene.frames), MAX_LAID_OUT, fewer_steps=False)
    ends = ((wire.source.column, wire.target.column) for wire in scene.wires)
    far = sum(abs(a - b) > 1 for a, b in ends if a is not None and b is not None)
    _require(view, far, "wires that pass over a step", MAX_FAR_WIRES, fewer_steps=True)


def _require(view: str, count: int, things: str, limit: int, fewer_steps: bool) -> None:
    if count > limit:
        remedy = "Draw a part of it" if view == "auto" else 'Use view="auto", which leaves out more'
        raise ValueError(
            f"The {view!r} view of this graph would have {count:,} {things}; the limit is "
            f"{limit:,}. {remedy}{', or fewer steps, as in steps=range(4)' * fewer_steps}."
        )
