"""Asking for gradients: check the question, choose a ledger, and run the core's walk."""

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from sys import _getframe
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import ArrayLike

from ...core.tensor import Array, Tensor, as_tensor
from ...core.walk import ancestors, fill_grads, walk
from .. import errors
from ..context import now, setting
from ..origins.scopes import Differentiation
from ..origins.stack import here, pin
from .ledgers import CarefulLedger, Edge, QuickLedger, RecordingLedger
from .zeros import has_nan

# By their order: the results that `backward` was called on, and the tensors that `history` listed.
_walked, _listed = WeakValueDictionary[int, Tensor](), WeakValueDictionary[int, Tensor]()


@np.errstate(all="ignore")
def backpropagate(
    y: Tensor,
    seed: ArrayLike | None = None,
    wanted: Iterable[Tensor] | None = None,
    create_graph: bool = False,
    observe: Callable[[Edge], None] | None = None,
    also: Iterable[Tensor] = (),
) -> dict[Tensor, Any]:
    """The gradient of y for each wanted tensor that it reaches.

    By default those are the leaves, the named ones, and `also` some others. Gradients are arrays,
    read-only if they may share memory, or tensors with `create_graph`. No `.grad` changes.
    """
    start, nodes = _seed(y, seed, create_graph), ancestors(y, constants=False)
    if wanted is None:
        kept = {node for node in nodes if node.op is None or node.name}
        kept.update(also, _listed.values() if _listed else ())
    else:
        nodes = _leading_to(kept := set(wanted), nodes)
    _require_unchanged(nodes)
    observers = [observer for observer in (observe, now.watcher and now.watcher.passed) if observer]
    if create_graph:
        (scope, at), results = here(), dict[int, Tensor]()
        pin(_getframe(), Differentiation(scope, scope.listing, scope.step, y, results), at)
        with setting(recording=True):
            found = walk(nodes, kept, RecordingLedger(y, start, nodes, observers))
        results.update({g.order: x for x, g in found.items() if seed is None})
        return found
    if not observers:
        # Looking for 0 × ∞ on every edge is slow, so only look once a NaN has turned up.
        found = walk(nodes, kept, QuickLedger(y, start, nodes))
        if not any(has_nan(g) for x, g in found.items() if wanted is not None or x.op is None):
            return found
    return walk(nodes, kept, CarefulLedger(y, start, nodes, observers))


def backward(y: Tensor, seed: ArrayLike | None = None) -> None:
    trunk = [y]  # all the gradient passes through these, as through L in (L / 4).backward()
    while trunk[-1].size == 1:
        if len(sources := [x for x in trunk[-1].inputs if x.requires_grad]) != 1:
            break
        trunk += sources
    found = backpropagate(y, seed, also=trunk)
    for x in filter(found.__contains__, trunk):
        x._seed = found.pop(x) if x.op and not x.name and x.order not in _listed else found[x]
    _fill(found)
    _walked[y.order] = y


def keep_gradients(y: Tensor, nodes: list[Tensor]) -> None:
    """Give y's inner tensors a `.grad` as if they were named, even if `backward` has run."""
    for start in [y, *reversed(list(_walked.values()))]:
        lacking = [x for x in nodes if x.op and x.grad is None and x.order <= start.order]
        if lacking and hasattr(start, "_seed"):
            with setting(watcher=None):
                _fill(backpropagate(start, start._seed, lacking))
    _listed.update({x.order: x for x in nodes})


def _fill(found: dict[Tensor, Array]) -> None:
    fill_grads({x: g if g.flags.writeable else np.array(g) for x, g in found.items()})


def grad(
    y: Tensor,
    xs: Tensor | Sequence[Tensor],
    create_graph: bool = False,
    *,
    seed: ArrayLike | None = None,
) -> list[Tensor]:
    """∂y/∂x for each x, leaf or not. It changes no `.grad`.

    With `create_graph`, the results can be differentiated too. A y that is not a scalar needs
    its own gradient, `seed`.
    """
    xs = [xs] if isinstance(xs, (Tensor, np.ndarray)) else list(xs)
    errors.require_gradients(xs)
    found = backpropagate(y, seed, xs, create_graph)
    for x in set(xs) - found.keys():
        _require_original(y, x, seed)
    gradients = [as_tensor(found[x] if x in found else np.zeros(x.shape, x.dtype)) for x in xs]
    # A constant gradient still has a derivative, zero, so it must not count as unrecorded.
    return [
        Tensor(g._array, True) if create_graph and not g.requires_grad else g for g in gradients
    ]


def jacobian(y: Tensor, x: Tensor) -> Array:
    """Every ∂y[i]/∂x[j], shaped `y.shape + x.shape`: one walk per entry of y."""
    errors.require_gradients([y, x])
    result = np.zeros(y.shape + x.shape, x.dtype)
    for i in np.ndindex(y.shape):
        seed = np.zeros(y.shape)
        seed[i] = 1
        result[i] = grad(y, [x], seed=seed)[0].value
    return result


def _seed(y: Tensor, seed: ArrayLike | None, create_graph: bool) -> Any:
    """Where the walk starts: ∂y/∂y = 1, unless the caller gives y's gradient."""
    errors.require_start(y, seed)
    if seed is None:
        one = np.array(1, y.dtype, ndmin=y.ndim)
        return Tensor(one) if create_graph else one
    given = as_tensor(seed)
    return given.astype(y.dtype) if create_graph else given._array.astype(y.dtype)


def _leading_to(wanted: set[Tensor], nodes: list[Tensor]) -> list[Tensor]:
    """The nodes through which a gradient can reach a wanted tensor."""
    useful = set(wanted)
    for node in nodes:
        if not useful.isdisjoint(node.inputs):
            useful.add(node)
    return [node for node in nodes if node in useful]


def _require_unchanged(nodes: list[Tensor]) -> None:
    """A tensor that was written to while the graph grew may be in it with two values."""
    began = next((node.order for node in nodes if node.op), None)
    if began is None or max(map(attrgetter("_written_at"), nodes)) < began:
        return
    first = {x: x.saved[0] if x.op else None for x in nodes if x._written_at > began}
    for node in nodes:
        for slot, x in enumerate(node.inputs):
            if x in first and node.op and (node.op.joint or node.op.rules[slot]):
                value, known = node.saved[slot + 1], first[x]
                if known is None:
                    first[x] = value
                elif value is not known:
                    errors.require_one_value(x, known, value)


def _require_original(y: Tensor, x: Tensor, seed: ArrayLike | None) -> None:
    """For an x that y does not depend on: raise if it is a copy of numbers that y does.

    A slice taken afterwards, such as ys[0], holds the numbers of h₁ but is no part of the graph.
    Its gradient is zero, and would look like one that has vanished.
    """
    if x.inputs and (source := x.inputs[0].op) and source.hides_steps:
        raise RuntimeError(
            f"Nothing was computed from this result of the loop. {source.hides_steps}"
        )
    if x.op is None or x.op.kind != "rearrangement":
        return
    nodes = ancestors(x)
    found = backpropagate(y, seed, [node for node in nodes if node.requires_grad])
    matters: dict[Tensor, Any] = {}
    for node in nodes:
        if node in found:
            matters[node] = found[node] != 0
        elif node.op and node.op.kind == "rearrangement":
            marks = [matters[each] for each in node.inputs]
            blank = node.op.forward(*map(np.zeros_like, marks), **node.args)  # pad adds a border
            matters[node] = node.op.forward(*marks, **node.args) != blank
        else:
            matters[node] = np.zeros(node.shape, bool)
    if matters[x].any():
        raise RuntimeError(
            f"The result was not computed from this tensor, but from the one that {x.op.name} "
            "copied it from. Ask about that one, and index its gradient. For the states of a "
            'loop, use tr.history(y, "h").'
        )
