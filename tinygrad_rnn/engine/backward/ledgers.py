"""Ledgers that add speed or safety to the core's. On finite numbers, all give the same sums."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from sys import _getframe
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from ...core.ops import SparseGradient
from ...core.tensor import Array, Tensor
from ...core.walk import Ledger, unbroadcast
from .. import kernels, ops
from ..origins.scopes import Differentiation
from ..origins.stack import here, pin
from ..storage import clock
from .zeros import has_nan, share_of_active_entries


class Edge(NamedTuple):
    """One use of the chain rule: `node` turns its gradient into a share for `inputs[slot]`."""

    node: Tensor
    slot: int
    incoming: Any
    share: Any  # shaped like the input, or a SparseGradient of it


class SparseLedger(Ledger):
    """Lets the shares of x[t] wait, and adds them all into one array of zeros."""

    def __init__(self, y: Tensor, seed: Any, nodes: list[Tensor]) -> None:
        super().__init__(y, seed, nodes)
        self.waiting = defaultdict[Tensor, list[Any]](list)

    def pay_sparse(self, node: Tensor, slot: int, share: SparseGradient) -> None:
        self.waiting[x := node.inputs[slot]].append(share)
        if len(self.waiting[x]) * share.values.size >= x.size:  # now as large as x itself
            self.settle(x, self.waiting.pop(x))

    def settle(self, x: Tensor, shares: list[Any]) -> None:
        values, indices = zip(*shares, strict=True)
        scatter = ops.scatter if isinstance(values[0], Tensor) else kernels.scatter
        share = scatter(*values, indices=indices, shape=x.shape)
        self.totals[x] = self.totals[x] + share if x in self.totals else share

    def collect(self, node: Tensor) -> Any:
        if node in self.waiting:
            self.settle(node, self.waiting.pop(node))
            if node.op is None:
                return self.totals.pop(node)  # a new array, which the leaf may keep
        g = self.totals.pop(node, None)
        if type(g) is ndarray:
            g.setflags(False)  # type: ignore[call-arg]  # other nodes may hold the same array
        return g


class QuickLedger(SparseLedger):
    """Lets the uses of a weight wait too. Over all steps, Σₜ xₜᵀ·gₜ is one product of rows."""

    def __init__(self, y: Tensor, seed: Any, nodes: list[Tensor]) -> None:
        super().__init__(y, seed, nodes)
        self.by_columns: dict[Tensor, Array] = {}

    def pass_back(self, node: Tensor, g: Any) -> None:
        if node.op is ops.matmul or node.op is ops.add:
            x, weight = node.inputs
            if weight.op is None and weight in self.needed and _meets_each_row(node):
                self.waiting[weight].append((node, g))
                if x in self.needed:
                    saved = node.saved if node.op is ops.add else self._saved(node)
                    self.chain_rule(node, g, saved, {x})
                return
        self.chain_rule(node, g, node.saved, self.needed)

    def _saved(self, node: Tensor) -> Sequence[Any]:
        """For a batch, g·Wᵀ is quicker with W stored by columns. One copy serves all the steps."""
        (out, x, W), weight = node.saved, node.inputs[1]
        if weight not in self.by_columns:
            if out.size == W.shape[1] or len(self.waiting[weight]) < 3:  # no gain
                return node.saved
            self.by_columns[weight] = np.asfortranarray(W)
        return out, x, self.by_columns[weight]

    def settle(self, x: Tensor, shares: list[Any]) -> None:
        alike = defaultdict[Any, list[Any]](list)
        for share in shares:
            alike[None if type(share) is SparseGradient else share[0].op].append(share)
        if None in alike:
            super().settle(x, alike.pop(None))
        for op, uses in alike.items():
            node, g = uses[0][0], _all_rows([g for _, g in uses])
            rows = _all_rows([use.saved[1] for use, _ in uses]) if op is ops.matmul else None
            self.pay(node, 1, g, op.rules[1](g, None, rows, node.saved[2]))


def _meets_each_row(node: Tensor) -> bool:
    """Whether a node is `x @ W` or `x + b`, with a matrix W or a vector b other than x."""
    out, x, weight = node.saved
    if node.op is ops.matmul:
        return x is not weight and weight.ndim == 2
    return x is not weight and weight.ndim == 1 and len(weight) == out.shape[-1]


def _all_rows(arrays: list[Array]) -> Any:
    rows = [array if array.ndim == 2 else kernels.rows(array) for array in arrays]
    return rows[0] if len(rows) == 1 else np.concatenate(rows)


class CarefulLedger(SparseLedger):
    """Looks at every share: keeps 0 × ∞ from becoming NaN, and shows the share to observers."""

    def __init__(
        self, y: Tensor, seed: Any, nodes: list[Tensor], observers: Sequence[Callable[[Edge], None]]
    ) -> None:
        super().__init__(y, seed, nodes)
        self.observers = observers

    def operands(self, node: Tensor) -> Sequence[Any]:
        return node.saved

    def pass_back(self, node: Tensor, g: Any) -> None:
        self.chain_rule(node, g, self.operands(node), self.needed)

    def pay(self, node: Tensor, slot: int, g: Any, share: Any) -> None:
        if node.op and node.op.rules and has_nan(share):
            share = share_of_active_entries(node, slot, g, self.operands(node))
        if type(share) is not SparseGradient:
            share = unbroadcast(share, g, node, slot)
        super().pay(node, slot, g, share)
        for observer in self.observers:
            observer(Edge(node, slot, g, share))


class RecordingLedger(CarefulLedger):
    """Hands the rules tensors in place of arrays, so that the gradient gets a graph of its own."""

    def pass_back(self, node: Tensor, g: Any) -> None:
        scope, at = here()
        if isinstance(scope, Differentiation):
            pin(_getframe(), replace(scope, source=node.scope), at)  # its nodes may join that step
        super().pass_back(node, g)

    def operands(self, node: Tensor) -> Sequence[Any]:
        return tuple(map(_as_saved, (node, *node.inputs), node.saved, strict=True))


def _as_saved(x: Tensor, value: Any) -> Any:
    """x as a node saw it, even if its `.data` has been overwritten since."""
    if not isinstance(value, ndarray):
        return value
    if x._array is value:
        return x
    past = ops.astype.record(value, (x,), (value,), {"dtype": value.dtype})
    x._written_at = next(clock)  # later than this use, so that a walk compares the values
    return past
