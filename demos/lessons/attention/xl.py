"""Give a Transformer a cache of the segment before, which it reads but sends no gradient to."""

import copy
import timeit
from typing import Annotated

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn import nn, viz
from tinygrad_rnn.demos import kit
from tinygrad_rnn.demos.kit import Array, plots
from tinygrad_rnn.models import TransformerXL

Segment = Annotated[int, kit.option("Tokens in a segment, and in the cache.", min=2, max=32)]
Size = Annotated[int, kit.option("Features at each position.", min=2, max=512)]

LETTERS, SEGMENTS = "abcdefghij", 3


def lesson(run: kit.Training, segment: Segment = 8, hidden: Size = 32) -> None:
    model = fit(run, segment, hidden, cache=True)
    forgetful = fit(run, segment, hidden, cache=False)
    test = streams(run.rng(2), 500, segment)
    introduce(run.page)
    segment_before(run.page, model, forgetful, test)
    gradient_stops(run.page, model, test[0])
    evaluation_speed(run, model)


def streams(rng: np.random.Generator, count: int, segment: int) -> Array:
    return rng.integers(0, len(LETTERS), (count, SEGMENTS, segment))


def fit(run: kit.Training, segment: int, hidden: int, cache: bool) -> TransformerXL:
    heads, memory = 1 if hidden % 2 else 2, segment if cache else 0
    model = TransformerXL(len(LETTERS), hidden, heads, 1, memory, rng=run.seed)

    def loss(update: kit.Update) -> tr.Tensor:
        tokens = streams(update.rng, 16, segment)
        return nn.cross_entropy(read(model, tokens), tokens[:, :-1])

    held_out = streams(run.rng(1), 100, segment)
    recipe = kit.Recipe(lr=0.01, fuse=False)  # the loop has three steps, each a few large products
    budget = kit.Budget(max(300, 30 * segment), most=2000, share=0.5)
    validation = kit.Validation(lambda: 1 - accuracy(model, held_out), patience=None)
    name, label = (None, "With the cache") if cache else ("no-cache", "Without")
    kit.train(run, model, loss, recipe, budget, validation, name, label)
    return model


def introduce(page: kit.Page) -> None:
    page.text(
        """A Transformer cannot read a long text whole, since its cost grows as n². Cut the text
        into segments, and each one starts with no idea of what came before. Transformer-XL keeps
        the vectors that entered each layer in the last segment, and lets the next segment attend to
        them as well. That makes it a recurrent cell: its input is a segment, and its state is the
        cache. Positions enter as *distances*, which stay true from one segment to the next."""
    )
    page.equations(
        "Q = x_t·W_q      K = [cache, x_t]·W_k      V = [cache, x_t]·W_v",
        "cache = detach(x_{t-1})",
        "s_{ij} = (q_i + u)·k_j + (q_i + v)·r_{i-j}",
    )


def segment_before(
    page: kit.Page, model: TransformerXL, forgetful: TransformerXL, test: Array
) -> None:
    segment = test.shape[-1]
    page.heading("An answer in the segment before")
    page.text(
        """The input is random letters, {0} to a segment. At each position the model must say the
        letter that came {0} places earlier, which always lies in the segment before. The two models
        are the same but for the cache.""",
        segment,
    )
    rivals = {"With the cache": model, "Without": forgetful}
    scores = {name: accuracy(each, test) for name, each in rivals.items()}
    metrics = "accuracy", "no_cache_accuracy", "chance"
    page.scores("Letters right, on new streams", scores | {"Chance": 1 / len(LETTERS)}, *metrics)
    stream = test[0, :2]
    rows: list[list[object]] = [["Input", *map(spell, stream)]]
    for name, each in rivals.items():
        said = spell(read(each, test[:1])[0, 0].argmax(-1))
        rows.append([name, "", kit.mark(said, said == spell(stream[0]))])
    page.table(["", "Segment 1", "Segment 2"], rows)
    page.learning_curve(validation="error rate")
    tr.unroll(model, stream, axis=0)
    page.figure(
        viz.attention_map(model.cell.weights[0], spell(stream[1]), spell(stream.ravel())),
        "weights",
        f"The second segment's queries. The first {segment} keys are the cache, and a diagonal "
        "there is a head that looks a fixed distance back.",
    )


def read(model: TransformerXL, tokens: Array) -> tr.Tensor:
    """Segments (B, segments, S) to the logits of all but the first, which has no answer."""
    return tr.unroll(model, tokens, axis=1)[0][:, 1:]


def accuracy(model: TransformerXL, tokens: Array) -> float:
    return float(np.mean(read(model, tokens).argmax(-1) == tokens[:, :-1]))


def spell(ids: Array) -> str:
    return "".join(LETTERS[i] for i in ids)


def gradient_stops(page: kit.Page, model: TransformerXL, stream: Array) -> None:
    xs = tr.Tensor(model.embedding(stream).value, requires_grad=True)  # (segments, S, D)
    hs, _ = tr.unroll(model.cell, xs, axis=0)
    L = nn.cross_entropy(model.head(hs[-1]), stream[-2])
    gradient = np.linalg.norm(tr.grad(L, [xs])[0].value.astype(float), axis=-1)  # (segments, S)
    S = stream.shape[1]
    weights = np.pad(model.cell.weights.mean((0, 1, 2)), (stream.size - 2 * S, 0))
    cached, before, within = weights[:-S].sum(), plots.norm(gradient[:-1]), plots.norm(gradient[-1])

    figure, axes = plots.figure(2, 1, (7.5, 3.8), sharex=True)
    lines = {"mean attention\nweight": weights, "‖∂L/∂x‖": gradient.ravel()}
    for ax, colour, (label, values) in zip(axes, plots.COLOURS[1::-1], lines.items(), strict=True):
        ax.bar(np.arange(stream.size), values, color=colour)
        ax.axvspan(stream.size - 2 * S - 0.5, stream.size - S - 0.5, color="#e5e7eb", zorder=0)
        ax.set_ylabel(label)
    names = ["forgotten", "in the cache", "the current segment"]
    axes[1].set_xticks(np.arange(SEGMENTS) * S + (S - 1) / 2, names)

    page.heading("Read, but not trained through")
    page.text(
        """The cache is detached, as the state is in truncated BPTT, so memory stays flat however
        long the stream. Of the last segment's attention, {:.0%} falls on the cache, yet the
        gradient that reaches the inputs before that segment has norm {:g}. The model can still
        learn to use the cache: W_k and W_v are applied to it afresh, on this side of the cut.""",
        *(cached, before),
    )
    page.figure(figure, "gradient", "From the loss on the last segment alone.")
    deeper = TransformerXL(len(LETTERS), 16, 2, 2, memory_length=S, rng=0)
    page.graph(
        nn.cross_entropy(tr.unroll(deeper, stream, axis=0)[0], stream),
        "An untrained model of two layers, with a step for each segment. The cache passes between "
        "them, a layer higher each time, and the gradient does not.",
        view="auto",
    )
    page.record(weight_on_cache=cached, gradient_before_segment=before, gradient_in_segment=within)


@tr.no_grad()
def evaluation_speed(run: kit.Training, model: TransformerXL) -> None:
    def per_token(context: int) -> tuple[float, float]:
        """Seconds for a token that sees `context` tokens: with the cache, and by a window."""
        tokens = run.rng(3).integers(0, len(LETTERS), (8, context))
        cached, plain = copy.deepcopy(model), copy.deepcopy(model)
        cached.cell.memory_length, plain.cell.memory_length = context, 0
        _, state = cached(tokens)
        segment = min(timeit.repeat(lambda: cached(tokens, state), number=1, repeat=5))
        window = min(timeit.repeat(lambda: plain(tokens), number=1, repeat=5))
        return segment / tokens.size, window / len(tokens)

    times = {context: per_token(context) for context in (16, 64, 256)[: 2 if run.quick else 3]}
    run.page.heading("Faster to evaluate")
    run.page.text(
        """To give every token a long context with no cache, slide a window along one token at a
        time, compute it all again, and keep only the last output. With the cache, each position is
        computed once, and a pass gives a whole segment of outputs."""
    )
    run.page.table(
        ["Context", "With the cache, µs a token", "Sliding window, µs a token", "Times faster"],
        [[n, round(a * 1e6, 1), round(b * 1e6, 1), round(b / a, 1)] for n, (a, b) in times.items()],
        "The trained model on eight streams at once, timed just now. The segment and the cache are "
        "each as long as the context, so every token sees at least that far back.",
    )
    run.page.record(speedup={n: window / cached for n, (cached, window) in times.items()})
