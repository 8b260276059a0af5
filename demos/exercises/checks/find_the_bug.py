"""Exercise 4: every edge of the backward walk against finite differences of its own op."""

from typing import Any

import numpy as np
from hypothesis import strategies as st

from tinygrad_rnn.core.tensor import Array, Tensor
from tinygrad_rnn.engine.backward import Edge, backpropagate
from tinygrad_rnn.sequences.timeline import dense_share

from ..cases import Part, leaves, number, sized
from ..faults import (
    finite_differences,
    require_equal,
    require_gradients,
    require_slope,
    require_tensors,
)


def reference(u: Any, w: Any, xs: Array, target: float) -> Any:
    h = 0.0
    for x in xs:
        z, a = (1 + np.tanh(u * x)) / 2, w * (h + x)
        h = (1 - z) * h + z * a / (1 + abs(a))
    return np.log(np.cosh(h - target))


def values(answer: Any, u: float, w: float, xs: Array, target: float) -> None:
    (loss,) = require_tensors("The loss", answer.loss(*leaves(u=u, w=w).values(), xs, target), 1)
    hint = "The forward pass was right as it was. Change a derivative rule only."
    require_equal("The loss", loss, reference(u, w, xs, target), loss, loss, hint)


def gradients(answer: Any, u: float, w: float, xs: Array, target: float) -> None:
    weights = leaves(u=u, w=w)
    loss = answer.loss(*weights.values(), xs, target)
    if loss.requires_grad:
        backpropagate(loss, observe=lambda edge: _require_rule(edge, loss))
    hint = "Each rule that ran is right, so one is missing, or a value has left the graph."
    require_gradients(loss, weights, lambda u, w: reference(u, w, xs, target), hint)


def _require_rule(edge: Edge, loss: Tensor) -> None:
    node, slot, op = edge.node, edge.slot, edge.node.op
    assert op is not None
    _, *inputs = node.saved

    def moved(value: Array) -> Any:
        out = op.forward(*inputs[:slot], value, *inputs[slot + 1 :], **node.args)
        return np.sum(edge.incoming * out)

    which = f"input {slot + 1}" if len(inputs) > 1 else "its input"
    what = f"The gradient that {op.name} sends to {which}"
    given = ", ".join(str(np.round(x, 6)) for x in inputs)
    hint = f"This is {op.name}({given}), with g = {np.round(edge.incoming, 6)}."
    measured = finite_differences(moved, {"value": inputs[slot]}, "value")
    require_slope(what, dense_share(edge), measured, loss, node, hint)


sequences = sized(lambda T: {"xs": (T,)}, T=3).map(lambda case: case["xs"])
cases = st.fixed_dictionaries({"xs": sequences, "u": number, "w": number, "target": number})
PARTS = [Part("values", cases, values), Part("gradients", cases, gradients)]
