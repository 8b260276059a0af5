"""The compiler's own record of ops: shapes and wiring, with no numbers."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...core.tensor import Array, Op, Tensor
from ...engine.context import Watcher


class CannotFuse(NotImplementedError):
    """Raised in place of a result that might differ from the plain engine's."""

    def __str__(self) -> str:
        return f"tr.fuse cannot compile this: {self.args[0]} The plain model has no such limit."


@dataclass(eq=False, repr=False)
class StepNode:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    op: Op | None = None
    inputs: tuple[StepNode, ...] = ()
    args: Mapping[str, Any] = field(default_factory=dict)
    name: str | None = None
    variable: str | None = None  # what the cell's own code calls it
    varies: bool = False  # from one time step to the next
    value: Any = None  # of a leaf that the step brought along: a Tensor or a number

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_number(self) -> bool:
        return type(self.value) in (int, float, bool)


def ancestors(ends: Iterable[StepNode], nodes: Sequence[StepNode]) -> list[StepNode]:
    """Those of the nodes, oldest first, that the ends are computed from."""
    needed = set(ends)
    for node in reversed(nodes):
        if node in needed:
            needed.update(node.inputs)
    return [node for node in nodes if node in needed]


def index_parts(index: Any) -> tuple[Any, ...]:
    return index if isinstance(index, tuple) else (index,)


def is_basic(index: Any) -> bool:
    """Whether an index only slices, and so gives a view."""
    return all(
        p is None or p is ... or (type(p) is not bool and isinstance(p, (int, np.integer, slice)))
        for p in index_parts(index)
    )


def placeholder(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Numbers that mean nothing and upset nothing: no NaN for the walk, no id out of range."""
    return np.broadcast_to(dtype.type(dtype.kind not in "iu"), shape)


class Traced(Tensor):
    """A tensor whose numbers are only an example. Reading them tells the watcher."""

    __slots__ = ()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.value, dtype=dtype)


class Recorder(Watcher):
    """Keeps a StepNode for each tensor that an op meets."""

    def __init__(self) -> None:
        self.nodes: list[StepNode] = []
        self.node_of: dict[Tensor, StepNode] = {}

    def note(self, tensor: Tensor, **fields: Any) -> StepNode:
        self.nodes.append(node := StepNode(tensor.shape, tensor.dtype, **fields))
        self.node_of[tensor] = node
        return node

    def find(self, tensor: Tensor) -> StepNode:
        return self.node_of.get(tensor) or self.note(tensor, value=tensor)

    def operands(self, out: Tensor, inputs: Sequence[Tensor]) -> tuple[StepNode, ...]:
        for x, seen in zip(inputs, out.saved[1:], strict=False):
            if type(seen) in (int, float, bool):
                self.note(x, value=seen)
        return tuple(map(self.find, inputs))

    def collect_names(self) -> None:
        for tensor, node in self.node_of.items():
            node.name = node.name or tensor.name
