"""Plots by time step: the gradient that reaches each one, and its gates."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from tinygrad_rnn.core.tensor import Array, Tensor
from tinygrad_rnn.core.walk import ancestors
from tinygrad_rnn.engine.backward import backpropagate
from tinygrad_rnn.engine.context import Loop, Step
from tinygrad_rnn.sequences import timeline
from tinygrad_rnn.sequences.recorded import steps_of

from .. import text
from ..graph import patterns
from .style import COLOURS, MOST_TOKENS, Plot, figure, visible


def gradient_norms(y: Tensor, name: str = "h", loop: str | int | None = None) -> Array:
    """‖∂y/∂h_t‖ for each step's tensor called `name`, first step first."""
    return _norms(y, timeline.in_sequence(y, name, loop))


def gradient_flow(
    losses: Tensor | Sequence[Tensor] | Mapping[str, Tensor | Sequence[float] | Array],
    name: str = "h",
    loop: str | int | None = None,
    *,
    title: str | None = None,
    ax: Axes | None = None,
) -> Plot:
    """Plot ‖∂L/∂h_t‖ by step on a log scale: one line for each loss, and for each of its loops.

    A dict labels its lines. In place of a loss it may hold norms that were measured already.
    `name` is what the cell calls its state, and `loop` picks one loop by its name or number.
    With `ax`, the lines go into Matplotlib axes of your own. No `.grad` is read or changed.
    """
    if isinstance(losses, Tensor):
        losses = {"": losses}
    elif not isinstance(losses, Iterable):
        raise TypeError(
            f"gradient_flow takes a loss as a Tensor, not a {type(losses).__name__}. Leave out "
            ".item(), which drops the graph."
        )
    elif not isinstance(losses, Mapping):
        losses = {f"model {i}": loss for i, loss in enumerate(losses, start=1)}
    if not losses:
        raise ValueError("There is nothing to plot. Pass a loss, or a dict from labels to losses.")
    lines = [line for label, y in losses.items() for line in _lines(str(label), y, name, loop)]
    ax = ax or figure()[1]
    ax.set_yscale("log")
    ax.set_ylabel(f"‖∂L/∂{_symbol(name)}ₜ‖")
    ax.set_title(title or "The gradient that reaches each step")
    _number_steps(ax)
    ax.grid(axis="y")
    drawn = _draw_lines(ax, lines)
    if len(lines) > 1 or lines[0][0]:
        ax.legend(drawn, [label for label, _, _ in lines])
    return cast(Plot, ax.figure)


def gates(
    y: Tensor,
    tokens: Iterable[object] | None = None,
    names: Sequence[str] | None = None,
    loop: str | int | None = None,
    *,
    example: int = 0,
    title: str | None = None,
) -> Plot:
    """Heat maps of the gates and states behind y: a column for each step, a row for each unit.

    `tokens` labels the steps, and `names` defaults to everything that the cell named. `loop` picks
    one loop by its name or number, and `example` one sequence of a batch.
    """
    if not isinstance(y, Tensor):
        raise TypeError(
            f"gates takes a Tensor that a loop computed, not a {type(y).__name__}. If a model "
            "returned (outputs, state), pass the outputs."
        )
    step_of = steps_of(nodes := ancestors(y))
    names = [names] if isinstance(names, str) else names or _cell_names(nodes, step_of) or ["h"]
    histories = [timeline.in_sequence(y, name, loop) for name in names]
    labels = None if tokens is None else [visible(str(token)) for token in tokens]
    count = max(len(history) for history in histories)
    if labels is not None and len(labels) != count:
        raise ValueError(f"There are {len(labels)} tokens for {count} steps. Give one per step.")

    labels = labels if count <= MOST_TOKENS else None
    size = (float(np.clip(2 + 0.16 * len(labels or ()), 7.5, 16)), 0.9 + 1.05 * len(histories))
    plot, axes = figure(len(histories), 1, size, sharex=True, squeeze=False)
    for ax, name, history in zip(axes[:, 0], names, histories, strict=True):
        values = np.full((_example(history[0], example).size, count), np.nan)  # (H, T)
        for k, node in enumerate(history):
            column = k if len(history) == count else step_of[node].position
            values[:, column] = _example(node, example)
        _draw_units(ax, values, name, history[0])
    axes[0, 0].set_title(title or "Gates and states: a row for each unit")
    if labels:
        words = max(map(len, labels)) > 2
        ax.set_xticks(range(1, count + 1), labels, rotation=90 * words, fontsize=9)
    else:
        _number_steps(ax)
    return plot


def _lines(label: str, y: Any, name: str, loop: str | int | None) -> list[tuple[str, Array, Array]]:
    """(label, steps, norms) for each line that one entry of `gradient_flow` gives."""
    if not isinstance(y, Tensor):
        norms = np.asarray(y) if isinstance(y, (list, tuple, np.ndarray)) else np.empty(0)
        if norms.ndim != 1 or not norms.size or norms.dtype.kind not in "iuf" or (norms < 0).any():
            raise TypeError(
                f"{label!r} is neither a loss nor a norm for each step. Pass a Tensor, or a dict "
                'such as {"RNN": loss, "measured": [0.1, 0.5, 1.0]}.'
            )
        return [(label, np.arange(1, len(norms) + 1), norms)]
    step_of, by_loop = steps_of(behind := ancestors(y)), dict[Loop, list[Tensor]]()
    for node, step in timeline.called(name, behind, step_of).items():
        by_loop.setdefault(step.loop, []).append(node)
    if loop is not None or not 1 < len(by_loop) <= len(COLOURS):
        norms = gradient_norms(y, name, loop)
        return [(label, np.arange(1, len(norms) + 1), norms)]
    lines = []
    for each, nodes in by_loop.items():
        steps = np.array([step_of[node].position + 1 for node in nodes])
        full = f"{label} {each.name}{' (backward)' * each.reverse}".strip()
        lines.append((full, steps, _norms(y, nodes)))
    return lines


def _draw_lines(ax: Axes, lines: list[tuple[str, Array, Array]]) -> list[Line2D]:
    drawn: list[Line2D] = []
    for _, steps, norms in lines:
        usable = np.where((norms > 0) & np.isfinite(norms), norms, np.nan)
        drawn += ax.plot(steps, usable, marker="o" if len(steps) <= 30 else "", markersize=4)
    _mark_edge(ax, drawn, [steps[norms == 0] for _, steps, norms in lines], "v", top=False)
    _mark_edge(ax, drawn, [steps[~np.isfinite(norms)] for _, steps, norms in lines], "X", top=True)
    every = np.concatenate([norms for _, _, norms in lines])
    if not (np.isfinite(every) & (every > 0)).any():
        ax.set_ylim(0.1, 10)
    notes = ["▼ exactly 0"] * bool((every == 0).any())
    notes += ["✖ NaN or infinity"] * (not np.isfinite(every).all())
    if notes:
        ax.set_xlabel(f"{ax.get_xlabel()}   ({', '.join(notes)})")
    return drawn


def _draw_units(ax: Axes, values: Array, name: str, first: Tensor) -> None:
    """The heat map of one gate or state, whose first step is `first`."""
    reach = np.abs(values[np.isfinite(values)]).max(initial=0) or 1
    is_gate = patterns.is_gate(first.op)
    colours, low, high = ("Blues", 0, 1) if is_gate else ("RdBu", -reach, reach)
    units, steps = values.shape
    extent = (0.5, steps + 0.5, units + 0.5, 0.5)
    image = ax.imshow(
        values, colours, aspect="auto", interpolation="nearest", vmin=low, vmax=high, extent=extent
    )
    ax.set_facecolor("black")  # it shows through NaN
    ax.set_ylabel(_symbol(name), rotation=0, fontsize=13, ha="right", va="center")
    ax.set_yticks(sorted({1, units}))
    ax.tick_params(axis="y", labelsize=8)
    ax.figure.colorbar(image, ax=ax, pad=0.01, aspect=8).ax.tick_params(labelsize=8)


def _number_steps(ax: Axes) -> None:
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    ax.set_xlabel("time step t")


def _mark_edge(ax: Axes, lines: list[Line2D], steps: list[Array], marker: str, top: bool) -> None:
    """For what has no place on a log scale: a row of marks for each line, at the plot's edge."""
    rows = [(line, at) for line, at in zip(lines, steps, strict=True) if at.size]
    edge = ax.get_xaxis_transform()
    for row, (line, at) in enumerate(rows):
        height = np.full(at.size, 0.98 - 0.035 * row if top else 0.02 + 0.035 * row)
        ax.scatter(at, height, 20, color=line.get_color(), marker=marker, transform=edge)
    if rows:
        ax.set_ymargin(0.05 + 0.045 * len(rows))


def _norms(y: Tensor, nodes: Sequence[Tensor]) -> Array:
    found = backpropagate(y, wanted=nodes)
    return np.array([text.norm(found.get(node, 0)) for node in nodes])


def _cell_names(nodes: list[Tensor], step_of: dict[Tensor, Step]) -> list[str]:
    """What the steps computed and named, leaving out their inputs and whatever has another size."""
    names = timeline.names_in_steps(nodes, step_of)
    made = [n for n in names if n.op and n.requires_grad]
    made = [n for n in made if not patterns.indexes(n.op) or n.inputs[0] in step_of]
    shapes = [node.shape for node in made if patterns.squashes(node.op)]
    return list(dict.fromkeys(names[n] for n in made if not shapes or n.shape == shapes[0]))


def _example(node: Tensor, example: int) -> Array:
    rows = node.value.reshape(-1, node.shape[-1] if node.ndim else 1)
    if not -len(rows) <= example < len(rows):
        raise IndexError(f"There is no example {example} in a batch of {len(rows)}. Count from 0.")
    return np.asarray(rows[example])


def _symbol(name: str) -> str:
    return text.plain(text.symbol(name))
