"""Cells as people type them, in plain loops, against the same code in PyTorch."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch

import tinygrad_rnn as tr

from .engines import Size
from .loops import FIXED, random_sizes
from .measure import heading, race, row, summary


def rnn(m: Any, weights: list[Any], xs: Any, h: Any) -> Any:
    U, W = weights[0], weights[1]
    for x in xs:
        h = m.tanh(x @ U + h @ W)
    return h


def lstm(m: Any, weights: list[Any], xs: Any, h: Any) -> Any:
    (W_f, W_i, W_g, W_o), C = weights[2:6], h
    for x in xs:
        hx = m.concatenate([h, x], -1)
        f, i, o = m.sigmoid(hx @ W_f), m.sigmoid(hx @ W_i), m.sigmoid(hx @ W_o)
        C = f * C + i * m.tanh(hx @ W_g)
        h = o * m.tanh(C)
    return h


def gru_in_a_function(m: Any, weights: list[Any], xs: Any, h: Any) -> Any:
    W_z, W_r, W_h = weights[2:5]

    def step(x: Any, h: Any) -> Any:
        hx = m.concatenate([h, x], -1)
        z, r = m.sigmoid(hx @ W_z), m.sigmoid(hx @ W_r)
        return (1 - z) * h + z * m.tanh(m.concatenate([r * h, x], -1) @ W_h)

    for t in range(len(xs)):
        h = step(xs[t], h)
    return h


def lstm_by_slices(m: Any, weights: list[Any], xs: Any, h: Any) -> Any:
    W, C, H = weights[6], h, h.shape[-1]
    for x in xs:
        z = m.concatenate([h, x], -1) @ W
        f, i, o = [m.sigmoid(z[:, k * H : (k + 1) * H]) for k in range(3)]
        C = f * C + i * m.tanh(z[:, 3 * H :])
        h = o * m.tanh(C)
    return h


def runner(m: Any, make: Any, cell: Callable[..., Any], size: Size) -> Callable[[], Any]:
    T, B, D, H = size
    shapes = [(T, B, D), (B, H), (D, H), (H, H), *[(H + D, H)] * 4, (H + D, 4 * H)]
    draw = partial(np.random.default_rng(0).normal, 0, (H + D) ** -0.5)
    xs, h, *weights = (
        make(draw(shape).astype(np.float32), requires_grad=i > 1) for i, shape in enumerate(shapes)
    )

    def run() -> Any:
        for weight in weights:
            weight.grad = None
        cell(m, weights, xs, h).sum().backward()
        return next(weight.grad for weight in weights if weight.grad is not None)

    return run


def main() -> None:
    cells, sizes = (rnn, lstm, gru_in_a_function, lstm_by_slices), FIXED + random_sizes(0)
    ratios = {}
    for cell, size in product(cells, sizes):
        ours, theirs = runner(tr, tr.Tensor, cell, size), runner(torch, torch.tensor, cell, size)
        expected = theirs().numpy()
        if not np.linalg.norm(ours() - expected) <= 1e-3 * np.linalg.norm(expected):
            raise AssertionError(f"The gradients of {cell.__name__} differ at {size}.")
        times = race({"ours": ours, "theirs": theirs})
        ratios[cell, size] = times["theirs"] / times["ours"]
    heading("Cell", "plain vs PyTorch loop")
    for cell in cells:
        row(cell.__name__.replace("_", " "), summary(ratios[cell, size] for size in sizes))
    row("All", summary(ratios.values()))
