"""Read long reviews by attention at two levels: words into sentences, sentences into a document."""

import functools
from collections.abc import Sequence
from typing import Annotated

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn import nn, viz
from tinygrad_rnn.demos import kit
from tinygrad_rnn.demos.kit import Array, evaluation, options
from tinygrad_rnn.models import HierarchicalAttention

Sentences = Annotated[
    int | None,
    kit.option(
        "Sentences read from each document: half from its start, half from its end.",
        min=1,
        max=200,
        show_default="suits the data",
    ),
]
Document = list[Array]  # the ids of each sentence
Labelled = tuple[list[list[str]], list[str]]  # each text's sentences, and its label
Fitted = tuple[HierarchicalAttention, Array]  # and which of its held-out answers are right

LONGEST = {"words": 40, "chars": 120}  # a longer sentence is read as several
VOCABULARY_FROM = 10_000  # documents


def build(cell: str, words: int, labels: int, hidden: int, seed: int = 0) -> HierarchicalAttention:
    return HierarchicalAttention(
        words, labels, 32, hidden, kit.CELLS[cell], word_dropout=0.1, rng=seed
    )


def excerpt(sentences: Sequence[str], tokens: str, most: int) -> list[list[str]]:
    """The tokens of a document's first and last sentences, where a verdict usually stands."""

    def ends[Item](parts: Sequence[Item]) -> Sequence[Item]:
        return parts if len(parts) <= most else [*parts[: most // 2], *parts[most // 2 - most :]]

    step, whole = LONGEST[tokens], (kit.tokenise(each, tokens) for each in ends(sentences))
    return list(ends([part[i : i + step] for part in whole for i in range(0, len(part), step)]))


class Documents:
    """Labelled documents. Each is cut into tokens only when it is first needed."""

    def __init__(
        self, run: kit.Run, own: Labelled, test: Labelled, tokens: str, most: int | None
    ) -> None:
        texts, (labels, self.y) = own[0] + test[0], np.unique(own[1] + test[1], return_inverse=True)
        self.tokens, self.labels, self.few = tokens, list[str](labels.tolist()), len(texts) <= 2000
        keys = [tuple(text) for text in texts]
        self.split = kit.split(keys, run.seed, len(test[0]), 100 if run.quick else 2500)
        self.most = most or (40 if self.few and not run.quick else 12)  # sentences
        self.pieces = functools.cache(lambda i: excerpt(texts[i], tokens, self.most))
        known = (each for i in self.split.train[:VOCABULARY_FROM] for each in self.pieces(i))
        self.vocabulary = kit.Vocabulary.build(known, min_count=3, max_size=15_000)
        self.ids = functools.cache(lambda i: [*map(self.vocabulary.encode, self.pieces(i))])
        sizes = [sum(map(len, text)) for text in texts]
        self.batches = kit.Batches(self.split.train, 8 if self.few else 32, run.seed, sizes)


def lesson(
    run: kit.Training,
    data: options.Data = None,
    test: options.Test = None,
    text_column: options.TextColumn = None,
    label_column: options.LabelColumn = None,
    skip_missing: options.SkipMissing = False,
    tokens: options.Tokens = "words",
    cell: options.Cell = "gru",
    hidden: options.Hidden = 16,
    sentences: Sentences = None,
) -> None:
    page, reading = run.page, (text_column, label_column, skip_missing)
    own = kit.read_documents(data, *reading) if data else reviews(run.quick)
    given = kit.read_documents(test, *reading, like=own[1]) if test else ([], [])
    documents = Documents(run, own, given, tokens, sentences)
    model, right = fit(run, documents, cell, hidden, flat=False)
    _, flat_right = fit(run, documents, cell, hidden, flat=True)
    introduce(page, model, documents, kit.names_of(data), cell)
    beside_flat(page, right, flat_right, documents)
    which_sentences(page, model, documents)


def fit(run: kit.Training, data: Documents, cell: str, hidden: int, flat: bool) -> Fitted:
    run.keep(vocabulary=data.vocabulary.tokens, labels=data.labels, sentences=data.most)
    model = build(cell, len(data.vocabulary), len(data.labels), hidden, run.seed)
    y, some, test = data.y, data.split.validation[:500], data.split.test

    def read(indices: Array) -> list[Document]:
        """Flat, a document is one long sentence, which leaves the model only one level to use."""
        return [[np.concatenate(d)] if flat and d else d for d in map(data.ids, indices)]

    def loss(batch: Array) -> tr.Tensor:
        return nn.cross_entropy(model(read(batch)).logits, y[batch])

    def validate() -> float:
        return evaluation.doubt(logits(model, read(some)), y[some])

    enough, recipe = data.batches.updates_for(5, least=100), kit.Recipe(0.003 if data.few else 0.01)
    budget = kit.Budget(min(enough, 600), most=enough, share=0.5)
    validation = kit.Validation(validate, checks=6, patience=3)
    name, label = ("flat", "Flat") if flat else (None, "Hierarchical")
    kit.train(run, model, data.batches.feed(loss), recipe, budget, validation, name, label)
    return model, run.fast(logits)(model, read(test)).argmax(-1) == y[test]


def introduce(
    page: kit.Page, model: HierarchicalAttention, data: Documents, files: str, cell: str
) -> None:
    page.text(
        """A long review is hundreds of words, and most say nothing about its verdict. *Hierarchical
        attention* follows the text's own structure. One two-way {} reads each sentence, and
        attention pools its states into a sentence vector. A second reads those vectors, and
        attention pools them into a document vector. The query u is not computed from anything: it
        is learned, and stands for the question “does this matter?”.

        The data is {}: {:,} documents with {} labels. Of a document with more
        than {} sentences, the model reads that many from its start and end (`--sentences`). A
        sentence of more than {} {} counts as several.""",
        *(cell.upper(), files or kit.datasets.DOCUMENTS_CREDIT, len(data.y), len(data.labels)),
        *(data.most, LONGEST[data.tokens], data.tokens),
    )
    page.equations("s_t = tanh(W·h_t + b)·u      α = softmax(s)      summary = Σ α_t·h_t")
    i = data.split.test[0]
    page.graph(
        nn.cross_entropy(model([[ids[:3] for ids in data.ids(i)[:2]]]).logits, data.y[[i]]),
        "The start of one document. The first level runs over words, with the sentences as its "
        "batch; the second runs over sentences.",
        view="auto",
    )


def beside_flat(page: kit.Page, right: Array, flat_right: Array, data: Documents) -> None:
    split, y, names = data.split, data.y, data.labels
    page.heading("Beside a flat model")
    counted = split.train[: page.histories["model"].updates * data.batches.size]
    bags = [np.concatenate([[kit.PAD], *data.ids(i)]) for i in (*counted, *split.test)]
    seen, unseen = bags[: len(counted)], bags[len(counted) :]
    counter = evaluation.NaiveBayes(seen, y[counted], len(names), len(data.vocabulary))
    bayes = np.mean(counter.predict(unseen) == y[split.test])
    page.text(
        """The flat model has the same layers and reads the same words, but as one long sentence. So
        its loop has hundreds of steps where the other's has tens, and it cannot weigh a sentence as
        a whole. Naive Bayes counts words in {:,} training documents. The scores come from {:,}
        held-out ones, so the first may truly be anywhere from {}: a smaller gap is no evidence.""",
        *(len(counted), len(right), evaluation.chance_range(right)),
    )
    scores = {"Hierarchical": right.mean(), "Flat": flat_right.mean(), "Naive Bayes": bayes}
    page.scores("Held-out accuracy", scores, "accuracy", "flat_accuracy", "naive_bayes_accuracy")
    page.learning_curve(validation="validation: probability of wrong labels")
    page.record(test_examples=len(right), labels=names)


def which_sentences(page: kit.Page, model: HierarchicalAttention, data: Documents) -> None:
    test, y, names = data.split.test, data.y, data.labels
    page.heading("Which sentences, and which words")
    page.text(
        """The bar beside each sentence is its weight in the document, and the shade of each word is
        its weight in the sentence, paler where the sentence counts for little. A weight says where
        the model looked, not which way that swayed it. These are its surest answers, right and
        wrong, among some held-out documents of a handy length."""
    )
    handy = np.argsort([abs(sum(map(len, data.pieces(i))) - 150) for i in test], kind="stable")
    for number, i in enumerate(examples(model, data, test[handy[:50]]), start=1):
        found, by_sentence, by_word = model([data.ids(i)])
        shaded = viz.shaded_text(data.pieces(i), by_word[0], by_sentence[0])
        shaded.save(page.out / f"review-{number}.html")
        guess, sure = found.argmax(), tr.softmax(found).max()
        verdict = "Right" if guess == y[i] else f"A mistake, for the label is “{names[y[i]]}”"
        page.html(shaded, f"{verdict}: the model says “{names[guess]}”, and is {sure:.0%} sure.")


def examples(model: HierarchicalAttention, data: Documents, among: Array) -> list[int]:
    """The surest right answer for each of two labels, and the surest mistake."""
    p = tr.softmax(logits(model, [data.ids(i) for i in among])).value
    order = np.argsort(-p.max(-1), kind="stable")
    among, right = among[order], (p.argmax(-1) == data.y[among])[order]
    firsts = np.unique(data.y[among[right]], return_index=True)[1]
    return [*among[right][firsts[:2]], *among[~right][:1]]


def reviews(quick: bool) -> Labelled:
    texts, labels = kit.datasets.reviews(long=True, every=50 if quick else 1)
    return [kit.split_sentences(text) for text in texts], labels


@tr.no_grad()
def logits(model: HierarchicalAttention, documents: Sequence[Document]) -> Array:
    sizes = [sum(map(len, document)) for document in documents]
    found = np.zeros((len(documents), model.head.W.shape[1]))
    for batch in kit.in_batches(range(len(documents)), 64, sizes):
        found[batch] = model([documents[i] for i in batch]).logits.value
    return found


def predict(saved: kit.Saved, lines: list[str]) -> list[str]:
    vocabulary, names = saved.vocabulary, saved["labels"]
    model = saved.load(build(saved["cell"], len(vocabulary), len(names), saved["hidden"]))
    parts = (excerpt(kit.split_sentences(x), saved["tokens"], saved["sentences"]) for x in lines)
    documents = [[vocabulary.encode(sentence) for sentence in part] for part in parts]
    guesses = logits(model, documents).argmax(-1)
    return [names[i] if document else "" for i, document in zip(guesses, documents, strict=True)]
