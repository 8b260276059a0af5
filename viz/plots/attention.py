"""Attention weights as pictures: heat maps, and lines between tokens."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.image import AxesImage
from matplotlib.patches import Rectangle
from numpy.typing import ArrayLike

from tinygrad_rnn.core.tensor import Array, Tensor
from tinygrad_rnn.engine.nested import map_leaves

from .style import COLOURS, GREY, MOST_TOKENS, Plot, figure, visible

Tokens = Iterable[object] | None
Weights = ArrayLike | Sequence["Weights"]  # tensors, arrays, or lists of them
MOST_PANELS = 400


def attention_map(
    weights: Weights,
    queries: Tokens = None,
    keys: Tokens = None,
    *,
    title: str | None = None,
    titles: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Plot:
    """Heat maps with a row for each query and a column for each key, on one colour scale.

    `weights` is (queries, keys), (heads, queries, keys) or (layers, heads, queries, keys).
    In self-attention, one list of tokens serves for both queries and keys. `titles` names the
    panels, if they are not heads. With `ax`, the maps go into Matplotlib axes of your own.
    """
    maps = _weights(weights, 4)
    (layers, heads, Q, K), (rows, columns) = maps.shape, _labels(maps.shape, queries, keys)
    _require_few_maps(maps.shape)
    across = heads if layers > 1 else -(-heads // -(-heads // 4))  # one layer's heads wrap
    down = -(-layers * heads // across)
    width = min(0.22 * K + 1.2, 9 / across, 6)  # of one map, in inches
    height = float(np.clip(width * Q / K, min(0.2 * Q, 1), 9 / down))
    gap_x, gap_y = 0.08 * K / width, (0.08 if layers > 1 else 0.3) * Q / height  # in cells
    ax = ax or figure(size=(max(across * (width + 0.08) + 2, 4.5), down * (height + 0.2) + 1.4))[1]

    top = maps[np.isfinite(maps)].max(initial=0) or 1
    lefts, tops = np.arange(across) * (K + gap_x), np.arange(down) * (Q + gap_y)
    for n, values in enumerate(maps.reshape(-1, Q, K)):
        x, y = lefts[n % across], tops[n // across]
        image = _draw_map(ax, values, x, y, top)
        if heads > 1 and (layers == 1 or n < heads):
            name = titles[n] if titles else f"head {n}"
            _note(ax, name, (x + K / 2, y), (0, 3), ha="center", va="bottom")
        if layers > 1 and n % across == across - 1:
            _note(ax, f"layer {n // heads}", (x + K, y + Q / 2), (3, 0), va="center", rotation=-90)
    if layers * heads == 1 and max(Q, K) <= 8:
        _write_values(ax, maps[0, 0], top)

    ax.set(xlim=(0, lefts[-1] + K), ylim=(tops[-1] + Q, 0), xlabel="key", ylabel="query")
    upright = columns is not None and max(map(len, columns)) > max(2, 9 * width / K)
    _ticks(ax.xaxis, lefts, columns, K, width, rotation=90 * upright)
    _ticks(ax.yaxis, tops, rows, Q, height)
    ax.spines[:].set_visible(False)
    ax.set_title(title or "", pad=18 if heads > 1 else 6)
    ax.figure.colorbar(image, ax=ax, pad=0.035, aspect=30, label="weight")
    return ax.figure  # type: ignore[return-value]


def _require_few_maps(shape: tuple[int, ...]) -> None:
    if (count := shape[0] * shape[1]) > MOST_PANELS:
        raise ValueError(
            f"These weights {shape} would make {count} maps, and the limit is {MOST_PANELS}. If "
            "they have a batch axis, pick one example: weights[0]."
        )


def _draw_map(ax: Axes, values: Array, x: float, y: float, top: float) -> AxesImage:
    Q, K = values.shape
    sharp, extent = "none" if max(Q, K) <= 500 else "antialiased", (x, x + K, y + Q, y)
    ax.add_patch(Rectangle((x, y), K, Q, fill=False, color="#c7ccd4", lw=0.6, clip_on=False))
    return ax.imshow(
        values, "Blues", aspect="auto", interpolation=sharp, vmin=0, vmax=top, extent=extent
    )


def _write_values(ax: Axes, values: Array, top: float) -> None:
    for (i, j), value in np.ndenumerate(values):
        ink = "white" if value > 0.6 * top else "black"
        ax.text(j + 0.5, i + 0.5, f"{value:.2f}", ha="center", va="center", color=ink, size=7)


def attention_lines(
    weights: Weights,
    queries: Tokens = None,
    keys: Tokens = None,
    *,
    focus: int | None = None,
    ax: Axes | None = None,
) -> Plot:
    """A line from each query on the left to each key on the right, as strong as its weight.

    `weights` is (queries, keys), or (heads, queries, keys) for a panel each. `focus` is the
    position of one query: only its lines are drawn, with their weights.
    """
    panels = _weights(weights, 3)
    (count, Q, K), (rows, columns) = panels.shape, _labels(panels.shape, queries, keys)
    if max(Q, K) > MOST_TOKENS or count > 16:
        raise ValueError(
            f"Lines can show 16 heads and {MOST_TOKENS} tokens, not weights of shape "
            f"{panels.shape}. Give a part of them, or use attention_map."
        )
    if focus is not None and not -Q <= focus < Q:
        raise IndexError(f"There is no query {focus} among {Q}. Count from 0.")
    if ax is not None and count > 1:
        raise ValueError(f"One `ax` holds one head, not {count}. Pick one: weights[0].")
    down, across, lines = -(-count // 4), min(count, 4), max(Q, K)
    size = (3.4 * across, down * (0.22 * lines + 0.5))
    axes = [ax] if ax else list(figure(down, across, size, squeeze=False)[1].flat)
    for ax in axes:
        ax.set(xlim=(-1, 2.2), ylim=(lines - 0.5, -0.5))
        ax.set_axis_off()
    for n, (ax, values) in enumerate(zip(axes, np.nan_to_num(panels), strict=False)):
        _draw_lines(ax, values, rows, columns, focus)
        ax.set_title(f"head {n}" if count > 1 else "", size=10)
    return axes[0].figure  # type: ignore[return-value]


def _draw_lines(
    ax: Axes, values: Array, rows: list[str] | None, columns: list[str] | None, focus: int | None
) -> None:
    Q, K = values.shape
    left, right = (np.arange(count) + (max(Q, K) - count) / 2 for count in (Q, K))
    shown = list(range(Q)) if focus is None else [focus % Q]
    strength = values[shown].clip(0, 1).ravel()
    ends = [[(0, left[i]), (1, right[j])] for i in shown for j in range(K)]
    style = {"colors": COLOURS[1], "linewidths": 0.6 + 3 * strength, "alpha": strength**0.7}
    ax.add_collection(LineCollection(ends, **style))
    for i, y in enumerate(left):
        ink, bold = "black" if i in shown else GREY, "bold" if shown == [i] else "normal"
        word = rows[i] if rows else str(i)
        _note(ax, word, (0, y), (-4, 0), ha="right", va="center", color=ink, weight=bold)
    for j, y in enumerate(right):
        word = columns[j] if columns else str(j)
        if focus is not None and values[focus, j] >= 0.05:
            word += f" ({values[focus, j]:.2f})"
        _note(ax, word, (1, y), (4, 0), va="center")


def as_numbers(x: Weights) -> Array:
    return np.asarray(map_leaves(lambda a: a.value if isinstance(a, Tensor) else a, x), float)


def _weights(weights: Weights | None, ndim: int) -> Array:
    """The weights with exactly `ndim` axes: leading axes of size 1 come and go as needed."""
    if weights is None:
        raise ValueError("Windowed and linear layers return no weights. Pass `layer.weights`.")
    array = as_numbers(weights)
    if not array.size or not array.ndim or array.size != np.prod(array.shape[-ndim:]):
        raise ValueError(
            f"Weights of shape {array.shape} cannot be drawn. They need queries and keys last, and "
            f"{ndim} axes at most. If they have a batch axis, pick one example: weights[0]."
        )
    return array.reshape(((1,) * ndim + array.shape)[-ndim:])


def _labels(shape: tuple[int, ...], queries: Tokens, keys: Tokens) -> list[list[str] | None]:
    labels = [None if x is None else [_label(str(token)) for token in x] for x in (queries, keys)]
    if keys is None and shape[-2] == shape[-1]:
        labels[1] = labels[0]
    for found, count, noun in zip(labels, shape[-2:], ("queries", "keys"), strict=True):
        if found is not None and len(found) != count:
            raise ValueError(f"There are {len(found)} tokens for {count} {noun}. Give one each.")
    return labels


def _label(token: str) -> str:
    """A space inside a phrase is plain to see; one at its edge, or alone, needs a sign."""
    return token if token == token.strip() and "\n" not in token else visible(token)


def _ticks(
    axis: Any, starts: Array, labels: list[str] | None, count: int, inches: float, rotation: int = 0
) -> None:
    """Tokens beside every map if there is room for them, and otherwise a few positions."""
    points = 72 * inches / count
    if labels is not None and points >= 6.5:
        marks, size = np.arange(count), min(points, 9)
    else:
        marks, size, rotation = np.arange(0, count, int(np.ceil(28 / points))), 8, 0
        labels = [str(mark) for mark in marks]
    places = np.add.outer(starts, marks + 0.5).ravel()
    axis.set_ticks(places, labels * len(starts), fontsize=size, rotation=rotation)
    axis.set_tick_params(length=0)


def _note(ax: Axes, text: str, place: Any, offset: tuple[int, int], **style: Any) -> None:
    ax.annotate(
        text, place, offset, textcoords="offset points", annotation_clip=False, size=9, **style
    )
