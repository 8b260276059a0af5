"""Exercise 7: masked attention against a softmax over only the keys that each query may see."""

from typing import Any

import numpy as np
from hypothesis import strategies as st

from tinygrad_rnn.core.tensor import Array

from ..cases import Case, Part, leaves, sized
from ..faults import Fault, require_equal, require_gradients, require_tensors, table


@st.composite
def cases(draw: st.DrawFn, padding_from: int) -> Case:
    """Sequences in which any position from `padding_from` on may be padding."""
    case = draw(sized(lambda T, D: dict.fromkeys("qkv", (T, D)), T=4, D=2))
    real = [t < padding_from or not draw(st.booleans()) for t in range(len(case["q"]))]
    return case | {"real": np.array(real)}


def reference(q: Array, k: Array, real: Array) -> Array:
    weights = np.zeros((len(q), len(k)))
    for i, query in enumerate(q):
        if seen := [j for j in range(i + 1) if real[j]]:
            scores = k[seen] @ query / np.sqrt(len(query))
            liking = np.exp(scores - scores.max())
            weights[i, seen] = liking / liking.sum()
    return weights


def values(answer: Any, q: Array, k: Array, v: Array, real: Array) -> None:
    result = answer.attend(*leaves(q=q, k=k, v=v).values(), real.copy())
    output, weights = require_tensors("The result of attend", result, 2)
    right, found = reference(q, k, real), weights.value
    if found.shape == right.shape and not np.isnan(found).any():
        for i, j in np.argwhere((found == 0) != (right == 0)):
            why = "lies in its future" if j > i else "is padding"
            message = (
                f"Query {i} may see key {j}, but gives it no weight. Rows are queries."
                if right[i, j]
                else f"Query {i} gives weight to key {j}, which {why}. It must be exactly 0."
            )
            rows = table({"yours": found, "should be": right})
            raise Fault(f"{message}\n{rows}", output, weights)
    hint = (
        "NaN comes from 0 times infinity, or from a softmax over nothing but minus infinity."
        if np.isnan(found).any()
        else "Mask the scores, before the softmax, so that what is left of each row sums to 1."
    )
    require_equal("The matrix of weights", weights, right, output, weights, hint)
    require_equal("The output", output, right @ v, output, output, "It is weights @ v.")


def gradients(answer: Any, q: Array, k: Array, v: Array, real: Array) -> None:
    inputs = leaves(q=q, k=k, v=v)
    output, _ = answer.attend(*inputs.values(), real.copy())
    require_gradients(
        output.sum().named("L"),
        inputs,
        lambda q, k, v: np.sum(reference(q, k, real) @ v),
        "L is the sum of the output. Mask with tr.where: a write to `.data` is hidden from "
        "backward, and a NaN that is covered up later may still spoil the gradient.",
    )


PARTS = [
    Part("the future", cases(padding_from=4), values),
    Part("padding", cases(padding_from=1), values),
    Part("a query with nothing to see", cases(padding_from=0), values),
    Part("gradients", cases(padding_from=0), gradients),
]
