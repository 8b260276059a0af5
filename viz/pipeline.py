"""The whole way from a tensor to a laid-out scene. Start reading the pictures' source here."""

from collections.abc import Collection, Mapping

import numpy as np
from numpy.typing import ArrayLike

from tinygrad_rnn.core.tensor import Array, Tensor
from tinygrad_rnn.core.walk import ancestors

from . import text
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
from .views import CELLS, UNROLLED, View


def make_scene(
    y: Tensor,
    view: View,
    steps: Positions | None,
    inputs: Tokens | None,
    targets: Tokens | None,
    marks: Mapping[Tensor, str],
    title: str,
    seed: ArrayLike | None,
) -> Scene:
    nodes, gradient = ancestors(y), _first_gradient(y, seed)
    if strangers := marks.keys() - set(nodes):
        raise ValueError(
            f"`mark` has {len(strangers)} thing(s) that the drawn tensor was not computed from. "
            "Mark tensors of its own graph."
        )
    if steps is None and not (view.chooses or view.folds):
        limits.refuse_early(nodes, view)
    pieces = Pieces(nodes, gradient, view.every_op, keep=marks)
    fold, phases = Fold(pieces.all), frames.spans(pieces.all)
    grouping, shown = _what_to_show(fold, phases, view, steps, marks)

    scene = Scene(grouping.view, gradient, frames=frames.columns(phases, shown, view.folds))
    builder = SceneBuilder(scene, pieces, grouping, frames.column_of(scene.frames, phases), marks)
    builder.add_boxes(shorten=view.chooses)
    builder.add_wires()
    limits.require_room(view, scene)
    tokens = token_labels(builder.naming, phases, inputs, targets)
    builder.measure(y)
    builder.label(tokens)
    if not fold.has_steps and not view.every_op:
        scene.frames = frames.module_frames(builder.groups)
    scene.title = text.literal(title, 200)
    scene.headings = frames.phase_headings(pieces, len(phases))
    scene.notes = notes(builder, nodes, is_seeded=seed is not None)

    lay_out(scene)
    too_wide = phases and scene.view is UNROLLED and scene.width > limits.LEGIBLE_WIDTH
    if view.chooses and too_wide and steps is None:
        return make_scene(y, CELLS, steps, inputs, targets, marks, title, seed)
    return scene


def _what_to_show(
    fold: Fold, phases: list[range], view: View, steps: Positions | None, keep: Collection[Tensor]
) -> tuple[Grouping, list[set[int]]]:
    """The groups that become boxes, and the positions of each phase that get a panel."""
    asked = [set(span) for span in phases] if steps is None else frames.asked_steps(steps, phases)
    if not view.chooses:
        return Grouping(fold, view, keep), asked
    shown = limits.legible_steps(fold, phases, keep) if steps is None and phases else asked
    return limits.legible_view(fold, sum(map(len, asked)), keep), shown


def _first_gradient(y: Tensor, seed: ArrayLike | None) -> Array | None:
    if not y.requires_grad:
        return None
    return np.ones(y.shape, y.dtype) if seed is None else np.asarray(seed, y.dtype)
