"""The notes under a picture: what was left out, and what its signs mean."""

from collections.abc import Iterator, Sequence

from tinygrad_rnn.core.tensor import Tensor

from .. import text
from ..labels.formulas import BLANK
from .builder import SceneBuilder
from .elements import Scene


def notes(builder: SceneBuilder, nodes: Sequence[Tensor], is_seeded: bool) -> list[str]:
    scene, hints = builder.scene, (node.op.hides_steps for node in nodes if node.op)
    signs = {
        "◆ is the share of a use outside the steps.": any(
            tap.column is None for rail in scene.rails for tap in rail.taps
        ),
        "✂ is a cut: the value goes on, and no gradient comes back.": any(
            wire.cut for wire in scene.wires
        ),
        f"{BLANK} in a formula is the box that its arrow comes from.": any(
            BLANK in box.formula for box in scene.boxes if not box.round
        ),
        "The masks for padding are not drawn.": builder.pieces.masked,
        "A dashed wire is a state that passes a padded step unchanged.": any(
            wire.held for wire in scene.wires
        ),
        **{text.literal(hint, 400): True for hint in hints if hint},
        "Deep blue marks NaN or infinity, in a value or in a gradient.": any(
            box.alarm for box in [*scene.boxes, *(rail.box for rail in scene.rails)]
        ),
    }
    return [
        *_left_out(builder),
        *_about_gradients(scene, nodes[-1], is_seeded),
        *(note for note, applies in signs.items() if applies),
    ]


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
