"""Pass 4: turn ops into statements. Slices become views, and chains of ops become one formula."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .. import ops
from ..tensor import Array, Tensor
from .differentiate import RowStep
from .graph import CannotFuse, Node, ancestors, is_basic
from .statements import Buffer, Call, Formula, Statement, View, assignment, map_views, views_in

_MOVES = {"getitem", "reshape", "transpose", "broadcast_to"}
_REDUCTIONS = {"sum", "max", "min"}
_NOT_ELEMENTWISE = {None, "matmul", "concatenate", "stack", "scatter", *_MOVES, *_REDUCTIONS}
_ROWS = {"sequence": "step", "state": "sequence", "row": "sequence", "shared": "shared"}
_LONGEST_FORMULA, _MOST_RUNS = 7, 64


@dataclass
class Program:
    forward: list[Statement] = field(default_factory=list)
    backward: list[Statement] = field(default_factory=list)
    constants: list[Array] = field(default_factory=list)  # arrays that users' ops brought along


def lower(step: RowStep, lanes: int) -> Program:
    return _Lowering(step, lanes).run()


class _Lowering:
    def __init__(self, step: RowStep, lanes: int) -> None:
        self.step, self.lanes, self.program = step, lanes, Program()
        self.statements = self.program.forward
        self.views: dict[Node, View] = {}
        self.copies: dict[View, View] = {}
        ends = step.outputs + [x.gradient for x in step.inputs if x.gradient]
        nodes = ancestors(ends, step.nodes)
        if any(node.size == 0 for node in nodes):
            raise CannotFuse("the step makes a tensor with no entries. Leave it out.")
        self.uses = Counter(ends + [x for node in nodes for x in node.inputs])
        self.states = [x for x in step.inputs if x.role == "state"]
        self.first_state = len(step.outputs) - len(self.states)
        self.recurrent = {x.node for x in self.states} | set(step.seeds[self.first_state :])
        for node in nodes:
            if not self.recurrent.isdisjoint(node.inputs):
                self.recurrent.add(node)

    def run(self) -> Program:
        step, ys = self.step, self.first_state

        def outside(name: str, node: Node, rows: str, *home: Any) -> View:
            return Buffer(name, node.size, rows, home).whole(node.shape)

        gradients = {}
        for i, x in enumerate(step.inputs):
            name = str(x.node.name).replace("_prev", "_first")
            self.views[x.node] = outside(name, x.node, _ROWS[x.role], "input", i)
            gradients[x.node] = outside(f"d_{name}", x.node, _ROWS[x.role], "gradient", i)
        names = ["y"] * ys + [str(x.node.name).replace("_prev", "_last") for x in self.states]
        results = []
        for i, (name, y, seed) in enumerate(zip(names, step.outputs, step.seeds, strict=True)):
            rows = "step" if i < ys else "sequence"
            results.append(outside(name, y, rows, "output", i))
            self.views[seed] = outside(f"d_{name}", y, rows, "output", i)

        carries = [self._carry(x.node, x.node.name) for x in self.states]
        for y, result in zip(step.outputs[:ys], results, strict=False):
            self._assign(result, self._formula(y))
        self._pass_on(carries, list(step.outputs[ys:]), results[ys:])

        self.statements = self.program.backward
        names = [f"d_{x.node.name}".replace("_prev", "_next") for x in self.states]
        carries = list(map(self._carry, step.seeds[ys:], names))
        for x in step.inputs:
            if x.gradient and x.role == "sequence":
                self._assign(gradients[x.node], self._formula(x.gradient))
            elif x.gradient and x.role != "state":
                self._deposit(gradients[x.node], x.gradient)
        self._pass_on(
            carries, [x.gradient for x in self.states], [gradients[x.node] for x in self.states]
        )
        return self.program

    # States

    def _carry(self, node: Node, name: str | None) -> View:
        """An array that takes a state, or its gradient, from each step to the next."""
        carry = Buffer(name, node.size, "carry").whole(node.shape)
        self._assign(carry, self.views[node], phase="start")
        self.views[node] = carry
        return carry

    def _pass_on(self, carries: list[View], nodes: list[Node | None], ends: list[View]) -> None:
        def settled(node: Node) -> View:  # in (a, b) ← (b, a), neither may be overwritten too soon
            view = self._view(node)
            return self._copy(view) if view.buffer.rows == "carry" else view

        values: list[Formula] = [settled(node) if node else 0.0 for node in nodes]
        for carry, value, end in zip(carries, values, ends, strict=True):
            self._assign(carry, value)
            self._assign(end, carry, phase="end")

    # Formulas and views

    def _assign(self, target: View, formula: Formula, *how: Any, phase: str = "loop") -> None:
        for statement in assignment(target, formula, *how):
            statement.phase = phase
            self.statements.append(statement)

    def _copy(self, formula: Formula, shape: tuple[int, ...] | None = None) -> View:
        shape = next(views_in(formula)).shape if shape is None else shape
        target = Buffer(None, int(np.prod(shape))).whole(shape)
        self._assign(target, formula)
        return target

    def _reshaped(self, view: View, shape: tuple[int, ...]) -> View:
        return view.reshape(shape) or self._reshaped(self._copy(view), shape)

    def _is_private(self, node: Node) -> bool:
        """Whether a node has one user and no name, and so needs no variable of its own."""
        return self.uses[node] == 1 and not node.name and node not in self.views

    def _formula(self, node: Node, shape: tuple[int, ...] | None = None) -> Formula:
        """A node's value, broadcast to `shape`."""
        shape = node.shape if shape is None else shape
        if (number := _as_number(node)) is not None:
            return number
        formula: Formula
        if not self._is_private(node) or node.size != np.prod(shape):
            formula = self._view(node)
        elif _only_moves_ones(node):
            formula = map_views(lambda v: v.reshape(node.shape), self._formula(node.inputs[0]))
        elif node.kind in _NOT_ELEMENTWISE:
            formula = self._view(node)
        elif _length(formula := self._elementwise(node)) > _LONGEST_FORMULA:
            formula = self._copy(formula, node.shape)
        return map_views(lambda view: view.spread(shape), formula)  # type: ignore[no-any-return]

    def _elementwise(self, node: Node) -> Formula:
        kind, truth = str(node.kind), node.dtype == bool
        if kind == "add" and not truth:
            return self._sum(node)
        operands = tuple(self._formula(x, node.shape) for x in node.inputs)
        if kind == "astype":
            if truth:
                return Call("not_equal", (*operands, 0.0))
            return operands[0] if node.dtype.kind == "f" else Call("trunc", operands)
        if kind in ("invert", "bitwise_and", "bitwise_or") and not truth:
            raise CannotFuse(f"op {kind!r} on integers is unsupported. Compare them first.")
        if kind == "invert":
            return Call("subtract", (1.0, *operands))
        synonyms = {"bitwise_and": "multiply", "bitwise_or": "maximum", "add": "maximum"}
        return Call(synonyms.get(kind, kind), operands)

    def _view(self, node: Node) -> View:
        """Where a node's value is, after any statements that put it there."""
        if node not in self.views:
            view = self.views[node] = self._compute(node)
            if view.size == view.buffer.size or (view.buffer.name is None and node.kind == "add"):
                view.buffer.name = view.buffer.name or node.name
        return self.views[node]

    def _compute(self, node: Node) -> View:
        kind, args = node.kind, node.args
        if (number := _as_number(node)) is not None:
            return self._copy(number, ()).spread(node.shape)
        if node.op is None:
            self.program.constants.append(node.value.value.astype(self.step.dtype, order="C"))
            place = len(self.step.inputs) + len(self.program.constants) - 1
            return Buffer("constant", node.size, "shared", ("input", place)).whole(node.shape)
        if self._is_product(node):
            return self._products([node])
        if kind == "reshape" or _only_moves_ones(node):
            return self._reshaped(self._view(node.inputs[0]), node.shape)
        if kind == "getitem" and is_basic(args["index"]):
            return self._view(node.inputs[0]).slice(args["index"])
        if kind in ("transpose", "broadcast_to"):
            return self._view(node.inputs[0]).apply(lambda x: node.op.forward(x, **args))
        if kind not in _NOT_ELEMENTWISE:
            formula = self._elementwise(node)
            return formula if isinstance(formula, View) else self._copy(formula, node.shape)
        target = Buffer(None, node.size).whole(node.shape)
        if kind in _REDUCTIONS:
            x = node.inputs[0]
            kept = np.sum(np.broadcast_to(0, x.shape), args["axis"], keepdims=True).shape
            self._assign(self._reshaped(target, kept).spread(x.shape), self._formula(x), kind)
        elif kind == "matmul":
            self._multiply_out(target, node, fresh=True)
        elif kind == "getitem":
            for run, part in self._runs(self._view(node.inputs[0]), args["index"], target):
                self._assign(part, run)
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
                self._assign(target, 0.0)
                return self._add_patches(target, node)
            parts = [target.slice(index) for index in indices]
        else:  # the op's rule cuts a gradient into just these parts
            assert node.op and node.op.joint
            shaped = [np.broadcast_to(0, x.shape) for x in node.inputs]
            ghosts = node.op.joint(
                target.ghost[..., None], None, *shaped, axis=node.args["axis"] % len(node.shape)
            )
            parts = [View.of(target.buffer, ghost[..., 0]) for ghost in ghosts]
        for part, x in zip(parts, node.inputs, strict=True):
            self._assign(part, self._formula(x))

    def _runs(self, whole: View, index: Any, picked: View) -> list[tuple[View, View]]:
        """Indexing by a list, as pairs of evenly spaced runs in the whole and in the picked."""
        places = whole.offset + np.tensordot(whole.strides, np.indices(whole.shape), 1)
        places, flat = np.ravel(places[index]).tolist(), self._reshaped(picked, (picked.size,))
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

    def _is_product(self, node: Node) -> bool:
        """Whether a node multiplies by a matrix of weights, which all rows share."""
        if node.kind != "matmul" or any(len(x.shape) != 2 for x in node.inputs):
            return False
        W = node.inputs[1]
        while W.kind in _MOVES and is_basic(W.args.get("index")):
            W = W.inputs[0]
        shared = W in self.views and self.views[W].buffer.rows == "shared"
        return (
            shared
            and min(node.inputs[1].shape) > 1
            and self._view(node.inputs[1]).buffer.rows == "shared"
        )

    def _terms(self, node: Node) -> list[Node]:
        found = []
        for term in node.inputs:
            x = term
            while self._is_private(x) and _only_moves_ones(x):
                x = x.inputs[0]
            if not self._is_private(x) or x.size != node.size:
                found.append(term)
            elif x.kind == "add" and x.dtype != bool:
                inner = self._terms(x)
                found += (
                    inner if x.shape == node.shape or all(map(self._is_product, inner)) else [term]
                )
            else:
                found.append(x if self._is_product(x) else term)
        return found

    def _sum(self, node: Node) -> Formula:
        """Products in a sum all add to one array."""
        terms = self._terms(node)
        if len({x.shape for x in terms if x.size == node.size and self._is_product(x)}) > 1:
            return Call("add", tuple(self._formula(x, node.shape) for x in node.inputs))
        products = [
            x for x in terms if x.size == node.size and self._is_private(x) and self._is_product(x)
        ]
        formulas: list[Formula] = (
            [self._reshaped(self._products(products), node.shape)] if products else []
        )
        formulas += [self._formula(x, node.shape) for x in terms if x not in products]
        total = formulas[0]
        for formula in formulas[1:]:
            total = Call("add", (total, formula))
        return total

    def _products(self, nodes: list[Node]) -> View:
        height, width = nodes[0].shape
        padded = -(-width // self.lanes) * self.lanes
        target = Buffer(None, height * padded, tight=height > 1).whole((height, padded))
        target = target.slice((..., slice(width)))
        # Those that need no state come first, so that they can run before the loop.
        for i, node in enumerate(sorted(nodes, key=self.recurrent.__contains__)):
            a, W = map(self._view, node.inputs)
            formula = Call("product", (self._as_matrix(a), W))
            self.statements.append(Statement(target, formula, "sum" if i else None, not i))
        return target

    def _as_matrix(self, view: View) -> View:
        """A view whose rows, over all sequences and steps, are evenly spaced."""
        height, buffer = view.shape[0], view.buffer
        even = height == 1 or height * view.strides[0] == buffer.size
        if buffer.home or not even or view.strides[1] != 1:
            if view not in self.copies:
                self.copies[view] = self._copy(view)
                self.copies[view].buffer.name = buffer.name
            view = self.copies[view]
        view.buffer.tight |= height > 1
        return view

    def _multiply_out(self, target: View, node: Node, fresh: bool) -> None:
        """A product of two things that vary, as a sum of a[…, i, k] · b[…, k, j] over k."""
        a, b = map(self._view, node.inputs)
        a = a.slice((None, ..., None)) if len(a.shape) == 1 else a.slice((..., None))
        b = (
            b.slice((..., None))
            if len(b.shape) == 1
            else b.slice((..., None, slice(None), slice(None)))
        )
        shape = np.broadcast_shapes(a.shape, b.shape)
        into = target.reshape((*shape[:-2], 1, shape[-1]))
        assert into is not None
        self._assign(
            into.spread(shape), Call("multiply", (a.spread(shape), b.spread(shape))), "sum", fresh
        )

    # Gradients of what is used again and again

    def _deposit(self, target: View, node: Node) -> None:
        """target += node, without making the node as a whole if it is only a sum of parts."""
        opens = self.uses[node] == 1 and node not in self.views
        if opens and node.kind == "add" and all(x.shape == node.shape for x in node.inputs):
            for x in node.inputs:
                self._deposit(target, x)
        elif opens and node.kind == "scatter":
            self._add_patches(target, node)
        elif opens and node.kind == "transpose":
            self._deposit(target.pick(np.argsort(node.args["axes"]).tolist()), node.inputs[0])
        elif opens and _only_moves_ones(node):
            self._deposit(self._reshaped(target, node.inputs[0].shape), node.inputs[0])
        elif opens and node.kind == "matmul" and not self._is_product(node):
            self._deposit_product(target, node)
        else:
            node.name = None if opens else node.name
            self._assign(target, self._formula(node), "sum", False)

    def _deposit_product(self, target: View, node: Node) -> None:
        is_weight = target.buffer.rows == "shared" and all(len(x.shape) == 2 for x in node.inputs)
        if not (is_weight and 1 in target.strides and 0 not in target.strides):
            return self._multiply_out(target, node, fresh=False)
        a, g = self._view(node.inputs[0]).pick([1, 0]), self._view(node.inputs[1])
        if target.strides[1] != 1:
            target, a, g = target.pick([1, 0]), g, a
        formula = Call("outer", (self._as_matrix(a), self._as_matrix(g)))
        self.statements.append(Statement(target, formula, "sum", False))

    def _add_patches(self, target: View, node: Node) -> None:
        for index, patch in zip(node.args["indices"], node.inputs, strict=True):
            if is_basic(index):
                self._deposit(target.slice(index), patch)
            else:
                for run, part in self._runs(target, index, self._view(patch)):
                    self._assign(run, part, "sum", False)


def _as_number(node: Node) -> float | None:
    if isinstance(node.value, Tensor):
        first = node.value.value.flat[0]
        return float(first) if (node.value.value == first).all() else None
    return float(node.value) if node.is_number else None


def _only_moves_ones(node: Node) -> bool:
    """Whether an op does nothing but add, drop or move axes of length 1."""
    if node.op not in (ops.reshape, ops.broadcast_to, ops.sum, ops.max, ops.min):
        return False
    return [n for n in node.shape if n > 1] == [n for n in node.inputs[0].shape if n > 1]


def _length(formula: Formula) -> int:
    return 1 + sum(map(_length, formula.operands)) if isinstance(formula, Call) else 0
