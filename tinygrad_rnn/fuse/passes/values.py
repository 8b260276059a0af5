"""The statements that compute a node. Slices become views, and a chain of ops one formula."""

import math
from collections import Counter
from functools import reduce
from typing import Any

import numpy as np

from ...core.tensor import Array, Tensor
from ...engine import ops
from ..trace.graph import CannotFuse, Node, is_basic
from .statements import Buffer, Formula, Operation, Statement, View, assignment, map_views

_MOVES = {"getitem", "reshape", "transpose", "broadcast_to"}
_REDUCTIONS = {"sum", "max", "min"}
_NOT_ELEMENTWISE = {None, "matmul", "concatenate", "stack", "scatter", *_MOVES, *_REDUCTIONS}
_ON_TRUTH = {"bitwise_and": "multiply", "bitwise_or": "maximum", "add": "maximum"}
_LONGEST_FORMULA, _MOST_RUNS = 7, 64


class Values:
    def __init__(self, uses: Counter[Node], recurrent: set[Node], lanes: int, inputs: int) -> None:
        self.uses, self.recurrent, self.lanes, self.input_count = uses, recurrent, lanes, inputs
        self.statements: list[Statement] = []
        self.views: dict[Node, View] = {}
        self.copies: dict[View, View] = {}
        self.constants: list[Array] = []  # arrays that users' ops brought along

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

    def formula(self, node: Node, shape: tuple[int, ...] | None = None) -> Any:
        """A node's value, broadcast to `shape`."""
        shape = node.shape if shape is None else shape
        if (number := _as_number(node)) is not None:
            return number
        formula: Formula
        if not self._is_private(node) or node.size != math.prod(shape):
            formula = self.view(node)
        elif only_moves_ones(node):
            formula = map_views(lambda v: v.reshape(node.shape), self.formula(node.inputs[0]))
        elif node.kind in _NOT_ELEMENTWISE:
            formula = self.view(node)
        elif _length(formula := self._elementwise(node)) > _LONGEST_FORMULA:
            formula = self.copy(formula, node.shape)
        return map_views(lambda view: view.spread(shape), formula)

    def view(self, node: Node) -> View:
        """Where a node's value is, after any statements that put it there."""
        if node not in self.views:
            view = self.views[node] = self._compute(node)
            if node.kind != "getitem":
                view.buffer.name = view.buffer.name or node.name
        return self.views[node]

    def _is_private(self, node: Node) -> bool:
        """Whether a node has one user and no name, and so needs no variable of its own."""
        return self.uses[node] == 1 and not node.name and node not in self.views

    def _elementwise(self, node: Node) -> Formula:
        kind, is_truth = str(node.kind), node.dtype == bool
        if kind == "add" and not is_truth:
            return self._sum(node)
        operands: tuple[Formula, ...] = tuple(self.formula(x, node.shape) for x in node.inputs)
        if kind == "astype" and is_truth:
            return Operation("not_equal", (*operands, 0.0))
        if kind == "astype":
            return operands[0] if node.dtype.kind == "f" else Operation("trunc", operands)
        if kind in ("invert", "bitwise_and", "bitwise_or") and not is_truth:
            raise CannotFuse(f"op {kind!r} on integers is unsupported. Compare them first.")
        if kind == "invert":
            return Operation("subtract", (1.0, *operands))
        return Operation(_ON_TRUTH.get(kind, kind), operands)

    def _compute(self, node: Node) -> View:
        op, kind, args = node.op, node.kind, node.args
        if (number := _as_number(node)) is not None:
            return self.copy(number, ()).spread(node.shape)
        if op is None:
            self.constants.append(node.value.value)
            home = "input", self.input_count + len(self.constants) - 1
            return Buffer("constant", node.size, "shared", home).whole(node.shape)
        x = node.inputs[0]
        if self.is_product(node):
            return self._products([node])
        if kind == "reshape" or only_moves_ones(node):
            return self.reshaped(self.view(x), node.shape)
        if kind == "getitem" and is_basic(args["index"]):
            return self.view(x).slice(args["index"])
        if kind in ("transpose", "broadcast_to"):
            return self.view(x).apply(lambda dummy: op.forward(dummy, **args))
        if kind not in _NOT_ELEMENTWISE:
            formula = self._elementwise(node)
            return formula if isinstance(formula, View) else self.copy(formula, node.shape)
        target = Buffer(None, node.size).whole(node.shape)
        if kind in _REDUCTIONS:
            kept = np.sum(np.broadcast_to(0, x.shape), args["axis"], keepdims=True).shape
            self.assign(self.reshaped(target, kept).spread(x.shape), self.formula(x), kind)
        elif kind == "matmul":
            self.multiply_out(target, node, fresh=True)
        elif kind == "getitem":
            for run, part in self._runs(self.view(x), args["index"], target):
                self.assign(part, run)
        else:
            self._assemble(target, node)
        return target

    def _assemble(self, target: View, node: Node) -> None:
        """concatenate, stack and scatter: each input goes to its own part of the result."""
        if node.kind == "scatter":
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
                along = i if node.kind == "stack" else slice(end, end := end + x.shape[axis])
                indices.append((slice(None),) * axis + (along,))
        for index, x in zip(indices, node.inputs, strict=True):
            self.assign(target.slice(index), self.formula(x))

    def add_at(self, target: View, index: Any, patch: Node) -> None:
        if is_basic(index):
            self.assign(target.slice(index), self.formula(patch), "sum", False)
        else:
            for run, part in self._runs(target, index, self.view(patch)):
                self.assign(run, part, "sum", False)

    def _runs(self, whole: View, index: Any, picked: View) -> list[tuple[View, View]]:
        """Indexing by a list, as pairs of evenly spaced runs in the whole and in the picked."""
        grid = whole.offset + np.tensordot(whole.strides, np.indices(whole.shape), 1)
        places, flat = np.ravel(grid[index]).tolist(), self.reshaped(picked, (picked.size,))
        runs, start = [], 0
        while start < len(places):
            end, gap = start + 1, places[min(start + 1, len(places) - 1)] - places[start]
            while end < len(places) and places[end] - places[end - 1] == gap:
                end += 1
            run = View(whole.buffer, places[start], (end - start,), (gap,))
            runs.append((run, flat.slice(slice(start, end))))
            start = end
        if len(runs) > _MOST_RUNS:
            raise CannotFuse(
                "op 'getitem' with so long and irregular a list of indices is unsupported. Use "
                "slices, or multiply by a matrix of zeros and ones."
            )
        return runs

    # Matrix products

    def is_product(self, node: Node) -> bool:
        """Whether a node multiplies by a matrix of weights, which all rows share."""
        if node.kind != "matmul" or any(len(x.shape) != 2 for x in node.inputs):
            return False
        W = whole = node.inputs[1]
        while whole.kind in _MOVES and is_basic(whole.args.get("index")):
            whole = whole.inputs[0]
        if min(W.shape) == 1 or whole not in self.views:
            return False
        return self.views[whole].buffer.rows == self.view(W).buffer.rows == "shared"

    def _terms(self, node: Node) -> list[Node]:
        """The terms of a sum, looking through the reshapes around products of vectors."""
        found = []
        for term in node.inputs:
            x = term
            while self._is_private(x) and only_moves_ones(x):
                x = x.inputs[0]
            if not self._is_private(x) or x.size != node.size:
                found.append(term)
            elif x.kind == "add" and x.dtype != bool:
                inner = self._terms(x)
                fits = x.shape == node.shape or all(map(self.is_product, inner))
                found += inner if fits else [term]
            else:
                found.append(x if self.is_product(x) else term)
        return found

    def _sum(self, node: Node) -> Formula:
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

    def _products(self, nodes: list[Node]) -> View:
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

    def multiply_out(self, target: View, node: Node, fresh: bool) -> None:
        """A product of two things that vary, as a sum of a[…, i, k] · b[…, k, j] over k."""
        a, b = map(self.view, node.inputs)
        a = a.slice((None, ..., None) if len(a.shape) == 1 else (..., None))
        b = b.slice(np.s_[:, None] if len(b.shape) == 1 else np.s_[..., None, :, :])
        shape = np.broadcast_shapes(a.shape, b.shape)
        into = self.reshaped(target, (*shape[:-2], 1, shape[-1])).spread(shape)
        self.assign(into, Operation("multiply", (a.spread(shape), b.spread(shape))), "sum", fresh)


def only_moves_ones(node: Node) -> bool:
    """Whether an op does nothing but add, drop or move axes of length 1."""
    if node.op not in (ops.reshape, ops.broadcast_to, ops.sum, ops.max, ops.min):
        return False
    return [n for n in node.shape if n > 1] == [n for n in node.inputs[0].shape if n > 1]


def _as_number(node: Node) -> float | None:
    if isinstance(node.value, Tensor):
        first = node.value.value.flat[0]
        return float(first) if (node.value.value == first).all() else None
    return float(node.value) if node.is_number else None


def _length(formula: Formula) -> int:
    return 1 + sum(map(_length, formula.operands)) if isinstance(formula, Operation) else 0
