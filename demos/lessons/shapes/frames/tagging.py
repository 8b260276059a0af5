"""The `frames` lesson on a user's file: the same model shape, with a word for each frame."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from markupsafe import Markup

import tinygrad_rnn as tr
from tinygrad_rnn import models, nn, viz
from tinygrad_rnn.core.tensor import Array
from tinygrad_rnn.demos import kit
from tinygrad_rnn.demos.kit import evaluation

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


def build(cell: str, size: int, tags: int, hidden: int, seed: int = 0) -> models.SequenceTagger:
    rng = np.random.default_rng(seed)
    encoder = models.FeatureVectors(size, 64, dropout=0.2, rng=rng)
    return models.SequenceTagger(
        encoder, tags, hidden, kit.CELLS[cell], bidirectional=True, dropout=0.3, rng=rng
    )


def tag(model: models.SequenceTagger, sentences: Sequence[Array]) -> list[Array]:
    padded = evaluation.each(lambda x, n: model(x, n).argmax(-1), sentences)
    return [row[: len(sentence)] for row, sentence in zip(padded, sentences, strict=True)]


def lesson(
    run: kit.Training,
    data: list[Path],
    test: list[Path] | None,
    column: int | None,
    cell: str,
    hidden: int,
) -> None:
    page, own = run.page, kit.read_tagged(data, column=column)
    given = kit.read_tagged(test, [name for _, row in own for name in row], column) if test else []
    sentences, tags = zip(*own, *given, strict=True)
    kit.check_lengths(sentences, MAX_TOKENS, "sentence")
    keys = [tuple(sentence) for sentence in sentences]
    split = kit.split(keys, run.seed, len(given), most=100 if run.quick else 1000)
    number = {name: i for i, name in enumerate(sorted({name for row in tags for name in row}))}
    if len(number) > MAX_TAGS:
        raise kit.UserError(
            f"The data has {len(number):,} different tags, and the limit is {MAX_TAGS:,}. Check "
            "that each line has the token first and its tag after it."
        )
    names, y = list(number), [np.array([number[name] for name in row]) for row in tags]
    seen = (features(token) for i in split.train for token in sentences[i])
    vocabulary = kit.Vocabulary.build(seen, min_count=2, max_size=30_000)
    ids = [encode(sentence, vocabulary) for sentence in sentences]
    lengths = np.array([len(sentence) for sentence in sentences])

    model = build(cell, len(vocabulary), len(names), hidden, run.seed)
    run.keep(vocabulary=vocabulary.tokens, tags=names)
    batches = kit.Batches(split.train, 8 if len(ids) < 1000 else 32, run.seed, lengths)

    def loss(update: kit.Update) -> tr.Tensor:
        batch = batches[update.number]
        (x, n), (targets, _) = kit.pad([ids[i] for i in batch]), kit.pad([y[i] for i in batch], -1)
        return nn.cross_entropy(model(x, n), targets, mask=targets >= 0)

    def validate() -> float:
        guesses = np.concatenate(tag(model, [ids[i] for i in split.validation]))
        return float(np.mean(guesses != np.concatenate([y[i] for i in split.validation])))

    affordable = int(1.5e6 / (batches.size * lengths[split.train].mean()))
    history = kit.train(
        run,
        model,
        loss,
        validate,
        updates=batches.updates_for(10, least=min(300, affordable), most=min(3000, affordable)),
        most_updates=batches.updates_for(20, least=300, most=10**9),
        lr=0.003 if cell == "rnn" else 0.006,
        checks=12,
    )

    page.text(
        """Many inputs, and an output for each: every token of a sentence gets one of {} tags. The
        same word can take different tags, so its neighbours must decide. A sentence is there whole,
        unlike a live video, so one {} reads it forwards and another backwards. A token's input is a
        sum of learned vectors: for the word, its first and last letters, and its capitals. The data
        is {}: {:,} sentences.""",
        *(len(names), cell.upper(), ", ".join(path.name for path in data), len(own)),
    )
    page.equations("y_t = W_hy·[forward h_t, backward h_t] + c      L = L_1 + … + L_T")
    short = min(split.test, key=lambda i: abs(lengths[i] - 4))
    L = nn.cross_entropy(model(ids[short][None, :4]), y[short][None, :4], reduction="sum")
    page.figure(
        viz.draw(L.named("L"), "cells", inputs=sentences[short][:4], targets=tags[short][:4]),
        "graph",
        "Each step has its own loss, and its gradient flows both ways along the sentence.",
    )

    page.heading("With context, and without")
    answers = tag(model, [ids[i] for i in split.test])
    guesses, truth = np.concatenate(answers), np.concatenate([y[i] for i in split.test])
    usage: dict[str, Counter[int]] = defaultdict(Counter)
    for i in split.train:
        for token, label in zip(sentences[i], y[i].tolist(), strict=True):
            usage[token][label] += 1
    tokens = [token for i in split.test for token in sentences[i]]
    commonest = np.bincount(np.concatenate([y[i] for i in split.train])).argmax()
    usual = np.array([usage[t].most_common(1)[0][0] if t in usage else commonest for t in tokens])
    right, baseline = guesses == truth, usual == truth
    page.text(
        """The baseline sees one token at a time, and gives the tag that it had most often in
        training. The score comes from {:,} tokens that had no part in training or in choosing when
        to stop.""",
        len(tokens),
    )
    scores = {cell.upper(): right.mean(), "Each token's commonest tag": baseline.mean()}
    page.scores("Held-out tokens right", scores, ".1%")
    known_tags = np.array([len(usage.get(token, ())) for token in tokens])
    kinds = {
        "Had one tag": known_tags == 1,
        "Had several": known_tags > 1,
        "Unseen": known_tags == 0,
    }
    page.table(
        ["In training, the token", "Tokens", *scores],
        [
            [kind, these.sum(), f"{right[these].mean():.1%}", f"{baseline[these].mean():.1%}"]
            for kind, these in kinds.items()
            if these.any()
        ],
    )
    page.figure(kit.learning_curve(history, validation="validation: share wrong"), "learning-curve")
    page.record(accuracy=right.mean(), most_frequent_tag_accuracy=baseline.mean(), tags=names)

    page.heading("Word by word")
    perfect = [(answer == y[i]).all() for answer, i in zip(answers, split.test, strict=True)]
    order = np.argsort(np.abs(lengths[split.test] - 10) > 5, kind="stable")
    for n in order[evaluation.hits_and_misses(np.array(perfect)[order], hits=2, misses=3)]:
        i, said = split.test[n], [names[guess] for guess in answers[n][:30]]
        marks: list[Markup] = [kit.mark(a, a == b) for a, b in zip(said, tags[i], strict=False)]
        page.table(["", *sentences[i][:30]], [["Tag", *tags[i][:30]], ["Model", *marks]])
    page.text("For `--predict`, put a sentence on each line, with spaces between its tokens.")


def predict(saved: kit.Saved, lines: list[str]) -> list[str]:
    vocabulary, names = kit.Vocabulary(saved["vocabulary"]), saved["tags"]
    model = saved.load(build(saved["cell"], len(vocabulary), len(names), saved["hidden"]))
    sentences = [line.split() for line in lines]
    kit.check_lengths(sentences, MAX_TOKENS, "line")
    answers = tag(model, [encode(sentence, vocabulary) for sentence in sentences])
    return [" ".join(names[i] for i in answer) for answer in answers]
