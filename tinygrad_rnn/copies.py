"""A slice taken afterwards, such as ys[0], holds the numbers of h₁ but is no part of the graph.

Its gradient is zero, and would look like one that has vanished. So asking for it is an error.
"""

from typing import Any

import numpy as np

import tinygrad_rnn as tr

from . import ops
from .tensor import Tensor

_MOVES = {ops.getitem, ops.stack, ops.concatenate, ops.reshape, ops.transpose}


def require_original(y: Tensor, x: Tensor, seed: Any) -> None:
    """For an x that y does not depend on: raise if it is a copy of numbers that y does."""
    if x.inputs and (instead := x.inputs[0].args.get("instead")):
        raise RuntimeError(f"Nothing was computed from this result of the loop. {instead}")
    if x.op not in _MOVES:
        return
    nodes = tr.walk.ancestors(x)
    found = tr.walk.walk(y, seed, [node for node in nodes if node.requires_grad])
    matters: dict[Tensor, Any] = {}
    for node in nodes:
        if node in found:
            matters[node] = found[node] != 0
        elif node.op and node.op in _MOVES:
            matters[node] = node.op.forward(*map(matters.get, node.inputs), **node.args)
        else:
            matters[node] = np.zeros(node.shape, bool)
    if matters[x].any():
        raise RuntimeError(
            f"The result was not computed from this tensor, but from the one that "
            f"{x.op and x.op.name} copied it from. Ask about that one, and index its gradient. For "
            'the states of a loop, use tr.history(y, "h").'
        )
