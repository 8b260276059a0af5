"""Finding where the first NaN or infinity came from."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..core.tensor import Op, Tensor, as_tensor
from .backward import Edge
from .context import Watcher, now, setting
from .errors import at_step, describe
from .ops import SparseGradient
from .origins.stack import here


@contextmanager
def detect_anomaly() -> Iterator[None]:
    """Raise FloatingPointError at the op that first makes a NaN or infinity, forward or backward.

    An infinity that an op only passes on, such as a mask's −∞, is allowed.
    """
    with setting(watcher=_Detector()), np.errstate(all="ignore"):
        yield


class _Detector(Watcher):
    def made(self, out: Tensor, op: Op, inputs: Sequence[Tensor], args: Mapping[str, Any]) -> None:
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
            scope, at = (out.scope, out.at) if now.recording else here()
            raise FloatingPointError(
                f"{op.name} gave {fault} in the forward pass{at_step(scope.step)}.\n"
                f"  {scope.line(at)}\n{advice}"
            )

    def passed(self, edge: Edge) -> None:
        node = edge.node
        share = edge.share.values if isinstance(edge.share, SparseGradient) else edge.share
        if node.op and (fault := _fault(as_tensor(share).value)):
            raise FloatingPointError(
                f"{node.op.name} gave {fault} in the backward pass{at_step(node.step)}, in the "
                f"gradient of its input {describe(node.inputs[edge.slot])}.\n  {node.line}\n"
                "Either its slope is not finite there, as for sqrt or log at 0 (add a small "
                "epsilon), or the gradient has exploded (use smaller weights or fewer steps)."
            )


def _fault(value: Any) -> str | None:
    if np.isfinite(value).all():
        return None
    return "NaN" if np.isnan(value).any() else "infinity"
