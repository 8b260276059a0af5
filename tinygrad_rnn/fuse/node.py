"""A compiled loop as one node of the engine's graph."""

import math
from typing import Any

import numpy as np

from .. import functions, ops, unrolling
from ..context import setting
from ..nested import map_leaves
from ..nn.layers import checked_ids
from ..tensor import Array, Op, Tensor, as_tensor
from ..walk import walk
from . import cores
from .graph import CannotFuse, Node, ancestors
from .plan import Plan
from .trace import LOOKUP, MASK, Leaf, Step

_INSTEAD = (
    "A loop compiled by tr.fuse is one node, with no steps to look at: run the plain model "
    "(`fused.plain`), which shares its parameters."
)


class Loop:
    """A plan, bound to the tensors of one trace."""

    def __init__(self, step: Step, plan: Plan, title: str) -> None:
        self.step, self.plan, self.kernel, self.title = step, plan, plan.kernel, title
        self.time_axis = 0 if plan.batch is None else 1
        self.inputs = [step.nodes[origin] for _, origin in plan.inputs]
        self.sequences = step.sequences
        self.fixed = self.inputs[len(self.sequences) + len(step.states) :]
        tables = [node.inputs[0] for node in self.sequences if node.op is LOOKUP]
        before = ancestors(self.fixed + tables, step.nodes)
        self.prelude = [node for node in before if node.op]
        self.leaves = {node: node.value for node in before if not node.op}
        self.tensors = [x for x in self.leaves.values() if isinstance(x, Tensor)]
        self.looks = [(x.shape, x.dtype) for x in self.tensors]
        self.outputs = step.ys + step.new_states

    def fits(self) -> bool:
        return [(x._value.shape, x._value.dtype) for x in self.tensors] == self.looks

    def __call__(
        self, xs: Tensor, states: list[Tensor], active: Array | None, reverse: bool, axis: int
    ) -> tuple[Any, Any]:
        step, dtype, time_axis = self.step, self.kernel.dtype, self.time_axis
        known = self.leaves.copy() if self.prelude else self.leaves
        for node in self.prelude:
            known[node] = _apply(node, known)
        if axis != time_axis:
            xs = _move(xs, axis, time_axis)
        steps = xs.shape[time_axis]
        operands = [xs, *self._other_sequences(xs, known, reverse), *states]
        operands += [known[node] for node in self.fixed]
        operands = [
            x if isinstance(x, Tensor) and x._value.dtype == dtype else functions.astype(x, dtype)
            for x in operands
        ]
        run = _Run(self, steps, active, reverse, operands[0].requires_grad)
        flat = fused_loop.apply(tuple(operands), {"run": run, "instead": _INSTEAD})

        results = []
        for i, (node, span) in enumerate(zip(self.outputs, run.sizes.outputs, strict=True)):
            shape = node.shape
            if is_y := i < len(step.ys):
                shape = (*shape[:time_axis], steps, *shape[time_axis:])
            result = part.apply((flat,), {"span": span, "shape": shape})
            if node.dtype != dtype:
                result = functions.astype(result, node.dtype)
            if not is_y:
                result.name = node.name
            elif (wanted := min(axis, len(node.shape))) != time_axis:
                result = _move(result, time_axis, wanted)
            results.append(result)
        return _fill(step.y_tree, results), _fill(step.state_tree, results[len(step.ys) :])

    def _other_sequences(self, xs: Tensor, known: dict[Node, Any], reverse: bool) -> list[Any]:
        """Embeddings of the ids in xs, and dropout's masks, for all the steps at once."""
        if len(self.sequences) == 1:
            return []
        made = _masks([n for n in self.sequences if n.op is MASK], xs.shape[self.time_axis])
        for node, masks in made.items():
            made[node] = np.moveaxis(masks[::-1] if reverse else masks, 0, self.time_axis)
        for node in self.sequences:
            if node.op is LOOKUP:
                table = known[node.inputs[0]]
                made[node] = table[
                    checked_ids(xs, len(table), "token") if node.args["checked"] else xs
                ]
        return [made[node] for node in self.sequences[1:]]


class _Run:
    """One call of a loop. It owns what the forward pass keeps, so calls share nothing."""

    __slots__ = ("active", "kept", "loop", "reverse", "sizes", "steps", "wants_d_x")

    def __init__(
        self, loop: Loop, steps: int, active: Array | None, reverse: bool, wants_d_x: bool
    ) -> None:
        self.loop, self.steps, self.active, self.reverse, self.wants_d_x = (
            loop,
            steps,
            active,
            reverse,
            wants_d_x,
        )
        lengths = None if active is None else active.sum(0, dtype=np.int64).tobytes()
        self.sizes = loop.kernel.sizes(
            loop.plan.batch or 1, steps, reverse, lengths, cores.available()
        )

    def __repr__(self) -> str:
        return f"{self.steps} steps"


def _forward(*inputs: Array, run: _Run, instead: str) -> Array:
    arrays = [*map(np.ascontiguousarray, inputs)]
    out, run.kept = run.loop.kernel.forward(run.sizes, arrays, run.active is not None)
    return out


def _backward(g: Any, out: Any, *inputs: Any, run: _Run, instead: str) -> list[Any]:
    _refuse_graph(g)
    arrays, g = [*map(np.ascontiguousarray, inputs)], np.ascontiguousarray(g)
    flat = run.loop.kernel.backward(run.sizes, arrays, run.kept, g, run.wants_d_x)
    if math.isnan(flat.dot(flat) if flat.size < 8192 else flat.max()):
        return _plain_backward(g, inputs, run)
    return [
        span and flat[span[0] : span[1]].reshape(x.shape)
        for span, x in zip(run.sizes.gradients, inputs, strict=True)
    ]


def _plain_backward(g: Array, inputs: tuple[Array, ...], run: _Run) -> list[Any]:
    """Replay the loop on the plain engine, which knows when 0 × ∞ is 0 and when it is NaN."""
    loop, step = run.loop, run.loop.step
    leaves = [
        Tensor(x, requires_grad=span is not None)
        for x, span in zip(inputs, run.sizes.gradients, strict=True)
    ]
    given = dict(zip(loop.inputs[::-1], leaves[::-1], strict=True))
    fixed = {n: n.value for n in step.nodes if n.is_number} | {n: given[n] for n in loop.fixed}

    def typed(node: Node, x: Any) -> Any:
        return x if node.is_number else functions.astype(x, node.dtype)

    def cell(t: Tensor, state: list[Tensor]) -> tuple[Any, Any]:
        index = (slice(None),) * loop.time_axis + (t.item(),)
        known = {n: given[n][index] for n in loop.sequences} | dict(
            zip(step.states, state, strict=True)
        )
        known = {node: typed(node, x) for node, x in (known | fixed).items()}
        for node in step.nodes:
            if node.op and node not in known and all(x in known for x in node.inputs):
                known[node] = _apply(node, known)
        return [known[node] for node in step.ys], [known[node] for node in step.new_states]

    with setting(recording=True, watcher=None, step=None):
        times, state = Tensor(np.arange(run.steps)), [given[node] for node in step.states]
        ys, state = unrolling.run_loop(cell, times, state, run.active, run.reverse, 0)
        outputs = [_move(y, 0, loop.time_axis) for y in ys] + state
        flat = functions.concatenate(outputs, axis=None)
        found = walk(flat, g, [leaf for leaf in leaves if leaf.requires_grad])
    return [found.get(leaf) for leaf in leaves]


def _spread(g: Any, out: Any, flat: Any, span: tuple[int, int], shape: tuple[int, ...]) -> Array:
    _refuse_graph(g)
    whole = np.zeros(flat.size, flat.dtype)
    whole[span[0] : span[1]].reshape(shape)[...] = g
    return whole


fused_loop = Op("fused_loop", _forward, (), _backward, "fused loop")
part = Op(
    "part",
    lambda flat, span, shape: flat[span[0] : span[1]].reshape(shape),
    (_spread,),
    None,
    "[ ]",
)


def _refuse_graph(g: Any) -> None:
    if isinstance(g, Tensor):
        raise CannotFuse(
            "a second derivative (create_graph=True) through a compiled loop. Take it through "
            "`fused.plain`, which shares its parameters."
        )


def _apply(node: Node, known: dict[Node, Any]) -> Tensor:
    assert node.op is not None
    return node.op.apply(tuple([known[x] for x in node.inputs]), node.args)


def _move(x: Any, source: int, destination: int) -> Tensor:
    axes = [axis for axis in range(x.ndim) if axis != source]
    return ops.transpose(as_tensor(x), axes=(*axes[:destination], source, *axes[destination:]))


def _fill(tree: Any, tensors: list[Tensor]) -> Any:
    if type(tree) is Leaf:
        return tensors[tree]
    return map_leaves(lambda leaf: tensors[leaf] if type(leaf) is Leaf else leaf, tree)


class _Drawn:
    """Stands in for a generator whose numbers have been drawn already."""

    def __init__(self, numbers: Array) -> None:
        self.random = lambda shape, dtype: numbers.reshape(shape)


def _masks(nodes: list[Node], steps: int) -> dict[Node, Any]:
    """Each generator gives the numbers it would have given step by step, in the same order."""
    masks = {}
    for rng in dict.fromkeys(node.args["rng"] for node in nodes):
        users = [node for node in nodes if node.args["rng"] is rng]
        ends = np.cumsum([node.size for node in users])
        numbers = np.split(rng.random((steps, ends[-1]), dtype=np.float32), ends[:-1], axis=1)
        for node, own in zip(users, numbers, strict=True):
            like = np.empty((steps, *node.shape), node.dtype)
            masks[node] = MASK.forward(like, node.args["rate"], _Drawn(own))
    return masks
