"""Exercise 5: hand-derived gradients against finite differences, from the last step backwards."""

from typing import Any

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn.core.tensor import Array, Tensor

from ..cases import Case, Part, leaves, sized
from ..faults import Fault, finite_differences, require_slope

WEIGHTS = ("W_xh", "W_hh", "b")


def shapes(T: int, D: int, H: int) -> Case:
    return {"W_xh": (D, H), "W_hh": (H, H), "b": (H,), "h0": (H,), "xs": (T, D), "targets": (T, H)}


def reference(
    nudges: Array, W_xh: Array, W_hh: Array, b: Array, h0: Array, xs: Array, targets: Array
) -> float:
    """L, with nudges[t] added to h_t: finite differences can then reach the inner states."""
    h, loss = h0 + nudges[0], 0.0
    for x, target, nudge in zip(xs, targets, nudges[1:], strict=True):
        h = np.tanh(x @ W_xh + h @ W_hh + b) + nudge
        loss += (h - target) @ (h - target) / 2
    return loss


def graph(case: Case) -> tuple[Tensor, list[Tensor], dict[str, Tensor]]:
    """The same network on the engine, for the picture: the loss, the states and the weights."""
    w = leaves(**{name: case[name] for name in WEIGHTS})
    hs, losses = [Tensor(case["h0"], requires_grad=True, name="h")], []
    for x, target in tr.steps(zip(case["xs"], case["targets"], strict=True)):
        hs.append(tr.tanh(Tensor(x, name="x") @ w["W_xh"] + hs[-1] @ w["W_hh"] + w["b"]).named("h"))
        losses.append((((hs[-1] - Tensor(target, name="target")) ** 2).sum() / 2).named("L"))
    return tr.stack(losses).sum().named("L"), hs, w


def results(answer: Any, case: Case) -> Case:
    found = answer.bptt(*(array.copy() for array in case.values()))
    if not isinstance(found, (tuple, list)) or len(found) != 4:
        raise Fault("bptt should return four arrays: dW_xh, dW_hh, db, dhs.")
    return dict(zip((*WEIGHTS, "hs"), found, strict=True))


def slopes(case: Case, name: str) -> Array:
    nudges = np.zeros((len(case["xs"]) + 1, len(case["h0"])))
    return finite_differences(reference, case | {"nudges": nudges}, name)


def states(answer: Any, **case: Array) -> None:
    dhs, (loss, hs, _) = results(answer, case)["hs"], graph(case)
    measured = slopes(case, "nudges")
    if np.shape(dhs) != measured.shape:
        raise Fault(f"dhs should have shape {measured.shape}: a row for each of h_0 to h_T.")
    for t in reversed(range(len(hs))):
        own, later = f"its own loss L_{t}", f"step {t + 1}, back through tanh and then W_hh"
        sources = " and from ".join([own] * (t > 0) + [later] * (t < len(hs) - 1))
        hint = f"h_{t} gets gradient from {sources}."
        require_slope(f"dhs[{t}]", dhs[t], measured[t], loss, hs[t], hint)


def weights(answer: Any, **case: Array) -> None:
    found, (loss, _, nodes) = results(answer, case), graph(case)
    met = {"W_xh": "multiplies x_t", "W_hh": "multiplies h_{t-1}", "b": "is added"}
    for name in WEIGHTS:
        hint = f"{name} {met[name]} inside tanh, at every step, and the steps' shares add up."
        require_slope(f"d{name}", found[name], slopes(case, name), loss, nodes[name], hint)


cases = sized(shapes, T=3, D=2, H=2)
PARTS = [
    Part("the states' gradients", cases, states),
    Part("the weights' gradients", cases, weights),
]
