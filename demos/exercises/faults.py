"""Compares an answer with the right one, and raises a fault that knows its node."""

import reprlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn.core.tensor import Array, Tensor

EPSILON = 1e-6


class Fault(Exception):
    """A wrong answer. The picture shows the graph behind `root`, with `node` marked."""

    def __init__(self, message: str, root: Tensor | None = None, node: Tensor | None = None):
        super().__init__(message)
        self.root, self.node = root, node


def finite_differences(f: Callable[..., Any], arguments: Mapping[str, Any], name: str) -> Array:
    """The gradient of `f(**arguments)` for one of them, x: (f(x + ε) − f(x − ε)) / 2ε by entry."""
    x = arguments[name]
    nudges = EPSILON * np.eye(np.size(x)).reshape(np.size(x), *np.shape(x))
    up, down = ([f(**{**arguments, name: x + d}) for d in each] for each in (nudges, -nudges))
    return np.reshape(np.subtract(up, down) / (2 * EPSILON), np.shape(x))


def gradient(y: Tensor, x: Tensor) -> Array:
    """∂y/∂x as the graph has it, which is zero if either has dropped out of the graph."""
    return tr.grad(y, [x])[0].value if y.requires_grad and x.requires_grad else np.zeros(x.shape)


def require_equal(
    what: str,
    yours: Any,
    right: Any,
    root: Tensor | None,
    node: Tensor | None,
    hint: str = "",
    source: str = "should be",
) -> None:
    found = np.asarray(yours.value if isinstance(yours, Tensor) else yours)
    if found.dtype.kind not in "fiu":
        message = f"{what} should be made of numbers, but is {reprlib.repr(yours)}."
    elif found.shape != np.shape(right):
        message = f"{what} has shape {found.shape}, but should have shape {np.shape(right)}."
    elif not np.allclose(found, right, rtol=1e-4, atol=1e-5):
        message = f"{what} is wrong.\n{table({'yours': found, source: right})}\n{hint}".strip()
    else:
        return
    raise Fault(message, root, node)


require_slope = partial(require_equal, source="finite differences")


def require_gradients(
    loss: Tensor, xs: Mapping[str, Tensor], reference: Callable[..., Any], hint: str
) -> None:
    """Compare each ∂loss/∂x with finite differences of `reference(**arrays)`."""
    values = {name: x.value for name, x in xs.items()}
    for name, x in xs.items():
        measured = finite_differences(reference, values, name)
        require_slope(f"The gradient of {name}", gradient(loss, x), measured, loss, x, hint)


def require_tensors(what: str, result: Any, count: int) -> tuple[Tensor, ...]:
    parts = tuple(result) if isinstance(result, (tuple, list)) else (result,)
    if len(parts) != count or not all(isinstance(part, Tensor) for part in parts):
        kinds = ", ".join(type(part).__name__ for part in parts)
        raise Fault(f"{what} should be {count} Tensor(s), but is: {kinds}.")
    return parts


def table(rows: Mapping[str, Any]) -> str:
    """Names and values in two columns."""
    width, lines = max(map(len, rows), default=0), []
    for name, value in rows.items():
        if isinstance(value, (np.ndarray, float)):
            value = np.asarray(value)
            value = value.round(7) + 0.0 if value.dtype.kind == "f" else value  # no noise, no −0
            value = np.array2string(value, separator=", ", formatter={"float": "{:.6g}".format})
        lines.append(f"  {name:{width}}  {value}".replace("\n", "\n" + " " * (width + 4)))
    return "\n".join(lines)
