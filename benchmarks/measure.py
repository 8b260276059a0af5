"""Timing, and the tables that report it."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping


def race(runners: Mapping[str, Callable[[], object]], seconds: float = 0.25) -> dict[str, float]:
    """Seconds per call. The runners take turns for three rounds, and each keeps its best median."""
    medians: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(3):
        for name, run in runners.items():
            time.sleep(0.02)  # for the last runner's threads to stop spinning
            times, end = [], time.perf_counter() + seconds / 3
            while len(times) < 2 or time.perf_counter() < end:
                start = time.perf_counter()
                run()
                times.append(time.perf_counter() - start)
            medians[name].append(statistics.median_low(times))
    return {name: min(times) for name, times in medians.items()}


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
