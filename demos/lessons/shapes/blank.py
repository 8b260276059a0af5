"""Train models to guess a missing word: one from the words before it, one from both sides."""

import re
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn import nn
from tinygrad_rnn.demos import kit
from tinygrad_rnn.demos.kit import Array, evaluation, options
from tinygrad_rnn.models import GapFiller

Text = Annotated[str, kit.option("A sentence with ___ for its gap. Uses a trained model if any.")]
EXAMPLE = "This is the ___ movie I have ever seen."
LONGEST = {"words": 40, "chars": 100}  # longer sentences are trained on in pieces
MAX_TOKENS = 1000
RIVALS = {"Two-way": None, "One-way": "one-way"}  # and the names of their checkpoints

Rivals = dict[str, GapFiller]
Question = tuple[list[str], int]  # a sentence's tokens, and the position of its gap


def build(cell: str, words: int, hidden: int, rival: str, **options: Any) -> GapFiller:
    """One way gets a state as large as the two ways' together, so that the contest is fair."""
    two_way, size = (True, hidden) if rival == "Two-way" else (False, 2 * hidden)
    return GapFiller(words, 64, size, kit.CELLS[cell], bidirectional=two_way, **options)


class Passages(kit.Texts):
    """Sentences, or pieces of long ones."""

    def __init__(self, run: kit.Run, data: options.Data, tokens: str) -> None:
        if data:
            documents = [kit.read_text(path) for path in data]
        else:
            documents, _ = kit.datasets.reviews(long=True, every=100 if run.quick else 6)
        self.source, most = kit.names_of(data) or kit.datasets.DOCUMENTS_CREDIT, LONGEST[tokens]
        whole = (kit.tokenise(s, tokens) for d in documents for s in kit.split_sentences(d))
        self.pieces = [tuple(s[i : i + most]) for s in whole for i in range(0, len(s), most)]
        self.split = kit.split(self.pieces, run.seed, most=100 if run.quick else 1000)
        seen, words = (self.pieces[i] for i in self.split.train), 500 if run.quick else 2000
        self.vocabulary = kit.Vocabulary.build(seen, min_count=2, max_size=words)
        super().__init__([self.vocabulary.encode(sentence) for sentence in self.pieces], tokens)
        if (np.concatenate(self.held_out) == kit.UNKNOWN).all():
            raise kit.UserError(
                f"None of the held-out {self.unit}s occurs twice in the rest of the text, so there "
                "is nothing to learn. Give more text, or use --tokens chars."
            )


def lesson(
    run: kit.Training,
    data: options.Data = None,
    tokens: options.Tokens = "words",
    cell: options.Cell = "lstm",
    hidden: options.Hidden = 64,
    text: Text = "",
) -> None:
    question = parse(text, tokens, "--text") if text else None
    page, passages = run.page, Passages(run, data, tokens)
    both = {rival: fit(run, passages, cell, hidden, rival) for rival in RIVALS}
    question = question or default_question(passages, english=not data and tokens == "words")
    introduce(page, both["Two-way"], passages, cell)
    fill_one_in(page, both, passages, question)
    one_way_against_two(page, both, passages)
    cannot_leak(page, both, passages, question)
    cannot_stream(page, both, passages, question)


def fit(run: kit.Training, data: Passages, cell: str, hidden: int, rival: str) -> GapFiller:
    run.keep(vocabulary=data.vocabulary.tokens)
    batches, V = kit.Batches(data.split.train, 32, run.seed, data.lengths), len(data.vocabulary)
    affordable = int(600_000 / (batches.size * data.lengths.mean()))
    dropout = 0.3 if batches.per_epoch < affordable / 3 else 0.0
    model = build(cell, V, hidden, rival, dropout=dropout, rng=run.seed)
    counts = 1 + np.bincount(np.concatenate(data.ids_of(data.split.train)), minlength=V)
    prior = np.log(counts / counts.mean())
    model.head.b = nn.Parameter(prior, dtype=np.float32)  # it starts from what is common

    def loss_on(batch: Array) -> tr.Tensor:
        x, n = kit.pad(data.ids_of(batch))
        return nn.cross_entropy(model(x, n), x, mask=x > kit.UNKNOWN)  # no padding, no <unk>

    enough = batches.updates_for(20, least=200)
    recipe = kit.Recipe(lr=0.005 if cell == "rnn" else 0.02)
    budget = kit.Budget(min(enough, affordable, 2000), most=enough, share=0.5)
    held_out = list(kit.in_batches(data.split.validation[:256], 64, data.lengths))
    validation = kit.Validation(lambda: evaluation.mean_loss(loss_on, held_out), checks=10)
    kit.train(run, model, batches.feed(loss_on), recipe, budget, validation, RIVALS[rival], rival)
    return model


def default_question(data: Passages, english: bool) -> Question:
    if english:
        return parse(EXAMPLE, "words", "--text")
    usable = max(data.held_out, key=lambda s: min(len(s), 12) - np.sum(s == kit.UNKNOWN))[:12]
    return data.vocabulary.decode(usable), len(usable) // 2


def introduce(page: kit.Page, two_way: GapFiller, data: Passages, cell: str) -> None:
    page.text(
        """What belongs in a gap often depends on what comes after it. A one-way {} has read
        only the {}s before. A *bidirectional* one adds a second cell, which reads from the end,
        and guesses from both states. The two models here have states of the same total size, and
        learn from the same {:,} sentences of {}.""",
        *(cell.upper(), data.unit, len(data.split.train), data.source),
    )
    page.equations(
        "one way:    y_t = head(forward h_{t-1})",
        "two ways:   y_t = head([forward h_{t-1}, backward h_{t+1}])",
    )
    few = min(data.held_out, key=lambda s: (len(s) < 5, np.sum(s[:5] == kit.UNKNOWN)))[:5]
    middle, names = len(few) // 2, data.vocabulary.decode(few)
    L = nn.cross_entropy(two_way(few[None])[:, middle], few[[middle]])
    caption = "The two-way model's loss for “{}”. Gradient flows outwards from the gap."
    page.graph(L, caption.format(names[middle]), inputs=names)


def fill_one_in(page: kit.Page, both: Rivals, data: Passages, question: Question) -> None:
    page.heading("Fill this one in")
    (pieces, gap), tokens = question, data.tokens
    page.sample(with_gap(pieces, gap, tokens), "Try your own with --text, and ___ for the gap.")
    page.table(
        ["Model", "Its likeliest fillings"],
        [[name, fillings(model, pieces, gap, data.vocabulary)] for name, model in both.items()],
    )


def one_way_against_two(page: kit.Page, both: Rivals, data: Passages) -> None:
    held_out, vocabulary, unit = data.held_out, data.vocabulary, data.unit
    truth = np.concatenate(held_out)
    known = truth != kit.UNKNOWN
    page.heading("One way against two")
    guesses = {name: np.concatenate(guess_all(model, held_out)) for name, model in both.items()}
    scores = {name: np.mean((guess == truth)[known]) for name, guess in guesses.items()}
    commonest = kit.END + 1  # the vocabulary has the commonest first
    page.text(
        """Each {unit} of {:,} held-out sentences takes its turn as the gap. {:.1%} of them are
        outside the vocabulary of {:,}, and are not scored. Many gaps have several good fillings,
        and only the writer's own counts as right.""",
        *(len(held_out), 1 - known.mean(), len(vocabulary)),
        unit=unit,
    )
    scores[f"Always the commonest {unit}"] = np.mean(truth[known] == commonest)
    page.scores("Held-out gaps right", scores, "accuracy", "one_way_accuracy", "majority_accuracy")
    page.learning_curve(loss=f"nats per {unit}")
    starts = np.cumsum([0, *map(len, held_out)])
    middles = (starts[:-1] + starts[1:]) // 2
    rows = []
    scored = np.flatnonzero(known[middles])
    for n in scored[evaluation.hits_and_misses((guesses["Two-way"] == truth)[middles[scored]])]:
        at = middles[n]
        marks = [kit.mark(vocabulary.tokens[g[at]], g[at] == truth[at]) for g in guesses.values()]
        sentence = with_gap(data.pieces[data.split.test[n]], at - starts[n], data.tokens)
        rows.append([sentence, vocabulary.tokens[truth[at]], *marks])
    page.table(["Held-out sentence", "Written", *both], rows, "The two-way's mistakes come last.")


def cannot_leak(page: kit.Page, both: Rivals, data: Passages, question: Question) -> None:
    (pieces, gap), unit = question, data.unit
    page.heading(f"The hidden {unit} cannot leak")
    x = data.vocabulary.encode(pieces)
    reach = {name: influence(model, x, gap) for name, model in both.items()}
    page.text(
        """Training never blanks anything out: one pass guesses every position. That is safe only
        because the guess at t uses the states at t − 1 and t + 1, and neither has read {unit} t.
        The gradient is the proof. For the two-way model's guess, its size at the gap is {:g}. A
        second bidirectional layer would spoil this, by passing the {unit} across.""",
        reach["Two-way"][gap],
        unit=unit,
    )
    shown = np.arange(max(0, gap - 7), min(len(pieces), gap + 8))
    caption = "The gradient of each model's best guess with respect to each input vector."
    with page.plot("influence", caption, size=(7.5, 3)) as ax:
        for offset, (name, norms) in zip((-0.2, 0.2), reach.items(), strict=True):
            ax.bar(shown + offset, norms[shown], 0.38, label=name)
        ax.set_xticks(shown, ["___" if t == gap else pieces[t][:14] for t in shown.tolist()])
        ax.tick_params("x", labelrotation=30 if len(shown) > 10 else 0)
        ax.set_ylabel("size of the gradient")
        ax.legend()
    page.record(gradient_at_gap=reach["Two-way"][gap])


def cannot_stream(page: kit.Page, both: Rivals, data: Passages, question: Question) -> None:
    pieces, gap = question
    page.heading("Why it cannot stream")
    page.text(
        """The backward cell starts at the end. Each new {} moves the end, so the backward pass must
        be run again, and any earlier answer may change. The one-way model's answer is final as soon
        as it reaches the gap. That is why live text and speech need one-way models, or a delay.""",
        data.unit,
    )
    page.table(
        ["Arrived so far", *both],
        [
            [with_gap(pieces[:end], gap, data.tokens)]
            + [fillings(model, pieces[:end], gap, data.vocabulary, 1) for model in both.values()]
            for end in range(gap + 1, min(len(pieces), gap + 8) + 1)
        ],
    )


def parse(text: str, tokens: str, where: str) -> Question:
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


def guess_all(model: GapFiller, sentences: Sequence[Array]) -> list[Array]:
    return evaluation.each_token(lambda x, n: likeliest(model(x, n).value), sentences)


def fillings(
    model: GapFiller, pieces: list[str], gap: int, vocabulary: kit.Vocabulary, count: int = 5
) -> str:
    p = tr.softmax(model(vocabulary.encode(pieces)[None])[0, gap]).value
    best = [i for i in np.argsort(-p) if i > kit.END][:count]
    return ",  ".join(f"{vocabulary.tokens[i].replace(' ', '␣')} {p[i]:.0%}" for i in best)


def influence(model: GapFiller, x: Array, gap: int) -> Array:
    """‖∂ log p(best guess) / ∂x_t‖ for each position t."""
    xs = model.embedding(x[None])
    y = model.guess(xs)[0, gap]
    [gradient] = tr.grad(tr.log_softmax(y)[likeliest(y.value)], [xs])
    return np.asarray(np.linalg.norm(gradient.value[0], axis=-1))


def trained(saved: kit.Saved, rival: str) -> GapFiller:
    model = build(saved["cell"], len(saved.vocabulary), saved["hidden"], rival)
    return saved.load(model, RIVALS[rival])


def answer(saved: kit.Saved, text: str) -> str:
    asked = parse(text, saved["tokens"], "--text")
    both = {name: trained(saved, name) for name in RIVALS}
    return "\n".join(f"{name}: {fillings(both[name], *asked, saved.vocabulary)}" for name in both)


def questions(lines: list[str], unit: str = "words") -> list[Question | None]:
    """A blank line asks nothing."""
    return [parse(x, unit, f"Line {n}") if x.strip() else None for n, x in enumerate(lines, 1)]


screen = questions  # a line with no gap, or with two, is refused before training


def predict(saved: kit.Saved, lines: list[str]) -> list[str]:
    vocabulary, model = saved.vocabulary, trained(saved, "Two-way")
    asked = questions(lines, saved["tokens"])
    rows = iter(guess_all(model, [vocabulary.encode(pieces) for pieces, _ in filter(None, asked)]))
    return [vocabulary.tokens[next(rows)[question[1]]] if question else "" for question in asked]
