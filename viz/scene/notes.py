"""The notes under a picture: what was left out, and what its signs mean."""

from collections.abc import Iterator, Sequence
from itertools import chain

from tinygrad_rnn.core.tensor import Tensor

from .. import text
from ..graph.pieces import Piece
from ..labels.formulas import BLANK
from .builder import SceneBuilder
from .colours import all_norms
from .elements import Scene


def notes(builder: SceneBuilder, nodes: Sequence[Tensor], is_seeded: bool) -> list[str]:
    scene = builder.scene
    found = [*_definitions(builder), *_left_out(builder)]
    if scene.view.folds and scene.frames:
        pooled = " Each norm is taken over all the steps together." * (scene.seed is not None)
        is_one = all(abs(lag) == 1 for lag in builder.fold.lags.values())
        found.append(f"■ is a delay{' of one step' * is_one}." + pooled)
    elif any(map(_is_array_of_step, builder.fold.pieces)):
        found.append("t counts the steps in the order that they ran.")  # an array has no direction
    if scene.view.numbers:
        found += [*_about_gradients(scene, nodes[-1], is_seeded), *_about_rails(scene)]
    if any(wire.cut for wire in scene.wires):
        found.append("✂ is a cut: the value goes on, and no gradient comes back.")
    if any(BLANK in box.formula for box in scene.boxes if not box.round):
        found.append(f"{BLANK} in a formula is the box that its arrow comes from.")
    if builder.pieces.masked:
        found.append("The masks for padding are not drawn.")
    if any(wire.held for wire in scene.wires):
        found.append("A dashed wire is a state that passes a padded step unchanged.")
    hints = dict.fromkeys(node.op.hides_steps for node in nodes if node.op)
    found += [text.literal(hint, 400) for hint in hints if hint]
    return found


def _is_array_of_step(piece: Piece) -> bool:
    is_given = piece.tensor.op is None and not (piece.part or piece.tensor.is_cut)
    return is_given and bool(
        piece.loop and not piece.loop.reverse and (piece.tensor.ndim or piece.varies)
    )


def _definitions(builder: SceneBuilder) -> list[str]:
    scene = builder.scene
    written = (box.group.members for box in scene.boxes if box.group and box.formula)
    found = scene.writer.definitions(chain.from_iterable(written)) if scene.writer else []
    return [each if isinstance(each, str) else each.write() for each in found]


def _left_out(builder: SceneBuilder) -> Iterator[str]:
    if hidden := sum(builder.scene.frames[i].kind == "gap" for i in builder.column.values()):
        counted = "; every gradient still counts them" * (builder.scene.seed is not None)
        yield (
            f"{hidden:,} of {len(builder.column):,} steps {'are' if hidden > 1 else 'is'} left "
            f"out, in dashed panels{counted}. steps=range(…) chooses which to show."
        )
    if builder.hidden:
        yield f"{builder.hidden:,} ops in the middle are left out, at ⋯."


def _about_gradients(scene: Scene, y: Tensor, is_seeded: bool) -> Iterator[str]:
    if scene.seed is None:
        yield "No gradient is recorded: nothing here has requires_grad=True."
    elif y.size != 1 or is_seeded:
        start = "the seed given" if is_seeded else "ones, as for its sum"
        yield f"The result has shape {y.shape}, and its gradient starts from {start}."
    if any(map(scene.scale.misses, all_norms(scene))):
        yield "A norm past an end of the colour scale is drawn as that end is."
    if any(box.alarm for box in [*scene.boxes, *(rail.box for rail in scene.rails)]):
        yield "Deep blue marks NaN or infinity, in a value or in a gradient."


def _about_rails(scene: Scene) -> Iterator[str]:
    taps = [tap for rail in scene.rails for tap in rail.taps if tap.share is not None]
    if not scene.view.folds and any(tap.column is not None for tap in taps):
        vectors = any(w.size > 1 for rail in scene.rails for w in rail.box.members)
        end = "; their norms, shown here, do not." if vectors else "."
        yield f"● is one step's share of a weight's gradient. The shares add up to the total{end}"
    if any(tap.column is None for tap in taps):
        has_steps = any(frame.kind == "step" for frame in scene.frames)
        whose = "a use outside the steps" if has_steps else "all the formulas that name the weight"
        yield f"◆ is the share of {whose}."
