"""What is paid once, or in memory: importing, compiling, and the peak of one pass."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

from .engines import CELLS, ENGINES, Case, Size
from .measure import heading, ms, row

SIZE = Size(64, 32, 64, 256)
LIBRARIES = {"torch.nn": "torch", "PyTorch loop": "torch", "JAX": "jax", "MyGrad": "mygrad"}
IMPORT = """import time, numpy
start = time.perf_counter()
import tinygrad_rnn
print(time.perf_counter() - start)"""


def fresh(code: str, cache: str = "") -> str:
    environment = os.environ | {"TINYGRAD_RNN_CACHE": cache}
    command = [sys.executable, "-c", code]
    return subprocess.run(
        command, env=environment, check=True, capture_output=True, text=True
    ).stdout


def first_call(engine: str, cell: str) -> None:
    """Print the seconds that the first pass takes beyond a later one, and the memory of a pass."""
    import resource

    if engine in LIBRARIES:
        __import__(LIBRARIES[engine])
    case, start = Case(cell, SIZE), time.perf_counter()
    run = ENGINES[engine](case)
    assert run is not None
    run()
    first, start = time.perf_counter() - start, time.perf_counter()
    run()
    extra = first - (time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(json.dumps([extra, peak / (2**20 if sys.platform == "darwin" else 2**10)]))


def measure(engine: str, cell: str, cache: str) -> list[float]:
    code = f"from benchmarks.startup import first_call; first_call({engine!r}, {cell!r})"
    return list(json.loads(fresh(code, cache)))


def main() -> None:
    seconds = statistics.median(float(fresh(IMPORT)) for _ in range(9))
    print(f"`import tinygrad_rnn` adds {ms(seconds)} ms to NumPy's own import.\n")
    print(
        f"Seconds of delay before the first pass of a new process, at T, B, D, H = {tuple(SIZE)}."
    )
    print("Ours includes importing Numba. JAX has been imported already.\n")
    heading("Cell", "fused, empty cache", "fused, from the cache", "JAX")
    with tempfile.TemporaryDirectory() as folder:
        for cell in CELLS:
            delays = [
                measure(engine, cell, f"{folder}/{cell}")[0] for engine in ("fused", "fused", "JAX")
            ]
            row(cell, *(f"{delay:.2f}" for delay in delays))
        print("\nPeak memory of a process that runs the LSTM at that size, libraries included.\n")
        heading("Engine", "MB")
        for engine in ENGINES:
            row(engine, round(measure(engine, "LSTM", f"{folder}/LSTM")[1]))
