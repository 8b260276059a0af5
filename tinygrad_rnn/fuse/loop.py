"""What `tr.unroll` calls in place of its own loop."""

import weakref
from collections.abc import Hashable
from types import MethodType
from typing import Any

from .. import functions, unrolling
from ..context import now
from ..nested import map_leaves
from ..tensor import Array, Tensor, as_tensor
from ..unrolling import Cell
from .graph import CannotFuse
from .guard import Guard
from .node import Loop
from .plan import plan_for
from .trace import Unsettled, signature, tensors_in, trace

_MOST_PLAIN_STEPS = 4
_MOST_TRACES = 16  # for each cell
_traces: dict[int, dict[Hashable, tuple[Guard, Loop]]] = {}


def run_loop(
    sources: dict[str, str], cell: Cell, xs: Tensor, state: Any, active: Array | None,
    reverse: bool, axis: int, settled: int = 0,
) -> tuple[Any, Any]:  # fmt: skip
    """`unrolling.run_loop`, compiled. The generated code is noted in `sources`."""
    cell = getattr(cell, "_plain", cell)
    # Whoever watches, such as `detect_anomaly` or the trace of an outer loop, wants every op.
    if now.watcher is not None or not xs.size:
        return unrolling.run_loop(cell, xs, state, active, reverse, axis)
    try:
        loop = _loop_for(cell, xs, state, axis)
    except Unsettled as unsettled:
        returned = unsettled.args[0]
        loop = None
    if loop is None:
        return _settle(sources, cell, xs, state, active, reverse, axis, settled, returned)
    if active is not None and active.ndim > 1 + loop.time_axis:
        raise CannotFuse(
            "`lengths` for a step that mixes the sequences of its batch, or for a batch of "
            "several axes. Give the batch one axis, first, and keep its rows apart."
        )
    if active is not None and active.ndim == loop.time_axis:  # one length for all
        active = active[:, None].repeat(loop.plan.batch or 1, axis=1)
    sources[loop.kernel.source] = loop.title
    return loop(xs, tensors_in(state), active, reverse, axis)


def _loop_for(cell: Cell, xs: Tensor, state: Any, axis: int) -> Loop:
    owner, method = (cell.__self__, cell.__func__) if type(cell) is MethodType else (cell, None)
    shape = xs.shape
    key = method, shape[:axis] + shape[axis + 1 :], xs.dtype, signature(state)
    known = _traces.get(id(owner))
    if known and (found := known.get(key)) and found[0].holds() and found[1].fits():
        return found[1]

    examples = [Tensor(xs.value.take(t, axis)) for t in (0, -1)]
    step, guard = trace(cell, examples, state)
    title = getattr(cell, "__name__", type(cell).__name__)
    loop = Loop(step, plan_for(step, getattr(cell, "__code__", type(cell)), title), title)
    if guard.is_complete:
        if known is None:
            try:
                weakref.finalize(owner, _traces.pop, id(owner), None)
            except TypeError:  # there is no telling when this cell goes
                return loop
            known = _traces[id(owner)] = {}
        if len(known) >= _MOST_TRACES:
            known.clear()
        known[key] = guard, loop
    return loop


def _settle(
    sources: dict[str, str], cell: Cell, xs: Tensor, state: Any, active: Array | None,
    reverse: bool, axis: int, settled: int, returned: Any,
) -> tuple[Any, Any]:  # fmt: skip
    """Run one step on the plain engine, as when a first state of shape (H,) becomes (B, H)."""
    if settled == _MOST_PLAIN_STEPS:
        raise CannotFuse(
            "the state changes its shape, its dtype or a Python value from step to step. Make "
            "each part of it a Tensor of one shape, a counter too."
        )

    def piece(steps: slice) -> tuple[Any, ...]:
        return (
            xs[(slice(None),) * axis + (steps,)],
            state,
            None if active is None else active[steps],
            reverse,
            axis,
        )

    first, rest = (slice(-1, None), slice(-1)) if reverse else (slice(1), slice(1, None))
    ys, state = unrolling.run_loop(cell, *piece(first))
    if xs.shape[axis] == 1:
        return ys, state
    if active is not None:  # padding has kept parts of the old state, and so its dtype
        state = map_leaves(
            lambda x, like: functions.astype(x, as_tensor(like).dtype), state, returned
        )
    more, state = run_loop(sources, cell, *piece(rest), settled=settled + 1)  # type: ignore[misc]
    pieces = (more, ys) if reverse else (ys, more)
    return map_leaves(lambda *y: functions.concatenate(y, min(axis, y[0].ndim - 1)), *pieces), state
