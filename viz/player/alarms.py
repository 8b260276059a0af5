"""NaN and infinity: where they enter, and from which slide each part of the picture shows them."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from tinygrad_rnn.core.tensor import Array, Tensor
from tinygrad_rnn.engine.backward import Edge, backpropagate
from tinygrad_rnn.engine.context import setting
from tinygrad_rnn.sequences.timeline import dense_share

from ..scene.elements import Box, Scene, Tap, Wire
from ..scene.gradients import is_broken
from .slides import Slide


def fault(arrays: Iterable[Array | None]) -> str:
    """The word for what is wrong with these arrays."""
    broken = [array for array in arrays if array is not None and is_broken([array])]
    return " or ".join(sorted({"NaN" if np.isnan(array).any() else "∞" for array in broken}))


def value_entry(scene: Scene, y: Tensor) -> tuple[Box, bool] | None:
    """The first box on the way to a broken y, and whether it got that from steps left out."""
    trail, waiting = set[Tensor](), [y]
    while waiting:  # only what reaches y: a mask of −∞ that a softmax absorbs is no fault
        if (node := waiting.pop()) not in trail and is_broken([node.value]):
            trail.add(node)
            waiting += node.inputs
    boxes = [*(rail.box for rail in scene.rails), *scene.boxes]
    boxes = [b for b in boxes if is_broken([b.value]) and trail & {b.tensor, *b.members}]
    fed = {wire.target for wire in scene.wires if wire.source in boxes}
    if not (firsts := [box for box in boxes if box not in fed] or boxes):
        return None
    first = min(
        firsts, key=lambda box: min(x.order for x in (box.tensor, *box.members) if x in trail)
    )
    hidden = (wire for wire in scene.wires if wire.target is first and wire.source.kind == "gap")
    reads = (node.inputs[slot] for wire in hidden for node, slot in wire.uses if node.op)
    return first, any(x in trail for x in reads)


def gradient_entry(scene: Scene) -> Box | None:
    """The box that gets finite gradients and sends back a broken one."""
    wires = [wire for wire in scene.wires if _carries_fault(wire)]
    if senders := {wire.target for wire in wires} - {wire.source for wire in wires}:
        return next(box for box in reversed(scene.boxes) if box in senders)
    if wires:
        return None
    # Only weights get one. A tap adds up all the uses in a step, so it must have just one user.
    for tap in (tap for rail in scene.rails for tap in rail.taps if _carries_fault(tap)):
        nodes = {node for node, _ in tap.uses}
        users = [b for b in scene.boxes if b.column == tap.column and nodes & set(b.members)]
        if len(users) == 1:
            return users[0]
    return None


def first_broken_rule(y: Tensor, seed: ArrayLike | None) -> Tensor | None:
    """The node whose rule is the first to give NaN or infinity on the way back."""
    found: list[Tensor] = []

    def observe(edge: Edge) -> None:
        if not found and is_broken([dense_share(edge)]):
            found.append(edge.node)

    with setting(watcher=None), np.errstate(all="ignore"):
        start = np.ones(y.shape, y.dtype) if seed is None else np.asarray(seed, y.dtype)
        backpropagate(y, start, observe=observe)
    return found[0] if found else None


def alarm_slides(scene: Scene, slides: Sequence[Slide]) -> dict[Box | Wire, int]:
    """A box takes the alarm's colour when its own broken number appears, and no sooner."""
    valued, graded = dict[object, int](), dict[object, int]()  # a part → its first slide
    for i, slide in enumerate(slides):
        for part in (*slide.boxes, *slide.wires, *slide.taps):
            (valued if slide.stage == "forward" else graded).setdefault(part, i)
    last = len(slides) - 1
    for rail in scene.rails:
        graded[rail.box] = min(
            (graded.get(tap, last) for tap in rail.taps if _carries_fault(tap)), default=last
        )
    found: dict[Box | Wire, int] = {
        w: graded.get(w, last) for w in scene.wires if _carries_fault(w)
    }
    for box in (*scene.boxes, *(rail.box for rail in scene.rails)):
        if box.alarm:
            found[box] = valued.get(box, 0) if is_broken([box.value]) else graded.get(box, last)
    return found


def _carries_fault(part: Wire | Tap) -> bool:
    return not math.isfinite(part.norm or 0)
