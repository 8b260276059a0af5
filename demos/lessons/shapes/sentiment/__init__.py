"""Train a model to read a review and say whether it is positive, or any text and give its label."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn import models, nn, viz
from tinygrad_rnn.core.tensor import Array
from tinygrad_rnn.demos import kit
from tinygrad_rnn.demos.kit import evaluation, options
from tinygrad_rnn.viz.plots import visible

from . import probes

MAX_TOKENS = 5000
NUDGE = 0.05  # as a part of the size of a text's vectors
NUDGE_BELOW = 0.9  # as a part of the loss of guessing


def build(
    cell: str, words: int, labels: int, hidden: int, seed: int = 0
) -> models.SequenceClassifier:
    return models.SequenceClassifier(
        *(words, labels, 64, hidden, kit.CELLS[cell]),
        embedding=models.FeatureVectors,
        bidirectional=True,
        dropout=0.2,
        word_dropout=0.1,
        rng=seed,
    )


def features(text: Sequence[str], tokens: str) -> list[str]:
    """A word stands alone. A character says little, so it comes with the pair that it ends."""
    if tokens == "words":
        return list(text)
    return [feature for a, b in pairwise([" ", *text]) for feature in (b, a + b)]


def encode(text: Sequence[str], tokens: str, vocabulary: kit.Vocabulary) -> Array:
    ids = vocabulary.encode(features(text, tokens))
    return ids.reshape(len(text), 1 if tokens == "words" else 2)  # (T, features)


def adversarial_loss(
    model: models.SequenceClassifier, x: Array, n: Array, y: Array, below: float
) -> tr.Tensor:
    """The loss once each text's vectors are nudged in the direction that raises it most.

    A nudge would stall a model that has yet to learn, so it waits for a loss `below` this.
    """

    def loss(xs: tr.Tensor) -> tr.Tensor:
        return nn.cross_entropy(model.classify(xs, n), y)

    def size(xs: tr.Tensor) -> Any:
        return np.linalg.norm(xs.value, axis=(1, 2), keepdims=True) + 1e-12

    xs = model.embedding(x)  # (B, T, D)
    if (L := loss(xs)).item() > below:
        return L
    [uphill] = tr.grad(L, [xs])
    return loss(xs + uphill * (NUDGE * size(xs) / size(uphill)))


def lesson(
    run: kit.Training,
    data: options.Data = None,
    test: options.Test = None,
    text_column: options.TextColumn = None,
    label_column: options.LabelColumn = None,
    skip_missing: options.SkipMissing = False,
    tokens: options.Tokens = "words",
    cell: options.Cell = "lstm",
    hidden: options.Hidden = 64,
) -> None:
    page, unit = run.page, "character" if tokens == "chars" else "word"
    reading = (text_column, label_column, skip_missing)
    texts, labels = kit.read_labelled(data, *reading) if data else kit.datasets.review_sentences()
    test_texts, test_labels = kit.read_labelled(test, *reading, like=labels) if test else ([], [])
    texts, labels = texts + test_texts, labels + test_labels
    pieces = [tuple(kit.tokenise(text, tokens)) for text in texts]
    kit.check_lengths(pieces, MAX_TOKENS)
    split = kit.split(pieces, run.seed, len(test_texts), most=200 if run.quick else 3000)
    distinct, y = np.unique(labels, return_inverse=True)
    names: list[str] = distinct.tolist()
    seen = (features(pieces[i], tokens) for i in split.train)
    vocabulary = kit.Vocabulary.build(seen, min_count=1 if tokens == "words" else 2)
    ids = [encode(text, tokens, vocabulary) for text in pieces]
    lengths = np.array([len(text) for text in ids])

    model = build(cell, len(vocabulary), len(names), hidden, run.seed)
    run.keep(vocabulary=vocabulary.tokens, labels=names)
    batches = kit.Batches(split.train, 16 if len(ids) < 2000 else 64, run.seed, lengths)
    guessing = -np.log(np.bincount(y[split.train])[y[split.train]] / len(split.train)).mean()

    def loss(update: kit.Update) -> tr.Tensor:
        batch = batches[update.number]
        x, n = kit.pad([ids[i] for i in batch])
        return adversarial_loss(model, x, n, y[batch], below=NUDGE_BELOW * guessing)

    def validate() -> float:
        found = logits(model, [ids[i] for i in split.validation])
        return evaluation.doubt(found, y[split.validation])

    affordable = int(2e6 / (batches.size * max(lengths[split.train].mean(), 1)))
    history = kit.train(
        run,
        model,
        loss,
        validate,
        updates=batches.updates_for(4.5, least=min(300, affordable), most=min(1500, affordable)),
        most_updates=batches.updates_for(4.5, least=300, most=10**9),
        lr=0.002 if cell == "rnn" else 0.004,
        checks=12,
        average=0.99,
    )

    page.text(
        """Many inputs, one output. The model reads a text {unit} by {unit}, and must hold all that
        matters in its state, because the label is read from the last state alone. Here one {cell}
        reads forwards and another backwards, and their two last states are joined. The data is
        {source}: {count:,} texts with {labels} labels.""",
        unit=unit,
        cell=cell.upper(),
        source=", ".join(path.name for path in data) if data else kit.datasets.SENTENCES_CREDIT,
        count=len(texts),
        labels=len(names),
    )
    page.equations("h_t = cell(x_t, h_{t-1})      y = W_hy·h_T + c      L = −log softmax(y)[label]")
    short = min(split.test, key=lambda i: abs(lengths[i] - 4))
    L = nn.cross_entropy(model(ids[short][None, :5]), y[[short]]).named("L")
    page.figure(
        viz.draw(L, "cells", inputs=list(pieces[short][:5]), targets=[names[y[short]]]),
        "graph",
        "There is one loss, at the end. Its gradient must travel through the state to every input.",
    )

    page.heading("Texts of different lengths, in one batch")
    page.text(
        """A batch is a rectangle, so short texts are padded, and the model is told each `length`.
        Past its length a text's state stands still. The padding therefore changes no answer, and
        gets no gradient. Training puts texts of like lengths together, to waste little on it."""
    )
    few = [ids[i][:n] for i, n in zip(split.test, (6, 2, 4), strict=False)]
    padded, counts = kit.pad(few)
    together = tr.softmax(model(padded, counts)).value[:, -1]
    alone = [tr.softmax(model(*kit.pad([text]))).value[0, -1] for text in few]
    page.table(
        [*(f"Step {t + 1}" for t in range(padded.shape[1])), "Length", "In the batch", "Alone"],
        [
            [*map(visible, vocabulary.decode(row[:, 0])), count, f"{a:.4f}", f"{b:.4f}"]
            for row, count, a, b in zip(padded, counts, together, alone, strict=True)
        ],
        f"The beginnings of some texts, and the probability of “{names[-1]}” for each.",
    )

    page.heading("How well it does")
    held_out, truth = [ids[i] for i in split.test], y[split.test]
    right = logits(model, held_out).argmax(-1) == truth
    training = [ids[i] for i in split.train]
    counter = evaluation.NaiveBayes(training, y[split.train], len(names), len(vocabulary))
    bayes = np.mean(counter.predict(held_out) == truth)
    commonest = np.mean(truth == counter.sizes.argmax())
    page.text(
        """The score comes from {:,} texts that had no part in training or in choosing when to stop.
        With that many, the true accuracy may be anywhere from {}. Naive Bayes only counts {} and
        ignores their order. On a small set of texts it is hard to beat.""",
        len(truth),
        evaluation.chance_range(right),
        "words" if tokens == "words" else "characters and their pairs",
    )
    page.scores(
        "Held-out accuracy",
        {cell.upper(): right.mean(), "Naive Bayes": bayes, "Always the commonest label": commonest},
        ".1%",
    )
    page.figure(
        kit.learning_curve(history, validation="validation: probability of wrong labels"),
        "learning-curve",
        "The weights that do best on the validation texts are kept.",
    )
    page.record(
        accuracy=right.mean(),
        naive_bayes_accuracy=bayes,
        majority_accuracy=commonest,
        test_examples=len(truth),
        labels=names,
    )

    page.heading(f"Which {unit}s mattered")
    page.text(
        """The backward pass does not have to stop at the weights. Take the winning label's lead
        over the runner-up, and ask for its gradient with respect to each input vector x_t. The
        product x_t · ∂lead/∂x_t estimates how much of the lead would be lost without that {}.""",
        unit,
    )
    readable = np.argsort(lengths[split.test] > (100 if tokens == "chars" else 40), kind="stable")
    rows = []
    for i in split.test[readable[evaluation.hits_and_misses(right[readable])]]:
        guess, sureness, shares = probes.saliency(model, ids[i])
        shaded = viz.shaded_text(pieces[i][:300], shares[:300], separator=" " * (unit == "word"))
        rows.append([shaded, names[y[i]], kit.mark(names[guess], guess == y[i]), f"{sureness:.0%}"])
    page.table(
        ["Held-out text", "Label", "Model", "Sure"],
        rows,
        "Orange speaks for the model's answer, and blue against it. Mistakes come last.",
    )

    page.text(
        """Training used the same gradient. A few thousand texts are soon learned by heart. So once
        learning had begun, each text's vectors were moved by {:.0%} in the direction that most
        raises its loss. That is *adversarial training*.""",
        NUDGE,
    )

    page.heading("No single unit holds the answer")
    states = np.array(
        evaluation.each(lambda x, n: model.summarise(model.embedding(x), n).value, held_out)
    )
    without, changed = probes.without_each_unit(model.head, states, truth)
    page.text(
        """If one unit of the state stood for the label, zeroing it would ruin the answers. So zero
        each of the {} in turn. Accuracy was {:.1%}, and the worst loss of a unit leaves {:.1%}. No
        unit changes more than {:.1%} of the answers. Meaning that is spread over many units is a
        *distributed representation*. Dropout encourages it, by zeroing units during training.""",
        *(states.shape[1], right.mean(), without.min(), changed.max()),
    )
    page.figure(probes.ablation_plot(model.head, states, truth, without, run.rng(1)), "units")
    page.record(accuracy_without_worst_unit=without.min())

    page.heading(f"One-hot {unit}s, and learned vectors")
    page.text(
        """As one-hot vectors of length {:,}, every two {unit}s are equally unlike: their cosine is
        0. Multiplying such a vector by a matrix picks one row, and that matrix is the embedding.
        Its rows are trained with the rest, so {unit}s with the same effect on the label move
        together, whether or not they mean the same.""",
        len(vocabulary),
        unit=unit,
    )
    vectors, usage = model.embedding.W.value, counter.usage
    if tokens == "chars":
        page.text("Each step's input also adds a vector for the last two characters as a pair.")
    telling = probes.telling_words(vectors, usage)
    if len(telling) > 3:
        page.table(
            [unit.capitalize(), "Nearest learned vectors, with their cosines"],
            probes.neighbours(vectors, telling, vocabulary),
        )
        page.figure(
            probes.embedding_map(vectors, telling, usage, vocabulary, names),
            "embedding-map",
            f"Common {unit}s along the two directions in which their vectors vary most. The colour "
            "is the label whose training texts use each one most.",
        )


def logits(model: models.SequenceClassifier, texts: Sequence[Array]) -> Array:
    return np.array(evaluation.each(lambda x, n: model(x, n).value, texts))


def screen(lines: list[str], tokens: str | None = None) -> None:
    pieces = [kit.tokenise(line.strip(), tokens or "words") for line in lines]
    kit.check_lengths(pieces, MAX_TOKENS, "line")


def predict(saved: kit.Saved, lines: list[str]) -> list[str]:
    vocabulary, names = kit.Vocabulary(saved["vocabulary"]), saved["labels"]
    model = saved.load(build(saved["cell"], len(vocabulary), len(names), saved["hidden"]))
    tokens = saved["tokens"]
    texts = [encode(kit.tokenise(line.strip(), tokens), tokens, vocabulary) for line in lines]
    kit.check_lengths(texts, MAX_TOKENS, "line")
    answers = zip(texts, logits(model, texts), strict=True)
    return [names[y.argmax()] if len(text) else "" for text, y in answers]
