"""Measure time and memory against length, for recurrence and three kinds of attention."""

import timeit
import tracemalloc
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn import nn, viz
from tinygrad_rnn.demos import kit
from tinygrad_rnn.demos.kit import Array, options

Longest = Annotated[int, kit.option("The longest sequence to measure.", min=64, max=8192)]
Window = Annotated[int, kit.option("Positions that windowed attention sees.", min=1, max=1024)]
Size = Annotated[int, kit.option("Features at each position.", min=1, max=256)]

FITTED = 3  # the longest lengths, where fixed costs matter least
UNITS = [1e3, 1e-6]  # from seconds and bytes to milliseconds and megabytes


def lesson(
    run: kit.Run,
    longest: Longest = 4096,
    window: Window = 64,
    cell: options.Cell = "lstm",
    hidden: Size = 64,
) -> None:
    longest = min(longest, 512) if run.quick else longest
    xs = run.rng(1).normal(size=(longest, hidden)).astype(np.float32)
    patterns(run, xs, window)
    time_and_memory(run, xs, window, cell)
    mixed_layers(run, xs[: longest // 2], window)
    as_a_recurrence(run, min(longest, 200))


def patterns(run: kit.Run, xs: Array, window: int) -> None:
    page, hidden = run.page, xs.shape[1]
    page.text(
        """A recurrent cell does the same work at every step, so n steps cost O(n). Attention scores
        every position against every other, so it costs O(n²), in memory too: the backward pass
        needs all the weights. There are two common ways back to O(n). *Windowed* attention looks
        only at the last {} positions. *Linear* attention looks at them all, through a summary.""",
        window,
    )
    weights = []
    for kind in list[dict[str, Any]]([{}, {"window": 4}, {"linear": True}]):
        layer = nn.MultiHeadAttention(hidden, 1, rng=run.seed, **kind)
        layer(xs[:16], causal=True)
        weights.append(layer.weights[0])
    page.figure(
        viz.attention_map(weights, titles=["full", "a window of 4", "linear"]),
        "patterns",
        "Causal attention on 16 random inputs. Only the first of these matrices is built in use.",
    )


def time_and_memory(run: kit.Run, xs: Array, window: int, cell: str) -> None:
    page, (longest, hidden) = run.page, xs.shape
    lengths = [longest >> halvings for halvings in range(5, -1, -1)]
    costs = measure_all(run, [xs[:n] for n in lengths], window, cell)
    slopes = {
        name: np.polyfit(np.log(lengths[-FITTED:]), np.log(cost[-FITTED:]), 1)[0]
        for name, cost in costs.items()
    }
    page.heading("Time and memory, measured")
    page.text(
        """Each point is one forward and backward pass over {} features, on this computer, just now.
        On these axes a cost of nᵏ is a line of slope k. The slopes are fitted to the {} longest
        lengths, since fixed costs flatten the short ones.""",
        *(hidden, FITTED),
    )
    labels = {name: cell.upper() if name == "recurrent" else f"{name} attention" for name in costs}
    with page.plot("cost", columns=2, size=(8.5, 4.6)) as axes:
        for i, (ax, unit) in enumerate(zip(axes, ["milliseconds", "peak megabytes"], strict=True)):
            for name, cost in costs.items():
                label = f"{labels[name]}: slope {slopes[name][i]:.2f}"
                ax.loglog(lengths, UNITS[i] * cost[:, i], marker="o", markersize=4, label=label)
            ax.set(xlabel="length n", ylabel=unit)
            ax.set_xticks(lengths, [f"{n:,}" for n in lengths])
            ax.minorticks_off()
            ax.grid()
            ax.legend(fontsize=9, loc="upper center", bbox_to_anchor=(0.5, -0.18))
    rows = [
        [labels[name], *(cost[-1] * UNITS).round(1), *map("{:.2f}".format, slopes[name])]
        for name, cost in costs.items()
    ]
    page.table(
        ["Method", "Milliseconds", "Megabytes", "Slope of time", "Slope of memory"],
        rows,
        f"At n = {longest:,}. The cell runs as a plain Python loop, a step at a time, while "
        "attention is a few large products: that is why O(n²) can win on short sequences.",
    )
    page.record(
        lengths=lengths,
        seconds={name: cost[:, 0] for name, cost in costs.items()},
        peak_bytes={name: cost[:, 1] for name, cost in costs.items()},
        time_slope={name: slope[0] for name, slope in slopes.items()},
        memory_slope={name: slope[1] for name, slope in slopes.items()},
    )


def measure_all(run: kit.Run, inputs: list[Array], window: int, cell: str) -> dict[str, Array]:
    """For each method, (inputs, 2): seconds and bytes."""
    recurrent = kit.CELLS[cell](inputs[0].shape[1], inputs[0].shape[1], rng=run.rng())
    methods: dict[str, Callable[[tr.Tensor], tr.Tensor]] = {
        "recurrent": lambda x: tr.unroll(recurrent, x)[0],
        "full": lambda x: nn.attention(x, x, x, causal=True)[0],
        "windowed": lambda x: nn.local_attention(x, x, x, window, causal=True),
        "linear": lambda x: nn.linear_attention(x, x, x, causal=True),
    }
    return {
        name: np.array([measure(methods[name], xs, run.quick) for xs in inputs])
        for name in kit.track(methods, "measuring")
    }


def measure(f: Callable[[tr.Tensor], tr.Tensor], xs: Array, quick: bool) -> tuple[float, int]:
    """The best time of a forward and backward pass, and the most memory that one holds."""

    def once() -> None:
        f(tr.Tensor(xs, requires_grad=True)).sum().backward()

    tracemalloc.start()  # tracing slows Python, so this pass is not timed
    try:
        once()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    return min(timeit.repeat(once, "gc.enable()", number=1, repeat=1 if quick else 3)), peak


def mixed_layers(run: kit.Run, xs: Array, window: int) -> None:
    rows, found = [], {}
    for name, full in {"windowed": 0, "mixed": 1, "full": 4}.items():
        windows = [window if layer < 4 - full else None for layer in range(4)]
        stack = nn.TransformerStack(xs.shape[1], 1, 4, window=windows, causal=True, rng=run.seed)
        seconds, peak = measure(stack, xs, run.quick)
        x = tr.Tensor(xs, requires_grad=True)
        reach = int(tr.grad(stack(x)[-1, 0], [x])[0].value.any(-1).sum())
        layers = ", ".join(str(each or "full") for each in windows)
        rows.append([layers, round(seconds * 1e3, 1), round(peak / 1e6, 1), reach])
        found[name] = {"seconds": seconds, "peak_bytes": peak, "reach": reach}

    run.page.heading("Mixing full and windowed layers")
    run.page.text(
        """Windows add up through a stack: each layer carries information {} positions further. One
        full layer among them lets the last output depend on every input, and only that layer pays
        n². The last column counts the inputs that get a gradient from the last output.""",
        window - 1,
    )
    run.page.table(
        ["Window of each layer", "Milliseconds", "Megabytes", "Inputs reached"],
        rows,
        f"A Transformer of four layers on {len(xs):,} positions.",
    )
    run.page.record(stacks=found)


def as_a_recurrence(run: kit.Run, length: int) -> None:
    q, k, v = run.rng(2).normal(size=(3, length, 4))
    cell, xs = nn.LinearAttentionCell(4), tr.Tensor(np.hstack([q, k, v]), requires_grad=True)
    at_once, stepwise = nn.linear_attention(q, k, v, causal=True), tr.unroll(cell, xs)[0]
    gap = float(np.abs(at_once.value - stepwise.value).max())

    page = run.page
    page.heading("Linear attention is a recurrent network")
    page.text(
        """Softmax weighs a key by exp(q·k), which ties each query to each key. Linear attention
        uses φ(q)·φ(k), where φ makes every entry positive, and then the sums over the keys need no
        query. They are a state of fixed size, updated once a step. The price is a recurrent
        network's too: the whole past must fit in that state."""
    )
    page.equations(
        "S_t = S_{t-1} + φ(k_t)ᵀ·v_t      z_t = z_{t-1} + φ(k_t)",
        "y_t = φ(q_t)·S_t / (φ(q_t)·z_t)",
    )
    page.table(
        ["Position", "As attention", "As a recurrence"],
        [
            [t + 1, *(f"{y.value[t, 0]:.10f}" for y in (at_once, stepwise))]
            for t in (0, 1, length - 1)
        ],
        f"The first feature of the output. Over all {length} positions and every feature, the two "
        f"differ by {gap:.1e} at most.",
    )
    page.graph((tr.unroll(cell, xs[:3])[0] ** 2).sum(), "Three steps of nn.LinearAttentionCell.")
    page.record(recurrence_gap=gap)
