"""Ask glibc to keep freed memory for reuse.

Each update frees a whole graph and builds another. By default glibc hands that memory back to the
system in between, and a large model then spends a third of its time getting it again.
"""

import ctypes
import sys

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from <malloc.h>
MOST_KEPT, LARGEST_REUSED = 512 * 2**20, 32 * 2**20  # bytes


def keep_freed_memory() -> None:
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_MMAP_THRESHOLD, LARGEST_REUSED)
        mallopt(_TRIM_THRESHOLD, MOST_KEPT)
