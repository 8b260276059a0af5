"""The backward walk: the chain rule, applied to each node of the graph from last to first.

On an unrolled loop, this is backpropagation through time. There is nothing more to it.
"""

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from . import errors, kernels, ops
from .context import now, setting
from .ops import Patch
from .tensor import Array, Tensor, as_tensor
from .zeros import has_nan, mend


class Edge(NamedTuple):
    """One use of the chain rule: `node` turns its gradient into a share for `inputs[slot]`."""

    node: Tensor
    slot: int
    incoming: Any
    share: Any  # shaped like the input, or a Patch of it


def ancestors(y: Tensor) -> list[Tensor]:
    """y and every tensor it was computed from, oldest first: each comes after its inputs."""
    found, todo = {y}, [y]
    while todo:
        for x in todo.pop().inputs:
            if x not in found:
                found.add(x)
                todo.append(x)
    return sorted(found, key=attrgetter("order"))


def walk(
    y: Tensor,
    seed: Any = None,
    wanted: Iterable[Tensor] | None = None,
    create_graph: bool = False,
    observe: Callable[[Edge], None] | None = None,
) -> dict[Tensor, Any]:
    """The gradient of y for each wanted tensor that it reaches: by default, leaves and named ones.

    Gradients are arrays that may share memory, or tensors with `create_graph`. No `.grad` changes.
    """
    seed = _seed(y, seed, create_graph)
    nodes = [node for node in ancestors(y) if node.requires_grad]
    if wanted is None:
        keep, useful = {node for node in nodes if node.op is None or node.name}, set(nodes)
    else:
        keep, useful = set(wanted), set()
        for node in nodes:
            if node in keep or not useful.isdisjoint(node.inputs):
                useful.add(node)
    observers = [f for f in (observe, now.watcher and now.watcher.passed) if f]

    def sweep(careful: bool) -> dict[Tensor, Any]:
        totals, patches, result = {y: seed}, dict[Tensor, list[Patch]](), {}
        leaf_values: dict[Tensor, Array] = {}
        for node in reversed(nodes):
            # Every user of this node is younger and has had its turn, so its gradient is whole.
            g = totals.pop(node, None)
            if node in patches:
                g = _add_patches(g, patches.pop(node), node.shape)
            if g is None:
                continue
            if node in keep:
                result[node] = g
            if node.op is None:
                continue
            for slot, share in _shares(node, g, useful, create_graph, careful):
                x, value = node.inputs[slot], node.seen[slot + 1]
                if x.op is None and leaf_values.setdefault(x, value) is not value:
                    errors.require_one_value(x, leaf_values[x], value)
                if type(share) is Patch:
                    patches.setdefault(x, []).append(share)
                else:
                    if share.shape != value.shape or share.dtype != value.dtype:
                        share = _fit(share, value, node, slot)
                    totals[x] = totals[x] + share if x in totals else share
                for observer in observers:
                    observer(Edge(node, slot, g, share))
        return result

    with np.errstate(all="ignore"), setting(recording=create_graph, step=now.step):
        # Looking for 0 × ∞ on every edge is slow, so only look once a NaN has turned up.
        if not observers:
            result = sweep(careful=False)
            if not any(has_nan(g) for x, g in result.items() if wanted is not None or not x.op):
                return result
        return sweep(careful=True)


def _shares(
    node: Tensor, g: Any, useful: set[Tensor], create_graph: bool, careful: bool
) -> list[tuple[int, Any]]:
    """Apply a node's rules: (slot, share of the gradient) for each input that needs one."""
    op, operands = node.op, node.seen
    assert op is not None
    if create_graph:
        now.step = node.step  # a gradient's nodes belong to the step that they differentiate
        operands = tuple(map(_as_seen, (node, *node.inputs), node.seen))
    else:
        g.setflags(False)  # other nodes may hold the same array
    joint = op.joint(g, *operands, **node.args) if op.joint else None
    shares = []
    for slot, x in enumerate(node.inputs):
        if x not in useful:
            continue
        if joint is not None:
            share = joint[slot]
        elif rule := op.rules[slot]:
            share = rule(g, *operands, **node.args)
            if careful and has_nan(share):
                share = mend(node, slot, g, operands)
        else:
            continue
        if type(share) is not type(g) and type(share) is not Patch:
            if share is None:
                errors.require_joint(node, slot)
                continue
            share = as_tensor(share) if create_graph else as_tensor(share).value
        shares.append((slot, share))
    return shares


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


def _fit(share: Any, value: Array, node: Tensor, slot: int) -> Any:
    """Undo broadcasting and promotion: an entry that was copied collects from all its copies."""
    errors.require_fit(share, value, node, slot)
    if extra := share.ndim - value.ndim:
        share = share.sum(tuple(range(extra)))
    if share.shape != value.shape:
        share = share.sum(tuple(i for i, n in enumerate(value.shape) if n == 1), keepdims=True)
    return share if share.dtype == value.dtype else share.astype(value.dtype)


def _add_patches(g: Any, patches: list[Patch], shape: tuple[int, ...]) -> Any:
    values, indices = zip(*patches, strict=True)
    scatter = ops.scatter if isinstance(values[0], Tensor) else kernels.scatter
    dense = scatter(*values, indices=indices, shape=shape)
    return dense if g is None else g + dense


def _seed(y: Tensor, seed: Any, create_graph: bool) -> Any:
    """Where the walk starts: ∂y/∂y = 1, unless the caller gives y's gradient."""
    errors.require_start(y, seed)
    seed = as_tensor(np.ones(y.shape, y.dtype) if seed is None else seed)
    return seed.astype(y.dtype) if create_graph else seed.value.astype(y.dtype)


def backward(y: Tensor, seed: Any = None) -> None:
    """Leaves add the gradient to their `.grad`; named inner tensors keep only the latest."""
    for x, g in walk(y, seed).items():
        x.grad = np.array(g) if x.op or x.grad is None else np.asarray(x.grad + g, x.dtype)


def grad(
    y: Tensor, xs: Tensor | Sequence[Tensor], create_graph: bool = False, *, seed: Any = None
) -> list[Tensor]:
    """∂y/∂x for each x, leaf or not. With `create_graph`, the results can be differentiated too."""
    xs = [xs] if isinstance(xs, (Tensor, np.ndarray)) else list(xs)
    errors.require_gradients(xs)
    found = walk(y, seed, xs, create_graph)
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
