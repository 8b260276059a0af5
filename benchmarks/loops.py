"""Forward plus backward through one time loop in float32: ours, plain and fused, against peers."""

from collections import defaultdict

import numpy as np

from .engines import CELLS, ENGINES, Case, Runner, Size
from .measure import heading, ms, race, row, summary

FIXED = [Size(25, 1, 16, 32), Size(50, 16, 32, 64), Size(64, 32, 64, 256)]
SMALLEST, LARGEST = Size(10, 1, 8, 16), Size(100, 48, 128, 256)
# Each ratio is the best time of some peers over the time of one of our engines.
RATIOS = {
    "fused vs fastest peer": ("fused", ["torch.nn", "JAX", "PyTorch loop"]),
    "plain vs PyTorch loop": ("plain", ["PyTorch loop"]),
    "plain vs autograd, MyGrad": ("plain", ["autograd", "MyGrad"]),
}


def random_sizes(seed: int, count: int = 3) -> list[Size]:
    """Log-uniform. H is odd, so it never fills a whole number of vectors."""
    logs = np.random.default_rng(seed).uniform(np.log(SMALLEST), np.log(LARGEST), (count, 4))
    return [Size(T, B, D, H | 1) for T, B, D, H in np.exp(logs).round().astype(int).tolist()]


def require_agreement(case: Case, runners: dict[str, Runner]) -> None:
    expected = ENGINES["plain"](case)()  # type: ignore[misc]
    for engine, run in runners.items():
        for name, gradient in run().items():
            error = np.linalg.norm(np.asarray(gradient) - expected[name])
            if not error <= 1e-3 * np.linalg.norm(expected[name]):
                raise AssertionError(f"{engine} differs on {name} of {case.name} at {case.size}.")


def main(seed: int = 0, quick: bool = False) -> None:
    engines = ["fused", "torch.nn", "JAX", "PyTorch loop"] if quick else list(ENGINES)
    titles = [title for title, (ours, _) in RATIOS.items() if ours in engines]
    print("Milliseconds for forward plus backward. All gradients were checked to agree first.\n")
    heading("Cell", "T, B, D, H", *engines, *titles)
    ratios: dict[tuple[str, str], list[float]] = defaultdict(list)
    for name in CELLS:
        for size in FIXED if quick else FIXED + random_sizes(seed):
            case = Case(name, size)
            runners = {engine: run for engine in engines if (run := ENGINES[engine](case))}
            require_agreement(case, runners)
            times = race(runners)
            for title in titles:
                ours, peers = RATIOS[title]
                ratio = min(times[peer] for peer in peers if peer in times) / times[ours]
                ratios[name, title].append(ratio)
                ratios["All", title].append(ratio)
            latest = (f"{ratios[name, title][-1]:.2f}×" for title in titles)
            row(name, ", ".join(map(str, size)), *(ms(times.get(e)) for e in engines), *latest)
    print("\nGeometric means of the speed-ups:\n")
    heading("Cell", *titles)
    for name in [*CELLS, "All"]:
        row(name, *(summary(ratios[name, title]) for title in titles))
