"""Replay the step on one row, and let the engine's own walk record the backward step.

The compiler knows no derivative. It only watches which ops the rules call.
"""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...core.tensor import Op, Tensor, as_tensor
from ...engine import ops
from ...engine.backward import backpropagate
from ...engine.context import setting
from ...engine.errors import CannotRecord
from ...engine.storage import Shape
from ..trace.graph import CannotFuse, Recorder, StepNode, is_basic, placeholder
from ..trace.tracer import MASK, StepGraph
from .batching import Batching
from .instructions import INSTRUCTIONS, SPECIAL_CASES, Symbol


class Input(NamedTuple):
    """One operand of the compiled loop."""

    role: str  # "sequence", "state", "row" (fixed, with a row per sequence) or "shared"
    origin: int  # its place in the traced step's nodes
    node: StepNode
    gradient: StepNode | None


@dataclass
class RowGraph:
    """The forward and the backward step of one sequence."""

    nodes: list[StepNode]
    inputs: list[Input]
    outputs: list[StepNode]  # the ys, then the new states
    seeds: list[StepNode]  # their gradients
    dtype: np.dtype[Any]

    @property
    def y_count(self) -> int:
        return len(self.outputs) - sum(x.role == "state" for x in self.inputs)


def differentiate(step: StepGraph, batching: Batching, adjustable: Collection[int]) -> RowGraph:
    """`adjustable` are the places of numbers to take as inputs, not to write into the code."""
    replay = _Replay(step, batching, adjustable)
    recorder = replay.recorder
    with setting(watcher=recorder, recording=True), np.errstate(all="ignore"):
        outputs = replay.run()
        seeds = [recorder.symbol(y.shape, replay.dtype, "d_y", varies=True) for y in outputs]
        named = [tensor for tensor in recorder.node_of if tensor.name and tensor.requires_grad]
        named = [tensor for tensor in named if tensor.op]
        wanted = [tensor for tensor in replay.leaves.values() if tensor.requires_grad] + named
        end = _ENDS.apply(tuple(outputs), {"seeds": seeds})
        gradients = backpropagate(end, None, wanted, create_graph=True) if end.requires_grad else {}
    recorder.collect_names()
    find = recorder.find
    for tensor in filter(gradients.__contains__, named):
        find(gradients[tensor]).name = find(gradients[tensor]).name or f"d_{tensor.name}"
    for (role, _), leaf in replay.leaves.items():
        if role == "state" and leaf in gradients:
            find(gradients[leaf]).name = find(gradients[leaf]).name or f"d_{leaf.name}_prev"
    inputs = [
        Input(role, origin, find(leaf), find(gradients[leaf]) if leaf in gradients else None)
        for (role, origin), leaf in replay.leaves.items()
    ]
    return RowGraph(
        recorder.nodes, inputs, [*map(find, outputs)], [*map(find, seeds)], replay.dtype
    )


# The walk starts from one tensor. This op hands each of the step's results its gradient.
_ENDS = Op("ends", lambda *xs, seeds: np.zeros(()), joint=lambda g, *xs, seeds: seeds)


class _Replay:
    def __init__(self, step: StepGraph, batching: Batching, adjustable: Collection[int]) -> None:
        self.step, self.batching, self.adjustable = step, batching, adjustable
        self.recorder, self.dtype = _RowRecorder(), _working_dtype(step)
        self.origin = {node: i for i, node in enumerate(step.nodes)}
        self.leaves: dict[tuple[str, int], Tensor] = {}
        self.made: dict[StepNode, Any] = {}

    def run(self) -> list[Tensor]:
        step = self.step
        for node in step.sequences:
            name = "x" if node is step.x else "mask" if node.op is MASK else "embedded"
            self.made[node] = self._leaf("sequence", node, name)
        for node, new in zip(step.states, step.new_states, strict=True):
            self.made[node] = self._leaf("state", node, new.name or new.variable or "state")
        for node in step.body:
            per_row = [(node, slot) in self.batching.per_row for slot in range(len(node.inputs))]
            out = self.made[node] = self._apply(
                node, [*map(self._operand, node.inputs, per_row, strict=True)]
            )
            out.name = out.name or node.name or node.variable
        return [self._operand(node, bool(self.batching.size)) for node in step.ys + step.new_states]

    def _leaf(self, role: str, node: StepNode, name: str | None) -> Tensor:
        if (key := (role, self.origin[node])) not in self.leaves:
            shape = self.batching.row_shape(node, 0 if role == "row" else None)
            dtype = self.dtype if node.dtype.kind == "f" else node.dtype
            leaf = self.recorder.symbol(shape, dtype, name or "given", role != "shared")
            self.leaves[key] = leaf
            leaf.requires_grad = dtype.kind == "f" and node.op is not MASK and not node.is_number
        return self.leaves[key]

    def _operand(self, node: StepNode, per_row: bool = False) -> Any:
        if (node in self.made and not per_row) or node.varies:
            return self.made[node]
        if node.is_number and self.origin[node] not in self.adjustable:
            return node.value
        # A slice or transpose of a weight is read in place. The plain engine does all other work
        # that does not vary, once, before the loop.
        is_view = node.op is ops.transpose or (
            node.op is ops.getitem and is_basic(node.args["index"])
        )
        if is_view and node.op and not per_row:
            self.made[node] = node.op(self._operand(node.inputs[0]), **node.args)
            return self.made[node]
        return self._leaf("row" if per_row else "shared", node, node.name or node.variable)

    def _apply(self, node: StepNode, operands: list[Any]) -> Any:
        assert node.op is not None
        if node.op is ops.astype and node.dtype.kind == "f":
            return ops.astype(*operands, dtype=self.dtype)
        if node.op is ops.matmul:  # rewritten before the walk, its gradients are quick products too
            return self.recorder.product(*operands)
        return node.op(*operands, **self.batching.row_args(node))


def _flipped(x: Any) -> Any:
    return x if x.ndim == 1 else x.swapaxes(-1, -2)


def _working_dtype(step: StepGraph) -> np.dtype[Any]:
    """One dtype holds all the step's numbers, truth values and whole numbers too."""
    used = {node.dtype for node in (*step.body, *step.states, *step.ys)}
    if odd := [dtype for dtype in used if dtype.kind == "f" and dtype.itemsize not in (4, 8)]:
        raise CannotFuse(f"the step computes in {odd[0]}. Use float32 or float64.")
    return np.dtype(np.float32 if used <= {np.dtype(np.float32), np.dtype(bool)} else np.float64)


class _RowRecorder(Recorder):
    def __init__(self) -> None:
        super().__init__()
        self.known: dict[Hashable, StepNode] = {}

    def symbol(self, shape: Shape, dtype: np.dtype[Any], name: str, varies: bool) -> Tensor:
        tensor = Symbol(placeholder(shape, dtype), name=name)
        self.note(tensor, varies=varies)
        return tensor

    def read(self, tensor: Tensor) -> None:
        if isinstance(tensor, Symbol):
            raise TypeError("it reads the numbers themselves")

    def made(self, out: Tensor, op: Op, inputs: Sequence[Tensor], args: Mapping[str, Any]) -> None:
        if op is _ENDS:
            return
        operands = self.operands(out, inputs)
        out.adopt(placeholder(out.shape, out.dtype))
        out.saved, out.__class__ = out.saved and (out._array, *out.saved[1:]), Symbol
        given = [x.value if x.is_number else t for x, t in zip(operands, inputs, strict=True)]
        if op not in INSTRUCTIONS and out.op is not None:
            out.op = _with_explaining_rules(op)
        if (rewritten := self._rewrite(op, given, args)) is not None:
            self.node_of[out] = self.find(as_tensor(rewritten))
            if np.shape(rewritten) != out.shape:
                raise CannotFuse(
                    f"op {op.name!r} gives shape {out.shape}, but its decomposition gives "
                    f"{np.shape(rewritten)}. Make the two compute the same value."
                )
        elif op in (ops.astype, ops.reshape, ops.broadcast_to) and _is_alike(out, inputs[0]):
            self.node_of[out] = operands[0]
        else:  # what has been computed once is not computed again
            key = (
                op,
                *(repr(x.value) if x.is_number else x for x in operands),
                id(out) if args else 0,
            )
            varies = any(x.varies for x in operands)
            self.node_of[out] = self.known[key] = self.known.get(key) or self.note(
                out, op=op, inputs=operands, args=args, varies=varies
            )

    def _rewrite(self, op: Op, given: list[Any], args: Mapping[str, Any]) -> Any:
        """An op's value in other ops, or None for an instruction that stays as it is."""
        if op is ops.matmul:
            return self._rows_times_weights(*given)
        if op in SPECIAL_CASES and (special := SPECIAL_CASES[op](*given)) is not None:
            return special
        if op in INSTRUCTIONS:
            return None
        part = "decomposition" if op.decomposition else "forward function"
        return _explaining(op, part, op.decomposition or op.forward)(*given, **args)

    def product(self, a: Any, b: Any) -> Any:
        rewritten = self._rows_times_weights(a, b)
        return a @ b if rewritten is None else rewritten

    def _rows_times_weights(self, a: Any, b: Any) -> Any:
        """a·b in the one form that has a fast product. None if it has that form, or no weights."""
        if not self._is_weights(b):  # W·v is (vᵀ·Wᵀ)ᵀ
            return _flipped(self.product(_flipped(b), a.T)) if self._is_weights(a) else None
        # [h, x]·W is h·W[:H] + x·W[H:], of which the second half can leave the loop.
        if a.op is ops.concatenate and a.args["axis"] % a.ndim == a.ndim - 1:
            total, start = None, 0
            for part in a.inputs:
                term = self.product(part, b[start : (start := start + part.shape[-1])])
                total = term if total is None else total + term
            return total
        if a.ndim == 2:
            return None
        return (a.reshape(-1, a.shape[-1]) @ b).reshape(*a.shape[:-1], b.shape[1])

    def _is_weights(self, x: Tensor) -> bool:
        return x.ndim == 2 and not self.find(x).varies


def _is_alike(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and a.dtype.kind == b.dtype.kind


def _with_explaining_rules(op: Op) -> Op:
    rules = (rule and _explaining(op, "rule", rule) for rule in op.rules)
    return Op(op.name, op.forward, *rules, joint=op.joint and _explaining(op, "rule", op.joint))


def _explaining(op: Op, part: str, function: Any) -> Any:
    """The function, except that if it cannot be traced, the error names the op."""

    def call(*operands: Any, **args: Any) -> Any:
        try:
            return function(*operands, **args)
        except (TypeError, AttributeError, ValueError) as error:
            cause = f"np.{error.args[0]}" if isinstance(error, CannotRecord) else error
            other_way = ", or declare such a `decomposition`" * (part == "forward function")
            raise CannotFuse(
                f"op {op.name!r} is unsupported, because its {part} cannot be traced ({cause}). "
                f"Write it with operators and this library's functions{other_way}."
            ) from error

    return call
