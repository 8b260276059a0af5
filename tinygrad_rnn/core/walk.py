"""The backward walk: the chain rule, applied to each node of the graph from last to first.

On the graph of an unrolled loop, this is backpropagation through time. `y.backward()` checks its
input and then does this, with a quicker kind of ledger:

    nodes = ancestors(y, constants=False)  # only those that need a gradient
    wanted = {x for x in nodes if x.op is None or x.name}
    fill_grads(walk(nodes, wanted, Ledger(y, np.ones(()), nodes)))
"""

from collections.abc import Container, Mapping
from functools import lru_cache
from operator import attrgetter
from typing import Any

import numpy as np

from ..engine import errors, kernels
from ..engine.storage import Shape
from .ops import SparseGradient
from .tensor import Array, Tensor, as_tensor


def walk(nodes: list[Tensor], wanted: Container[Tensor], ledger: Ledger) -> dict[Tensor, Any]:
    """The gradients of the wanted nodes. Each node shares its gradient out among its inputs."""
    gradients = {}
    for node in reversed(nodes):
        g = ledger.collect(node)  # whole, since all the node's users are younger and have paid
        if g is not None and node in wanted:
            gradients[node] = g
        if g is not None and node.op is not None:
            ledger.pass_back(node, g)
    return gradients


class Ledger:
    """Each node's gradient so far, starting from the seed ∂y/∂y.

    For safety and speed, subclasses replace the short methods. All use `chain_rule` and `pay`.
    """

    def __init__(self, y: Tensor, seed: Any, nodes: list[Tensor]) -> None:
        self.totals, self.needed = {y: seed}, set(nodes)

    def collect(self, node: Tensor) -> Any:
        return self.totals.pop(node, None)

    def pass_back(self, node: Tensor, g: Any) -> None:
        self.chain_rule(node, g, node.saved, self.needed)

    def chain_rule(self, node: Tensor, g: Any, saved: Any, needed: Container[Tensor]) -> None:
        """From g = ∂L/∂node, pay each input x the share of ∂L/∂x that comes through this node."""
        op: Any = node.op
        joint = list(op.joint(g, *saved, **node.args)) if op.joint else None  # all the shares
        for slot, x in enumerate(node.inputs):
            if x in needed and (joint or op.rules)[slot] is not None:
                share = joint[slot] if joint else op.rules[slot](g, *saved, **node.args)
                self.pay(node, slot, g, share)

    def pay(self, node: Tensor, slot: int, g: Any, share: Any) -> None:
        """Add a share to an input's total. So a tensor that is used twice gets the sum of both."""
        if type(share) is SparseGradient:
            return self.pay_sparse(node, slot, share)
        x, was = node.inputs[slot], node.saved[slot + 1]
        if type(share) is not type(g) or share.shape != was.shape or share.dtype is not was.dtype:
            share = unbroadcast(share, g, node, slot)
        self.totals[x] = self.totals[x] + share if x in self.totals else share

    def pay_sparse(self, node: Tensor, slot: int, share: SparseGradient) -> None:
        dense = share.dense(node.inputs[slot].shape)
        self.pay(node, slot, dense, dense)  # zeros, with the values at their index


def ancestors(y: Tensor, constants: bool = True) -> list[Tensor]:
    """y and all that it was computed from, in topological order: each after its inputs."""
    found, nodes = {y}, [y]
    for node in nodes:  # the list grows as it is read
        for x in node.inputs:
            if x not in found and (constants or x.requires_grad):
                found.add(x)
                nodes.append(x)
    return sorted(nodes, key=attrgetter("order"))


def unbroadcast(share: Any, g: Any, node: Tensor, slot: int) -> Any:
    """Give a share its input's shape and dtype. An entry that was copied sums over its copies."""
    if type(share) is not type(g):  # a rule may answer with a number, an array or a tensor
        share = as_tensor(errors.require_share(share, node, slot))
        share = share if isinstance(g, Tensor) else share._array
    x = node.saved[slot + 1]
    if share.shape != x.shape:
        if (copied := _copied_axes(x.shape, share.shape)) is None:
            raise errors.rule_shape(share.shape, node, slot)
        added, stretched = copied
        share = kernels.sum(share, added, keepdims=False) if added else share
        share = kernels.sum(share, stretched, keepdims=True) if stretched else share
    if share.dtype != x.dtype:
        share = share.astype(errors.require_floating(node.inputs[slot], x.dtype))
    return share


@lru_cache(maxsize=256)
def _copied_axes(before: Shape, after: Shape) -> tuple[Shape, Shape] | None:
    """The axes that broadcasting adds, and those that it stretches from size 1, if it can."""
    if (extra := len(after) - len(before)) < 0:
        return None
    stretched = tuple(i for i, n in enumerate(before) if n != after[extra + i])
    return (tuple(range(extra)), stretched) if all(before[i] == 1 for i in stretched) else None


def fill_grads(gradients: Mapping[Tensor, Array]) -> None:
    """How `y.backward()` ends. Leaves add to their `.grad`; inner nodes keep only the latest."""
    for x, g in gradients.items():
        x.grad = g if x.op or x.grad is None else np.asarray(x.grad + g, x.dtype)
