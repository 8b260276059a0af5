"""The ends of a picture's colour scale: as given, or round the gradients that are not noise."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from numbers import Real
from typing import Any

import networkx as nx
import numpy as np

from ..graph.roles import directed
from .elements import Box, Scene, Wire
from .style import MUTED, Scale

PLAIN = Scale(idle_colour=MUTED, idle_width=1.4)  # for a picture with no numbers


def given_scale(ends: Any) -> Scale:
    pair = list(ends) if isinstance(ends, (tuple, list)) or np.ndim(ends) == 1 else []
    if len(pair) != 2 or not all(isinstance(end, Real) for end in pair):
        raise TypeError(f"`scale` is two gradient norms, as in scale=(1e-4, 1), not {ends!r}.")
    low, high = map(float, pair)
    if not (0 < low < math.inf and low * 1.001 < high < math.inf):
        raise ValueError(
            f"`scale` needs finite norms with 0 < low < high, as in scale=(1e-4, 1), not {ends!r}. "
            "They are the norms themselves, not their logarithms, and must differ by over 0.1%."
        )
    return Scale(low, high, clamps=True)


def fitted_scale(scene: Scene) -> Scale:
    scale = Scale.covering(_without_noise(scene))
    return replace(scale, clamps=any(map(scale.misses, all_norms(scene))))


def all_norms(scene: Scene) -> list[float | None]:
    taps = [tap.norm for rail in scene.rails for tap in rail.taps]
    return taps + [wire.norm for wire in scene.wires]


def _without_noise(scene: Scene) -> Iterator[float | None]:
    """Noise is what one box leaves of a gradient when its terms cancel, and all that follows.

    A vanishing gradient may be as small, but it gets there by many moderate factors.
    """
    wires = [wire for wire in scene.wires if wire.norm and math.isfinite(wire.norm)]
    floors, in_column = defaultdict[Box, float](float), defaultdict[int | None, float](float)
    boxes = [*scene.boxes, *(rail.box for rail in scene.rails)]
    dtypes = {box.gradient.dtype for box in boxes if box.gradient is not None}
    precision = max((float(np.finfo(dtype).eps) for dtype in dtypes), default=0)
    for wire in wires:
        rounding = 8 * precision * (wire.norm or 0)
        floors[wire.source] = max(floors[wire.source], rounding)
        in_column[wire.source.column] = max(in_column[wire.source.column], rounding)
    dropped = {wire for wire in wires if (wire.norm or 0) <= floors.get(wire.target, 0)}
    noise = {wire for wire in dropped if not _spans_steps(wire, scene)}
    noisy_states = {wire.carries for wire in noise} - {None}
    noise |= {wire for wire in dropped if wire.carries in noisy_states}
    sound = [wire for wire in wires if wire not in noise]
    last = max(scene.boxes, key=lambda box: box.members[-1].order if box.members else -1)
    results = [box for box in scene.boxes if box is last or box not in floors]
    back = directed([(wire.target, wire.source) for wire in sound], results)
    reached = set().union(*nx.bfs_layers(back, results))
    yield from (wire.norm for wire in sound if wire.target in reached)
    for rail in scene.rails:
        yield from (tap.norm for tap in rail.taps if (tap.norm or 0) > in_column[tap.column])


def _spans_steps(wire: Wire, scene: Scene) -> bool:
    """Whether a wire's gradient has come through many steps, or layers, that are drawn as one."""
    starts_loop = scene.view.folds and wire.carries is not None and not wire.loops
    return starts_loop or wire.target.kind in ("gap", "module")
