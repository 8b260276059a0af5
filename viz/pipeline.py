"""The whole way from a tensor to a laid-out scene. Start reading the pictures' source here."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

import numpy as np

from tinygrad_rnn.core.tensor import Array, Tensor
from tinygrad_rnn.core.walk import ancestors
from tinygrad_rnn.engine.context import ModuleCall

from . import text
from .graph.groups import Group, Grouping
from .graph.pieces import Pieces
from .graph.roles import Fold
from .labels.formulas import BLANK
from .labels.tokens import token_labels
from .layout.page import lay_out
from .scene import legibility
from .scene.builder import Stage
from .scene.elements import Box, Frame, Scene


def compose(
    y: Tensor,
    view: str,
    steps: Any,
    inputs: Any,
    targets: Any,
    marks: Mapping[Tensor, str],
    title: str,
    seed: Any,
) -> Scene:
    nodes = ancestors(y)
    if strangers := marks.keys() - set(nodes):
        raise ValueError(
            f"`mark` has {len(strangers)} thing(s) that the drawn tensor was not computed from. "
            "Mark tensors of its own graph."
        )
    if steps is None and view in ("ops", "unrolled", "cells"):
        legibility.refuse_early(nodes, view)
    pieces = Pieces(nodes, every_op=view == "ops", keep=marks)
    fold = Fold(pieces.all)

    phases = legibility.spans(pieces.all)
    shown = [set(span) for span in phases]
    if steps is not None:
        shown = legibility.asked_steps(steps, phases)
    elif view == "auto" and phases:
        shown = legibility.legible_steps(fold, phases, marks)
    if view == "auto":
        grouping = legibility.legible_view(
            fold, sum(map(len, shown)) if steps is not None else sum(map(len, phases)), marks
        )
    else:
        grouping = Grouping(fold, "unrolled" if view == "folded" else view, marks)

    frames = legibility.columns(phases, shown, folded=view == "folded")
    scene = Scene(grouping.view if view == "auto" else view, frames=frames)
    stage = Stage(scene, pieces, grouping, legibility.column_of(frames, phases), marks)
    stage.add_boxes(shorten=view == "auto")
    stage.add_wires()
    legibility.require_room(view, scene)
    tokens = token_labels(stage.naming, phases, inputs, targets)
    stage.measure(y, _seed(y, seed))
    stage.label(tokens)

    if not fold.has_steps and view != "ops":
        scene.frames = _module_frames(stage.groups, grouping)
    scene.title, scene.headings = text.literal(title, 200), _headings(pieces, len(phases))
    scene.notes = _notes(stage, pieces, nodes, seed)
    lay_out(scene)
    too_wide = phases and scene.view == "unrolled" and scene.width > legibility.LEGIBLE_WIDTH
    if view == "auto" and too_wide and steps is None:
        return compose(y, "cells", steps, inputs, targets, marks, title, seed)
    return scene


def _seed(y: Tensor, seed: Any) -> Array | None:
    if not y.requires_grad:
        return None
    return np.ones(y.shape, y.dtype) if seed is None else np.asarray(seed, y.dtype)


def _headings(pieces: Pieces, count: int) -> list[str]:
    """What the names of a phase's loops have in common, such as "encoder"."""
    names = defaultdict[int, set[tuple[str, ...]]](set)
    for piece in pieces.all:
        if piece.place and piece.loop and not piece.part and piece.uses:
            call, parts = piece.tensor.call, tuple(piece.loop.name.split("."))
            if call and call.path == piece.loop.name:
                parts = ([call, *_outers(call)][-1].kind, *parts)
            names[piece.place.phase].add(parts)
    shared = [
        min(names[i], key=lambda parts: (-len(parts), parts), default=("",)) for i in range(count)
    ]
    if len(set(shared)) < count:  # one model, run several times
        return [f"sequence {i + 1}" for i in range(count)]
    fork = len(list(takewhile(lambda parts: len(set(parts)) == 1, zip(*shared, strict=False))))
    return [text.literal(parts[min(fork, len(parts) - 1)]) for parts in shared]


def _module_frames(groups: Mapping[Box, list[Group]], grouping: Grouping) -> list[Frame]:
    """A panel behind each block: an open module whose parts are all closed."""
    members = defaultdict[ModuleCall, list[Box]](list)
    for box, (group, *_) in groups.items():
        call = group.call.outer if group.call else group.head.tensor.call
        if call and group.head.uses:
            members[call].append(box)
    around = {outer for boxes in members for outer in _outers(boxes)}
    frames: list[Frame] = []
    for call, boxes in members.items():
        if call not in around and len(members) > 1 and len(boxes) > 2:
            title = text.literal(call.path or call.kind)
            frames.append(Frame(f"frame{len(frames)}", "module", title, boxes=boxes))
    return frames


def _outers(call: ModuleCall) -> list[ModuleCall]:
    return [call.outer, *_outers(call.outer)] if call.outer else []


def _notes(stage: Stage, pieces: Pieces, nodes: Sequence[Tensor], seed: Any) -> list[str]:
    """Say what was left out, and what the signs in this picture mean."""
    scene, y, notes = stage.scene, nodes[-1], []
    if hidden := sum(scene.frames[i].kind == "gap" for i in stage.column.values()):
        notes.append(
            f"{hidden:,} of {len(stage.column):,} steps are left out, in dashed panels; every "
            "gradient still counts them. steps=range(…) chooses which to show."
        )
    if stage.hidden:
        notes.append(f"{stage.hidden:,} ops in the middle are left out, at ⋯.")
    if scene.seed is None:
        notes.append("No gradient is recorded: nothing here has requires_grad=True.")
    elif y.size != 1 or seed is not None:
        start = "ones, as for its sum" if seed is None else "the seed given"
        notes.append(f"The result has shape {y.shape}, and its gradient starts from {start}.")
    if scene.view == "folded" and scene.frames:
        notes.append("■ is a delay of one step. Each norm is taken over all the steps together.")
    elif any(tap.share is not None for rail in scene.rails for tap in rail.taps):
        notes.append("● is one step's share of a weight's gradient. The shares add up to the total")
        vectors = any(w.size > 1 for rail in scene.rails for w in rail.box.members)
        notes[-1] += "; their norms, shown here, do not." if vectors else "."
    if any(tap.column is None for rail in scene.rails for tap in rail.taps):
        notes.append("◆ is the share of a use outside the steps.")
    if any(wire.cut for wire in scene.wires):
        notes.append("✂ is a cut: the value goes on, and no gradient comes back.")
    if any(BLANK in box.formula for box in scene.boxes if not box.round):
        notes.append(f"{BLANK} in a formula is the box that its arrow comes from.")
    if pieces.masked:
        notes.append("The masks for padding are not drawn.")
    if any(wire.held for wire in scene.wires):
        notes.append("A dashed wire is a state that passes a padded step unchanged.")
    notes += {text.literal(n.op.hides_steps, 400): 0 for n in nodes if n.op and n.op.hides_steps}
    if any(box.alarm for box in [*scene.boxes, *(rail.box for rail in scene.rails)]):
        notes.append("Deep blue marks NaN or infinity, in a value or in a gradient.")
    return notes
