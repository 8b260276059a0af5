"""The `frames` lesson on a user's file: the same model shape, with a word for each frame."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn import nn
from tinygrad_rnn.demos import kit
from tinygrad_rnn.demos.kit import Array, evaluation, options
from tinygrad_rnn.models import FeatureVectors, SequenceTagger

MAX_TOKENS = 1000
MAX_TAGS = 1000


@functools.lru_cache(maxsize=100_000)
def features(token: str) -> tuple[str, ...]:
    """What the model is told of a token. One that it has never seen still has an ending."""
    word = token.lower()
    kinds = (
        "X" if c.isupper() else "x" if c.isalpha() else "9" if c.isdigit() else c for c in token
    )
    shape = re.sub(r"(.)\1+", r"\1", "".join(kinds))  # "McCoy's" is XxXx'x
    endings = (f"last{n} {word[-n:]}" for n in (1, 2, 3, 4))
    return (f"word {word}", f"shape {shape}", f"first {word[:3]}", *endings)


def encode(sentence: Sequence[str], vocabulary: kit.Vocabulary) -> Array:
    ids = vocabulary.encode(feature for token in sentence for feature in features(token))
    return ids.reshape(len(sentence), len(features("a")))  # (T, features)


def build(cell: str, size: int, tags: int, hidden: int, seed: int = 0) -> SequenceTagger:
    rng = np.random.default_rng(seed)
    encoder = FeatureVectors(size, 64, dropout=0.2, rng=rng)
    return SequenceTagger(
        encoder, tags, hidden, kit.CELLS[cell], bidirectional=True, dropout=0.3, rng=rng
    )


def tag(model: SequenceTagger, sentences: Sequence[Array]) -> list[Array]:
    return evaluation.each_token(lambda x, n: model(x, n).argmax(-1), sentences)


class Sentences(kit.Texts):
    def __init__(
        self, run: kit.Run, data: list[Path], test: options.Test, column: int | None
    ) -> None:
        own = kit.read_tagged(data, column=column)
        given = kit.read_tagged(test, [t for _, row in own for t in row], column) if test else []
        self.source, self.own_count = kit.names_of(data), len(own)
        self.pieces, self.tags = zip(*own, *given, strict=True)
        kit.check_lengths(self.pieces, MAX_TOKENS, "sentence")
        keys = [tuple(sentence) for sentence in self.pieces]
        self.split = kit.split(keys, run.seed, len(given), most=100 if run.quick else 1000)
        self.names = sorted({name for row in self.tags for name in row})
        if len(self.names) > MAX_TAGS:
            raise kit.UserError(
                f"The data has {len(self.names):,} different tags, and the limit is {MAX_TAGS:,}. "
                "Check that each line has the token first and its tag after it."
            )
        number = {name: i for i, name in enumerate(self.names)}
        self.y = [np.array([number[name] for name in row]) for row in self.tags]
        seen = (features(token) for i in self.split.train for token in self.pieces[i])
        self.vocabulary = kit.Vocabulary.build(seen, min_count=2, max_size=30_000)
        super().__init__([encode(sentence, self.vocabulary) for sentence in self.pieces], "words")

    def truth(self, indices: Array) -> Array:
        """The tags of these sentences, end to end."""
        return np.concatenate([self.y[i] for i in indices])


def lesson(run: kit.Training, data: Sentences, cell: str, hidden: int) -> None:
    model = build(cell, len(data.vocabulary), len(data.names), hidden, run.seed)
    fit(run, model, data, cell)
    answers = tag(model, data.held_out)
    introduce(run.page, model, data, cell)
    with_and_without(run.page, np.concatenate(answers), data, cell)
    word_by_word(run.page, answers, data)


def fit(run: kit.Training, model: SequenceTagger, data: Sentences, cell: str) -> None:
    split, y = data.split, data.y
    run.keep(vocabulary=data.vocabulary.tokens, tags=data.names)
    batches = kit.Batches(split.train, 8 if len(y) < 1000 else 32, run.seed, data.lengths)

    def loss(batch: Array) -> tr.Tensor:
        (x, n), (targets, _) = kit.pad(data.ids_of(batch)), kit.pad([y[i] for i in batch], -1)
        return nn.cross_entropy(model(x, n), targets, mask=targets >= 0)

    def validate() -> float:
        guesses = np.concatenate(tag(model, data.ids_of(split.validation)))
        return float(np.mean(guesses != data.truth(split.validation)))

    affordable = int(1.5e6 / (batches.size * data.lengths[split.train].mean()))
    updates = min(batches.updates_for(10, least=300), affordable, 3000)
    budget = kit.Budget(updates, most=batches.updates_for(20, least=300))
    recipe = kit.Recipe(lr=0.003 if cell == "rnn" else 0.006)
    kit.train(run, model, batches.feed(loss), recipe, budget, kit.Validation(validate, checks=12))


def introduce(page: kit.Page, model: SequenceTagger, data: Sentences, cell: str) -> None:
    page.text(
        """Many inputs, and an output for each: every token of a sentence gets one of {} tags. The
        same word can take different tags, so its neighbours must decide. A sentence is there whole,
        unlike a live video, so one {} reads it forwards and another backwards. A token's input is a
        sum of learned vectors: for the word, its first and last letters, and its capitals. The data
        is {}: {:,} sentences.""",
        *(len(data.names), cell.upper(), data.source, data.own_count),
    )
    page.equations("y_t = W_hy·[forward h_t, backward h_t] + c      L = L_1 + … + L_T")
    i = data.short_example()
    L = nn.cross_entropy(model(data.ids[i][None, :4]), data.y[i][None, :4], reduction="sum")
    caption = "Each step has its own loss, and its gradient flows both ways along the sentence."
    page.graph(L, caption, inputs=data.pieces[i][:4], targets=data.tags[i][:4])


def with_and_without(page: kit.Page, guesses: Array, data: Sentences, cell: str) -> None:
    page.heading("With context, and without")
    split, truth = data.split, data.truth(data.split.test)
    usage: dict[str, Counter[int]] = defaultdict(Counter)
    for i in split.train:
        for token, label in zip(data.pieces[i], data.y[i].tolist(), strict=True):
            usage[token][label] += 1
    tokens = [token for i in split.test for token in data.pieces[i]]
    commonest = np.bincount(data.truth(split.train)).argmax()
    usual = np.array([usage[t].most_common(1)[0][0] if t in usage else commonest for t in tokens])
    right, baseline = guesses == truth, usual == truth
    page.text(
        """The baseline sees one token at a time, and gives the tag that it had most often in
        training. The score comes from {:,} tokens that had no part in training or in choosing when
        to stop.""",
        len(tokens),
    )
    scores = {cell.upper(): right.mean(), "Each token's commonest tag": baseline.mean()}
    page.scores("Held-out tokens right", scores, "accuracy", "most_frequent_tag_accuracy")
    seen = np.array([len(usage.get(token, ())) for token in tokens])  # different tags
    kinds = {"Had one tag": seen == 1, "Had several": seen > 1, "Unseen": seen == 0}
    page.table(
        ["In training, the token", "Tokens", *scores],
        [
            [kind, these.sum(), f"{right[these].mean():.1%}", f"{baseline[these].mean():.1%}"]
            for kind, these in kinds.items()
            if these.any()
        ],
    )
    page.learning_curve(validation="validation: share wrong")
    page.record(tags=data.names)


def word_by_word(page: kit.Page, answers: list[Array], data: Sentences) -> None:
    test, tags = data.split.test, data.tags
    page.heading("Word by word")
    perfect = [(answer == data.y[i]).all() for answer, i in zip(answers, test, strict=True)]
    order = np.argsort(np.abs(data.lengths[test] - 10) > 5, kind="stable")
    for n in order[evaluation.hits_and_misses(np.array(perfect)[order], hits=2, misses=3)]:
        i, said = test[n], [data.names[guess] for guess in answers[n][:30]]
        marks = [kit.mark(a, a == b) for a, b in zip(said, tags[i], strict=False)]
        page.table(["", *data.pieces[i][:30]], [["Tag", *tags[i][:30]], ["Model", *marks]])
    page.text("For `--predict`, put a sentence on each line, with spaces between its tokens.")


def predict(saved: kit.Saved, lines: list[str]) -> list[str]:
    vocabulary, names = saved.vocabulary, saved["tags"]
    model = saved.load(build(saved["cell"], len(vocabulary), len(names), saved["hidden"]))
    sentences = [line.split() for line in lines]
    kit.check_lengths(sentences, MAX_TOKENS, "line")
    answers = tag(model, [encode(sentence, vocabulary) for sentence in sentences])
    return [" ".join(names[i] for i in answer) for answer in answers]
