"""Cut a long graph into windows, and measure what that saves and what it loses."""

import gc
import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn import viz
from tinygrad_rnn.demos import kit
from tinygrad_rnn.demos.data.characters import choose_text, passages, read
from tinygrad_rnn.demos.kit import Array, options, plots

from .unroll.model import Hidden, NextCharacter, Updates, train

Steps = Annotated[int, kit.option("Length of the passages.", min=4, max=1000)]
Window = Annotated[int, kit.option("The window for the endless stream.", min=1, max=100)]
BATCH = 16


def in_windows(
    model: NextCharacter, ids: Array, window: int, cut: bool = True
) -> Iterator[tr.Tensor]:
    """Each window's loss. This loop is all there is to truncated BPTT."""
    state = None
    for start in range(0, len(ids) - 1, window):
        L, state = model(ids[start : start + window + 1], state)
        yield L
        del L  # or it would hold this window's graph while the next is made
        if cut:
            state = tr.detach(state)


def lesson(
    run: kit.Run,
    cell: options.Cell = "rnn",
    steps: Steps = 128,
    window: Window = 8,
    data: options.File = None,
    hidden: Hidden = 48,
    updates: Updates = 600,
) -> None:
    page, text = run.page, choose_text(None, 4, data)
    corpus, vocabulary = read(data, also=text)
    stream, steps = vocabulary.encode(corpus), min(steps, 32) if run.quick else steps
    model = NextCharacter(cell, len(vocabulary), hidden, run.seed)
    train(run, model, stream, updates)
    introduce(page)
    show_cut(page, model, text, vocabulary)
    show_reach(page, model, passages(stream, min(steps, 32), BATCH, run.rng()))
    trade_off(page, model, passages(stream, steps, BATCH, run.rng()))
    endless = passages(stream, (10 if run.quick else 60) * window, BATCH, run.rng())
    endless_stream(page, model, endless, window)


def introduce(page: kit.Page) -> None:
    page.text(
        """The backward pass needs every value that the forward pass made, so the graph of a long
        text will not fit in memory. Truncated BPTT reads the text in windows. The state is carried
        from one window to the next, but it is *detached*: it keeps its numbers, not its past."""
    )
    page.sample(
        "for window in windows:\n"
        "    L, state = model(window, state)\n"
        "    L.backward()\n"
        "    state = tr.detach(state)"
    )


def show_cut(page: kit.Page, model: NextCharacter, text: str, vocabulary: kit.Vocabulary) -> None:
    page.heading("The gradient stops at the cut")
    L, _ = model(vocabulary.encode(text), cut=2)
    page.figure(
        viz.draw(L, inputs=text[:-1], targets=text[1:]),
        "cut",
        f"A trained network on “{text}”, in two windows of two steps. The state crosses the "
        "cut, but h₂ gets no gradient from the steps after it.",
    )


def show_reach(page: kit.Page, model: NextCharacter, ids: Array) -> None:
    page.text(
        """Take the loss of the last step alone. Without a cut, its gradient reaches every earlier
        state. With one, it reaches the start of its own window, and is exactly zero before that.
        No dependency longer than the window sends any signal."""
    )
    T = len(ids) - 1
    windows = {"no cut": T, f"window of {T // 2}": T // 2, f"window of {T // 4}": T // 4}
    flows = {}  # ‖∂L_T/∂h_t‖ for every step
    for label, window in windows.items():
        L, _ = model(ids, cut=T - window)
        gradients = tr.grad(tr.history(L, "L")[-1], tr.history(L, "h"))
        flows[label] = np.array([plots.norm(g.value) for g in gradients])
    page.figure(
        viz.gradient_flow(flows, title="The gradient of the last step's loss"),
        "flow",
        "Inside a window the lines lie on top of each other: there the gradient is unchanged.",
    )
    page.record(steps_reached={label: np.count_nonzero(flow) for label, flow in flows.items()})


def trade_off(page: kit.Page, model: NextCharacter, ids: Array) -> None:
    page.heading("What it loses, and what it saves")
    steps = len(ids) - 1
    windows = sorted({*(2**n for n in range(steps.bit_length())), steps})
    losses_by, gradients, peaks = zip(*(measure(model, ids, k) for k in windows), strict=True)
    errors = [plots.norm(g - gradients[-1]) / (plots.norm(gradients[-1]) or 1) for g in gradients]
    page.text(
        """Here the same {} passages of {} steps are read with each window length, and the windows'
        gradients are added up. The loss is the same in every row: the forward pass does not notice
        the cuts. The gradient does. Its error is its distance from the full gradient, as a part of
        the full gradient's length.""",
        *(BATCH, steps),
    )
    page.table(
        ["Window", "Loss", "Gradient error", "Peak memory, MB"],
        [
            [k, f"{loss:.6f}", f"{error:.1%}", f"{peak:.2f}"]
            for k, loss, error, peak in zip(windows, losses_by, errors, peaks, strict=True)
        ],
        "The last row is full BPTT. Memory is what Python allocated during the passes.",
    )
    caption = "A longer window buys a truer gradient with more memory."
    with page.plot("trade-off", caption, columns=2) as (left, right):
        left.plot(windows, 100 * np.array(errors), "o-")
        right.plot(windows, peaks, "o-", color=plots.COLOURS[1])
        for ax, label in ((left, "gradient error, %"), (right, "peak memory, MB")):
            ax.set(xscale="log", xlabel="window, in steps", ylabel=label, ylim=(0, None))
            ax.set_xticks(windows[::-1][:: 1 + len(windows) // 9], minor=False)
            ax.minorticks_off()
    page.record(windows=windows, losses=losses_by, gradient_errors=errors, peak_megabytes=peaks)


def endless_stream(page: kit.Page, model: NextCharacter, ids: Array, window: int) -> None:
    page.heading("An endless stream")
    count = (len(ids) - 1) // window
    held = {}  # megabytes after each window
    for cut in (True, False):
        with tracing() as traced:
            held[cut] = [round(traced()[0] / 1e6, 2) for _ in in_windows(model, ids, window, cut)]
    page.text(
        """Now keep reading, {} steps at a time. Once its state is detached, nothing refers to a
        window's graph, and it is freed. Without the cut, the state holds on to every step since
        the first. After {:,} steps that is {:.1f} MB, against {:.2f} MB.""",
        *(window, count * window, held[False][-1], held[True][-1]),
    )
    with page.plot("stream") as ax:
        for cut, label in ((False, "never detached"), (True, "detached after each window")):
            ax.plot(window * np.arange(1, count + 1), held[cut], label=label)
        ax.set(xlabel="steps read", ylabel="memory held, MB", ylim=(0, None))
        ax.legend()
    page.record(stream_megabytes={"detached": held[True], "never_detached": held[False]})


def measure(model: NextCharacter, ids: Array, window: int) -> tuple[float, Array, float]:
    """The loss per step, all the parameters' gradients as one vector, and the peak megabytes."""
    next(in_windows(model, ids, 1))  # the first run of any code takes memory, to read it
    model.zero_grad()
    total = 0.0
    with tracing() as held:
        for L in in_windows(model, ids, window):
            L.backward()
            total += L.item()
            del L
        _, peak = held()
    gradient = np.concatenate([w.grad.ravel() for w in model.parameters() if w.grad is not None])
    return total / (len(ids) - 1), gradient, round(peak / 1e6, 2)


@contextmanager
def tracing() -> Iterator[Callable[[], tuple[int, int]]]:
    """Gives a function that says how many bytes are held now, and were at the peak."""
    gc.collect()
    tracemalloc.start()
    try:
        yield tracemalloc.get_traced_memory
    finally:
        tracemalloc.stop()
