"""Exercise 2: each rule against finite differences of its op, under a random gradient g."""

from collections.abc import Callable
from typing import Any

import numpy as np
from hypothesis import strategies as st

import tinygrad_rnn as tr
from tinygrad_rnn.core.tensor import Array, Tensor

from ..cases import Case, Part, leaves, sized
from ..faults import finite_differences, require_slope


def vectors(*names: str) -> st.SearchStrategy[Case]:
    return sized(lambda size: dict.fromkeys(names, (size,)), size=3)


def part(name: str, forward: Callable[..., Any], cases: st.SearchStrategy[Case]) -> Part:
    """The student's rule for an op of one input is NAME_rule. With more, x's is NAME_rule_x."""

    def test(answer: Any, g: Array, **inputs: Array) -> None:
        rule_names = [f"{name}_rule_{x}" if len(inputs) > 1 else f"{name}_rule" for x in inputs]
        rules = [getattr(answer, rule_name) for rule_name in rule_names]
        out = tr.op(name, forward, *rules)(*leaves(**inputs).values()).named("out")
        incoming = Tensor(g, name="g")
        loss = (out @ incoming).named("L")  # so that ∂L/∂out = g
        for x, rule, rule_name in zip(inputs, rules, rule_names, strict=True):
            yours = rule(incoming.value, *out.saved)
            measured = finite_differences(lambda **xs: forward(*xs.values()) @ g, inputs, x)
            root, hint = None, ""  # no backward pass can be drawn through a misshapen gradient
            if np.shape(yours) == measured.shape:
                root = loss
                if np.allclose(g * yours, measured):
                    hint = "Find the op's own slope first. The chain rule then multiplies it by g."
            require_slope(f"The result of {rule_name}", yours, measured, root, out, hint)

    return Part(name, cases, test)


# The last two ops have no slope at the origin.
pairs = vectors("a", "b", "g").filter(lambda case: np.hypot(case["a"], case["b"]).all())
nonzero = vectors("x", "g").filter(lambda case: case["x"].any())
PARTS = [
    part("softplus", lambda x: np.logaddexp(0, x), vectors("x", "g")),
    part("hypot", np.hypot, pairs),
    part("normalise", lambda x: x / np.sqrt(x @ x), nonzero),
]
