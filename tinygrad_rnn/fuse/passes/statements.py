"""What the later passes work on: arrays, views into them, and statements about one row."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...core.tensor import Array
from ..trace.graph import index_parts

INPUT_ROWS = {"sequence": "step", "state": "sequence", "row": "sequence", "shared": "shared"}


@dataclass(eq=False)
class Buffer:
    """An array of the generated code, with `size` numbers in each row."""

    name: str | None
    size: int
    # What it has a row for: "step" (of a sequence, in the caller's order), "sequence", "shared"
    # (one row in all), "carry" (a running sequence), and for the compiler's own arrays "kept" and
    # "all" (every step), "now" (the sequences of one step) or "one" (the row being worked on).
    rows: str | None = None
    home: tuple[str, int] | None = None  # where the caller has it, such as ("input", 2)
    tight: bool = False  # its rows may not be spaced out

    def __post_init__(self) -> None:
        self.dummy = np.empty(self.size, np.int8)  # lets NumPy do the arithmetic of views

    def whole(self, shape: tuple[int, ...]) -> View:
        return View.of(self, self.dummy.reshape(shape))


class View(NamedTuple):
    """Part of a buffer's row, as in NumPy."""

    buffer: Buffer
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @staticmethod
    def of(buffer: Buffer, dummy: Array) -> View:
        offset = dummy.__array_interface__["data"][0] - buffer.dummy.__array_interface__["data"][0]
        strides = [0 if n == 1 else s for n, s in zip(dummy.shape, dummy.strides, strict=True)]
        return View(buffer, offset, dummy.shape, tuple(strides))

    @property
    def dummy(self) -> Array:
        return np.ndarray(self.shape, np.int8, self.buffer.dummy, self.offset, self.strides)

    def apply(self, move: Callable[[Array], Any]) -> View:
        return View.of(self.buffer, move(self.dummy))

    def slice(self, index: Any) -> View:
        parts = index_parts(index)
        return self.apply(lambda x: x[parts if any(p is ... for p in parts) else (*parts, ...)])

    def spread(self, shape: tuple[int, ...]) -> View:
        return self.apply(lambda x: np.broadcast_to(x, shape))

    def reshape(self, shape: tuple[int, ...]) -> View | None:
        """None if that would take a copy."""
        dummy = self.dummy.reshape(shape)
        return (
            View.of(self.buffer, dummy) if np.may_share_memory(dummy, self.buffer.dummy) else None
        )

    def pick(self, axes: list[int]) -> View:
        shape, strides = (tuple(items[i] for i in axes) for items in (self.shape, self.strides))
        return View(self.buffer, self.offset, shape, strides)

    def overlaps(self, other: View) -> bool:
        return self.buffer is other.buffer and bool(np.shares_memory(self.dummy, other.dummy))

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Operation(NamedTuple):
    function: str
    operands: tuple[Any, ...]


Formula = View | Operation | float


def views_in(formula: Formula) -> Iterator[View]:
    if isinstance(formula, View):
        yield formula
    elif isinstance(formula, Operation):
        for operand in formula.operands:
            yield from views_in(operand)


def map_views(f: Callable[[View], Any], formula: Formula) -> Any:
    if isinstance(formula, Operation):
        return Operation(formula.function, tuple(map_views(f, x) for x in formula.operands))
    return f(formula) if isinstance(formula, View) else formula


@dataclass(eq=False)
class Statement:
    """target = formula, entry by entry, where all the views have one shape.

    With `combine` ("sum", "max" or "min"), entries that the target repeats are combined, and
    unless the statement is `fresh`, so is what the target held.

    Two formulas are special. "product"(a, W) multiplies by weights. "outer"(a, g) sums aᵀ·g over
    all the rows.
    """

    target: View
    formula: Formula
    combine: str | None = None
    fresh: bool = True
    phase: str = "loop"

    @property
    def reads(self) -> list[View]:
        return list(views_in(self.formula))

    @property
    def is_product(self) -> bool:
        return isinstance(self.formula, Operation) and self.formula.function in ("product", "outer")

    @property
    def is_reduction(self) -> bool:
        return 0 in self.target.strides and not self.is_product


NEUTRAL = {"sum": 0.0, "max": -math.inf, "min": math.inf}


def assignment(
    target: View, formula: Formula, combine: str | None = None, fresh: bool = True
) -> list[Statement]:
    """Statements with no axis of length 1, and last the axis that suits vectors best."""
    views = [target, *views_in(formula)]
    axes = [axis for axis, n in enumerate(target.shape) if n > 1]
    if axes:
        gaps = {axis: sum(view.strides[axis] not in (0, 1) for view in views) for axis in axes}
        axes.append(axes.pop(axes.index(min(reversed(axes), key=gaps.__getitem__))))
    target, formula = target.pick(axes), map_views(lambda view: view.pick(axes), formula)
    if combine and fresh and 0 in target.strides[:-1]:
        distinct = target.pick([axis for axis, stride in enumerate(target.strides) if stride])
        return [*assignment(distinct, NEUTRAL[combine]), Statement(target, formula, combine, False)]
    return [
        Statement(target, formula, None if fresh and 0 not in target.strides else combine, fresh)
    ]
