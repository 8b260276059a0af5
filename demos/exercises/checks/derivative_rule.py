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


def rules_of(name: str, forward: Callable[..., Any], *rule_names: str) -> Callable[..., None]:
    def test(answer: Any, g: Array, **inputs: Array) -> None:
        rules = [getattr(answer, rule_name) for rule_name in rule_names]
        out = tr.op(name, forward, *rules)(*leaves(**inputs).values()).named("out")
        incoming = Tensor(g, name="g")
        loss = (out @ incoming).named("L")  # so that ∂L/∂out = g
        for slot, (x, rule) in enumerate(zip(inputs, rules, strict=True)):

            def moved(value: Array, x: str = x) -> Any:
                return forward(*(inputs | {x: value}).values()) @ g

            yours, measured = rule(incoming.value, *out.saved), finite_differences(moved, inputs[x])
            root, hint = None, ""  # no backward pass can be drawn through a misshapen gradient
            if np.shape(yours) == measured.shape:
                root = loss
                if np.allclose(g * yours, measured):
                    hint = "Find the op's own slope first. The chain rule then multiplies it by g."
            require_slope(f"The result of {rule_names[slot]}", yours, measured, root, out, hint)

    return test


PARTS = [
    Part(
        "softplus",
        vectors("x", "g"),
        rules_of("softplus", lambda x: np.logaddexp(0, x), "softplus_rule"),
    ),
    Part(
        "hypot",
        vectors("a", "b", "g").filter(lambda case: np.hypot(case["a"], case["b"]).all()),
        rules_of("hypot", np.hypot, "hypot_rule_a", "hypot_rule_b"),
    ),
    Part(
        "normalise",
        vectors("x", "g").filter(lambda case: case["x"].any()),
        rules_of("normalise", lambda x: x / np.sqrt(x @ x), "normalise_rule"),
    ),
]
