"""Plots, and the style that lessons draw their own plots in. Matplotlib loads on first use."""

import importlib
from typing import TYPE_CHECKING

from ..text import norm

__all__ = ["COLOURS", "GREY", "MOST_TOKENS", "Plot", "figure", "gradient_norms", "norm", "visible"]

if TYPE_CHECKING:
    from .by_step import gradient_norms
    from .style import COLOURS, GREY, MOST_TOKENS, Plot, figure, visible
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = "by_step" if name == "gradient_norms" else "style"
        return getattr(importlib.import_module(f"{__name__}.{home}"), name)
