"""Plots, and the style that lessons draw their own plots in."""

from ..text import norm
from .by_step import gradient_norms
from .style import COLOURS, GREY, MOST_TOKENS, Plot, figure, visible

__all__ = ["COLOURS", "GREY", "MOST_TOKENS", "Plot", "figure", "gradient_norms", "norm", "visible"]
