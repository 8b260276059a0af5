"""Large arrays whose memory is reused. Fresh pages from the system can cost more than the loop."""

import weakref
from collections import deque
from typing import Any

import numpy as np

from ...core.tensor import Array

_LEAST_BYTES, _MOST_BYTES = 2**16, 2**27
_free = {bits: deque[Array](maxlen=_MOST_BYTES >> bits) for bits in range(28)}  # of 2^bits bytes


def empty(size: int, dtype: np.dtype[Any]) -> Array:
    """np.empty, in a block that comes back once the array and all its views are gone."""
    if not _LEAST_BYTES <= size * dtype.itemsize < _MOST_BYTES:
        return np.empty(size, dtype)
    bits = (size * dtype.itemsize).bit_length()
    try:
        block = _free[bits].pop()
    except IndexError:
        block = np.empty(2**bits, np.uint8)
    array = np.frombuffer(block.data, dtype, size)  # views then keep this alive, not the block
    weakref.finalize(array, _free[bits].append, block)
    return array
