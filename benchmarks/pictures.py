"""How long pictures take, beside one training step on the same graph."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn import models, nn, viz

from .measure import heading, row


def lstm(steps: int) -> tr.Tensor:
    """The loss of a character model: embedding, LSTM and head."""
    tokens = np.random.default_rng(0).integers(0, 50, (1, steps + 1))
    hs, _ = nn.LSTM(16, 32, rng=0)(nn.Embedding(50, 16, rng=0)(tokens[:, :-1]))
    return nn.cross_entropy(nn.Linear(32, 50, rng=0)(hs), tokens[:, 1:])


def plain_loop(steps: int) -> tr.Tensor:
    """An LSTM in a `for` loop with no marks."""
    cell, state = nn.LSTMCell(16, 32, rng=0), None
    for x in np.random.default_rng(0).normal(size=(steps, 16)):
        h, state = cell(x, state)
    return h.sum()


def transformer(layers: int) -> tr.Tensor:
    tokens = np.arange(32)[None]
    return nn.cross_entropy(models.TransformerDecoder(50, 32, 4, layers, rng=0)(tokens)[0], tokens)


# The graph, its view, the file's format, and the most seconds that it should take.
CASES: list[tuple[str, Callable[[], tr.Tensor], str, str, float | None]] = [
    ("LSTM, 4 steps", partial(lstm, 4), "auto", "svg", None),
    ("LSTM, 4 steps", partial(lstm, 4), "auto", "png", None),
    ("LSTM, 200 steps", partial(lstm, 200), "auto", "svg", 1),
    ("LSTM, 1,000 steps", partial(lstm, 1000), "auto", "svg", 3),
    ("LSTM, 200 steps", partial(lstm, 200), "unrolled", "svg", 2),
    ("LSTM, 200 steps", partial(lstm, 200), "ops", "svg", None),
    ("LSTM in a plain loop, 1,000 steps", partial(plain_loop, 1000), "auto", "svg", 3),
    ("Transformer, 4 layers", partial(transformer, 4), "auto", "svg", None),
    ("LSTM, 20 steps, in the player", partial(lstm, 20), "auto", "html", None),
]


def picture(y: tr.Tensor, view: str, path: Path) -> None:
    (viz.animate if path.suffix == ".html" else viz.draw)(y, view).save(path)


def train(make: Callable[[], tr.Tensor]) -> None:
    make().backward()


def best_of_three(job: Callable[[], None]) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    heading("Graph", "View", "File", "Draw and save (s)", "Aim (s)", "÷ forward and backward", "kB")
    with TemporaryDirectory() as folder:
        for name, make, view, format, aim in CASES:
            path = Path(folder, f"picture.{format}")
            drawing = best_of_three(partial(picture, make(), view, path))
            ratio = drawing / best_of_three(partial(train, make))
            size = path.stat().st_size / 1000
            row(name, view, format, f"{drawing:.2f}", aim or "", f"{ratio:.0f}×", f"{size:,.0f}")


if __name__ == "__main__":
    main()
