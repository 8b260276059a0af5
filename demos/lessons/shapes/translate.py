"""Train an encoder and a decoder to turn spelling into sounds, or any source into its target."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn import nn, viz
from tinygrad_rnn.demos import kit
from tinygrad_rnn.demos.data.translation import MAX_TOKENS, Language, Pairs, Tokens
from tinygrad_rnn.demos.kit import Array, evaluation, options, plots
from tinygrad_rnn.models import Seq2Seq

Unit = Literal["words", "chars"] | None
SourceUnit = Annotated[
    Unit, kit.option("Read by words or characters.", show_default="suits the data")
]
TargetUnit = Annotated[Unit, kit.option("The same, for the target alone.", show_default="--tokens")]
Reverse = Annotated[bool, kit.option("Translate from the target to the source.", "--reverse")]
Attention = Annotated[Literal["none", "dot", "additive"], kit.option("The main model's attention.")]
Ratio = Annotated[float, kit.option("How often training feeds the true token.", min=0, max=1)]
Beam = Annotated[int, kit.option("Beam width. 1 is greedy.", min=1, max=32)]
Small = dict[str, Seq2Seq]  # by their kind of attention
KINDS = {"none": "No attention", "dot": "Dot-product", "additive": "Additive"}
SMALL = 48  # the hidden size of the models that compare kinds of attention
QUANTILES = [0.05, 0.2, 0.4, 0.6, 0.8, 0.9, 0.97]  # where the plot by length groups its sources


def build(
    source: Language, target: Language, cell: str, hidden: int, attention: str, **more: Any
) -> Seq2Seq:
    sizes = len(source.tokens), len(target.tokens)
    width = max(16, 3 * hidden // 4 if max(sizes) > 200 else hidden // 4)  # words need more room
    more |= {"start": kit.START, "end": kit.END, "attention": attention}
    return Seq2Seq(*sizes, width, hidden, kit.CELLS[cell], **more)


class Results:
    """The main model's translations of each held-out source."""

    def __init__(self, model: Seq2Seq, pairs: Pairs, beam: int) -> None:
        self.model, self.pairs, self.beam = model, pairs, beam
        self.references = pairs.references()
        self.sources = list(self.references)
        self.greedy = self.answers(model, 1)
        self.beamed = self.answers(model, beam) if beam > 1 else self.greedy
        self.right = self.exact(self.beamed)

    def answers(self, model: Seq2Seq, beam: int) -> list[Tokens]:
        return translate(model, self.pairs.source, self.pairs.target, self.sources, beam)

    def exact(self, answers: Iterable[Tokens]) -> Array:
        both = zip(self.sources, answers, strict=True)
        return np.array([answer in self.references[source] for source, answer in both])


def lesson(
    run: kit.Training,
    data: options.Data = None,
    test: options.Test = None,
    source_column: options.SourceColumn = None,
    target_column: options.TargetColumn = None,
    skip_missing: options.SkipMissing = False,
    reverse: Reverse = False,
    tokens: SourceUnit = None,
    target_tokens: TargetUnit = None,
    cell: options.Cell = "lstm",
    hidden: options.Hidden = 128,
    attention: Attention = "dot",
    teacher_forcing: Ratio = 1.0,
    beam: Beam = 4,
) -> None:
    reading, every = (source_column, target_column, skip_missing), 20 if run.quick else 1
    own = kit.read_pairs(data, *reading) if data else kit.datasets.pronunciations(every)
    given = kit.read_pairs(test, *reading) if test else []
    rows = [(b, a) if reverse else (a, b) for a, b in own + given]
    units = tokens, target_tokens or (tokens if data else None)
    pairs = Pairs(rows, len(given), units, run.seed, 100 if run.quick else 2000)
    run.keep(source=asdict(pairs.source), target=asdict(pairs.target))

    model = fit(run, pairs, cell, hidden, attention, teacher_forcing)
    small = {kind: fit(run, pairs, cell, None, kind, teacher_forcing) for kind in KINDS}
    page, results = run.page, Results(model, pairs, beam)
    introduce(page, small["none"], pairs, kit.names_of(data), cell, hidden)
    how_well(page, results)
    forcing(page, model, pairs, teacher_forcing)
    greedy_and_beam(page, results)
    bottleneck(page, small, results)
    where_it_looks(page, small, results, attention)


def fit(
    run: kit.Training, pairs: Pairs, cell: str, hidden: int | None, attention: str, ratio: float
) -> Seq2Seq:
    """Train the main model or, with no `hidden`, one of the small ones."""
    few = len(pairs.split.train) < 10_000
    if hidden:
        size, lr, steps, share, dropout = 32 if few else 96, 0.007, 3.2e6, 0.82, 0.2 * few
    else:
        size, lr, steps, share, dropout = 48, 0.015, 3e5, 0.06, 0.0
    languages = pairs.source, pairs.target
    model = build(*languages, cell, hidden or SMALL, attention, dropout=dropout, rng=run.seed)
    batches = kit.Batches(pairs.split.train, size, run.seed, pairs.lengths)

    def loss_on(batch: Array, forced: float = 1) -> tr.Tensor:
        x, y, n = pairs.batch(batch)
        return nn.cross_entropy(model(x, y, n, forced), y, mask=y != kit.PAD)

    # The work that one example takes, in steps of a cell. A large vocabulary adds to it.
    work = pairs.source_lengths + pairs.target_lengths * (1 + len(pairs.target.tokens) / 1000)
    enough, affordable = batches.updates_for(20, least=400), int(steps / (size * work.mean()))
    recipe = kit.Recipe(lr * (0.4 if cell == "rnn" else 1))
    budget = kit.Budget(min(enough, max(50, affordable)), most=enough, share=share)
    held_out = list(kit.in_batches(pairs.split.validation[:512], 128, pairs.lengths))
    validation = kit.Validation(lambda: evaluation.mean_loss(loss_on, held_out), checks=10)
    name, label = (None, "Main model") if hidden else (attention, KINDS[attention])
    loss = batches.feed(partial(loss_on, forced=ratio))
    kit.train(run, model, loss, recipe, budget, validation, name, label)
    return model


def show_graph(page: kit.Page, model: Seq2Seq, pairs: Pairs, name: str, caption: str) -> None:
    """The loss of a short held-out pair."""
    awkward = np.abs(pairs.lengths - 9) + np.abs(pairs.source_lengths - 3)
    x, y = (ids[:, :4] for ids in pairs.batch([min(pairs.split.test, key=awkward.__getitem__)])[:2])
    source, target = pairs.source, pairs.target
    read, said = source.vocabulary.decode(x[0]), target.spell(target.vocabulary.decode(y[0]))
    L = nn.cross_entropy(model(x, y, teacher_forcing=1), y, reduction="sum")
    page.graph(L, caption, name, inputs=[read, ["<sos>", *said[:-1]]], targets=said)


def introduce(
    page: kit.Page, plain: Seq2Seq, pairs: Pairs, files: str, cell: str, hidden: int
) -> None:
    page.text(
        """A source and its translation differ in length and in order, so no output belongs to one
        input. An *encoder* reads the whole source, here from both ends, and its last state is the
        *context vector*. A *decoder* starts from that state, and writes until it writes `<eos>`.
        The data is {}: {:,} pairs. The main model is built on the {}, with {} units.""",
        *(files or kit.datasets.PRONUNCIATIONS_CREDIT, len(pairs.sources), cell.upper(), hidden),
    )
    page.equations(
        "context = the encoder's last state      h_0 = context",
        "h_t = cell(target_{t-1}, h_{t-1})      L_t = −log softmax(head(h_t))[target_t]",
    )
    caption = (
        "One loss trains both halves: its gradient reaches the encoder through the context vector."
    )
    show_graph(page, plain, pairs, "graph", caption)


def how_well(page: kit.Page, results: Results) -> None:
    page.heading("How well it translates")
    pairs, sources, right = results.pairs, results.sources, results.right
    looked_up, greedy = results.exact(pairs.look_up(sources)), results.exact(results.greedy)
    page.text(
        """The score comes from {:,} sources that had no part in training or in choosing when to
        stop. The decoder never sees a reference. Its answer counts only if every token matches one
        that the data gives for that source. With that many sources, the true accuracy may be
        anywhere from {}.""",
        *(len(sources), evaluation.chance_range(right)),
    )
    scores = {f"Beam of {results.beam}": right.mean()} if results.beam > 1 else {}
    scores |= {"Greedy": greedy.mean(), "Copying the closest example": looked_up.mean()}
    page.scores("Held-out translations exactly right", scores)
    rows, write = [], pairs.target.write
    for i in evaluation.hits_and_misses(right, hits=6, misses=5):
        known = " / ".join(dict.fromkeys(map(write, results.references[sources[i]][:3])))
        said = kit.mark(write(results.beamed[i]), right[i])
        rows.append([pairs.source.write(sources[i]), known, said])
    page.table(["Source", "Reference", "Model"], rows, "Held-out sources. Mistakes come last.")
    page.learning_curve("model", loss="nats per token")
    page.record(
        accuracy=right.mean(),
        greedy_accuracy=scores["Greedy"],
        lookup_accuracy=looked_up.mean(),
        test_sources=len(sources),
    )


def forcing(page: kit.Page, model: Seq2Seq, pairs: Pairs, teacher_forcing: float) -> None:
    page.heading("Teacher forcing")
    page.text(
        """In training, the decoder can be fed the true token before each step, whatever it guessed.
        That is *teacher forcing*: it is quick, and one mistake does not spoil the rest. But in use
        the decoder has only its own guesses. The ratio is the chance that a step gets the true
        token. This model was trained at {:g}, and `--teacher-forcing` changes that.""",
        teacher_forcing,
    )
    sample = pairs.split.test[:300]
    by_ratio = {ratio: tokens_right(model, pairs, sample, ratio).mean() for ratio in (1, 0.5, 0)}
    page.table(
        ["Ratio when scoring", "Tokens right"],
        [[f"{ratio:g}", f"{share:.1%}"] for ratio, share in by_ratio.items()],
        "The same model on the same held-out pairs. Only a ratio of 0 is a fair test.",
    )
    page.record(token_accuracy_by_ratio=by_ratio)


def greedy_and_beam(page: kit.Page, results: Results) -> None:
    source, target = results.pairs.source, results.pairs.target
    sources, greedy, beam = results.sources, results.greedy, results.beam
    page.heading("Greedy, and with a beam")
    differ = [i for i in range(len(sources)) if greedy[i] != results.beamed[i]]
    page.text(
        """Greedy decoding takes the likeliest token at each step, and cannot take it back. Beam
        search keeps the few likeliest beginnings, so a token that was second can still win. With a
        width of {}, the two differ on {:.1%} of the sources.""",
        *(beam, len(differ) / len(sources)),
    )
    i = max(differ, key=lambda i: results.right[i], default=0)
    ids = source.vocabulary.encode(sources[i])[None]
    found = results.model.candidates(ids, max_length=target.longest + 1, beam=beam)[0]
    candidates = {tuple(target.vocabulary.decode(c.tokens)): c.log_probability for c in found}
    known = results.references[sources[i]]
    page.table(
        ["The beam at the end", "Probability"],
        [
            [kit.mark(target.write(c), c in known), f"{np.exp(p):.1%}"]
            for c, p in candidates.items()
        ],
        f"For “{source.write(sources[i])}”. Greedy decoding gives “{target.write(greedy[i])}”.",
    )


def bottleneck(page: kit.Page, small: Small, results: Results) -> None:
    pairs, test = results.pairs, results.pairs.split.test
    page.heading("The bottleneck, and attention")
    page.text(
        """The context vector has one size, however long the source. *Attention* lifts that limit:
        at each step the decoder scores every encoder output e_s against its own state, and reads
        their weighted sum. Three small models, of {} units and with the same budget, show the
        difference. A longer source also has more tokens to get right, so look at the gaps between
        the lines.""",
        SMALL,
    )
    page.equations(
        "dot-product:  score_s = h_t · e_s",
        "additive:  score_s = v · tanh(W_q·h_t + W_k·e_s + b)",
        "weights = softmax(scores)      y_t = head([h_t, Σ weight_s × e_s])",
    )
    whole = {KINDS[k]: results.exact(results.answers(m, 1)) for k, m in small.items()}
    parts = {KINDS[k]: tokens_right(m, pairs, test, 1) for k, m in small.items()}
    left = np.array([len(s) for s in results.sources]), whole | {"Main model": results.right}
    page.figure(
        by_length(left, (pairs.source_lengths[test], parts)),
        "accuracy-by-length",
        "Held-out accuracy against the length of the source. Rare lengths are grouped.",
    )
    page.learning_curve(*KINDS, name="attention-curves", loss="nats per token")
    page.record(
        small_accuracy={kind: whole[name].mean() for kind, name in KINDS.items()},
        small_token_accuracy={kind: parts[name].mean() for kind, name in KINDS.items()},
    )


def where_it_looks(page: kit.Page, small: Small, results: Results, attention: str) -> None:
    model, pairs, sources, right = results.model, results.pairs, results.sources, results.right
    page.heading("Where the decoder looks")
    page.text(
        """The weights make an *alignment map*, with a row for each token written. The data never
        said which input goes with which output: the weights were trained by the same one loss."""
    )
    attentive = small["dot"] if attention == "none" else model
    caption = "Attention is a short path to every input."
    show_graph(page, attentive, pairs, "graph-attention", caption)
    i = max(range(len(sources)), key=lambda i: (right[i], -abs(len(sources[i]) - 9)))
    written = results.beamed[i] if right[i] else results.references[sources[i]][0]
    shown = {"Main model": model} if attention != "none" else {}
    shown |= {f"Small, {KINDS[k].lower()}": small[k] for k in ("dot", "additive") if k != attention}
    x = pairs.source.vocabulary.encode(sources[i])[None]
    y = np.array([[*pairs.target.vocabulary.encode(written), kit.END]])
    for number, (title, aligner) in enumerate(shown.items(), start=1):
        weights, queries = aligner.alignment(x, y)[0], [*pairs.target.spell(written), "<eos>"]
        figure = viz.attention_map(weights, queries=queries, keys=list(sources[i]), title=title)
        page.figure(figure, f"alignment-{number}")


def translate(
    model: Seq2Seq, source: Language, target: Language, texts: Sequence[Tokens], beam: int
) -> list[Tokens]:
    def decode(x: Array, lengths: Array) -> list[list[int]]:
        return model.translate(x, lengths, target.longest + 1, beam)

    found = evaluation.each(decode, [*map(source.vocabulary.encode, texts)], 4000 // beam)
    return [tuple(target.vocabulary.decode(ids)) for ids in found]


@tr.no_grad()
def tokens_right(model: Seq2Seq, pairs: Pairs, indices: Array, ratio: float) -> Array:
    """For each example, the share of its target's tokens that the model guesses."""
    shares = np.zeros(len(pairs.sources))
    for batch in kit.in_batches(indices, 128, pairs.source_lengths):
        x, y, n = pairs.batch(batch)
        right = (model(x, y, n, ratio).argmax(-1) == y) & (y > kit.UNKNOWN)
        shares[batch] = right.sum(1) / pairs.target_lengths[batch]
    return shares[indices]


def by_length(*panels: tuple[Array, Mapping[str, Array]]) -> plots.Plot:
    figure, axes = plots.figure(1, 2, sharey=True)
    titles = "Whole translations right", "Tokens right, with teacher forcing"
    for ax, title, (lengths, scores) in zip(axes, titles, panels, strict=True):
        bins = np.digitize(lengths, np.quantile(lengths, QUANTILES), right=True)
        groups = [bins == b for b in np.unique(bins)]
        for name, right in scores.items():
            points = [(lengths[group].mean(), 100 * right[group].mean()) for group in groups]
            ax.plot(*zip(*points, strict=True), marker="o", ms=3.5, label=name)
        ax.set(title=title, xlabel="tokens in the source", ylim=(-2, 102))
    axes[0].set_ylabel("%")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


screen = partial(kit.check_lines, MAX_TOKENS)


def predict(saved: kit.Saved, lines: list[str], beam: int) -> list[str]:
    source, target = Language(**saved["source"]), Language(**saved["target"])
    model = saved.load(build(source, target, saved["cell"], saved["hidden"], saved["attention"]))
    texts = [source.read(line) for line in lines]
    kit.check_lengths(texts, MAX_TOKENS, "line")
    answers = zip(texts, translate(model, source, target, texts, beam), strict=True)
    return [target.write(answer) if text else "" for text, answer in answers]
