"""Train a Transformer on text, beside a recurrent model, and the same blocks on image patches."""

import time
from typing import Annotated, Any

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn import models, nn, viz
from tinygrad_rnn.demos import kit
from tinygrad_rnn.demos.kit import Array, options, plots
from tinygrad_rnn.demos.lessons.shapes import text

from . import patches

Width = Annotated[int, kit.option("Features at each position of the Transformer.", min=2, max=1024)]
Layers = Annotated[int, kit.option("Transformer blocks.", min=1, max=12)]
Heads = Annotated[int, kit.option("Attention heads in each block.", min=1, max=16)]
Context = Annotated[int, kit.option("Positions that each layer looks back over.", min=2, max=512)]

SHARE = (1 - patches.SHARE) / 2  # of --seconds, for each of the two language models


def build(
    words: int, hidden: int, heads: int, layers: int, context: int, **more: Any
) -> models.TransformerDecoder:
    try:
        return models.TransformerDecoder(
            words, hidden, heads, layers, positions="rotary", window=context, **more
        )
    except ValueError as error:
        raise kit.UserError(f"--hidden does not suit --heads: {error}") from None


def lesson(
    run: kit.Training,
    data: options.Data = None,
    tokens: options.Tokens = "chars",
    hidden: Width = 64,
    heads: Heads = 4,
    layers: Layers = 2,
    context: Context = 64,
    cell: options.Cell = "lstm",
    prompt: options.Prompt = "",
    temperature: options.Temperature = 0.8,
    length: options.Length = 400,
) -> None:
    page, corpus = run.page, kit.Corpus(data, tokens)
    kit.datasets.digits()  # if they are not installed, say so before any training
    run.keep(vocabulary=corpus.vocabulary.tokens)

    # Both models get the same batches, and by default they have about as many parameters.
    V, dropout = len(corpus.vocabulary), 0.2 if len(corpus.train) < 200_000 else 0.0
    model = build(V, hidden, heads, layers, context, dropout=dropout, rng=run.seed)
    rival = text.build(cell, V, 2 * hidden, dropout, run.seed)
    fit(run, corpus, model, context)
    fit(run, corpus, rival, context, cell)
    introduce(page, model, corpus)
    compare(run, corpus, {"Transformer": model, cell.upper(): rival})
    what_heads_see(page, model, corpus)
    writer = text.TextWriter(model, corpus.vocabulary, tokens)
    writing(page, writer.write(prompt, min(length, 1000), temperature, run.seed), temperature)
    cached_and_not(page, model, corpus.test[: 20 if run.quick else 2 * context])
    patches.section(run)


def fit(
    run: kit.Training, corpus: kit.Corpus, model: nn.Module, context: int, cell: str | None = None
) -> None:
    """Train the Transformer or, given its `cell`, the recurrent model."""
    size = len(corpus.train)
    steps, batch = min(context, size - 1), max(2, (256 if run.quick else 1024) // context)
    epoch = size / (batch * steps)

    def loss(update: kit.Update) -> tr.Tensor:
        ids = corpus.train[update.rng.integers(0, size - steps, (batch, 1)) + np.arange(steps + 1)]
        return nn.cross_entropy(model(ids[:, :-1])[0], ids[:, 1:])

    if cell:
        lr, updates, label = 0.003 if cell == "rnn" else 0.01, 1800, cell.upper()
    else:
        lr, updates, label = 0.008, 900, "Transformer"
    recipe = kit.Recipe(lr, weight_decay=0.1, fuse=cell is not None)
    budget = kit.Budget(int(np.clip(30 * epoch, 200, updates)), max(400, int(60 * epoch)), SHARE)
    held_out = corpus.validation[: 500 if run.quick else 8000]
    validation = kit.Validation(lambda: kit.stream_loss(model, held_out), checks=5)
    kit.train(run, model, loss, recipe, budget, validation, cell, label)


def introduce(page: kit.Page, model: models.TransformerDecoder, corpus: kit.Corpus) -> None:
    page.text(
        """Take the recurrence away, and keep only attention. A Transformer *block* has two parts:
        self-attention moves information between positions, and a small network works on each
        position alone. Both add their result to their input. No position waits for another, so a
        whole sequence is a few large matrix products. To predict the next {}, a *causal mask*
        hides the future. Attention ignores order, so each query and key is rotated by an angle that
        grows with its position. The text is {}.""",
        *(corpus.unit, corpus.source),
    )
    page.equations("x = x + attention(norm(x))", "x = x + feed-forward(norm(x))")
    passage = corpus.test[:25]
    L = nn.cross_entropy(model(passage[:-1])[0], passage[1:])
    page.graph(L, "The trained model's graph. There is no loop over time in it.", view="auto")


def compare(run: kit.Training, corpus: kit.Corpus, trained: dict[str, Any]) -> None:
    page, (_, rival), histories = run.page, trained, run.page.histories.values()
    test = corpus.test[:2000] if run.quick else corpus.test
    scores = {
        name: corpus.per_character(kit.stream_loss(run.fast(model), test))
        for name, model in trained.items()
    }
    bigram = corpus.per_character(corpus.counting_losses()[1])
    figure, ax = plots.figure()
    moment, rows = min(history.seconds for history in histories), []
    for (name, model), history in zip(trained.items(), histories, strict=True):
        updates, losses = np.transpose(history.checks)
        seconds = updates / history.updates * history.seconds
        ax.plot(seconds, losses, marker="o", markersize=3.5, label=name)
        size, then = sum(p.size for p in model.parameters()), np.interp(moment, seconds, losses)
        rows.append([name, size, history.updates, round(history.seconds, 1), round(then, 3)])
    ax.axvline(moment, color=plots.GREY, linestyle=":", linewidth=1)
    ax.set(xlabel="seconds of training", ylabel="validation loss, nats per token", xlim=0)
    ax.grid(alpha=0.25)
    ax.legend()

    page.heading(f"Beside the {rival}, at equal time")
    page.text(
        """{budget} The score comes from the last tenth of the text, which neither has seen. Do not
        count on the Transformer to win here. Its strength is that it keeps a large parallel machine
        busy, and goes on improving with more text; a small model on a few cores shows neither.""",
        budget="Both models were given the same time."
        if run.seconds
        else "Each model ran a set number of updates, so that the scores can be repeated, and the "
        "table compares them at the same moment. With --seconds, both get just the same time.",
    )
    metrics = "validation_loss", "recurrent_loss", "bigram_loss"
    page.scores(text.HELD_OUT, scores | {"Counting pairs": bigram}, *metrics, format=".3f")
    page.table(["Model", "Parameters", "Updates", "Seconds", f"Validation at {moment:.1f} s"], rows)
    page.figure(figure, "learning-curve", "The dotted line is the moment that the table compares.")


def what_heads_see(page: kit.Page, model: models.TransformerDecoder, corpus: kit.Corpus) -> None:
    page.heading("What the heads look at")
    page.text(
        """Each row is a position of held-out text, and shows where it looks. Everything above the
        diagonal is the future, and has weight 0. Look for a head that follows the {} before, and
        for one that goes back to the start of a word or a line.""",
        corpus.unit,
    )
    model(passage := corpus.test[:20])
    page.figure(viz.attention_map(model.weights, corpus.vocabulary.decode(passage)), "heads")


def writing(page: kit.Page, sample: str, temperature: float) -> None:
    page.heading("Writing, with a key-value cache")
    page.sample(sample, f"Temperature {temperature:g}. Try your own beginning with --prompt.")
    page.record(sample=sample)


@tr.no_grad()
def cached_and_not(page: kit.Page, model: models.TransformerDecoder, ids: Array) -> None:
    began, state, cached = time.perf_counter(), None, []
    for t in range(len(ids)):
        logits, state = model(ids[t : t + 1], state)
        cached.append(logits.value[-1])
    middle = time.perf_counter()
    afresh = [model(ids[: t + 1])[0].value[-1] for t in range(len(ids))]
    gap = float(np.abs(np.subtract(cached, afresh)).max())
    page.text(
        """A new token changes nothing about the ones before it, so their keys and values can be
        kept. That cache is to a Transformer what the state is to a cell, except that it holds a
        key and a value for every position in reach. Taking {} tokens one at a time took {:.0f} ms
        with the cache, and {:.0f} ms when each step started afresh. The
        logits differ by {:.0e} at most.""",
        *(len(ids), 1e3 * (middle - began), 1e3 * (time.perf_counter() - middle), gap),
    )
    page.record(cache_gap=gap)


def load(saved: kit.Saved) -> text.TextWriter:
    sizes = (saved[key] for key in ("hidden", "heads", "layers", "context"))
    model = saved.load(build(len(saved.vocabulary), *sizes))
    return text.TextWriter(model, saved.vocabulary, saved["tokens"])


answer, predict = text.answer, text.predict
