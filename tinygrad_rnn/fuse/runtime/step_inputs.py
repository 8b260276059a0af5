"""Inputs that are made for all the steps at once: dropout's masks, and embeddings of token ids."""

from typing import Any

import numpy as np

from ...core.tensor import Array, Tensor
from ...nn.layers import checked_ids
from ..trace.graph import StepNode
from ..trace.tracer import LOOKUP, MASK


def make_sequences(
    nodes: list[StepNode], xs: Tensor, known: dict[StepNode, Any], time_axis: int, reverse: bool
) -> list[Any]:
    made: dict[StepNode, Any] = {}
    for node, masks in _masks([n for n in nodes if n.op is MASK], xs.shape[time_axis]).items():
        made[node] = np.moveaxis(masks[::-1] if reverse else masks, 0, time_axis)
    for node in nodes:
        if node.op is LOOKUP:
            table = known[node.inputs[0]]
            made[node] = table[checked_ids(xs, len(table), "token") if node.args["checked"] else xs]
    return [made[node] for node in nodes]


class _Drawn:
    """Stands in for a generator whose numbers have been drawn already."""

    def __init__(self, numbers: Array) -> None:
        self.random = lambda shape, dtype: numbers.reshape(shape)


def _masks(nodes: list[StepNode], steps: int) -> dict[StepNode, Array]:
    """Each generator gives the numbers it would have given step by step, in the same order."""
    masks = {}
    for rng in dict.fromkeys(node.args["rng"] for node in nodes):
        users = [node for node in nodes if node.args["rng"] is rng]
        ends = np.cumsum([node.size for node in users])
        numbers = np.split(rng.random((steps, ends[-1]), dtype=np.float32), ends[:-1], axis=1)
        for node, own in zip(users, numbers, strict=True):
            like = np.empty((steps, *node.shape), node.dtype)
            masks[node] = MASK.forward(like, node.args["rate"], _Drawn(own))
    return masks
