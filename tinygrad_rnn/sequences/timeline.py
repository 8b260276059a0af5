"""Questions about a graph by time step: what a gate was, and what each step added to a gradient."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal, overload

import numpy as np

from ..core.tensor import Array, Tensor
from ..core.walk import ancestors
from ..engine import errors, ops
from ..engine.backward import Edge, backpropagate
from ..engine.backward.gradients import keep_gradients
from ..engine.context import Loop, Step
from .recorded import enclosing, steps_of
from .variables import Variables


def history(y: Tensor, name: str, loop: str | int | None = None) -> list[Tensor]:
    """The tensors called `name` that y depends on, by position in the sequence.

    `history(loss, "h")` is the state at each step; after `loss.backward()`, each has its `.grad`.
    A name is one given by `.named`, or else a variable's: what it held last in each step. If
    several loops have such tensors, choose one with `loop`: its name, or its number from 0.
    """
    found = in_sequence(y, name, loop)
    keep_gradients(y, [node for node in found if node.name is None])
    return found


def in_sequence(y: Tensor, name: str, loop: str | int | None) -> list[Tensor]:
    """`history`, with no change to any `.grad`."""
    nodes = ancestors(y)
    step_of = steps_of(nodes)
    found = called(name, nodes, step_of)
    if not found:
        names = sorted(set(names_in_steps(nodes, step_of).values()))
        raise ValueError(
            f"No time step behind this tensor has a tensor named {name!r}; the names there are "
            f"{names}. Store it in a variable or use `.named({name!r})`, run the model outside "
            "no_grad, and mark an unusual loop with tr.steps." + _hidden_loops(nodes)
        )
    chosen = _choose_loop(found.values(), loop, f"{name!r} is made")
    positions = {node: _position(step, chosen) for node, step in found.items()}
    inside = {node: position for node, position in positions.items() if position is not None}
    if not any(node.name == name for node in inside):  # a variable, which an inner loop may rebind
        inside = {node: t for t, node in {t: node for node, t in inside.items()}.items()}
    return sorted(inside, key=inside.__getitem__)


def called(name: str, nodes: list[Tensor], step_of: dict[Tensor, Step]) -> dict[Tensor, Step]:
    """The tensors in steps that have a name, oldest first."""
    found = [node for node in nodes if node in step_of and not node.is_cut]
    if not (named := [node for node in found if node.name == name]):
        variables = Variables(nodes, step_of)
        stored = [node for node in found if name in variables.of.get(node, ())]
        named = list({step_of[node]: node for node in _results(stored)}.values())
        covered = {step_of[node] for node in named if node.op}
        if missed := [x for x in variables.handed_to[name] if step_of[x] not in covered]:
            raise ValueError(
                f"{name!r} takes over what {variables.of[missed[0]][0]!r} held, and that leaves no "
                "record of when. Ask for that variable, or use `.named`."
            )
    return {node: step_of[node] for node in _results(named)}


def names_in_steps(nodes: list[Tensor], step_of: dict[Tensor, Step]) -> dict[Tensor, str]:
    variables = Variables(nodes, step_of).names()
    names = ((node, node.name or variables.get(node)) for node in nodes if node in step_of)
    return {node: name for node, name in names if name}


def _results(nodes: list[Tensor]) -> list[Tensor]:
    """An initial state that the first step makes bears the name too, but is no step's result."""
    return [node for node in nodes if node.op] or nodes


@overload
def gradient_by_step(y: Tensor, w: Tensor, loop: str | int | None = None) -> Array: ...
@overload
def gradient_by_step(
    y: Tensor, w: Tensor, loop: str | int | None = None, *, outside: Literal[True]
) -> tuple[Array, Array]: ...
def gradient_by_step(
    y: Tensor, w: Tensor, loop: str | int | None = None, *, outside: bool = False
) -> Array | tuple[Array, Array]:
    """Each time step's share of ∂y/∂w, shaped (T, *w.shape). The shares sum to the gradient.

    y is a scalar, such as a loss, and no `.grad` changes. Choose among loops as in `history`. If w
    is also used outside the loop, pass `outside=True` to get (shares, the rest).
    """
    errors.require_gradients([w])
    nodes, subject = ancestors(y), repr(w.name) if w.name else "This tensor"
    step_of = steps_of(nodes)
    users = [n for n in nodes if n.requires_grad and any(x is w for x in n.inputs)]
    if not any(user in step_of for user in users):
        raise ValueError(
            f"{subject} is not used in any time step that this result depends on, so it has no "
            "shares by step. tr.grad gives its whole gradient. If it is in an unusual loop, mark "
            f"that with tr.steps.{_hidden_loops(users)}"
        )
    chosen = _choose_loop((step_of[u] for u in users if u in step_of), loop, f"{subject} is used")
    positions = {user: _position(step_of.get(user), chosen) for user in users}
    if None in positions.values() and not outside:
        raise ValueError(
            f"{subject} is also used outside loop {chosen.name!r}, so the steps' shares do not sum "
            "to its gradient. Get both parts: shares, rest = gradient_by_step(…, outside=True)."
        )
    shares = np.zeros((chosen.length + 1, *w.shape), w.dtype)  # the last row is the outside

    def collect(edge: Edge) -> None:
        if edge.node.inputs[edge.slot] is w:
            position = positions[edge.node]
            shares[-1 if position is None else position] += dense_share(edge)

    backpropagate(y, wanted=[w], observe=collect)
    return (shares[:-1], shares[-1]) if outside else shares[:-1]


def dense_share(edge: Edge) -> Array:
    """An edge's share as an array shaped like its input, even if indexing made it sparse."""
    if isinstance(edge.share, ops.SparseGradient):
        return np.asarray(edge.share.dense(edge.node.inputs[edge.slot].shape))
    return np.asarray(edge.share)


def _position(step: Step | None, loop: Loop) -> int | None:
    return next((s.position for s in enclosing(step) if s.loop is loop), None)


def _choose_loop(steps: Iterable[Step], choice: str | int | None, what: str) -> Loop:
    """The loop asked for or, unasked, the innermost one that holds all these steps."""
    distinct = list(dict.fromkeys(steps))
    held = Counter(s.loop for step in distinct for s in enclosing(step))
    names, seen = dict[str, Loop](), Counter[str]()
    for loop in held:
        seen[loop.name] += 1
        names[loop.name + (f" #{seen[loop.name]}" if seen[loop.name] > 1 else "")] = loop
    if choice is None:
        for loop, count in held.items():
            if count == len(distinct):
                return loop
    elif isinstance(choice, str):
        inside = [name for name in names if name.startswith(choice + ".")]
        if choice in names or len(inside) == 1:
            return names[choice if choice in names else inside[0]]
    elif -len(held) <= choice < len(held):
        return list(held)[choice]
    asked = "" if choice is None else f", not in {choice!r} alone"
    listing = ", ".join(map(repr, list(names)[:12])) + (", …" if len(names) > 12 else "")
    raise ValueError(
        f"{what} in {len(names)} loop(s): {listing}{asked}. Choose one with `loop=`, by its name "
        "or its number from 0."
    )


def _hidden_loops(nodes: Iterable[Tensor]) -> str:
    """An op that runs a whole loop at once says how to see its steps."""
    return next(
        (f" {node.op.hides_steps}" for node in nodes if node.op and node.op.hides_steps), ""
    )
