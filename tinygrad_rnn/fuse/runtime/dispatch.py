"""What `tr.unroll` calls in place of its own loop."""

import weakref
from collections.abc import Hashable
from types import MethodType
from typing import Any, NamedTuple

from ...core.tensor import Array, Tensor, as_tensor
from ...engine import functions
from ...engine.context import now
from ...engine.nested import map_leaves
from ...sequences import unrolling
from ...sequences.unrolling import Cell
from ..trace.graph import CannotFuse
from ..trace.guard import Guard
from ..trace.tracer import StateChanged, has_constant_start, signature, tensors_in, trace
from .compiled_loop import CompiledLoop
from .plan import plan_for

_MOST_PLAIN_STEPS = 4
_MOST_TRACES = 16  # for each cell


class _Entry(NamedTuple):
    guard: Guard
    loop: CompiledLoop
    start: list[Tensor] | None  # the cell's own first state, if that is always the same


_traces: dict[int, dict[Hashable, _Entry]] = {}


def run_loop(
    sources: dict[str, str], cell: Cell, xs: Tensor, state: Any, active: Array | None,
    reverse: bool, axis: int, plain_steps: int = 0,
) -> Any:  # fmt: skip
    """`unrolling.run_loop`, compiled. The generated code is noted in `sources`."""
    cell = getattr(cell, "_plain", cell)
    # Whoever watches, such as `detect_anomaly` or the trace of an outer loop, wants every op.
    if now.watcher is not None or not xs._value.size:
        return unrolling.run_loop(cell, xs, state, active, reverse, axis)
    shape = xs._value.shape
    x_type = shape[:axis] + shape[axis + 1 :], xs._value.dtype
    if state is None and (found := _recall(cell, x_type)):
        states: Any = found.start
    else:
        is_own = state is None
        state = unrolling.first_state(cell, xs, state, reverse, axis)
        key, states = (x_type, signature(state)), tensors_in(state)
        if not (found := _recall(cell, key)):
            try:
                found = _trace_and_compile(cell, xs, state, axis, is_own)
            except StateChanged as changed:
                returned = changed.args[0]
            if not found:
                return _peel_step(
                    sources, cell, xs, state, active, reverse, axis, plain_steps, returned
                )
            _remember(cell, key, found)
            if found.start is not None:
                _remember(cell, x_type, found)
    loop = found.loop
    sources[loop.kernel.source] = loop.title
    return loop(xs, states, active, reverse, axis)


def _recall(cell: Any, key: Hashable) -> _Entry | None:
    if type(cell) is MethodType:
        cell, key = cell.__self__, (cell.__func__, key)
    found = (traces := _traces.get(id(cell))) and traces.get(key)
    return found if found and found.guard.holds() and found.loop.fits() else None


def _remember(cell: Any, key: Hashable, found: _Entry) -> None:
    if type(cell) is MethodType:
        cell, key = cell.__self__, (cell.__func__, key)
    if id(cell) not in _traces:
        try:
            weakref.finalize(cell, _traces.pop, id(cell), None)
        except TypeError:  # there is no telling when this cell goes, and another takes its id
            return
    traces = _traces.setdefault(id(cell), {})
    if len(traces) >= _MOST_TRACES:
        traces.clear()
    traces[key] = found


def _trace_and_compile(cell: Cell, xs: Tensor, state: Any, axis: int, is_own_start: bool) -> _Entry:
    examples = [Tensor(xs.value.take(t, axis)) for t in (0, -1)]
    step, guard = trace(cell, examples, state)
    title = getattr(cell, "__name__", type(cell).__name__)
    loop = CompiledLoop(step, plan_for(step, getattr(cell, "__code__", type(cell)), title), title)
    is_constant = is_own_start and has_constant_start(cell, examples[0], state, guard)
    return _Entry(guard, loop, tensors_in(state) if is_constant else None)


def _peel_step(
    sources: dict[str, str], cell: Cell, xs: Tensor, state: Any, active: Array | None,
    reverse: bool, axis: int, plain_steps: int, returned: Any,
) -> tuple[Any, Any]:  # fmt: skip
    """Run one step on the plain engine, as when a first state of shape (H,) becomes (B, H)."""
    if plain_steps == _MOST_PLAIN_STEPS:
        raise CannotFuse(
            "the state changes its shape, its dtype or a Python value from step to step. Make "
            "each part of it a Tensor of one shape, a counter too."
        )

    def piece(steps: slice) -> tuple[Tensor, Any, Array | None, bool, int]:
        running = None if active is None else active[steps]
        return xs[(slice(None),) * axis + (steps,)], state, running, reverse, axis

    first, rest = (slice(-1, None), slice(-1)) if reverse else (slice(1), slice(1, None))
    ys, state = unrolling.run_loop(cell, *piece(first))
    if xs.shape[axis] == 1:
        return ys, state
    if active is not None:  # padding has kept parts of the old state, and so its dtype
        state = map_leaves(lambda x, y: functions.astype(x, as_tensor(y).dtype), state, returned)
    more, state = run_loop(sources, cell, *piece(rest), plain_steps + 1)
    pieces = (more, ys) if reverse else (ys, more)
    return map_leaves(lambda *y: functions.concatenate(y, min(axis, y[0].ndim - 1)), *pieces), state
