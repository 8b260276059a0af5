"""Time: loops that mark their steps, and the cut that truncates backpropagation through them."""

from collections.abc import Callable, Iterable, Iterator
from sys import _getframe
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..core.tensor import Array, Tensor, as_tensor
from ..engine import functions, ops
from ..engine.context import Loop, ModuleCall, Step, now
from ..engine.nested import map_leaves
from ..engine.origins.marks import Marker
from .lengths import real_places

Cell = Callable[[Any, Any], tuple[Any, Any]]


def steps[Item](
    items: Iterable[Item], name: str | None = None, reverse: bool = False
) -> Iterator[Item]:
    """Iterate, and mark the tensors made in each pass as one time step: `for x in steps(xs)`.

    Pictures, `history` and `gradient_by_step` read the marks, and call the loop `name`. With
    `reverse`, the items come last to first, and each step keeps its place in the sequence.
    """
    if isinstance(items, int):
        raise TypeError(f"tr.steps takes what you loop over. Write tr.steps(range({items})).")
    name = name or (now.call and (now.call.path or now.call.kind)) or "loop"
    loop, marker = Loop(name, reverse=reverse, running=True), Marker()
    first, stride = 0, 1
    if reverse:
        items = list(items)[::-1]
        first, stride, loop.length = len(items) - 1, -1, len(items)
    try:
        marker.begin(_getframe(1), Step(loop, first))  # before the item: xₜ belongs to step t
        for done, item in enumerate(items, start=1):
            loop.length = max(loop.length, done)
            yield item
            marker.begin(_getframe(1), Step(loop, first + stride * done))
    finally:
        loop.running = False
        marker.end()


def unroll[Output, State](
    cell: Callable[[Tensor, Any], tuple[Output, State]],
    xs: ArrayLike,
    state: object = None,
    lengths: ArrayLike | None = None,
    reverse: bool = False,
    axis: int | None = None,
) -> tuple[Output, State]:
    """Run `y, state = cell(x, state)` along the time axis, and return (stacked ys, last state).

    `xs` is (B, T, D) or (T, D): time is axis −2 unless `axis` says otherwise. With no `state`, it
    starts from `cell.initial_state(x)`. States and outputs may nest in tuples, lists and dicts.

    `lengths` (B,) counts each sequence's real steps. Past them its input is ignored, its state
    stands still and its outputs are zero. `reverse` reads from last to first, and leaves each
    output at the place of its input.
    """
    xs = as_tensor(xs)
    time_first, axis = axis == 0, _time_axis(xs, axis)
    real = active = None
    if lengths is not None:
        batch = xs.shape[1 : 1 + np.ndim(lengths)] if time_first else xs.shape[:axis]
        real = real_places(lengths, (*batch, xs.shape[axis]), "time steps")
    if real is not None:  # zeros in place of the padding, which may be anything, even NaN
        active = np.moveaxis(real, -1, 0).copy()
        mask = np.moveaxis(_align(active, xs.ndim), 0, axis)
        xs = ops.where(mask, xs, xs.dtype.type(0))
    run = getattr(cell, "run_loop", None) or now.run_loop or run_loop
    return run(cell, xs, state, active, reverse, axis)


def run_loop(
    cell: Cell, xs: Tensor, state: Any, active: Array | None, reverse: bool, axis: int
) -> tuple[Any, Any]:
    """The loop itself. `active[t]` says which sequences of the batch have a step t."""
    ys: list[Any] = [None] * xs.shape[axis]
    leading = (slice(None),) * axis
    state = first_state(cell, xs, state, reverse, axis)
    for t in steps(range(len(ys)), loop_name(cell), reverse):
        x = _entry(xs, (*leading, t)).named("x")
        result = cell(x, state)
        if not isinstance(result, tuple) or len(result) != 2:
            raise TypeError(
                f"A cell must return the pair (y, state), not a {type(result).__name__}. "
                "If its output is its state, `return h, h`."
            )
        if active is None or active[t].all():
            ys[t], state = result
        else:
            ys[t] = _choose(active[t], result[0], map_leaves(lambda _: 0, result[0]))
            state = _choose(active[t], result[1], state)
    return map_leaves(lambda *y: functions.stack(y, min(axis, np.ndim(y[0]))), *ys), state


def first_state(cell: Cell, xs: Tensor, state: Any, reverse: bool, axis: int) -> Any:
    """The state that a loop starts from: the caller's, or else the cell's own."""
    if state is None:
        if not hasattr(cell, "initial_state"):
            raise ValueError(
                "This cell has no `initial_state(x)` method, so unroll needs the state to start "
                "from. Pass it: tr.unroll(cell, xs, state)."
            )
        state = cell.initial_state(xs[(slice(None),) * axis + (-1 if reverse else 0,)])
    return map_leaves(lambda part: Tensor(part) if isinstance(part, np.ndarray) else part, state)


def detach[State](state: State) -> State:
    """The same state, with every tensor in it cut from its past: no gradient flows further back.

    Between the chunks of a long sequence, this is truncated BPTT.
    """
    cut: State = map_leaves(lambda part: part.detach() if isinstance(part, Tensor) else part, state)
    return cut


def loop_name(cell: Cell) -> str:
    """A loop is named after its module: "encoder.cells.0" in a model, "GRUCell" on its own."""
    kind = getattr(cell, "__name__", type(cell).__name__)
    return ModuleCall(kind, getattr(cell, "_label", None), now.call).path or kind


def _entry(xs: Tensor, index: tuple[Any, ...]) -> Tensor:
    return ops.getitem.apply((xs,), {"index": index})  # as xs[index], with no copy of the index


def _choose(active: Array, new: Any, old: Any) -> Any:
    return map_leaves(lambda a, b: ops.where(_align(active, np.ndim(a)), a, b), new, old)


def _align(mask: Array, ndim: int) -> Array:
    """Broadcasting lines up the last axes, but the batch axes come first."""
    return np.reshape(mask, np.shape(mask) + (1,) * (ndim - np.ndim(mask)))


def _time_axis(xs: Tensor, axis: int | None) -> int:
    shape = xs.shape
    if axis is None:
        if xs.dtype.kind != "f" and xs.size:
            raise ValueError(
                f"Integer input of shape {shape} could be token ids or one-hot rows, so say "
                "where time is: axis=-1 for ids, axis=-2 for rows of features."
            )
        axis = max(len(shape) - 2, 0)
    if not -len(shape) <= axis < len(shape):
        raise ValueError(
            f"Input of shape {shape} has no axis {axis} to use as time. A sequence is "
            "(batch, time, features) or (time, features)."
        )
    if shape[axis] == 0:
        raise ValueError(
            f"The sequence is empty: shape {shape} has no steps on axis {axis}. "
            "Give at least one step."
        )
    return axis % len(shape)
