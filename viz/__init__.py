"""Pictures of graphs, the player, and plots. Each loads on first use: Matplotlib is slow to."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .figure import Figure
    from .listing import equations
    from .pipeline import draw
    from .player.page import animate
    from .plots.attention import attention_lines, attention_map
    from .plots.by_step import gates, gradient_flow
    from .plots.shaded_text import shaded_text

__all__ = [
    "Figure",
    "animate",
    "attention_lines",
    "attention_map",
    "draw",
    "equations",
    "gates",
    "gradient_flow",
    "shaded_text",
]

_HOMES = {
    "Figure": "figure",
    "draw": "pipeline",
    "equations": "listing",
    "animate": "player.page",
    "gates": "plots.by_step",
    "gradient_flow": "plots.by_step",
    "attention_lines": "plots.attention",
    "attention_map": "plots.attention",
    "shaded_text": "plots.shaded_text",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
