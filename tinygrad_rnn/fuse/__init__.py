"""The optional compiler of time loops. Each pass is one file, in this order:

trace          run the cell once and note its ops      (guard: notice when the cell changes)
batching       find the batch axis, to keep one row
differentiate  let the engine's rules add the backward step
lower          turn ops into statements about arrays
schedule       move work out of the loop, and merge the inner loops
write          print the Python that Numba compiles    (language, products, cache)
kernel         run it                                  (memory, cores, blas_pool)
node           as one node of the graph                (loop, standin)
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

Fusable = TypeVar("Fusable", bound=Callable[..., Any])


def fuse(cell_or_module: Fusable) -> Fusable:
    """The same computation on the same parameters, with each time loop compiled.

    Give a cell, to pass to `tr.unroll`, or any module or function that calls `tr.unroll`.
    After a run, `.source` is the generated code. `.plain` is what you gave.
    """
    try:
        from .standin import stand_in
    except ImportError as error:
        raise ImportError(
            f'tr.fuse needs Numba ({error}). Install the extra "fast": pip install ".[fast]" in a '
            "clone of tinygrad_rnn. The plain model gives the same results without it."
        ) from error
    return cast(Fusable, stand_in(cell_or_module))
