"""Exercise 3: the cell against its equations in plain NumPy, name by name and step by step."""

from typing import Any

import numpy as np
from hypothesis import strategies as st

import tinygrad_rnn as tr
from tinygrad_rnn import Tensor, nn
from tinygrad_rnn.core.tensor import Array
from tinygrad_rnn.core.walk import ancestors

from ..cases import Case, Part, leaves, sized
from ..faults import Fault, require_equal, require_gradients, require_tensors

EQUATIONS = {
    "f": "f = sigmoid([h, x] @ W_f + b_f), with h before x",
    "h_tilde": "h_tilde = tanh([f * h, x] @ W_h + b_h)",
    "h": "h = (1 - f) * h + f * h_tilde",
}
LEFT_THE_GRAPH = "`.data`, `.item()`, `detach` and `stop_gradient` all hide a tensor from backward."


def shapes(B: int, T: int, D: int, H: int) -> Case:
    weights = {"W_f": (H + D, H), "b_f": (H,), "W_h": (H + D, H), "b_h": (H,)}
    return {"xs": (B, T, D), "h0": (B, H), **weights}


def reference(xs: Array, h0: Array, W_f: Array, b_f: Array, W_h: Array, b_h: Array) -> list[Case]:
    h, steps = h0, []
    for x in xs.swapaxes(0, 1):
        f = 1 / (1 + np.exp(-np.hstack([h, x]) @ W_f - b_f))
        h_tilde = np.tanh(np.hstack([f * h, x]) @ W_h + b_h)
        h = (1 - f) * h + f * h_tilde
        steps.append({"f": f, "h_tilde": h_tilde, "h": h})
    return steps


def parameters(answer: Any, input_size: int, hidden_size: int) -> None:
    cell = answer.MinimalGatedCell(input_size, hidden_size)
    for name in ("W_f", "b_f", "W_h", "b_h"):
        shape = (hidden_size + input_size, hidden_size) if name[0] == "W" else (hidden_size,)
        found = getattr(cell, name, None)
        if not isinstance(found, nn.Parameter) or found.shape != shape:
            raise Fault(f"The cell needs self.{name}, an nn.Parameter of shape {shape}.")
    if cell.W_h is cell.W_f or cell.b_h is cell.b_f:
        raise Fault("The gate and the candidate each need parameters of their own.")


def unrolled(answer: Any, xs: Array, h0: Array, **weights: Array) -> tuple[Tensor, Case]:
    """The last state, once every step's values have proved right, and the leaves behind it."""
    cell, inputs = answer.MinimalGatedCell(xs.shape[-1], h0.shape[-1]), leaves(xs=xs, h0=h0)
    for name, value in weights.items():
        inputs[name] = getattr(cell, name)
        inputs[name].data = value
    h, expected = inputs["h0"].named("h"), reference(xs, h0, **weights)
    for t in tr.steps(range(len(expected))):
        x = inputs["xs"][:, t].named("x")
        y, h = require_tensors("The result of forward", cell(x, h), 2)
        made = {node.name: node for node in ancestors(h) if node.order > x.order}
        for name, right in expected[t].items():
            if name not in made:
                message = f'The new state does not come from a tensor that is `.named("{name}")`.'
                raise Fault(f"{message} If you did name one: {LEFT_THE_GRAPH}", h, h)
            hint = f"The equation is {EQUATIONS[name]}."
            require_equal(f"At step {t + 1}, {name}", made[name], right, h, made[name], hint)
        for what, result in {"output": y, "state": h}.items():
            hint = "Return the new h as both."
            require_equal(f"The {what} returned", result, expected[t]["h"], result, result, hint)
    return h, inputs


def gradients(answer: Any, **case: Array) -> None:
    last, inputs = unrolled(answer, **case)
    require_gradients(
        last.sum().named("L"),
        inputs,
        lambda **arrays: reference(**arrays)[-1]["h"].sum(),
        f"L is the sum of the last state. The values are right, so a path is missing from the "
        f"graph. {LEFT_THE_GRAPH}",
    )


sizes = st.fixed_dictionaries({"input_size": st.integers(1, 4), "hidden_size": st.integers(1, 4)})
cases = sized(shapes, B=2, T=2, D=2, H=2)
PARTS = [
    Part("parameters", sizes, parameters),
    Part("values", cases, unrolled),
    Part("gradients", cases, gradients),
]
