"""Arrays packed for the player's heat maps, within a budget, so that the file stays small."""

import base64
import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from tinygrad_rnn.core.tensor import Array

from .. import text

BUDGET = 130_000  # squares in all the maps together, at two bytes each
LARGEST, SMALLEST = 8192, 32  # squares in one map


class HeatMaps:
    def __init__(self) -> None:
        self._arrays: dict[Hashable, tuple[int, Array]] = {}

    def add(self, array: Array) -> int:
        """The array's place in `packed()`. Equal arrays share one."""
        array = np.asarray(array)
        key = array.shape, array.dtype, hash(array.tobytes())
        return self._arrays.setdefault(key, (len(self._arrays), array))[0]

    def packed(self) -> list[list[Any]]:
        sizes, most = np.array([array.size for _, array in self._arrays.values()]), LARGEST
        while most > SMALLEST and np.minimum(sizes, most).sum() > BUDGET:
            most = most * 4 // 5
        return [_pack(array, most) for _, array in self._arrays.values()]


def _pack(array: Array, most: int) -> list[Any]:
    """[summary], or [summary, shape, columns, entries in a square, reach, float16 ÷ reach]."""
    if array.size <= 1:
        return [text.value(array) if array.size else "empty"]
    summary = text.value(array) if array.size <= 3 else f"norm {text.number(text.norm(array))}"
    rows = array.reshape(-1, array.shape[-1]).astype(np.float64)
    squares, block = _pooled(rows, most)
    reach = float(np.abs(squares[np.isfinite(squares)]).max(initial=0))
    data = base64.b64encode((squares / (reach or 1)).astype("<f2").tobytes()).decode()
    return [summary, text.shape(array), squares.shape[1], block, float(f"{reach:.6g}"), data]


def _pooled(rows: Array, most: int) -> tuple[Array, list[int]]:
    """At most `most` squares, each with the largest entry of a block; and the block's size."""
    block = [1, 1]
    while math.prod(counts := [-(-n // b) for n, b in zip(rows.shape, block, strict=True)]) > most:
        block[counts[1] > counts[0]] += 1
    padded = np.pad(rows, [(0, -n % b) for n, b in zip(rows.shape, block, strict=True)])
    blocks = padded.reshape(counts[0], block[0], counts[1], block[1]).swapaxes(1, 2)
    blocks = blocks.reshape(*counts, -1)
    return np.take_along_axis(blocks, np.abs(blocks).argmax(-1, keepdims=True), -1)[..., 0], block
