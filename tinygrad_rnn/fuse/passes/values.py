"""The statements that compute a node. Slices become views, and a chain of ops one formula."""

import math
from collections import Counter
from functools import reduce
from typing import Any

import numpy as np

from ...core.tensor import Array, Tensor
from ...engine import ops
from ..trace.graph import CannotFuse, StepNode, index_parts, is_basic
from .instructions import ELEMENTWISE, REDUCTIONS, VIEWS
from .statements import Buffer, Formula, Operation, Statement, View, assignment, map_views

_LONGEST_FORMULA, _MOST_RUNS = 7, 64


class Values:
    def __init__(
        self, uses: Counter[StepNode], recurrent: set[StepNode], lanes: int, inputs: int
    ) -> None:
        self.uses, self.recurrent, self.lanes, self.input_count = uses, recurrent, lanes, inputs
        self.statements: list[Statement] = []
        self.views: dict[StepNode, View] = {}
        self.copies: dict[View, View] = {}
        self.constants: list[Array] = []  # arrays that traced ops brought along

    def assign(self, target: View, formula: Formula, *how: Any, phase: str = "loop") -> None:
        for statement in assignment(target, formula, *how):
            statement.phase = phase
            self.statements.append(statement)

    def copy(self, formula: Formula, shape: tuple[int, ...]) -> View:
        target = Buffer(None, math.prod(shape)).whole(shape)
        self.assign(target, formula)
        return target

    def reshaped(self, view: View, shape: tuple[int, ...]) -> View:
        return view.reshape(shape) or self.reshaped(self.copy(view, view.shape), shape)

    def formula(self, node: StepNode, shape: tuple[int, ...] | None = None) -> Any:
        """A node's value, broadcast to `shape`."""
        shape = node.shape if shape is None else shape
        if (number := _as_number(node)) is not None:
            return number
        formula: Formula
        if not self._is_private(node) or node.size != math.prod(shape):
            formula = self.view(node)
        elif only_moves_ones(node):
            formula = map_views(lambda v: v.reshape(node.shape), self.formula(node.inputs[0]))
        elif node.op not in ELEMENTWISE:
            formula = self.view(node)
        elif _length(formula := self._elementwise(node)) > _LONGEST_FORMULA:
            formula = self.copy(formula, node.shape)
        return map_views(lambda view: view.spread(shape), formula)

    def view(self, node: StepNode) -> View:
        """Where a node's value is, after any statements that put it there."""
        if node not in self.views:
            view = self.views[node] = self._compute(node)
            if node.op is not ops.getitem:
                view.buffer.name = view.buffer.name or node.name
        return self.views[node]

    def _is_private(self, node: StepNode) -> bool:
        """Whether a node has one user and no name, and so needs no variable of its own."""
        return self.uses[node] == 1 and not node.name and node not in self.views

    def _elementwise(self, node: StepNode) -> Formula:
        op, is_truth = node.op, node.dtype == bool
        if op is ops.add and not is_truth:
            return self._sum(node)
        operands: tuple[Formula, ...] = tuple(self.formula(x, node.shape) for x in node.inputs)
        if op is ops.astype and is_truth:
            return Operation("not_equal", (*operands, 0.0))
        if op is ops.astype:
            return operands[0] if node.dtype.kind == "f" else Operation("trunc", operands)
        if op and op in (ops.invert, ops.bitwise_and, ops.bitwise_or) and not is_truth:
            raise CannotFuse(f"op {op.name!r} on integers is unsupported. Compare them first.")
        if op is ops.invert:
            return Operation("subtract", (1.0, *operands))
        return Operation("maximum" if op is ops.add else ELEMENTWISE[op], operands)

    def _compute(self, node: StepNode) -> View:
        op, args = node.op, node.args
        if (number := _as_number(node)) is not None:
            return self.copy(number, ()).spread(node.shape)
        if op is None:
            self.constants.append(node.value.value)
            home = "input", self.input_count + len(self.constants) - 1
            return Buffer("constant", node.size, "shared", home).whole(node.shape)
        x = node.inputs[0]
        if self.is_product(node):
            return self._products([node])
        if op is ops.reshape or only_moves_ones(node):
            return self.reshaped(self.view(x), node.shape)
        if op is ops.getitem and is_basic(args["index"]):
            return self.view(x).slice(args["index"])
        if op in (ops.transpose, ops.broadcast_to):
            return self.view(x).apply(lambda dummy: op.forward(dummy, **args))
        if op in ELEMENTWISE:
            formula = self._elementwise(node)
            return formula if isinstance(formula, View) else self.copy(formula, node.shape)
        target = Buffer(None, node.size).whole(node.shape)
        if op in REDUCTIONS:
            kept = np.sum(np.broadcast_to(0, x.shape), args["axis"], keepdims=True).shape
            self.assign(
                self.reshaped(target, kept).spread(x.shape), self.formula(x), REDUCTIONS[op]
            )
        elif op is ops.matmul:
            self.multiply_out(target, node, fresh=True)
        elif op is ops.getitem:
            for run, part in self._runs(self.view(x), args["index"], target):
                self.assign(part, run)
        else:
            self._assemble(target, node)
        return target

    def _assemble(self, target: View, node: StepNode) -> None:
        """concatenate, stack and scatter: each input goes to its own part of the result."""
        if node.op is ops.scatter:
            indices, cover = node.args["indices"], np.zeros(node.shape, int)
            for index in filter(is_basic, indices):
                cover[index] += 1
            if not all(map(is_basic, indices)) or (cover != 1).any():
                self.assign(target, 0.0)
                for index, patch in zip(indices, node.inputs, strict=True):
                    self.add_at(target, index, patch)
                return
        else:
            axis, indices, end = node.args["axis"] % len(node.shape), [], 0
            for i, x in enumerate(node.inputs):
                along = i if node.op is ops.stack else slice(end, end := end + x.shape[axis])
                indices.append((slice(None),) * axis + (along,))
        for index, x in zip(indices, node.inputs, strict=True):
            self.assign(target.slice(index), self.formula(x))

    def add_at(self, target: View, index: Any, patch: StepNode) -> None:
        if is_basic(index):
            self.assign(target.slice(index), self.formula(patch), "sum", False)
        else:
            for run, part in self._runs(target, index, self.view(patch)):
                self.assign(run, part, "sum", False)

    def _runs(self, whole: View, index: Any, picked: View) -> list[tuple[View, View]]:
        """Indexing by a list, as pairs of evenly spaced runs in the whole and in the picked."""
        grid = whole.offset + np.tensordot(whole.strides, np.indices(whole.shape), 1)
        places = grid[index]
        if not places.ndim or any(np.ndim(part) > 1 for part in index_parts(index)):
            places, picked = places.ravel(), self.reshaped(picked, (picked.size,))
        # Only the listed axis can be unevenly spaced, so a run takes all of each other axis.
        gaps = [np.unique(np.diff(places, axis=i)).tolist() or [0] for i in range(places.ndim)]
        axis, strides = gaps.index(max(gaps, key=len)), [gap[0] for gap in gaps]
        line = places[tuple(slice(None) if i == axis else 0 for i in range(places.ndim))].tolist()
        runs, start = [], 0
        while start < len(line):
            end, strides[axis] = start + 1, line[min(start + 1, len(line) - 1)] - line[start]
            while end < len(line) and line[end] - line[end - 1] == strides[axis]:
                end += 1
            part = picked.slice((slice(None),) * axis + (slice(start, end),))
            runs.append((View(whole.buffer, line[start], part.shape, tuple(strides)), part))
            start = end
        if len(runs) > _MOST_RUNS:
            raise CannotFuse(
                "op 'getitem' with so long and irregular a list of indices is unsupported. Use "
                "slices, or multiply by a matrix of zeros and ones."
            )
        return runs

    # Matrix products

    def is_product(self, node: StepNode) -> bool:
        """Whether a node multiplies by a matrix of weights, which all rows share."""
        if node.op is not ops.matmul or any(len(x.shape) != 2 for x in node.inputs):
            return False
        W = whole = node.inputs[1]
        while whole.op in VIEWS and is_basic(whole.args.get("index")):
            whole = whole.inputs[0]
        if min(W.shape) == 1 or whole not in self.views:
            return False
        return self.views[whole].buffer.rows == self.view(W).buffer.rows == "shared"

    def _terms(self, node: StepNode) -> list[StepNode]:
        """The terms of a sum, looking through the reshapes around products of vectors."""
        found = []
        for term in node.inputs:
            x = term
            while self._is_private(x) and only_moves_ones(x):
                x = x.inputs[0]
            if not self._is_private(x) or x.size != node.size:
                found.append(term)
            elif x.op is ops.add and x.dtype != bool:
                inner = self._terms(x)
                fits = x.shape == node.shape or all(map(self.is_product, inner))
                found += inner if fits else [term]
            else:
                found.append(x if self.is_product(x) else term)
        return found

    def _sum(self, node: StepNode) -> Formula:
        """The products in a sum all add to one array."""
        terms = self._terms(node)
        whole = [x for x in terms if x.size == node.size and self.is_product(x)]
        products = [x for x in whole if self._is_private(x) and x.shape == whole[0].shape]
        parts = [self.reshaped(self._products(products), node.shape)] if products else []
        for x in terms:
            if x not in products:
                view = x in whole and self.reshaped(self.view(x), node.shape)
                parts.append(view or self.formula(x, node.shape))
        return reduce(lambda total, part: Operation("add", (total, part)), list[Formula](parts))

    def _products(self, nodes: list[StepNode]) -> View:
        height, width = nodes[0].shape
        padded = -(-width // self.lanes) * self.lanes
        target = Buffer(None, height * padded, tight=height > 1).whole((height, padded))
        target = target.slice((..., slice(width)))
        # Those that need no state come first, so that they can run before the loop.
        for i, node in enumerate(sorted(nodes, key=self.recurrent.__contains__)):
            a, W = map(self.view, node.inputs)
            formula = Operation("product", (self.as_matrix(a), W))
            self.statements.append(Statement(target, formula, "sum" if i else None, not i))
        return target

    def as_matrix(self, view: View) -> View:
        """A view whose rows, over all sequences and steps, are evenly spaced."""
        height, buffer = view.shape[0], view.buffer
        is_even = height == 1 or height * view.strides[0] == buffer.size
        if buffer.home or not is_even or view.strides[1] != 1:
            if view not in self.copies:
                self.copies[view] = self.copy(view, view.shape)
                self.copies[view].buffer.name = buffer.name
            view = self.copies[view]
        view.buffer.tight |= height > 1
        return view

    def multiply_out(self, target: View, node: StepNode, fresh: bool) -> None:
        """A product of two things that vary, as a sum of a[…, i, k] · b[…, k, j] over k."""
        a, b = map(self.view, node.inputs)
        a = a.slice((None, ..., None) if len(a.shape) == 1 else (..., None))
        b = b.slice(np.s_[:, None] if len(b.shape) == 1 else np.s_[..., None, :, :])
        shape = np.broadcast_shapes(a.shape, b.shape)
        into = self.reshaped(target, (*shape[:-2], 1, shape[-1])).spread(shape)
        self.assign(into, Operation("multiply", (a.spread(shape), b.spread(shape))), "sum", fresh)


def only_moves_ones(node: StepNode) -> bool:
    """Whether an op does nothing but add, drop or move axes of length 1."""
    if node.op not in (ops.reshape, ops.broadcast_to, *REDUCTIONS):
        return False
    return [n for n in node.shape if n > 1] == [n for n in node.inputs[0].shape if n > 1]


def _as_number(node: StepNode) -> float | None:
    if isinstance(node.value, Tensor):
        first = node.value.value.flat[0]
        return float(first) if (node.value.value == first).all() else None
    return float(node.value) if node.is_number else None


def _length(formula: Formula) -> int:
    return 1 + sum(map(_length, formula.operands)) if isinstance(formula, Operation) else 0
