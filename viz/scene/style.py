"""The palette, and the log scale that turns a gradient's size into a colour and a width."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np

from .. import text

FONT = "DejaVu Sans,Verdana,sans-serif"
INK, MUTED, OUTLINE = "#1c2333", "#566074", "#6b7690"
FRAME_FILL, FRAME_OUTLINE = "#f6f8fb", "#d3d9e4"
NO_GRADIENT = "#b7becb"
ALARM = "#0057e7"  # NaN and infinity: a strong colour that is off the ramp
MARK = "#d7001e"  # the outline and the note of a marked box

# Fills only repeat what place and label already say, so nothing is lost in greyscale.
FILLS = {
    "input": "#dff1df",
    "state": "#dbe9fb",
    "inner": "#fff4cf",
    "output": "#ece4f7",
    "loss": "#fbdede",
    "module": "#ffe7cf",
    "weight": "#eceef1",
    "op": "#ffffff",
}

# One for each class of module, in turn.
MODULE_FILLS = ("#ffe2c2", "#d6f1ec", "#fbf6cf", "#e3e3fa", "#d8ecf8", "#f8e0f2", "#e8efd0")

# Small to large. It darkens steadily, so its order survives greyscale and colour blindness.
RAMP = ("#efb135", "#ea7d20", "#cf3f39", "#8e1d63", "#35094f")


@cache
def _shade(fraction: float) -> str:
    """The colour that lies this far, from 0 to 1, along the ramp."""
    channels = zip(*(bytes.fromhex(colour[1:]) for colour in RAMP), strict=True)
    at = np.linspace(0, 1, len(RAMP))
    return "#" + bytes(round(np.interp(fraction, at, channel)) for channel in channels).hex()


@dataclass(frozen=True)
class Scale:
    """Gradient norms from `low` to `high`. None stands for "no gradient comes this way"."""

    low: float = 0.01
    high: float = 1.0
    clamps: bool = False  # there may be norms past its ends, which look as the ends do
    idle_colour: str = NO_GRADIENT  # where there is none
    idle_width: float = 1.0

    @classmethod
    def covering(cls, norms: Iterable[float | None]) -> Self:
        """Between powers of ten, which are at most four equal strides apart."""
        logs = [math.log10(norm) for norm in norms if norm and math.isfinite(norm)] or [0]
        high = min(max(math.ceil(max(logs) - 1e-6), -300), 308)
        low = min(math.floor(min(logs) + 1e-6), high - 2)
        stride = math.ceil((high - low) / 4)
        return cls(10.0 ** max(low - (low - high) % stride, -323), 10.0**high)

    def fraction(self, norm: float) -> float:
        low, high = math.log10(self.low), math.log10(self.high)
        return min(max((math.log10(norm) - low) / (high - low), 0), 1)

    def misses(self, norm: float | None) -> bool:
        return bool(
            norm and math.isfinite(norm) and not self.low / 1.001 < norm < self.high * 1.001
        )

    def colour(self, norm: float | None) -> str:
        if not norm:
            return self.idle_colour
        return _shade(round(64 * self.fraction(norm)) / 64) if math.isfinite(norm) else ALARM

    def width(self, norm: float | None) -> float:
        if not norm:
            return self.idle_width
        return round(1.1 + 2.9 * self.fraction(norm), 2) if math.isfinite(norm) else 4.0

    def samples(self) -> list[tuple[str, float]]:
        """The legend, as (label, norm): the two ends, and up to three powers of ten between."""
        low, high = math.log10(self.low), math.log10(self.high)
        stride = max(math.ceil((high - low) / 4 - 1e-3), 1)
        powers = range(math.floor(high + 1e-3), math.floor(low), -stride)
        between = [10.0**power for power in powers if low + 0.1 < power < high - 0.1]
        norms = [self.low, *between[::-1], self.high]
        labels = [text.number(norm, 5) for norm in norms]
        if self.clamps:
            labels[0], labels[-1] = "≤ " + labels[0], "≥ " + labels[-1]
        return [("none", 0.0), *zip(labels, norms, strict=True)]
