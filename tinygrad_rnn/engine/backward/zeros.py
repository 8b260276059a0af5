"""Zero times infinity: a zero gradient that meets a non-finite slope gives zero, not NaN.

`log(x)[1]` does not depend on x[0], so x[0] = 0 must not spoil the gradient. The price is that
`sqrt(x) ** 2` has gradient 0 at 0. Finite slopes are left alone: second derivatives need them.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.tensor import Array, Tensor
from ..context import setting


def has_nan(share: Any) -> bool:
    if type(share) is not np.ndarray:
        if isinstance(share, tuple) or share is None:  # a SparseGradient only moves numbers
            return False
        share = _numbers(share)
    flat = share.ravel("K")
    return math.isnan(flat.dot(flat))  # squares cannot cancel, so only a NaN gives NaN


def share_of_active_entries(node: Tensor, slot: int, g: Any, operands: Sequence[Any]) -> Any:
    """Apply one of a node's rules again, without the NaNs that come from zero gradients alone."""
    assert node.op is not None
    out, *inputs = operands
    idle = _idle_entries(node, _numbers(g))
    for i, mask in idle.items():  # in a matrix product, an idle NaN would spread to its neighbours
        spoiled = mask & ~np.isfinite(node.saved[i + 1])
        if spoiled.any():
            inputs[i] = np.where(spoiled, 0, inputs[i])
    rule = node.op.rules[slot]
    assert rule is not None
    share = rule(g, out, *inputs, **node.args)
    return np.where(idle[slot] & np.isnan(_numbers(share)), 0, share)


def _idle_entries(node: Tensor, g: Array) -> dict[int, Array]:
    """For each input, the entries that no non-zero gradient reaches.

    NaN serves as a marker: put it where g is not zero, make every other number harmless, and see
    where the rules carry it. That works for any op, with no knowledge of its structure.
    """
    assert node.op is not None
    marked = np.where(g == 0, 0, np.nan)
    harmless = [
        np.full(np.shape(x), 0.5) if np.result_type(x).kind == "f" else x for x in node.saved
    ]
    with setting(recording=False, watcher=None):
        return {
            slot: ~np.isnan(_numbers(rule(marked, *harmless, **node.args)))
            for slot, rule in enumerate(node.op.rules)
            if rule is not None
        }


def _numbers(x: Any) -> Array:
    return x._array if isinstance(x, Tensor) else np.asarray(x)
