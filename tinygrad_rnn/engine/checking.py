"""Gradients checked against central differences: (f(x + ε) − f(x − ε)) / 2ε, in float64."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol, runtime_checkable

import numpy as np

from ..core.tensor import Array, Op, Tensor, as_tensor
from .backward import grad
from .context import setting
from .nested import leaves

# An op of its own, so that a wrong rule for `sum` or `*` cannot cancel itself in the check.
_mix = Op(
    "mix",
    lambda *ys, weights: sum(map(np.vdot, weights, ys, strict=True), 0.0),
    joint=lambda g, out, *ys, weights: [g * w for w in weights],
)


@runtime_checkable
class _Module(Protocol):
    def modules(self) -> Sequence[Any]: ...
    def named_parameters(self) -> Sequence[tuple[str, Tensor]]: ...


def check_grads(
    f: Callable[..., Any],
    *arguments: Any,
    order: int = 1,
    eps: float = 1e-6,
    rtol: float = 1e-5,
    max_entries: int | None = None,
    seed: int = 0,
) -> float:
    """Raise AssertionError unless the derivatives of `f(*arguments)`, up to `order`, are right.

    Numbers reach f as float64 tensors, except integer and boolean ndarrays beside them, which
    pass as they are. A Module, whether f or an argument, has its parameters checked.
    f may return nested tensors of any shape. `max_entries` checks only that many random entries
    of each argument. Returns the largest absolute difference found.
    """
    if order < 1:
        raise ValueError(f"order must be 1 or more, not {order}.")
    rng = np.random.default_rng(seed)
    passed, checked = _variables(f, arguments)
    xs = list(checked)
    modules = [m for a in (f, *arguments) if isinstance(a, _Module) for m in a.modules()]
    # Dropout must draw the same masks on every call, or differences would measure the noise.
    generators = {m.rng.bit_generator for m in modules if hasattr(m, "rng") and m.rng is not None}
    random_states = {generator: generator.state for generator in generators}
    upstream: dict[int, list[Array]] = {}

    def scalar(level: int) -> Tensor:
        """A random mix of f's outputs or, above level 1, of the level below's gradients."""
        if level > 1:
            outputs = _gradients(scalar(level - 1), xs, create_graph=True)
        else:
            outputs = [as_tensor(y) for y in leaves(f(*passed))]
            if narrow := {
                y.dtype.name for y in outputs if y.requires_grad and y.dtype.itemsize < 8
            }:
                raise TypeError(
                    f"f computes in {narrow.pop()}, too coarse for finite differences. Pass each "
                    "module that f uses as an argument, so that it runs in float64."
                )
            for generator, state in random_states.items():
                generator.state = state
        if level not in upstream:
            upstream[level] = [_upstream(rng, y) for y in outputs]
        return _mix(*outputs, weights=upstream[level])

    worst = 0.0
    with _in_float64(xs), setting(recording=True):
        for level in range(1, order + 1):
            y = scalar(level)
            rounding = 1e-15 * max(abs(y.item()), 1e-3) / eps
            for x, gradient in zip(xs, _gradients(y, xs), strict=True):
                entries = rng.permutation(x.size)[:max_entries]
                claimed = gradient.value.reshape(-1)[entries]
                measured = np.array([_slope(scalar, level, x, i, eps) for i in entries])
                gap, size = np.abs(claimed - measured), np.abs(measured)
                allowed = rtol * (size + 0.01 * size.max(initial=0)) + 10 * rounding + 1e-9
                if not (gap <= allowed).all():
                    i = int(np.argmax(gap - allowed))
                    entry = [int(n) for n in np.unravel_index(entries[i], x.shape)]
                    # A lone output's random weight is divided out, to show the true derivative.
                    weights = np.concatenate([w.reshape(-1) for w in upstream[level]])
                    unit = weights[0] if weights.size == 1 else 1
                    raise AssertionError(
                        f"The order-{level} gradient of {checked[x]} is wrong"
                        f"{f' at entry {entry}' if entry else ''}: the backward walk gives "
                        f"{claimed[i] / unit:.8g}, but finite differences give "
                        f"{measured[i] / unit:.8g}. Check the rules of the ops that it passes "
                        "through; at a kink or a jump, such as relu at 0, try another point."
                    )
                worst = max(worst, float(gap.max(initial=0)))
    return worst


def _variables(f: Any, arguments: Sequence[Any]) -> tuple[list[Any], dict[Tensor, str]]:
    """What to pass to f, and the tensors to check with a description of each."""
    passed: list[Any] = []
    checked = _parameters(f, "f") if isinstance(f, _Module) else {}
    whole = [isinstance(a, np.ndarray) and a.dtype.kind in "iub" for a in arguments]
    for i, argument in enumerate(arguments):
        if isinstance(argument, _Module):
            checked |= _parameters(argument, f"argument {i}")
        elif not whole[i] or (all(whole) and not isinstance(f, _Module)):
            source = as_tensor(argument)
            if not (source.requires_grad and source.op is None):
                source = Tensor(source.value, requires_grad=True, name=source.name)
            argument = source
            checked[source] = f"argument {i}" + (f" ({source.name})" if source.name else "")
        passed.append(argument)
    if not checked:
        raise ValueError("There is nothing to check. Pass f's arrays or modules after f.")
    return passed, checked


def _parameters(module: _Module, owner: str) -> dict[Tensor, str]:
    trained = ((path, p) for path, p in module.named_parameters() if p.requires_grad)
    return {parameter: f"parameter {path} of {owner}" for path, parameter in trained}


def _upstream(rng: np.random.Generator, y: Tensor) -> Array:
    """A random gradient for y, of both signs and never 1, either of which hides a misuse of g."""
    signs = rng.permutation(np.arange(y.size) % 2 * 2 - 1)
    return np.reshape(signs * rng.uniform(1.2, 2, y.size), y.shape)


def _gradients(y: Tensor, xs: list[Tensor], create_graph: bool = False) -> list[Tensor]:
    return grad(y, xs, create_graph) if y.requires_grad else [Tensor(np.zeros(x.shape)) for x in xs]


def _slope(scalar: Callable[[int], Tensor], level: int, x: Tensor, entry: int, eps: float) -> float:
    centre, ends = x.value, []
    for nudge in (eps, -eps):
        moved = centre.copy()
        moved.flat[entry] += nudge
        x.adopt(moved)
        ends.append(float(scalar(level)))
    x.adopt(centre)
    return (ends[0] - ends[1]) / (2 * eps)


@contextmanager
def _in_float64(xs: list[Tensor]) -> Iterator[None]:
    originals = [x.value for x in xs]
    try:
        for x in xs:
            x.adopt(x.value.astype(np.float64))
        yield
    finally:
        for x, original in zip(xs, originals, strict=True):
            x.adopt(original)
