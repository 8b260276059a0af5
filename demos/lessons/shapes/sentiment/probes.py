"""Ways to look inside a trained classifier, for the `sentiment` lesson."""

from collections.abc import Sequence

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn import models, nn
from tinygrad_rnn.demos import kit
from tinygrad_rnn.demos.kit import Array, plots


def saliency(model: models.SequenceClassifier, text: Array) -> tuple[int, float, Array]:
    """The model's label, its probability, and each token's part in its lead over the next best."""
    xs = model.embedding(text)  # (T, D)
    y = model.classify(xs)
    second, best = np.argsort(y.value, kind="stable")[-2:]
    [gradient] = tr.grad(y[best] - y[second], [xs])
    return int(best), tr.softmax(y).value[best], (xs.value * gradient.value).sum(-1)


def without_each_unit(head: nn.Linear, states: Array, truth: Array) -> tuple[Array, Array]:
    """For each unit set to zero: the accuracy, and the share of answers that change."""
    y = head(states).value  # the head is linear, so zeroing a unit takes away its own term
    guesses = np.array(
        [(y - np.outer(h, w)).argmax(-1) for h, w in zip(states.T, head.W.value, strict=True)]
    )
    return (guesses == truth).mean(1), (guesses != y.argmax(-1)).mean(1)


def ablation_plot(
    head: nn.Linear, states: Array, truth: Array, without: Array, rng: np.random.Generator
) -> plots.Plot:
    H = states.shape[1]

    def accuracy(zeroed: int) -> float:
        return float(np.mean(head(states * (rng.permutation(H) >= zeroed)).argmax(-1) == truth))

    figure, (one, many) = plots.figure(1, 2, size=(7.5, 3.2), sharey=True)
    one.axhline(100 * accuracy(0), color=plots.GREY, linewidth=1, label="all units")
    one.plot(np.arange(1, H + 1), 100 * without, ".", markersize=4, label="without this unit")
    one.set(title="One unit zeroed", xlabel="unit", ylabel="held-out accuracy (%)")
    one.legend(loc="lower left")
    counts = np.unique(np.linspace(0, H, 17).round().astype(int))
    many.plot(counts, [100 * np.mean([accuracy(n) for _ in range(10)]) for n in counts], "o-", ms=3)
    many.set(title="Many units zeroed", xlabel="units, chosen at random (mean of 10 tries)")
    return figure


def telling_words(vectors: Array, usage: Array) -> Array:
    """The commonest words, which have had the most training: those with long vectors first."""
    counts = usage.sum(0)
    counts[: kit.END + 1] = 0
    common = np.argsort(-counts, kind="stable")[: min(800, np.count_nonzero(counts))]
    return common[np.argsort(-np.linalg.norm(vectors[common], axis=1))]


def neighbours(vectors: Array, names: list[str]) -> list[list[str]]:
    directions = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    return [
        [name, ",  ".join(f"{names[j]} {cosines[j]:.2f}" for j in np.argsort(-cosines)[1:6])]
        for name, cosines in zip(names, directions[:6] @ directions.T, strict=False)
    ]


def embedding_map(vectors: Array, names: list[str], shares: Array, labels: list[str]) -> plots.Plot:
    """`shares` (labels, words) is each word's part in each label's texts."""
    centred, leaning = vectors - vectors.mean(0), shares.argmax(0)
    _, spread, directions = np.linalg.svd(centred, full_matrices=False)
    points, share = centred @ directions[:2].T, spread**2 / (spread**2).sum()
    figure, ax = plots.figure(size=(7.5, 5.2))
    coloured = np.argsort(-np.bincount(leaning), kind="stable")[: len(plots.COLOURS)]
    for label, colour, marker in zip(coloured, plots.COLOURS, "os^Dv<>ph*", strict=False):
        chosen = points[leaning == label].T
        ax.scatter(
            *chosen, s=12, c=colour, marker=marker, alpha=0.4, lw=0, label=labels[label][:30]
        )
    ax.scatter(*points[~np.isin(leaning, coloured)].T, s=8, c=plots.GREY, alpha=0.4, lw=0)
    for i in _uncrowded(points, names):
        ax.annotate(names[i], points[i], (0, 2), textcoords="offset points", ha="center", size=8.5)
    ax.set_xlabel(f"first direction ({share[0]:.0%} of the variance)")
    ax.set_ylabel(f"second direction ({share[1]:.0%})")
    ax.margins(0.07)
    figure.legend(loc="outside upper center", ncols=4, markerscale=2)
    return figure


def _uncrowded(points: Array, names: Sequence[str]) -> list[int]:
    """The points to name: each in turn, unless its name would touch an earlier one."""
    place = points / np.maximum(np.ptp(points, axis=0), 1e-9)  # in widths and heights of the plot
    reach = np.array([[0.008 + 0.007 * len(name), 0.023] for name in names])
    named: list[int] = []
    for i in range(len(points)):
        if not (np.abs(place[named] - place[i]) < reach[named] + reach[i]).all(1).any():
            named.append(i)
    return named[:70]
