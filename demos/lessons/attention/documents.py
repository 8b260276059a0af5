"""Read long reviews by attention at two levels: words into sentences, sentences into a document."""

import functools
from collections.abc import Callable, Sequence
from typing import Annotated, TypeVar

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn import models, nn, viz
from tinygrad_rnn.core.tensor import Array
from tinygrad_rnn.demos import kit
from tinygrad_rnn.demos.kit import evaluation, options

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
Fitted = tuple[models.HierarchicalAttention, kit.History, Array]  # and which test answers are right
Item = TypeVar("Item")

LONGEST = {"words": 40, "chars": 120}  # a longer sentence is read as several
VOCABULARY_FROM = 10_000  # documents


def build(
    cell: str, words: int, labels: int, hidden: int, seed: int = 0
) -> models.HierarchicalAttention:
    return models.HierarchicalAttention(
        words, labels, 32, hidden, kit.CELLS[cell], word_dropout=0.1, rng=seed
    )


def excerpt(sentences: Sequence[str], tokens: str, most: int) -> list[list[str]]:
    """The tokens of a document's first and last sentences, where a verdict usually stands."""

    def ends(parts: Sequence[Item]) -> Sequence[Item]:
        return parts if len(parts) <= most else [*parts[: most // 2], *parts[most // 2 - most :]]

    step, whole = LONGEST[tokens], (kit.tokenise(each, tokens) for each in ends(sentences))
    return list(ends([part[i : i + step] for part in whole for i in range(0, len(part), step)]))


def flattened(document: Document) -> Document:
    """The same words as one long sentence, which leaves the model only one level to use."""
    return [np.concatenate(document)] if document else []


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
    texts, labels = kit.read_documents(data, *reading) if data else reviews(run.quick)
    extra, extra_labels = kit.read_documents(test, *reading, labels) if test else ([], [])
    distinct, y = np.unique(labels + extra_labels, return_inverse=True)
    texts, names = texts + extra, list[str](distinct.tolist())
    split = kit.split([*map(tuple, texts)], run.seed, len(extra), most=100 if run.quick else 2500)
    few = len(texts) <= 2000
    most = sentences or (40 if few and not run.quick else 12)

    pieces = functools.cache(lambda i: excerpt(texts[i], tokens, most))
    known = (sentence for i in split.train[:VOCABULARY_FROM] for sentence in pieces(i))
    vocabulary = kit.Vocabulary.build(known, min_count=3, max_size=15_000)
    run.keep(vocabulary=vocabulary.tokens, labels=names, sentences=most)

    @functools.cache
    def document(i: int) -> Document:
        return [vocabulary.encode(sentence) for sentence in pieces(i)]

    sizes = [sum(map(len, text)) for text in texts]
    batches = kit.Batches(split.train, 8 if few else 32, run.seed, sizes)
    validation = split.validation[:500]

    def fit(view: Callable[[Document], Document], name: str | None, label: str) -> Fitted:
        model = build(cell, len(vocabulary), len(names), hidden, run.seed)

        def loss(update: kit.Update) -> tr.Tensor:
            batch = batches[update.number]
            return nn.cross_entropy(model([view(document(i)) for i in batch]).logits, y[batch])

        def validate() -> float:
            found = logits(model, [view(document(i)) for i in validation])
            return evaluation.doubt(found, y[validation])

        history = kit.train(
            run,
            model,
            loss,
            validate,
            updates=batches.updates_for(5, least=100, most=600),
            most_updates=batches.updates_for(5, least=100, most=10**9),
            lr=0.003 if few else 0.01,
            name=name,
            label=label,
            share=0.5,
            checks=6,
            patience=3,
        )
        held_out = [view(document(i)) for i in split.test]
        return model, history, kit.fast(run, logits)(model, held_out).argmax(-1) == y[split.test]

    model, history, right = fit(list, None, "Hierarchical")
    _, flat_history, flat_right = fit(flattened, "flat", "Flat")

    page.text(
        """A long review is hundreds of words, and most say nothing about its verdict. *Hierarchical
        attention* follows the text's own structure. One two-way {cell} reads each sentence, and
        attention pools its states into a sentence vector. A second reads those vectors, and
        attention pools them into a document vector. The query u is not computed from anything: it
        is learned, and stands for the question “does this matter?”.

        The data is {source}: {count:,} documents with {labels} labels. Of a document with more
        than {most} sentences, the model reads that many from its start and end (`--sentences`). A
        sentence of more than {longest} {tokens} counts as several.""",
        cell=cell.upper(),
        source=", ".join(path.name for path in data) if data else kit.datasets.DOCUMENTS_CREDIT,
        count=len(texts),
        labels=len(names),
        most=most,
        longest=LONGEST[tokens],
        tokens=tokens,
    )
    page.equations("s_t = tanh(W·h_t + b)·u      α = softmax(s)      summary = Σ α_t·h_t")
    first = split.test[0]
    L = nn.cross_entropy(model([[ids[:3] for ids in document(first)[:2]]]).logits, y[[first]])
    page.figure(
        viz.draw(L.named("L")),
        "graph",
        "The start of one document. The first level runs over words, with the sentences as its "
        "batch; the second runs over sentences.",
    )

    page.heading("Beside a flat model")
    counted = split.train[: history.updates * batches.size]
    bags = [np.concatenate([[kit.PAD], *document(i)]) for i in (*counted, *split.test)]
    counter = evaluation.NaiveBayes(bags[: len(counted)], y[counted], len(names), len(vocabulary))
    bayes = np.mean(counter.predict(bags[len(counted) :]) == y[split.test])
    page.text(
        """The flat model has the same layers and reads the same words, but as one long sentence. So
        its loop has hundreds of steps where the other's has tens, and it cannot weigh a sentence as
        a whole. Naive Bayes counts words in {:,} training documents. The scores come from {:,}
        held-out ones, so the first may truly be anywhere from {}: a smaller gap is no evidence.""",
        *(len(counted), len(right), evaluation.chance_range(right)),
    )
    scores = {"Hierarchical": right.mean(), "Flat": flat_right.mean(), "Naive Bayes": bayes}
    page.scores("Held-out accuracy", scores, ".1%")
    page.figure(
        kit.learning_curve(
            history, flat_history, validation="validation: probability of wrong labels"
        ),
        "learning-curve",
    )
    page.record(
        accuracy=right.mean(),
        flat_accuracy=flat_right.mean(),
        naive_bayes_accuracy=bayes,
        test_examples=len(right),
        labels=names,
    )

    page.heading("Which sentences, and which words")
    page.text(
        """The bar beside each sentence is its weight in the document, and the shade of each word is
        its weight in the sentence, paler where the sentence counts for little. A weight says where
        the model looked, not which way that swayed it. These are its surest answers, right and
        wrong, among some held-out documents of a handy length."""
    )
    handy = np.argsort([abs(sum(map(len, pieces(i))) - 150) for i in split.test], kind="stable")
    for number, i in enumerate(examples(model, document, split.test[handy[:50]], y), start=1):
        found, by_sentence, by_word = model([document(i)])
        shaded = viz.shaded_text(pieces(i), by_word[0], by_sentence[0])
        shaded.save(run.out / f"review-{number}.html")
        guess, sure = found.argmax(), tr.softmax(found).max()
        verdict = "Right" if guess == y[i] else f"A mistake, for the label is “{names[y[i]]}”"
        page.html(shaded, f"{verdict}: the model says “{names[guess]}”, and is {sure:.0%} sure.")


def examples(
    model: models.HierarchicalAttention, document: Callable[[int], Document], among: Array, y: Array
) -> list[int]:
    """The surest right answer for each of two labels, and the surest mistake."""
    p = tr.softmax(logits(model, [document(i) for i in among])).value
    order = np.argsort(-p.max(-1), kind="stable")
    among, right = among[order], (p.argmax(-1) == y[among])[order]
    firsts = np.unique(y[among[right]], return_index=True)[1]
    return [*among[right][firsts[:2]], *among[~right][:1]]


def reviews(quick: bool) -> tuple[list[list[str]], list[str]]:
    texts, labels = kit.datasets.review_documents()
    every = 50 if quick else 1
    return [kit.split_sentences(text) for text in texts[::every]], labels[::every]


@tr.no_grad()
def logits(model: models.HierarchicalAttention, documents: Sequence[Document]) -> Array:
    sizes = [sum(map(len, document)) for document in documents]
    found = np.zeros((len(documents), model.head.W.shape[1]))
    for batch in kit.in_batches(range(len(documents)), 64, sizes):
        found[batch] = model([documents[i] for i in batch]).logits.value
    return found


def predict(saved: kit.Saved, lines: list[str]) -> list[str]:
    vocabulary, names = kit.Vocabulary(saved["vocabulary"]), saved["labels"]
    model = saved.load(build(saved["cell"], len(vocabulary), len(names), saved["hidden"]))
    parts = (excerpt(kit.split_sentences(x), saved["tokens"], saved["sentences"]) for x in lines)
    documents = [[vocabulary.encode(sentence) for sentence in part] for part in parts]
    guesses = logits(model, documents).argmax(-1)
    return [names[i] if document else "" for i, document in zip(guesses, documents, strict=True)]
