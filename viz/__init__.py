"""Pictures of graphs, the player, and plots. Each loads on first use: Matplotlib is slow to."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .attention_plots import attention_lines, attention_map, shaded_text
    from .figure import Figure, draw
    from .player import animate
    from .plots import gates, gradient_flow

__all__ = [
    "Figure",
    "animate",
    "attention_lines",
    "attention_map",
    "draw",
    "gates",
    "gradient_flow",
    "shaded_text",
]

_HOMES = {
    "Figure": "figure",
    "draw": "figure",
    "animate": "player",
    "gates": "plots",
    "gradient_flow": "plots",
    "attention_lines": "attention_plots",
    "attention_map": "attention_plots",
    "shaded_text": "attention_plots",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
