"""Train a model to read a review and say whether it is positive, or any text and give its label."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn import nn, viz
from tinygrad_rnn.demos import kit
from tinygrad_rnn.demos.kit import Array, evaluation, options, plots
from tinygrad_rnn.models import FeatureVectors, SequenceClassifier

from . import probes

Labelled = tuple[list[str], list[str]]  # texts, and their labels

MAX_TOKENS = 5000
NUDGE = 0.05  # as a part of the size of a text's vectors
NUDGE_BELOW = 0.9  # as a part of the loss of guessing


def build(cell: str, words: int, labels: int, hidden: int, seed: int = 0) -> SequenceClassifier:
    return SequenceClassifier(
        *(words, labels, 64, hidden, kit.CELLS[cell]),
        embedding=FeatureVectors,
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
    model: SequenceClassifier, x: Array, n: Array, y: Array, below: float
) -> tr.Tensor:
    """The loss once each text's vectors are nudged in the direction that raises it most.

    A nudge would stall a model that has yet to learn, so it waits for a loss `below` this.
    """

    def loss(xs: tr.Tensor) -> tr.Tensor:
        return nn.cross_entropy(model.classify(xs, n), y)

    xs = model.embedding(x)  # (B, T, D)
    if (L := loss(xs)).item() > below:
        return L
    [uphill] = tr.grad(L, [xs])
    size, slope = np.linalg.norm([xs.value, uphill.value], axis=(2, 3), keepdims=True) + 1e-12
    return loss(xs + uphill * (NUDGE * size / slope))


class Reviews(kit.Texts):
    def __init__(
        self, run: kit.Run, source: str, own: Labelled, test: Labelled, tokens: str
    ) -> None:
        labels, self.y = np.unique(own[1] + test[1], return_inverse=True)
        self.source, self.labels = source, list[str](labels.tolist())
        self.pieces = pieces = [tuple(kit.tokenise(text, tokens)) for text in own[0] + test[0]]
        kit.check_lengths(pieces, MAX_TOKENS)
        self.split = kit.split(pieces, run.seed, len(test[0]), 200 if run.quick else 3000)
        seen = (features(pieces[i], tokens) for i in self.split.train)
        self.vocabulary = kit.Vocabulary.build(seen, min_count=1 if tokens == "words" else 2)
        super().__init__([encode(text, tokens, self.vocabulary) for text in pieces], tokens)
        self.truth = self.y[self.split.test]
        sizes, train = (len(self.labels), len(self.vocabulary)), self.split.train
        self.counter = evaluation.NaiveBayes(self.ids_of(train), self.y[train], *sizes)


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
    reading = (text_column, label_column, skip_missing)
    own = kit.read_labelled(data, *reading) if data else kit.datasets.reviews(long=False)
    given = kit.read_labelled(test, *reading, like=own[1]) if test else ([], [])
    source = kit.names_of(data) or kit.datasets.SENTENCES_CREDIT
    page, reviews = run.page, Reviews(run, source, own, given, tokens)
    model = build(cell, len(reviews.vocabulary), len(reviews.labels), hidden, run.seed)
    fit(run, model, reviews, cell)
    right = logits(model, reviews.held_out).argmax(-1) == reviews.truth
    introduce(page, model, reviews, cell)
    one_batch(page, model, reviews)
    how_well(page, right, reviews, cell)
    which_words(page, model, reviews, right)
    no_single_unit(run, model, reviews, right)
    learned_vectors(page, model, reviews)


def fit(run: kit.Training, model: SequenceClassifier, data: Reviews, cell: str) -> None:
    split, y = data.split, data.y
    run.keep(vocabulary=data.vocabulary.tokens, labels=data.labels)
    batches = kit.Batches(split.train, 16 if len(y) < 2000 else 64, run.seed, data.lengths)
    guessing = -np.log(np.bincount(y[split.train])[y[split.train]] / len(split.train)).mean()

    def loss(batch: Array) -> tr.Tensor:
        x, n = kit.pad(data.ids_of(batch))
        return adversarial_loss(model, x, n, y[batch], below=NUDGE_BELOW * guessing)

    def validate() -> float:
        return evaluation.doubt(logits(model, data.ids_of(split.validation)), y[split.validation])

    enough = batches.updates_for(4.5, least=300)
    affordable = int(2e6 / (batches.size * max(data.lengths[split.train].mean(), 1)))
    recipe = kit.Recipe(lr=0.002 if cell == "rnn" else 0.004, average=0.99)
    budget = kit.Budget(min(enough, affordable, 1500), most=enough)
    kit.train(run, model, batches.feed(loss), recipe, budget, kit.Validation(validate, checks=12))


def introduce(page: kit.Page, model: SequenceClassifier, data: Reviews, cell: str) -> None:
    page.text(
        """Many inputs, one output. The model reads a text {unit} by {unit}, and must hold all that
        matters in its state, because the label is read from the last state alone. Here one {}
        reads forwards and another backwards, and their two last states are joined. The data is
        {}: {:,} texts with {} labels.""",
        *(cell.upper(), data.source, len(data.y), len(data.labels)),
        unit=data.unit,
    )
    page.equations("h_t = cell(x_t, h_{t-1})      y = W_hy·h_T + c      L = −log softmax(y)[label]")
    i = data.short_example()
    page.graph(
        nn.cross_entropy(model(data.ids[i][None, :5]), data.y[[i]]),
        "There is one loss, at the end. Its gradient must travel through the state to every input.",
        inputs=list(data.pieces[i][:5]),
        targets=[data.labels[data.y[i]]],
    )


def one_batch(page: kit.Page, model: SequenceClassifier, data: Reviews) -> None:
    page.heading("Texts of different lengths, in one batch")
    page.text(
        """A batch is a rectangle, so short texts are padded, and the model is told each `length`.
        Past its length a text's state stands still. The padding therefore changes no answer, and
        gets no gradient. Training puts texts of like lengths together, to waste little on it."""
    )
    few = [ids[:n] for ids, n in zip(data.held_out, (6, 2, 4), strict=False)]
    padded, counts = kit.pad(few)
    together = tr.softmax(model(padded, counts)).value[:, -1]
    alone = [tr.softmax(model(*kit.pad([text]))).value[0, -1] for text in few]
    page.table(
        [*(f"Step {t + 1}" for t in range(padded.shape[1])), "Length", "In the batch", "Alone"],
        [
            [*map(plots.visible, data.vocabulary.decode(row[:, 0])), count, f"{a:.4f}", f"{b:.4f}"]
            for row, count, a, b in zip(padded, counts, together, alone, strict=True)
        ],
        f"The beginnings of some texts, and the probability of “{data.labels[-1]}” for each.",
    )


def how_well(page: kit.Page, right: Array, data: Reviews, cell: str) -> None:
    page.heading("How well it does")
    bayes = np.mean(data.counter.predict(data.held_out) == data.truth)
    commonest = np.mean(data.truth == data.counter.sizes.argmax())
    page.text(
        """The score comes from {:,} texts that had no part in training or in choosing when to stop.
        With that many, the true accuracy may be anywhere from {}. Naive Bayes only counts {} and
        ignores their order. On a small set of texts it is hard to beat.""",
        *(len(right), evaluation.chance_range(right)),
        "words" if data.tokens == "words" else "characters and their pairs",
    )
    baselines = {"Naive Bayes": bayes, "Always the commonest label": commonest}
    metrics = "accuracy", "naive_bayes_accuracy", "majority_accuracy"
    page.scores("Held-out accuracy", {cell.upper(): right.mean()} | baselines, *metrics)
    caption = "The weights that do best on the validation texts are kept."
    page.learning_curve(validation="validation: probability of wrong labels", caption=caption)
    page.record(test_examples=len(right), labels=data.labels)


def which_words(page: kit.Page, model: SequenceClassifier, data: Reviews, right: Array) -> None:
    unit, names, y, test = data.unit, data.labels, data.y, data.split.test
    page.heading(f"Which {unit}s mattered")
    page.text(
        """The backward pass does not have to stop at the weights. Take the winning label's lead
        over the runner-up, and ask for its gradient with respect to each input vector x_t. The
        product x_t · ∂lead/∂x_t estimates how much of the lead would be lost without that {}.""",
        unit,
    )
    readable = np.argsort(data.lengths[test] > (40 if unit == "word" else 100), kind="stable")
    rows, separator = [], " " * (unit == "word")
    for i in test[readable[evaluation.hits_and_misses(right[readable])]]:
        guess, sureness, shares = probes.saliency(model, data.ids[i])
        shaded = viz.shaded_text(data.pieces[i][:300], shares[:300], separator=separator)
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


def no_single_unit(run: kit.Run, model: SequenceClassifier, data: Reviews, right: Array) -> None:
    page, held_out, truth = run.page, data.held_out, data.truth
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


def learned_vectors(page: kit.Page, model: SequenceClassifier, data: Reviews) -> None:
    unit, vocabulary = data.unit, data.vocabulary
    page.heading(f"One-hot {unit}s, and learned vectors")
    page.text(
        """As one-hot vectors of length {:,}, every two {unit}s are equally unlike: their cosine is
        0. Multiplying such a vector by a matrix picks one row, and that matrix is the embedding.
        Its rows are trained with the rest, so {unit}s with the same effect on the label move
        together, whether or not they mean the same.""",
        len(vocabulary),
        unit=unit,
    )
    vectors, usage = model.embedding.W.value, data.counter.usage
    if data.tokens == "chars":
        page.text("Each step's input also adds a vector for the last two characters as a pair.")
    telling = probes.telling_words(vectors, usage)
    if len(telling) > 3:
        names = [token[:20].replace(" ", "␣") for token in vocabulary.decode(telling)]
        header = [unit.capitalize(), "Nearest learned vectors, with their cosines"]
        page.table(header, probes.neighbours(vectors[telling], names))
        shares = usage / np.maximum(usage.sum(1, keepdims=True), 1)
        page.figure(
            probes.embedding_map(vectors[telling], names, shares[:, telling], data.labels),
            "embedding-map",
            f"Common {unit}s along the two directions in which their vectors vary most. The colour "
            "is the label whose training texts use each one most.",
        )


def logits(model: SequenceClassifier, texts: Sequence[Array]) -> Array:
    return np.array(evaluation.each(lambda x, n: model(x, n).value, texts))


screen = partial(kit.check_lines, MAX_TOKENS)


def predict(saved: kit.Saved, lines: list[str]) -> list[str]:
    vocabulary, names, tokens = saved.vocabulary, saved["labels"], saved["tokens"]
    model = saved.load(build(saved["cell"], len(vocabulary), len(names), saved["hidden"]))
    texts = [encode(kit.tokenise(line.strip(), tokens), tokens, vocabulary) for line in lines]
    kit.check_lengths(texts, MAX_TOKENS, "line")
    answers = zip(texts, logits(model, texts), strict=True)
    return [names[y.argmax()] if len(text) else "" for text, y in answers]
