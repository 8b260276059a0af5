"""The chain rule at one op, as an expression.

There is no table of derivatives here. An op's rule runs on tensors as well as on arrays, so
applying it to stand-ins records a small graph, and that graph is the formula.
"""

from typing import Any

import numpy as np

from tinygrad_rnn.core.tensor import Array, Tensor, as_tensor
from tinygrad_rnn.engine import ops
from tinygrad_rnn.engine.context import Watcher, setting

from .. import text
from ..graph import patterns
from ..graph.pieces import Piece, Use
from . import tidy
from .expressions import Apply, Expression, Number, Words
from .operations import Operation, is_total, operation, seen
from .shapes import fitted
from .writer import Viewpoint, Writer


class _NoPeeking(Watcher):
    """A rule that takes numbers out of its tensors does more than its graph would show."""

    def read(self, tensor: Any) -> None:
        raise TypeError("This rule works on arrays only.")


class Rule:
    """What a piece sends back to each of its sources, if its own gradient is `g`."""

    def __init__(self, writer: Writer, piece: Piece, g: Expression, at: Viewpoint) -> None:
        self._writer, self._piece, self._at = writer, piece, at
        if is_total(piece):  # each term is the first operand of one add
            zero = np.zeros_like(piece.value)
            self.step = Operation(ops.add, {}, zero, [zero, zero], [piece.uses, []])
            self._operands: list[Expression] = [Number(zero.shape, 0)] * 2
        else:
            self.step = operation(piece)
            self._operands = writer.operands(piece, self.step, at)
        self._g = fitted(g, np.shape(self.step.out))
        self._slots = {use: slot for slot, uses in enumerate(self.step.uses) for use in uses}
        self._shares: dict[int, Expression] = {}

    def share(self, use: Use, at: Viewpoint | None = None) -> Expression:
        """In the shape of the use's source or, for a view such as Wᵀ, of the weight itself."""
        writer, source, slot = self._writer, use.source, self._slots[use]
        if slot not in self._shares:
            self._shares[slot] = self._traced(slot)
        found, shape = self._shares[slot], np.shape(seen(use))
        if isinstance(found, Words):
            return found
        if np.prod(shape) < np.size(self.step.inputs[slot]):  # one step gets its part
            index, label = writer.step_index(use, at or self._at)
            found = tidy.picked(found, index, shape, label)
        found = fitted(found, shape)
        if use.part and source.value.size > np.prod(shape):
            index, label = writer.step_index(use, at or self._at)
            found = tidy.placed(found, index, source.value.shape, f"[{label}]")
        found = fitted(found, source.value.shape)
        if source in writer.fold.weights and source.uses:
            return Rule(writer, source, found, self._at).share(source.uses[0])
        return found

    def slope(self, use: Use) -> Array | None:
        """∂out/∂input at this run's values, if the rule only multiplies each entry of g by it."""
        slot, out = self._slots[use], self.step.out
        if np.shape(self.step.inputs[slot]) != np.shape(out) or self.step.op.kind == "product":
            return None
        probe = np.linspace(2, 3, np.size(out)).reshape(np.shape(out))
        with setting(recording=False, watcher=None), np.errstate(all="ignore"):
            local = self._run(slot, np.ones_like(probe), out, *self.step.inputs)
            probed = self._run(slot, probe, out, *self.step.inputs)
            if isinstance(local, ops.SparseGradient) or np.shape(local) != probe.shape:
                return None
            scales = np.allclose(probed, probe * local, rtol=1e-4, atol=0, equal_nan=True)
        return np.asarray(local) if scales else None

    def _run(self, slot: int, *operands: Any) -> Any:
        op, args = self.step.op, self.step.args
        if op.joint:
            return list(op.joint(*operands, **args))[slot]
        rule: Any = op.rules[slot]  # a gradient passed, so it has one
        return rule(*operands, **args)

    def _traced(self, slot: int) -> Expression:
        step, shape = self.step, np.shape(self.step.inputs[slot])
        out = fitted(self._writer.mention(self._piece, self._at), np.shape(step.out))
        known: dict[Tensor, Expression] = {}
        stand_ins = []
        values = np.ones_like(step.out), step.out, *step.inputs
        for value, x in zip(values, (self._g, out, *self._operands), strict=True):
            if hasattr(value, "dtype") or not isinstance(x, Number):
                value = Tensor(value, requires_grad=np.asarray(value).dtype.kind == "f")
                known[value] = x
            stand_ins.append(value)
        try:
            with setting(recording=True, watcher=_NoPeeking()), np.errstate(all="ignore"):
                share = self._run(slot, *stand_ins)
        except Exception:  # a user's rule need only work on arrays
            return Words(shape, f"the rule of {text.literal(step.op.name)}, given ", self._g)
        if not isinstance(share, ops.SparseGradient):
            return tidy.unbroadcast(self._tree(as_tensor(share), known), shape)
        where = f"the entries that {text.literal(step.op.symbol)} took"
        if patterns.indexes(step.op):
            where = f"[{self._writer.index(self._piece, step)}]"
        return tidy.placed(self._tree(as_tensor(share.values), known), share.index, shape, where)

    def _tree(self, node: Tensor, known: dict[Tensor, Expression]) -> Expression:
        """The graph that a rule recorded, down to its stand-ins."""
        if node in known:
            return known[node]
        if node.op is None:
            found = self._writer.constant(node.value)
        elif _is_idle_guard(node):
            found = self._tree(node.inputs[0], known)
        else:
            operands = [self._tree(x, known) for x in node.inputs]
            found = tidy.tidy(Apply(node.shape, node.op, operands, node.args), tidy.FOR_RULES)
        known[node] = found
        return found


def _is_idle_guard(node: Tensor) -> bool:
    """Rules add a comparison, as in x + (x == 0), to guard against 0⁻¹. Mostly it adds nothing."""
    x, guard = node.inputs[0], node.inputs[-1]
    is_guard = patterns.adds(node.op) and guard.op in (ops.equal, ops.bitwise_and)
    return is_guard and x.shape == node.shape and not guard.value.any()
