"""The views of a graph. Each is one record, which the stages of drawing read."""

from dataclasses import dataclass, replace
from typing import Literal

ViewName = Literal["auto", "ops", "unrolled", "cells", "folded"]


@dataclass(frozen=True)
class ViewSpec:
    name: ViewName
    chooses: bool = False  # it picks a legible view and steps, and may leave things out
    every_op: bool = False  # each op has a box, where other views collapse ops into formulas
    closes_cells: bool = False  # a cell is one box, and the boxes in a step are brief
    folds: bool = False  # one panel stands for all the steps
    module_height: int = 1  # the tallest module that is one box. Linear's height is 0
    most_rails: int = 24  # past this, a module's weights share a rail
    most_values: int = 3  # a box with more numbers shows only its shape
    numbers: bool = True  # values, shapes and gradients are shown
    rails: bool = True
    formula_width: float = 210  # points. A longer formula wraps
    upright: bool = False  # a step runs upwards, with no straight lanes, which is the narrowest

    def narrowed(self) -> ViewSpec:
        return replace(self, formula_width=110)


AUTO = ViewSpec("auto", chooses=True)
OPS = ViewSpec("ops", every_op=True)
UNROLLED = ViewSpec("unrolled")
CELLS = ViewSpec("cells", closes_cells=True, module_height=2, most_rails=16, most_values=1)
FOLDED = ViewSpec("folded", folds=True)
VIEWS = {view.name: view for view in (AUTO, OPS, UNROLLED, CELLS, FOLDED)}
