"""Run the Graphviz that pygraphviz bundles, so that none needs to be installed."""

import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# Graphviz cannot be interrupted, so any job that might take a while gets a process of its own.
QUICK = {"dot": 8_000, "nop2": 80_000}  # characters of DOT
PATIENCE = 60  # seconds

_CHILD = """
import sys, pygraphviz
graph = pygraphviz.AGraph(string=sys.stdin.buffer.read().decode())
sys.stdout.buffer.write(graph.draw(format=sys.argv[1], prog=sys.argv[2], args=sys.argv[3]))
"""
_lock = threading.Lock()


def render(source: str, format: str, *, layout: str = "nop2", dpi: float | None = None) -> bytes:
    """DOT to an image. The layout "nop2" takes every position as given."""
    try:
        import pygraphviz
    except ImportError as error:
        raise ImportError(
            f"Graphviz could not be loaded: {error}. On Debian or Ubuntu, run `apt install "
            "libglib2.0-0 libx11-6 libxext6 libxrender1 libexpat1 fonts-dejavu-core`; elsewhere, "
            "`pip install --force-reinstall pygraphviz`."
        ) from error
    options = f"-Gdpi={dpi:.2f}" if dpi else ""
    if len(source) <= QUICK[layout]:
        with _lock, _quiet():
            graph = pygraphviz.AGraph(string=source)
            return bytes(graph.draw(format=format, prog=layout, args=options))
    command = [sys.executable, "-P", "-c", _CHILD, format, layout, options]
    try:
        done = subprocess.run(command, input=source.encode(), capture_output=True, timeout=PATIENCE)
    except subprocess.TimeoutExpired:
        raise RuntimeError(
            f'Graphviz did not finish in {PATIENCE} s. Use view="auto", or draw fewer steps.'
        ) from None
    if done.returncode:
        raise RuntimeError(f"Graphviz failed: {done.stderr.decode(errors='replace')[-500:]}")
    return done.stdout


@contextmanager
def _quiet() -> Iterator[None]:
    """The bundled Fontconfig complains, from C, about system settings that are newer than it."""
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
