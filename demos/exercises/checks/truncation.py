"""Exercise 6: each chunk's loss and gradient against a run in which its first state is fixed."""

from itertools import islice
from typing import Any

import numpy as np
from hypothesis import strategies as st

from tinygrad_rnn import Tensor, nn
from tinygrad_rnn.core.tensor import Array
from tinygrad_rnn.core.walk import ancestors

from ..cases import Case, Part, sized
from ..faults import (
    Fault,
    finite_differences,
    gradient,
    require_equal,
    require_slope,
    require_tensors,
)


class TanhCell(nn.Module):
    """h ← tanh(w·h + x), with a list of the states that it made."""

    def __init__(self) -> None:
        self.w = nn.Parameter(0.5)
        self.states: list[Tensor] = []

    def initial_state(self, x: Any) -> Tensor:
        return Tensor(np.zeros(1), name="h")

    def forward(self, x: Any, h: Any) -> tuple[Tensor, Tensor]:
        self.states.append((self.w * h + x).tanh().named("h"))
        return self.states[-1], self.states[-1]


@st.composite
def cases(draw: st.DrawFn) -> Case:
    arrays = draw(sized(lambda T: {"h": (1,), "xs": (T, 1), "targets": (T, 1)}, T=7))
    return arrays | {"window": draw(st.integers(1, 3))}


def reference(w: Any, h: Array, xs: Array, targets: Array) -> tuple[Any, list[Array]]:
    hs = [h := np.tanh(w * h + x) for x in xs]
    return np.sum((np.array(hs) - targets) ** 2), hs


def run(
    answer: Any, h: Array, xs: Array, targets: Array, window: int
) -> tuple[TanhCell, list[Tensor]]:
    cell, count = TanhCell(), -(-len(xs) // window)
    losses = answer.chunk_losses(cell, Tensor(h, name="h"), xs.copy(), targets.copy(), window)
    if losses is None or isinstance(losses, Tensor):
        raise Fault("chunk_losses should `yield` its losses, one for each chunk.")
    losses = [require_tensors("Each loss", loss, 1)[0] for loss in islice(losses, 100)]
    if (len(losses), len(cell.states)) != (count, len(xs)):
        last = losses[-1].named("L") if losses else None
        raise Fault(
            f"{len(xs)} step(s) in windows of {window} should give {count} loss(es). Yours gave "
            f"{len(losses)}, and ran the cell {len(cell.states)} time(s).",
            last,
            last,
        )
    return cell, [loss.named("L") for loss in losses]


def values(answer: Any, h: Array, xs: Array, targets: Array, window: int) -> None:
    (cell, losses), (_, hs) = run(answer, h, xs, targets, window), reference(0.5, h, xs, targets)
    for t, state in enumerate(cell.states):
        hint = "Truncation leaves the forward pass alone: carry the state from chunk to chunk."
        require_equal(f"The state after step {t + 1}", state, hs[t], state, state, hint)
    errors = (np.array(hs) - targets) ** 2
    for k, loss in enumerate(losses):
        own = errors[k * window : (k + 1) * window].sum()
        hint = "It is the sum of the squared errors of that chunk's steps, and of no others."
        require_equal(f"The loss of chunk {k + 1}", loss, own, loss, loss, hint)


def gradients(answer: Any, h: Array, xs: Array, targets: Array, window: int) -> None:
    cell, losses = run(answer, h, xs, targets, window)
    for k, loss in enumerate(losses):
        start, chunk = k * window, slice(k * window, (k + 1) * window)
        if k and gradient(loss, before := cell.states[start - 1]).any():
            raise Fault(
                f"The gradient of chunk {k + 1} flows on into chunk {k}, through the state after "
                f"step {start}. Cut that state from its past, and go on from the result.",
                loss,
                before,
            )
        first = cell.states[start - 1].value if k else h
        alone = {"w": 0.5, "h": first, "xs": xs[chunk], "targets": targets[chunk]}
        measured = finite_differences(lambda **arrays: reference(**arrays)[0], alone, "w")
        what, hint = f"The gradient of chunk {k + 1} for w", "Cut between chunks, never inside one."
        require_slope(what, gradient(loss, cell.w), measured, loss, cell.w, hint)


def memory(answer: Any, **case: Any) -> None:
    cell, losses = run(answer, **case)
    earlier = cell.states[: (len(losses) - 1) * case["window"]]
    if held := set(earlier).intersection(ancestors(losses[-1])):
        raise Fault(
            "The gradient stops, but the last chunk's graph still holds an earlier chunk, so "
            "memory grows with the stream. tr.stop_gradient keeps the past; tr.detach lets it go.",
            losses[-1],
            max(held, key=lambda state: state.order),
        )


PARTS = [
    Part("chunks and values", cases(), values),
    Part("gradients", cases(), gradients),
    Part("memory", cases(), memory),
]
