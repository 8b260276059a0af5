"""`draw`: the whole way from a tensor to a figure. Start reading the pictures' source here."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from tinygrad_rnn.core.tensor import Tensor
from tinygrad_rnn.core.walk import ancestors

from . import text
from .figure import Figure
from .graph.groups import Grouping
from .graph.pieces import Pieces
from .graph.roles import Fold
from .labels.tokens import Tokens, token_labels
from .layout.page import lay_out
from .scene import frames, limits
from .scene.builder import SceneBuilder
from .scene.elements import Scene
from .scene.frames import Positions
from .scene.notes import notes
from .views import UNROLLED, VIEWS, ViewName


def draw(
    y: Tensor,
    view: ViewName = "auto",
    steps: Positions | None = None,
    *,
    inputs: Tokens | None = None,
    targets: Tokens | None = None,
    mark: Tensor | Mapping[Tensor, str] | None = None,
    title: str | None = None,
    seed: ArrayLike | None = None,
) -> Figure:
    """A picture of how y was computed, and of the gradient that flows back from it.

    view: "ops" (every op), "unrolled" (a panel per step), "cells" (a box per step and layer),
        "folded" (one step with its loop), or "auto" for whichever is legible.
    steps: the positions to show, from 0. Without it, only "auto" leaves steps out.
    inputs, targets: a token for each step. Give an encoder and a decoder a list each.
    mark: a tensor to outline, or {tensor: note}.
    title: a heading.
    seed: the gradient of y, if y is not a scalar; ones by default.

    No `.grad` is read or changed. A notebook shows the figure; `.save("y.svg")` writes it.
    """
    require_result(y, "draw")
    if not isinstance(view, str) or view not in VIEWS:
        raise ValueError(f"Unknown view {view!r}. Choose one of {', '.join(map(repr, VIEWS))}.")
    asked, nodes, gradient = VIEWS[view], ancestors(y), None
    marks = _marks(mark, nodes)
    if y.requires_grad:
        gradient = np.ones(y.shape, y.dtype) if seed is None else np.asarray(seed, y.dtype)
    if steps is None and not (asked.chooses or asked.folds):
        limits.refuse_early(nodes, asked)

    pieces = Pieces(nodes, gradient, asked.every_op, keep=marks)
    fold = Fold(pieces.all)
    shown = frames.asked_steps(steps, fold.phases)
    if asked.chooses:
        grouping = limits.legible_view(fold, sum(map(len, shown)), marks)
        shown = limits.legible_steps(fold, marks) if steps is None and fold.phases else shown
    else:
        grouping = Grouping(fold, asked, marks)

    scene = Scene(grouping.view, gradient, title=text.literal(title or "", 200))
    scene.frames = frames.columns(fold.phases, shown, asked.folds)
    scene.headings = frames.phase_headings(fold)
    builder = SceneBuilder(scene, pieces, grouping, marks)
    builder.add_boxes(shorten=asked.chooses)
    builder.add_wires()
    limits.require_room(asked, scene)
    tokens = token_labels(builder.naming, inputs, targets)
    builder.measure(y)
    builder.label(tokens)
    scene.notes = notes(builder, nodes, is_seeded=seed is not None)

    lay_out(scene)
    too_wide = fold.phases and scene.view is UNROLLED and scene.width > limits.LEGIBLE_WIDTH
    if asked.chooses and too_wide and steps is None:
        return draw(y, "cells", inputs=inputs, targets=targets, mark=mark, title=title, seed=seed)
    return Figure(scene)


def require_result(y: object, verb: str) -> None:
    if not isinstance(y, Tensor):
        raise TypeError(
            f"{verb} takes the Tensor that a computation ends in, such as its loss, not a "
            f"{type(y).__name__}. If a model returned (outputs, state), {verb} one of those."
        )


def _marks(mark: Tensor | Mapping[Tensor, str] | None, nodes: list[Tensor]) -> dict[Tensor, str]:
    marks = {mark: ""} if isinstance(mark, Tensor) else dict(mark or {})
    if strangers := marks.keys() - set(nodes):
        raise ValueError(
            f"`mark` has {len(strangers)} thing(s) that the drawn tensor was not computed from. "
            "Mark tensors of its own graph."
        )
    return marks
