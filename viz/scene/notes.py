"""The notes under a picture: what was left out, and what its signs mean."""

from collections.abc import Iterator, Sequence

from tinygrad_rnn.core.tensor import Tensor

from .. import text
from ..labels.formulas import BLANK
from .builder import SceneBuilder
from .elements import Scene


def notes(builder: SceneBuilder, nodes: Sequence[Tensor], is_seeded: bool) -> list[str]:
    scene = builder.scene
    found = [*_left_out(builder), *_about_gradients(scene, nodes[-1], is_seeded)]
    if any(tap.column is None for rail in scene.rails for tap in rail.taps):
        found.append("◆ is the share of a use outside the steps.")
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
    if any(box.alarm for box in [*scene.boxes, *(rail.box for rail in scene.rails)]):
        found.append("Deep blue marks NaN or infinity, in a value or in a gradient.")
    return found


def _left_out(builder: SceneBuilder) -> Iterator[str]:
    if hidden := sum(builder.scene.frames[i].kind == "gap" for i in builder.column.values()):
        yield (
            f"{hidden:,} of {len(builder.column):,} steps are left out, in dashed panels; every "
            "gradient still counts them. steps=range(…) chooses which to show."
        )
    if builder.hidden:
        yield f"{builder.hidden:,} ops in the middle are left out, at ⋯."


def _about_gradients(scene: Scene, y: Tensor, is_seeded: bool) -> Iterator[str]:
    if scene.seed is None:
        yield "No gradient is recorded: nothing here has requires_grad=True."
    elif y.size != 1 or is_seeded:
        start = "the seed given" if is_seeded else "ones, as for its sum"
        yield f"The result has shape {y.shape}, and its gradient starts from {start}."
    if scene.view.folds and scene.frames:
        yield "■ is a delay of one step. Each norm is taken over all the steps together."
    elif any(tap.share is not None for rail in scene.rails for tap in rail.taps):
        vectors = any(w.size > 1 for rail in scene.rails for w in rail.box.members)
        end = "; their norms, shown here, do not." if vectors else "."
        yield f"● is one step's share of a weight's gradient. The shares add up to the total{end}"
