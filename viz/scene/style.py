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
    """Gradient norms from 10^low to 10^high. None stands for "no gradient comes this way"."""

    low: int = -2
    high: int = 0
    idle_colour: str = NO_GRADIENT  # where there is none
    idle_width: float = 1.0

    @classmethod
    def covering(cls, norms: Iterable[float | None]) -> Self:
        logs = sorted(math.log10(norm) for norm in norms if norm and math.isfinite(norm)) or [0]
        high = math.ceil(logs[-1] - 1e-6)
        # A gradient that is zero but for rounding must not take the contrast from all the rest.
        low = min(math.floor(max(logs[0], logs[len(logs) // 10] - 2) + 1e-6), high - 2)
        stride = math.ceil((high - low) / 4)
        return cls(low - (low - high) % stride, high)

    def fraction(self, norm: float) -> float:
        return min(max((math.log10(norm) - self.low) / (self.high - self.low), 0), 1)

    def colour(self, norm: float | None) -> str:
        if not norm:
            return self.idle_colour
        return _shade(round(64 * self.fraction(norm)) / 64) if math.isfinite(norm) else ALARM

    def width(self, norm: float | None) -> float:
        if not norm:
            return self.idle_width
        return round(1.1 + 2.9 * self.fraction(norm), 2) if math.isfinite(norm) else 4.0

    def samples(self) -> list[tuple[str, float]]:
        """The legend, as (label, norm): at most five powers of ten, smallest first."""
        powers = range(self.high, self.low - 1, -math.ceil((self.high - self.low) / 4))
        norms = [10.0 ** max(min(power, 308), -323) for power in reversed(powers)]
        return [("none", 0.0), *((text.number(norm), norm) for norm in norms)]
