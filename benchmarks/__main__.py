"""Run the benchmarks and print Markdown tables. Each section gets a fresh process."""

import argparse
import importlib.metadata
import os
import platform
import subprocess
import sys
from pathlib import Path

import psutil

# Each section is a module with a `main()`. Those that race other engines run on one core, then two.
RACES = ("loops", "training")
SECTIONS = (*RACES, "typed", "startup", "pictures", "attention", "scaling")
THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")
PACKAGES = ("numpy", "numba", "torch", "jax", "autograd", "mygrad")
KEEP_FREED_MEMORY = "from tinygrad_rnn.demos import allocator; allocator.keep_freed_memory(); "


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; default: all")
    parser.add_argument("--cores", type=int, nargs="+", default=[1, 2], help="default: 1 2")
    parser.add_argument("--seed", type=int, default=0, help="draws the random sizes")
    parser.add_argument(
        "--quick", action="store_true", help="loops: fused only, at the fixed sizes"
    )
    parser.add_argument(
        "--default-allocator", action="store_true", help="leave the C allocator as it is"
    )
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no section is called {unknown.pop()!r}")
    try:
        versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in PACKAGES)
    except importlib.metadata.PackageNotFoundError as missing:
        parser.error(f'{missing.name} is missing. Install it with: pip install ".[fast,peers]"')

    print(f"# Benchmarks\n\n{processor()}, {platform.system()}.")
    print(f"Python {platform.python_version()}, {versions}.", flush=True)
    failed, setup = False, "" if options.default_allocator else KEEP_FREED_MEMORY
    for section in options.sections or SECTIONS:
        arguments = f"{options.seed}, {options.quick}" if section == "loops" else ""
        for cores in options.cores if section in RACES else [1]:
            print(f"\n## {section.capitalize()}, on {cores} core{'s' * (cores > 1)}\n", flush=True)
            failed |= run(f"{setup}from benchmarks.{section} import main; main({arguments})", cores)
    return failed


def run(code: str, cores: int) -> bool:
    """Run code in a process that is held to this many cores, and say whether it failed."""
    # A forced kernel would slow NumPy, and so flatter whatever it is compared with.
    forced = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    environment = {key: value for key, value in os.environ.items() if key not in forced}
    environment |= dict.fromkeys(THREADS, str(cores)) | {"PYTHONIOENCODING": "utf-8"}
    if hasattr(psutil.Process, "cpu_affinity"):
        allowed = psutil.Process().cpu_affinity()
        if len(allowed) < cores:
            print(f"Skipped: there are only {len(allowed)} core(s).", flush=True)
            return False
        code = f"import psutil; psutil.Process().cpu_affinity({allowed[-cores:]}); {code}"
    root = Path(__file__).parent.parent
    return subprocess.run([sys.executable, "-c", code], env=environment, cwd=root).returncode != 0


def processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text(encoding="utf-8").splitlines() if info.exists() else []
    facts = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    vectors = [name for name in ("avx2", "avx512f") if name in facts.get("flags", "").split()]
    name = facts.get("model name") or platform.processor() or platform.machine()
    return ", ".join([name, *map(str.upper, vectors[-1:]), f"{os.cpu_count()} cores"])


if __name__ == "__main__":
    sys.exit(main())
