"""The backward walk: the chain rule, applied to each node of the graph from last to first.

On an unrolled loop, this is backpropagation through time. In outline:

    totals = {y: 1}
    for node in reversed(ancestors(y)):
        for x, rule in zip(node.inputs, node.op.rules):
            totals[x] += rule(totals[node], *node.seen)

`_sweep` is that loop, with its safeguards.
"""

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from . import errors, ops
from .context import now, setting
from .copies import require_original
from .ops import Patch
from .shares import Bulk, fit, is_plain_weight
from .tensor import Array, Tensor, as_tensor
from .zeros import has_nan, mend

_order = attrgetter("order")


class Edge(NamedTuple):
    """One use of the chain rule: `node` turns its gradient into a share for `inputs[slot]`."""

    node: Tensor
    slot: int
    incoming: Any
    share: Any  # shaped like the input, or a Patch of it


def ancestors(y: Tensor, constants: bool = True) -> list[Tensor]:
    """y and every tensor it was computed from, oldest first: each comes after its inputs."""
    found, nodes = {y}, [y]
    for node in nodes:  # the list grows as it is read
        for x in node.inputs:
            if x not in found and (constants or x.requires_grad):
                found.add(x)
                nodes.append(x)
    return sorted(nodes, key=_order)


@np.errstate(all="ignore")
def walk(
    y: Tensor,
    seed: Any = None,
    wanted: Iterable[Tensor] | None = None,
    create_graph: bool = False,
    observe: Callable[[Edge], None] | None = None,
) -> dict[Tensor, Any]:
    """The gradient of y for each wanted tensor that it reaches: by default, leaves and named ones.

    Gradients are arrays, read-only if they may share memory, or tensors with `create_graph`.
    No `.grad` changes.
    """
    seed = _seed(y, seed, create_graph)
    nodes = ancestors(y, constants=False)
    if wanted is not None:
        wanted = set(wanted)
        nodes = _leading_to(wanted, nodes)
    observers = [observe] if observe else []
    if now.watcher:
        observers.append(now.watcher.passed)
    if create_graph:
        with setting(recording=True, step=now.step):
            return _sweep(nodes, {y: seed}, wanted, observers, careful=True, create_graph=True)
    if not observers:
        # Looking for 0 × ∞ on every edge is slow, so only look once a NaN has turned up.
        found = _sweep(nodes, {y: seed}, wanted, observers, careful=False)
        if not any(map(has_nan, [g for x, g in found.items() if wanted or x.op is None])):
            return found
    return _sweep(nodes, {y: seed}, wanted, observers, careful=True)


def _sweep(
    nodes: list[Tensor],
    totals: dict[Tensor, Any],
    wanted: set[Tensor] | None,
    observers: list[Callable[[Edge], None]],
    careful: bool,
    create_graph: bool = False,
) -> dict[Tensor, Any]:
    """Visit the nodes from last to first. Each pays its inputs their shares of its gradient."""
    found, useful = {}, set(nodes)
    leaf_values: dict[Tensor, Array] = {}
    bulk, bulk_ops = Bulk(list), () if careful else (ops.matmul, ops.add)
    for node in reversed(nodes):
        # Every user of this node is younger and has had its turn, so its gradient is whole.
        g = totals.pop(node, None)
        if node in bulk:
            g = bulk.settle(node, g)
        elif g is None:
            continue
        elif not create_graph:
            g.setflags(False)  # read-only, since other nodes may hold the same array
        op = node.op
        if (op is None or node.name) if wanted is None else node in wanted:
            found[node] = g
        if op is None:
            continue

        operands, args = node.seen, node.args
        if create_graph:
            now.step = node.step  # a gradient's nodes belong to the step that they differentiate
            operands = tuple(map(_as_seen, (node, *node.inputs), node.seen))
        shares = list(op.joint(g, *operands, **args)) if op.joint else None

        for slot, x in enumerate(node.inputs):
            if x not in useful or (shares or op.rules)[slot] is None:
                continue
            value = node.seen[slot + 1]
            if x.op is None:
                if leaf_values.setdefault(x, value) is not value:
                    errors.require_one_value(x, leaf_values[x], value)
                if slot == 1 and op in bulk_ops and is_plain_weight(node):
                    bulk[x].append((node, g))
                    continue
            elif value is not x.seen[0]:
                errors.require_one_value(x, x.seen[0], value)

            if shares:
                share = shares[slot]
            else:
                rule: Any = op.rules[slot]
                share = rule(g, *operands, **args) if args else rule(g, *operands)
                if careful and has_nan(share):
                    share = mend(node, slot, g, operands)
            if type(share) is Patch:
                bulk[x].append(share)
                if len(bulk[x]) * share.values.size >= value.size:  # now as large as x itself
                    totals[x] = bulk.settle(x, totals.get(x))
            else:
                fits = type(share) is ndarray is type(g) and share.shape == value.shape
                if not (fits and share.dtype is value.dtype):
                    share = fit(share, g, node, slot)
                totals[x] = totals[x] + share if x in totals else share
            for observer in observers:
                observer(Edge(node, slot, g, share))
    return found


def _leading_to(wanted: set[Tensor], nodes: list[Tensor]) -> list[Tensor]:
    """The nodes through which a gradient can reach a wanted tensor."""
    useful = set(wanted)
    for node in nodes:
        if not useful.isdisjoint(node.inputs):
            useful.add(node)
    return [node for node in nodes if node in useful]


def _as_seen(x: Tensor, value: Any) -> Any:
    """x as a node saw it, even if its `.data` has been overwritten since."""
    if not isinstance(value, np.ndarray):
        return value
    if x.value is value:
        return x
    past = Tensor(value, x.requires_grad)
    past.op, past.inputs, past.seen = ops.astype, (x,), (value, value)
    past.args = {"dtype": value.dtype}
    return past


def _seed(y: Tensor, seed: Any, create_graph: bool) -> Any:
    """Where the walk starts: ∂y/∂y = 1, unless the caller gives y's gradient."""
    errors.require_start(y, seed)
    if seed is None:
        seed = np.array(1, y.dtype, ndmin=y.ndim)
        return Tensor(seed) if create_graph else seed
    seed = as_tensor(seed)
    return seed.astype(y.dtype) if create_graph else seed.value.astype(y.dtype)


def backward(y: Tensor, seed: Any = None) -> None:
    """Leaves add the gradient to their `.grad`; named inner tensors keep only the latest."""
    for x, g in walk(y, seed).items():
        if x.op is None and x.grad is not None:
            x.grad = np.asarray(x.grad + g, x.dtype)
        else:
            x.grad = g if g.flags.writeable else np.array(g)


def grad(
    y: Tensor, xs: Tensor | Sequence[Tensor], create_graph: bool = False, *, seed: Any = None
) -> list[Tensor]:
    """∂y/∂x for each x, leaf or not. With `create_graph`, the results can be differentiated too."""
    xs = [xs] if isinstance(xs, (Tensor, np.ndarray)) else list(xs)
    errors.require_gradients(xs)
    found = walk(y, seed, xs, create_graph)
    for x in set(xs) - found.keys():
        require_original(y, x, seed)
    gradients = [as_tensor(found[x] if x in found else np.zeros(x.shape, x.dtype)) for x in xs]
    # A constant gradient still has a derivative, zero, so it must not count as unrecorded.
    return [Tensor(g.value, True) if create_graph and not g.requires_grad else g for g in gradients]


def jacobian(y: Tensor, x: Tensor) -> Array:
    """Every ∂y[i]/∂x[j], shaped `y.shape + x.shape`: one walk per entry of y."""
    errors.require_gradients([y, x])
    result = np.zeros(y.shape + x.shape, x.dtype)
    for i in np.ndindex(y.shape):
        seed = np.zeros(y.shape)
        seed[i] = 1
        result[i] = grad(y, [x], seed=seed)[0].value
    return result
