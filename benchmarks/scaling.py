"""How the plain engine's time and memory grow with the number of steps."""

import gc
import time
import tracemalloc
from collections.abc import Callable

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn import nn

CELL = nn.LSTMCell(16, 32, rng=0)
CHUNK = np.random.default_rng(0).normal(size=(50, 16)).astype(np.float32)


def whole(steps: int) -> None:
    xs = tr.Tensor(np.tile(CHUNK, (steps // len(CHUNK), 1)), requires_grad=True)
    tr.unroll(CELL, xs)[0].sum().backward()


def truncated(steps: int) -> None:
    state = None
    for _ in range(steps // len(CHUNK)):
        ys, state = tr.unroll(CELL, CHUNK, tr.detach(state))
        ys.sum().backward()


@tr.no_grad()
def stream(steps: int) -> None:
    state = None
    for t in range(steps):
        _, state = CELL(CHUNK[t % len(CHUNK)], state)


def seconds(run: Callable[[int], None], steps: int) -> float:
    start = time.perf_counter()
    run(steps)
    return time.perf_counter() - start


def megabytes(run: Callable[[int], None], steps: int) -> float:
    """The peak, with the cycle collector off, so that only reference counts free anything."""
    gc.disable()
    tracemalloc.start()
    run(steps)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    gc.enable()
    return peak / 1e6


def main() -> None:
    print("| LSTM, D = 16, H = 32 | 1,000 steps | 10,000 steps | Time × | Memory × |")
    print("|---|---|---|---|---|")
    runs = {"Full BPTT": whole, "Detached every 50": truncated, "Under `no_grad`": stream}
    for label, run in runs.items():
        times = [min(seconds(run, steps) for _ in range(2)) for steps in (1_000, 10_000)]
        sizes = [megabytes(run, steps) for steps in (1_000, 10_000)]
        cells = " | ".join(
            f"{t:.2f} s, {size:.3g} MB" for t, size in zip(times, sizes, strict=True)
        )
        print(f"| {label} | {cells} | {times[1] / times[0]:.1f} | {sizes[1] / sizes[0]:.1f} |")


if __name__ == "__main__":
    main()
