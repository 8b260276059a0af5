"""`draw`: the whole way from a tensor to a figure. Start reading the pictures' source here."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from tinygrad_rnn.core.tensor import Tensor
from tinygrad_rnn.core.walk import ancestors

from . import text
from .auto import Chooser, Shown
from .figure import LEAST_ZOOM, SLIDE, Figure
from .graph.groups import Grouping
from .graph.pieces import Pieces
from .graph.roles import Fold
from .labels.names import Naming
from .labels.tokens import Tokens, token_labels
from .layout.page import lay_out
from .scene import colours, frames, limits
from .scene.book import circle_sums
from .scene.builder import SceneBuilder
from .scene.elements import Scene
from .scene.frames import Positions
from .scene.notes import notes
from .scene.rails import move_to_rails
from .scene.style import Scale
from .views import VIEWS, ViewName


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
    numbers: bool = True,
    rails: bool = True,
    scale: tuple[float, float] | None = None,
    width: float | None = None,
) -> Figure:
    """A picture of how y was computed, and of the gradient that flows back from it.

    view: "ops" (every op), "unrolled" (a panel per step), "cells" (a box per step and layer),
        "folded" (one step with its loop), or "auto" for whichever is legible.
    steps: the positions to show, from 0. Without it, only "auto" leaves steps out.
    inputs, targets: a token for each step. Give an encoder and a decoder a list each.
    mark: a tensor to outline, or {tensor: note}.
    title: a heading.
    seed: the gradient of y, if y is not a scalar; ones by default.
    numbers, rails: False leaves out values and gradients, or the weights' rails, as a book does.
    scale: the gradient norms (low, high) at the ends of the colours, so that pictures compare.
    width: the pixels that it must be readable in. Without it, a notebook assumes 900 and a file
        is made for a slide.

    No `.grad` is read or changed. A notebook shows the figure; `.save("y.svg")` writes it.
    """
    require_result(y, "draw")
    if not isinstance(view, str) or view not in VIEWS:
        raise ValueError(f"Unknown view {view!r}. Choose one of {', '.join(map(repr, VIEWS))}.")
    _require_width(width)
    asked = replace(VIEWS[view], numbers=bool(numbers), rails=bool(rails))
    fixed = None if scale is None else colours.given_scale(scale)
    nodes, gradient = ancestors(y), None
    marks = _marks(mark, nodes)
    if y.requires_grad and numbers:
        gradient = np.ones(y.shape, y.dtype) if seed is None else np.array(seed, y.dtype)
    if steps is None and not (asked.chooses or asked.folds):
        limits.refuse_early(nodes, asked)

    pieces = Pieces(nodes, gradient, asked.every_op, keep=marks)
    fold = Fold(pieces.all)
    wanted = frames.asked_steps(steps, fold.phases)

    naming_of = cache(Naming)  # "auto" tries one grouping with fewer and fewer steps

    def build(grouping: Grouping, shown: Shown) -> Scene:
        scene = Scene(grouping.view, gradient, title=text.literal(title or "", 200))
        scene.frames = frames.columns(fold.phases, shown, scene.view.folds)
        scene.headings = frames.phase_headings(fold)
        builder = SceneBuilder(scene, pieces, naming_of(grouping), marks)
        builder.add_boxes(shorten=asked.chooses)
        builder.add_wires()
        limits.require_room(asked, scene)
        tokens = token_labels(builder.naming, inputs, targets)
        builder.measure(y)
        builder.label(tokens)
        _dress(builder, fixed)
        scene.notes = notes(builder, nodes, is_seeded=seed is not None)
        if asked.chooses and scene.view.folds:
            scene.notes.append('The steps are folded to fit. view="unrolled" shows each.')
        return scene

    def fit(pixels: float | None) -> Scene:
        room = (pixels or SLIDE) / LEAST_ZOOM
        if asked.chooses:
            chooser = Chooser(fold, asked, marks, build, room)
            return chooser.choose(None if steps is None else wanted, may_fold=bool(pixels))
        lay_out(scene := build(Grouping(fold, asked, marks), wanted), room, give_up=asked.folds)
        if asked.folds and scene.width > room:
            lay_out(scene := build(Grouping(fold, asked.narrowed(), marks), wanted), room)
        return scene

    return Figure(fit(width), width, fit)


def _dress(builder: SceneBuilder, fixed: Scale | None) -> None:
    """Apply the options that change how a labelled scene looks."""
    scene = builder.scene
    if not builder.fold.has_steps:
        move_to_rails(scene)
    if not scene.view.rails:
        scene.rails = []
    if scene.view.numbers:
        scene.scale = fixed or colours.fitted_scale(scene)
    else:
        scene.scale = colours.PLAIN
        circle_sums(scene, builder.groups)
        for box in [*scene.boxes, *(rail.box for rail in scene.rails)]:
            box.alarm = False


def _require_width(width: object) -> None:
    if width is not None and (not isinstance(width, Real) or isinstance(width, bool)):
        raise TypeError(f"`width` is a number of pixels, as in width=900, not {width!r}.")
    if width is not None and not 200 <= float(width) < np.inf:
        raise ValueError(f"`width` is in pixels, and at least 200, as in width=900; got {width}.")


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
