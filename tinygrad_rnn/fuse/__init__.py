"""The optional compiler of time loops. A cell goes through the folders in this order:

trace/    run the cell and note its ops; later, notice when it changes
passes/   keep one row of the batch, add the backward step, lower it to statements, schedule them
codegen/  print the statements as Python, which Numba compiles
runtime/  run the machine code, as one node of the graph
"""

from collections.abc import Callable
from typing import Any, cast


def fuse[Fusable: Callable[..., Any]](cell_or_module: Fusable) -> Fusable:
    """The same computation on the same parameters, with each time loop compiled.

    Give a cell, to pass to `tr.unroll`, or any module or function that calls `tr.unroll`.
    After a run, `.source` is the generated code. `.plain` is what you gave.
    """
    try:
        from .runtime.wrapper import wrap
    except ImportError as error:
        raise ImportError(
            f'tr.fuse needs Numba ({error}). Install the extra "fast": pip install ".[fast]" in a '
            "clone of tinygrad_rnn. The plain model gives the same results without it."
        ) from error
    return cast(Fusable, wrap(cell_or_module))
