"""Turn the two steps into statements about arrays, for one row."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core.tensor import Array
from ...engine import ops
from ..trace.graph import CannotFuse, StepNode, ancestors, is_basic
from .differentiation import RowGraph
from .statements import INPUT_ROWS, Buffer, Formula, Operation, Statement, View
from .values import Values, only_moves_ones


class Program(NamedTuple):
    forward: list[Statement]
    backward: list[Statement]
    constants: list[Array]


def lower(step: RowGraph, lanes: int) -> Program:
    ends, ys = step.outputs + [x.gradient for x in step.inputs if x.gradient], step.y_count
    nodes, states = ancestors(ends, step.nodes), [x for x in step.inputs if x.role == "state"]
    if any(node.size == 0 for node in nodes):
        raise CannotFuse("the step makes a tensor with no entries. Leave it out.")
    recurrent = {x.node for x in states} | set(step.seeds[ys:])
    for node in nodes:
        if not recurrent.isdisjoint(node.inputs):
            recurrent.add(node)
    uses = Counter(ends + [x for node in nodes for x in node.inputs])
    values = Values(uses, recurrent, lanes, len(step.inputs))

    # The caller's arrays
    gradients, results = {}, []
    for i, x in enumerate(step.inputs):
        name, rows = f"{x.node.name}{'_first' * (x.role == 'state')}", INPUT_ROWS[x.role]
        values.views[x.node] = _outside(name, x.node, rows, "input", i)
        gradients[x.node] = _outside(f"d_{name}", x.node, rows, "gradient", i)
    for i, (y, seed) in enumerate(zip(step.outputs, step.seeds, strict=True)):
        name, rows = ("y", "step") if i < ys else (f"{states[i - ys].node.name}_last", "sequence")
        results.append(_outside(name, y, rows, "output", i))
        values.views[seed] = _outside(f"d_{name}", y, rows, "output", i)

    forward = values.statements
    carries = [_carry(values, x.node, f"{x.node.name}_prev") for x in states]
    for y, result in zip(step.outputs[:ys], results, strict=False):
        values.assign(result, values.formula(y))
    _pass_on(values, carries, step.outputs[ys:], results[ys:])

    values.statements = []
    seeds = zip(step.seeds[ys:], states, strict=True)
    carries = [_carry(values, seed, f"d_{x.node.name}_next") for seed, x in seeds]
    for x in step.inputs:
        if x.gradient and x.role == "sequence":
            values.assign(gradients[x.node], values.formula(x.gradient))
        elif x.gradient and x.role != "state":
            _accumulate(values, gradients[x.node], x.gradient)
    _pass_on(values, carries, [x.gradient for x in states], [gradients[x.node] for x in states])
    constants = [array.astype(step.dtype, order="C") for array in values.constants]
    return Program(forward, values.statements, constants)


def _outside(name: str, node: StepNode, rows: str, *home: Any) -> View:
    return Buffer(name, node.size, rows, home).whole(node.shape)


def _carry(values: Values, node: StepNode, name: str) -> View:
    """An array that takes a state, or its gradient, from each step to the next."""
    carry = Buffer(name, node.size, "carry").whole(node.shape)
    values.assign(carry, values.views[node], phase="start")
    values.views[node] = carry
    return carry


def _pass_on(
    values: Values, carries: list[View], nodes: Sequence[StepNode | None], ends: list[View]
) -> None:
    def settled(node: StepNode) -> View:  # in (a, b) ← (b, a), neither may be overwritten too soon
        view = values.view(node)
        return values.copy(view, view.shape) if view.buffer.rows == "carry" else view

    formulas: list[Formula] = [settled(node) if node else 0.0 for node in nodes]
    for carry, formula, end in zip(carries, formulas, ends, strict=True):
        values.assign(carry, formula)
        values.assign(end, carry, phase="end")


def _accumulate(values: Values, target: View, node: StepNode) -> None:
    """target += node, for what every step uses. The node itself, as large as W, is never made."""
    if values.uses[node] > 1 or node in values.views:
        return values.assign(target, values.formula(node), "sum", False)
    node.name, x = None, node.inputs[0] if node.inputs else node
    if node.op is ops.multiply and len(node.shape) == 2 and 1 not in node.shape:
        column, row = sorted(node.inputs, key=lambda factor: factor.shape, reverse=True)
        if column.shape[1:] == row.shape[:-1] == (1,):  # an outer product
            node.op, node.inputs = ops.matmul, (column, row)
    if node.op is ops.add and all(term.shape == node.shape for term in node.inputs):
        for term in node.inputs:
            _accumulate(values, target, term)
    elif node.op is ops.scatter:
        for index, patch in zip(node.args["indices"], node.inputs, strict=True):
            if is_basic(index):
                _accumulate(values, target.slice(index), patch)
            else:
                values.add_at(target, index, patch)
    elif node.op is ops.transpose:
        _accumulate(values, target.pick(np.argsort(node.args["axes"]).tolist()), x)
    elif only_moves_ones(node) or (node.op is ops.reshape and target.reshape(x.shape)):
        _accumulate(values, values.reshaped(target, x.shape), x)
    elif node.op is ops.matmul and not values.is_product(node):
        _accumulate_product(values, target, node)
    else:
        values.assign(target, values.formula(node), "sum", False)


def _accumulate_product(values: Values, target: View, node: StepNode) -> None:
    """A weight's gradient, aᵀ·g, becomes one product over all the rows."""
    is_weight = target.buffer.rows == "shared" and all(len(x.shape) == 2 for x in node.inputs)
    if not (is_weight and 1 in target.strides and 0 not in target.strides):
        return values.multiply_out(target, node, fresh=False)
    a, g = values.view(node.inputs[0]).pick([1, 0]), values.view(node.inputs[1])
    if target.strides[1] != 1:
        target, a, g = target.pick([1, 0]), g, a
    formula = Operation("outer", (values.as_matrix(a), values.as_matrix(g)))
    values.statements.append(Statement(target, formula, "sum", False))
