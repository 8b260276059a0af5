"""A compiled loop as one node of the engine's graph.

The node's value is all the loop's results in one flat array, and each result is a part of it.
Python's own time counts here: a small loop runs in less than it takes to record three ops.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np

from ...core.tensor import Array, Op, Tensor, as_tensor
from ...engine import functions, ops
from ...engine.backward import backpropagate
from ...engine.context import setting
from ...engine.nested import map_leaves
from ...engine.storage import tensors_and_numbers
from ...sequences import unrolling
from ..trace.graph import CannotFuse, StepNode, ancestors
from ..trace.tracer import LOOKUP, Leaf, StepGraph
from . import pool
from .memory import Sizes
from .plan import Plan
from .step_inputs import make_sequences

_NO_STEPS = (
    "A loop compiled by tr.fuse is one node, with no steps to look at: run the plain model "
    "(`fused.plain`), which shares its parameters."
)
_SECOND_DERIVATIVE = (
    "a second derivative (create_graph=True) through a compiled loop. Take it through "
    "`fused.plain`, which shares its parameters."
)
_MOST_LENGTHS = 32
_shape_and_dtype = attrgetter("_value.shape", "_value.dtype")  # quicker than the properties
_requires_grad = attrgetter("requires_grad")


class CompiledLoop:
    """A plan, bound to the tensors of one trace."""

    def __init__(self, step: StepGraph, plan: Plan, title: str) -> None:
        self.step, self.plan, self.kernel, self.title = step, plan, plan.kernel, title
        self.time_axis = 0 if plan.batch is None else 1
        self.inputs = [step.nodes[origin] for origin in plan.inputs]
        self.sequences, self.outputs = step.sequences, step.ys + step.new_states
        self.fixed = self.inputs[len(self.sequences) + len(step.states) :]
        tables = [node.inputs[0] for node in self.sequences if node.op is LOOKUP]
        before = ancestors(self.fixed + tables, step.nodes)
        self.prelude = [node for node in before if node.op]
        self.leaves = {node: node.value for node in before if not node.op}
        self.tensors = [x for x in self.leaves.values() if isinstance(x, Tensor)]
        self.types = [*map(_shape_and_dtype, self.tensors)]
        self.weights = [node.value for node in self.fixed]
        # Usually the inputs are ready for the kernel, and its outputs for the caller.
        self.is_direct = len(self.sequences) == 1 and all(
            isinstance(x, Tensor) for x in self.weights
        )
        self.is_direct &= all(n.dtype == self.kernel.dtype for n in self.inputs + self.outputs)
        self.nest = _builder(step.tree)
        self.unpadded: dict[tuple[int, bool], _Shapes] = {}

    def fits(self) -> bool:
        return [*map(_shape_and_dtype, self.tensors)] == self.types

    def __call__(
        self, xs: Tensor, states: list[Tensor], active: Array | None, reverse: bool, axis: int
    ) -> Any:
        if self.is_direct and axis == self.time_axis:
            return self.nest(self._run((xs, *states, *self.weights), active, reverse))
        known = self.leaves.copy()
        for node in self.prelude:
            known[node] = _apply(node, known)
        xs = _move(xs, axis, self.time_axis)
        made = make_sequences(self.sequences[1:], xs, known, self.time_axis, reverse)
        operands = [xs, *made, *states, *map(known.__getitem__, self.fixed)]
        results = self._run(
            tuple(functions.astype(x, self.kernel.dtype) for x in operands), active, reverse
        )
        for i, node in enumerate(self.outputs):
            results[i] = functions.astype(results[i], node.dtype)
            if i < len(self.step.ys):
                results[i] = _move(results[i], self.time_axis, min(axis, len(node.shape)))
        return self.nest(results)

    def _run(
        self, operands: tuple[Tensor, ...], active: Array | None, reverse: bool
    ) -> list[Tensor]:
        _, values = tensors_and_numbers(operands, as_tensor)
        steps = values[0].shape[self.time_axis]
        shapes = self.unpadded.get((steps, reverse)) if active is None else None
        sizes, parts = shapes or self._shapes(steps, active, reverse)
        arrays = [*map(np.ascontiguousarray, values), *self.kernel.extras]
        flat = (pool.empty if active is None else np.zeros)(sizes.output_size, self.kernel.dtype)
        kept = self.kernel.forward(sizes, arrays, flat)

        wanted = [*map(_requires_grad, operands)]
        if True not in wanted:  # a constant's node would hold these for no backward pass
            arrays, kept = [], []
        run = _Run(self, sizes, arrays, kept, wanted, active, reverse)
        whole = fused_loop.record(flat, operands, values, {"run": run})
        results = []
        for name, args in parts:
            value = flat[args["span"]].reshape(args["shape"])
            results.append(result := part.record(value, (whole,), (flat,), args))
            result.name = name
        return results

    def _shapes(self, steps: int, active: Array | None, reverse: bool) -> _Shapes:
        if active is not None and active.ndim > 1 + self.time_axis:
            raise CannotFuse(
                "`lengths` for a step that mixes the sequences of its batch or treats each by its "
                "place, or for a batch of several axes. Give the batch one axis, first, and keep "
                "its rows apart."
            )
        lengths = np.full(self.plan.batch or 1, steps if active is None else active.sum(0))
        sizes, parts = self.kernel.sizes(lengths, steps, reverse), []
        for i, (node, span) in enumerate(zip(self.outputs, sizes.outputs, strict=True)):
            shape, is_y = node.shape, i < len(self.step.ys)
            shape = (*shape[: self.time_axis], *[steps] * is_y, *shape[self.time_axis :])
            parts.append((None if is_y else node.name, {"span": span, "shape": shape}))
        if active is None:
            if len(self.unpadded) >= _MOST_LENGTHS:
                self.unpadded.clear()
            self.unpadded[steps, reverse] = sizes, parts
        return sizes, parts


_Shapes = tuple[Sizes, list[tuple[str | None, dict[str, Any]]]]


@dataclass(slots=True)
class _Run:
    """One call of a loop. It owns what the forward pass kept, so calls share nothing."""

    loop: CompiledLoop
    sizes: Sizes
    arrays: list[Array]
    kept: list[Array]
    wanted: list[bool]
    active: Array | None
    reverse: bool

    def __repr__(self) -> str:
        return self.loop.title


def _forward(*inputs: Array, run: _Run) -> Array:
    kernel = run.loop.kernel
    flat = np.zeros(run.sizes.output_size, kernel.dtype)
    kernel.forward(run.sizes, [*map(np.ascontiguousarray, inputs), *kernel.extras], flat)
    return flat


def _backward(g: Any, out: Any, *inputs: Any, run: _Run) -> list[Any]:
    if isinstance(g, Tensor):
        raise CannotFuse(_SECOND_DERIVATIVE)
    g, sizes, wanted = np.ascontiguousarray(g), run.sizes, run.wanted
    flat = run.loop.kernel.backward(sizes, run.arrays, run.kept, g, wanted[0])
    if math.isnan(flat.dot(flat)):
        return _plain_backward(g, inputs, run)
    return [
        flat[span].reshape(x.shape) if span and wants else None
        for span, x, wants in zip(sizes.gradients, inputs, wanted)  # noqa: B905
    ]


def _part_rule(g: Any, out: Any, flat: Any, span: slice, shape: tuple[int, ...]) -> Array:
    """The rule of a slice. As a SparseGradient, it would slow a small loop by a sixth."""
    if isinstance(g, Tensor):
        raise CannotFuse(_SECOND_DERIVATIVE)
    whole = np.zeros(flat.size, flat.dtype)
    whole[span].reshape(shape)[...] = g
    return whole


fused_loop = Op("fused_loop", _forward, joint=_backward, symbol="fused loop", hides_steps=_NO_STEPS)
part = Op("part", lambda flat, span, shape: flat[span].reshape(shape), _part_rule, symbol="[ ]")


def _plain_backward(g: Array, inputs: tuple[Array, ...], run: _Run) -> list[Any]:
    """Replay the loop on the plain engine, which knows when 0 × ∞ is 0 and when it is NaN."""
    loop, step = run.loop, run.loop.step
    leaves = [Tensor(x, wants) for x, wants in zip(inputs, run.wanted, strict=True)]
    given = dict(zip(loop.inputs, leaves, strict=True))
    fixed = {n: functions.astype(given[n], n.dtype) for n in loop.fixed}
    fixed |= {n: n.value for n in step.nodes if n.is_number}

    def cell(t: Tensor, state: list[Tensor]) -> tuple[Any, Any]:
        index = (slice(None),) * loop.time_axis + (t.item(),)
        varying = [given[node][index] for node in loop.sequences] + state
        known = fixed | {n: x.astype(n.dtype) for n, x in zip(loop.inputs, varying, strict=False)}
        for node in step.nodes:
            if node.op and node not in known and all(x in known for x in node.inputs):
                known[node] = _apply(node, known)
        return [known[node] for node in step.ys], [known[node] for node in step.new_states]

    with setting(recording=True, watcher=None):
        times = Tensor(np.arange(inputs[0].shape[loop.time_axis]))
        state = [given[node] for node in step.states]
        ys, state = unrolling.run_loop(cell, times, state, run.active, run.reverse, 0)
        flat = functions.concatenate([_move(y, 0, loop.time_axis) for y in ys] + state, axis=None)
        found = backpropagate(flat, g, filter(_requires_grad, leaves)) if flat.requires_grad else {}
    return [found.get(leaf) for leaf in leaves]


def _apply(node: StepNode, known: dict[StepNode, Any]) -> Tensor:
    assert node.op is not None
    return node.op.apply(tuple([known[x] for x in node.inputs]), node.args)


def _move(x: Tensor, source: int, destination: int) -> Tensor:
    axes = [axis for axis in range(x.ndim) if axis != source]
    axes.insert(destination, source)
    return x if source == destination else ops.transpose(x, axes=tuple(axes))


def _builder(tree: Any) -> Callable[[list[Tensor]], Any]:
    """A function that nests tensors as the tree does its leaves, quicker than `map_leaves`."""
    if type(tree) is Leaf:
        return itemgetter(tree)
    if type(tree) is tuple and len(tree) > 1 and all(type(leaf) is Leaf for leaf in tree):
        return itemgetter(*tree)
    if not isinstance(tree, (tuple, list)):
        return lambda xs: map_leaves(lambda x: xs[x] if type(x) is Leaf else x, tree)
    make, parts = getattr(tree, "_make", type(tree)), [*map(_builder, tree)]
    return lambda xs: make([build(xs) for build in parts])
