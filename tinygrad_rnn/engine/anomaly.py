"""Finding where the first NaN or infinity came from."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any

import numpy as np

from ..core.tensor import Op, Tensor, as_tensor
from .backward import Edge
from .context import Watcher, setting
from .errors import at_step, describe
from .ops import SparseGradient

_LIBRARY = os.path.dirname(os.path.dirname(__file__)) + os.sep


@contextmanager
def detect_anomaly() -> Iterator[None]:
    """Raise FloatingPointError at the op that first makes a NaN or infinity, forward or backward.

    An infinity that an op only passes on, such as a mask's −∞, is allowed.
    """
    with setting(watcher=_Detector()), np.errstate(all="ignore"):
        yield


class _Detector(Watcher):
    def made(self, out: Tensor, op: Op, inputs: Sequence[Tensor], args: Mapping[str, Any]) -> None:
        out.line = _users_line()
        fault = _fault(out.value)
        if fault == "infinity" and any(np.isinf(x.value).any() for x in inputs):
            return
        if fault:
            given = [describe(x) for x in inputs if np.isnan(x.value).any()]
            advice = (
                f"Its input {given[0]} already held NaN: check the data and the parameters."
                if given
                else "Check that its inputs are in range; if they have grown huge, lower the "
                "learning rate or clip the gradients."
            )
            raise FloatingPointError(
                f"{op.name} gave {fault} in the forward pass{at_step(out.step)}.\n"
                f"  {out.line}\n{advice}"
            )

    def passed(self, edge: Edge) -> None:
        node = edge.node
        share = edge.share.values if isinstance(edge.share, SparseGradient) else edge.share
        if node.op and (fault := _fault(as_tensor(share).value)):
            line = node.line or "(Run the forward pass under detect_anomaly too, to see the line.)"
            raise FloatingPointError(
                f"{node.op.name} gave {fault} in the backward pass{at_step(node.step)}, in the "
                f"gradient of its input {describe(node.inputs[edge.slot])}.\n  {line}\n"
                "Either its slope is not finite there, as for sqrt or log at 0 (add a small "
                "epsilon), or the gradient has exploded (use smaller weights or fewer steps)."
            )


def _fault(value: Any) -> str | None:
    if np.isfinite(value).all():
        return None
    return "NaN" if np.isnan(value).any() else "infinity"


def _users_line() -> str:
    """The innermost line of the call stack that lies outside this library."""
    import linecache  # slow to import, and only needed here

    frame: FrameType = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_LIBRARY):
        frame = frame.f_back
    path, number = frame.f_code.co_filename, frame.f_lineno
    return f'File "{path}", line {number}: {linecache.getline(path, number).strip()}'
