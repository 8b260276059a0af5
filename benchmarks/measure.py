"""Timing, and the tables that report it."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping


def race(runners: Mapping[str, Callable[[], object]], seconds: float = 0.25) -> dict[str, float]:
    """Seconds per call. The runners take turns for three rounds, and each keeps its best median."""
    medians: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(3):
        for name, run in runners.items():
            wait_for_idle_threads()
            times, end = [], time.perf_counter() + seconds / 3
            while len(times) < 2 or time.perf_counter() < end:
                start = time.perf_counter()
                run()
                times.append(time.perf_counter() - start)
            medians[name].append(statistics.median_low(times))
    return {name: min(times) for name, times in medians.items()}


def wait_for_idle_threads() -> None:
    """A library's threads spin for a while after its last call, and would slow the next runner."""
    for _ in range(50):
        before = time.process_time()
        time.sleep(0.02)
        if time.process_time() - before < 0.002:
            return


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*titles: str) -> None:
    row(*titles)
    row(*["---"] * len(titles))


def ms(seconds: float | None) -> str:
    return "" if seconds is None else f"{float(f'{seconds * 1000:.3g}'):g}"


def summary(ratios: Iterable[float]) -> str:
    ratios = list(ratios)
    return f"{statistics.geometric_mean(ratios):.2f}× (lowest {min(ratios):.2f}×)"
