"""Train models to guess a missing word: one from the words before it, one from both sides."""

import re
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn import models, nn, viz
from tinygrad_rnn.core.tensor import Array
from tinygrad_rnn.demos import kit
from tinygrad_rnn.demos.kit import evaluation, options
from tinygrad_rnn.viz import plots

Text = Annotated[str, kit.option("A sentence with ___ for its gap. Uses a trained model if any.")]
EXAMPLE = "This is the ___ movie I have ever seen."
LONGEST = {"words": 40, "chars": 100}  # longer sentences are trained on in pieces
MAX_TOKENS = 1000


def build(cell: str, words: int, hidden: int, two_way: bool, **options: Any) -> models.GapFiller:
    """One way gets a state as large as the two ways' together, so that the contest is fair."""
    size = hidden if two_way else 2 * hidden
    return models.GapFiller(words, 64, size, kit.CELLS[cell], bidirectional=two_way, **options)


def lesson(
    run: kit.Training,
    data: options.Data = None,
    tokens: options.Tokens = "words",
    cell: options.Cell = "lstm",
    hidden: options.Hidden = 64,
    text: Text = "",
) -> None:
    page, unit = run.page, "character" if tokens == "chars" else "word"
    question = parse(text, tokens, "--text") if text else None
    if data:
        documents = [kit.read_text(path) for path in data]
    else:
        documents = kit.datasets.review_documents()[0][:: 100 if run.quick else 6]
    whole = (kit.tokenise(s, tokens) for d in documents for s in kit.split_sentences(d))
    most = LONGEST[tokens]
    sentences = [tuple(s[i : i + most]) for s in whole for i in range(0, len(s), most)]
    split = kit.split(sentences, run.seed, most=100 if run.quick else 1000)
    training = [sentences[i] for i in split.train]
    vocabulary = kit.Vocabulary.build(training, min_count=2, max_size=500 if run.quick else 2000)
    ids = [vocabulary.encode(sentence) for sentence in sentences]
    lengths = np.array([len(sentence) for sentence in ids])
    held_out = [ids[i] for i in split.test]
    truth = np.concatenate(held_out)
    known = truth != kit.UNKNOWN
    if not known.any():
        raise kit.UserError(
            f"None of the held-out {unit}s occurs twice in the rest of the text, so there is "
            "nothing to learn. Give more text, or use --tokens chars."
        )

    run.keep(vocabulary=vocabulary.tokens)
    batches = kit.Batches(split.train, 32, run.seed, lengths)
    affordable = int(600_000 / (batches.size * lengths.mean()))
    settings = {"dropout": 0.3 if batches.per_epoch < affordable / 3 else 0.0, "rng": run.seed}
    two_way, one_way = (build(cell, len(vocabulary), hidden, b, **settings) for b in (True, False))
    counts = 1 + np.bincount(np.concatenate([ids[i] for i in split.train]), None, len(vocabulary))
    prior = np.log(counts / counts.mean())

    def train(model: models.GapFiller, name: str | None, label: str) -> kit.History:
        model.head.b = nn.Parameter(prior, dtype=np.float32)  # it starts from what is common

        def loss_on(batch: Array) -> tr.Tensor:
            x, n = kit.pad([ids[i] for i in batch])
            return nn.cross_entropy(model(x, n), x, mask=x > kit.UNKNOWN)  # no padding, no <unk>

        validation = list(kit.in_batches(split.validation[:256], 64, lengths))
        return kit.train(
            run,
            model,
            lambda update: loss_on(batches[update.number]),
            lambda: float(np.mean([loss_on(batch).item() for batch in validation])),
            updates=batches.updates_for(20, least=200, most=min(2000, affordable)),
            most_updates=batches.updates_for(20, least=200, most=10**9),
            lr=0.005 if cell == "rnn" else 0.02,
            name=name,
            label=label,
            share=0.5,
            checks=10,
        )

    histories = train(two_way, None, "Two-way"), train(one_way, "one-way", "One-way")
    both = {"Two-way": two_way, "One-way": one_way}

    page.text(
        """What belongs in a gap often depends on what comes after it. A one-way {cell} has read
        only the {unit}s before. A *bidirectional* one adds a second cell, which reads from the end,
        and guesses from both states. The two models here have states of the same total size, and
        learn from the same {count:,} sentences of {source}.""",
        cell=cell.upper(),
        unit=unit,
        count=len(training),
        source=", ".join(path.name for path in data) if data else kit.datasets.DOCUMENTS_CREDIT,
    )
    page.equations(
        "one way:    y_t = head(forward h_{t-1})",
        "two ways:   y_t = head([forward h_{t-1}, backward h_{t+1}])",
    )
    few = min(held_out, key=lambda s: (len(s) < 5, np.sum(s[:5] == kit.UNKNOWN)))[:5]
    middle, names = len(few) // 2, vocabulary.decode(few)
    L = nn.cross_entropy(two_way(few[None])[:, middle], few[[middle]]).named("L")
    page.figure(
        viz.draw(L, "cells", inputs=names),
        "graph",
        f"The two-way model's loss for “{names[middle]}”. Gradient flows outwards from the gap.",
    )

    page.heading("Fill this one in")
    if question is None:
        usable = max(held_out, key=lambda s: min(len(s), 12) - np.sum(s == kit.UNKNOWN))[:12]
        own = vocabulary.decode(usable), len(usable) // 2
        question = own if data or tokens == "chars" else parse(EXAMPLE, tokens, "--text")
    pieces, gap = question
    x = vocabulary.encode(pieces)
    page.sample(with_gap(pieces, gap, tokens), "Try your own with --text, and ___ for the gap.")
    page.table(
        ["Model", "Its likeliest fillings"],
        [[name, fillings(model, x, gap, vocabulary)] for name, model in both.items()],
    )

    page.heading("One way against two")
    guesses = {name: guess_all(model, held_out) for name, model in both.items()}
    scores = {name: np.mean((guess == truth)[known]) for name, guess in guesses.items()}
    commonest = np.mean(truth[known] == kit.END + 1)  # the vocabulary has the commonest first
    page.text(
        """Each {unit} of {:,} held-out sentences takes its turn as the gap. {:.1%} of them are
        outside the vocabulary of {:,}, and are not scored. Many gaps have several good fillings,
        and only the writer's own counts as right.""",
        *(len(held_out), 1 - known.mean(), len(vocabulary)),
        unit=unit,
    )
    page.scores("Held-out gaps right", scores | {f"Always the commonest {unit}": commonest}, ".1%")
    page.figure(kit.learning_curve(*histories, loss=f"nats per {unit}"), "learning-curve")
    page.record(
        accuracy=scores["Two-way"], one_way_accuracy=scores["One-way"], majority_accuracy=commonest
    )
    starts = np.cumsum([0, *map(len, held_out)])
    middles = (starts[:-1] + starts[1:]) // 2
    rows = []
    scored = np.flatnonzero(known[middles])
    for n in scored[evaluation.hits_and_misses((guesses["Two-way"] == truth)[middles[scored]])]:
        at = middles[n]
        marks = [kit.mark(vocabulary.tokens[g[at]], g[at] == truth[at]) for g in guesses.values()]
        sentence = with_gap(sentences[split.test[n]], at - starts[n], tokens)
        rows.append([sentence, vocabulary.tokens[truth[at]], *marks])
    page.table(["Held-out sentence", "Written", *both], rows, "The two-way's mistakes come last.")

    page.heading(f"The hidden {unit} cannot leak")
    reach = {name: influence(model, x, gap) for name, model in both.items()}
    page.text(
        """Training never blanks anything out: one pass guesses every position. That is safe only
        because the guess at t uses the states at t − 1 and t + 1, and neither has read {unit} t.
        The gradient is the proof. For the two-way model's guess, its size at the gap is {:g}. A
        second bidirectional layer would spoil this, by passing the {unit} across.""",
        reach["Two-way"][gap],
        unit=unit,
    )
    page.figure(
        influence_plot(reach, pieces, gap),
        "influence",
        "The gradient of each model's best guess with respect to each input vector.",
    )
    page.record(gradient_at_gap=reach["Two-way"][gap])

    page.heading("Why it cannot stream")
    page.text(
        """The backward cell starts at the end. Each new {} moves the end, so the backward pass must
        be run again, and any earlier answer may change. The one-way model's answer is final as soon
        as it reaches the gap. That is why live text and speech need one-way models, or a delay.""",
        unit,
    )
    page.table(
        ["Arrived so far", *both],
        [
            [with_gap(pieces[:end], gap, tokens)]
            + [fillings(model, x[:end], gap, vocabulary, 1) for model in both.values()]
            for end in range(gap + 1, min(len(x), gap + 8) + 1)
        ],
    )


def parse(text: str, tokens: str, where: str) -> tuple[list[str], int]:
    """A sentence's tokens, with one standing in for the gap, and the gap's position."""
    sides = [kit.tokenise(side, tokens) for side in re.split(r"_+", text)]
    if len(sides) != 2:
        raise kit.UserError(
            f"{where} has {len(sides) - 1} gaps. Mark exactly one with underscores, as in "
            f'"{EXAMPLE}"'
        )
    if (count := len(sides[0]) + len(sides[1])) > MAX_TOKENS:
        raise kit.UserError(f"{where} has {count:,} tokens. Shorten it to {MAX_TOKENS:,} at most.")
    return [*sides[0], "___", *sides[1]], len(sides[0])


def with_gap(pieces: Sequence[str], gap: int, tokens: str) -> str:
    return kit.join([*pieces[:gap], "___", *pieces[gap + 1 :]], tokens)


def likeliest(y: Array) -> Any:
    """The best real token, never one of the vocabulary's special ones."""
    return y[..., kit.END + 1 :].argmax(-1) + kit.END + 1


def guess_all(model: models.GapFiller, sentences: Sequence[Array]) -> Array:
    padded = evaluation.each(lambda x, n: likeliest(model(x, n).value), sentences)
    return np.concatenate([row[: len(s)] for row, s in zip(padded, sentences, strict=True)])


def fillings(
    model: models.GapFiller, x: Array, gap: int, vocabulary: kit.Vocabulary, count: int = 5
) -> str:
    p = tr.softmax(model(x[None])[0, gap]).value
    best = [i for i in np.argsort(-p) if i > kit.END][:count]
    return ",  ".join(f"{vocabulary.tokens[i].replace(' ', '␣')} {p[i]:.0%}" for i in best)


def influence(model: models.GapFiller, x: Array, gap: int) -> Array:
    """‖∂ log p(best guess) / ∂x_t‖ for each position t."""
    xs = model.embedding(x[None])
    y = model.guess(xs)[0, gap]
    [gradient] = tr.grad(tr.log_softmax(y)[likeliest(y.value)], [xs])
    norms: Array = np.linalg.norm(gradient.value[0], axis=-1)
    return norms


def influence_plot(reach: dict[str, Array], pieces: Sequence[str], gap: int) -> plots.Plot:
    shown = np.arange(max(0, gap - 7), min(len(pieces), gap + 8))
    figure, axes = plots.figure(size=(7.5, 3))
    for offset, (name, norms) in zip((-0.2, 0.2), reach.items(), strict=True):
        axes.bar(shown + offset, norms[shown], 0.38, label=name)
    axes.set_xticks(shown, ["___" if t == gap else pieces[t][:14] for t in shown.tolist()])
    axes.tick_params("x", labelrotation=30 if len(shown) > 10 else 0)
    axes.set_ylabel("size of the gradient")
    axes.legend()
    return figure


def load(saved: kit.Saved, two_way: bool = True) -> models.GapFiller:
    model = build(saved["cell"], len(saved["vocabulary"]), saved["hidden"], two_way)
    return saved.load(model, None if two_way else "one-way")


def answer(saved: kit.Saved, text: str = "") -> str:
    vocabulary, (pieces, gap) = (
        kit.Vocabulary(saved["vocabulary"]),
        parse(text, saved["tokens"], "--text"),
    )
    x = vocabulary.encode(pieces)
    return "\n".join(
        f"{name}: {fillings(load(saved, two_way), x, gap, vocabulary)}"
        for name, two_way in [("Two-way", True), ("One-way", False)]
    )


def screen(lines: list[str]) -> None:
    for number, line in enumerate(lines, start=1):
        if line.strip():
            parse(line, "words", f"Line {number}")


def predict(saved: kit.Saved, lines: list[str]) -> list[str]:
    vocabulary, model = kit.Vocabulary(saved["vocabulary"]), load(saved)
    asked = {
        n: parse(line, saved["tokens"], f"Line {n + 1}")
        for n, line in enumerate(lines)
        if line.strip()
    }
    sentences = [vocabulary.encode(pieces) for pieces, _ in asked.values()]
    rows = evaluation.each(lambda x, n: likeliest(model(x, n).value), sentences)
    answers = {n: vocabulary.tokens[row[asked[n][1]]] for n, row in zip(asked, rows, strict=True)}
    return [answers.get(n, "") for n in range(len(lines))]
