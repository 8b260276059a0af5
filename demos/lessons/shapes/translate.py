"""Train an encoder and a decoder to turn spelling into sounds, or any source into its target."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn import models, nn, viz
from tinygrad_rnn.core.tensor import Array
from tinygrad_rnn.demos import kit
from tinygrad_rnn.demos.data.translation import MAX_TOKENS, Language, Pairs, Tokens
from tinygrad_rnn.demos.kit import evaluation, options
from tinygrad_rnn.viz import plots

Unit = Literal["words", "chars"] | None
SourceUnit = Annotated[
    Unit, kit.option("Read by words or characters.", show_default="suits the data")
]
TargetUnit = Annotated[Unit, kit.option("The same, for the target alone.", show_default="--tokens")]
Reverse = Annotated[bool, kit.option("Translate from the target to the source.", "--reverse")]
Attention = Annotated[Literal["none", "dot", "additive"], kit.option("The main model's attention.")]
Ratio = Annotated[float, kit.option("How often training feeds the true token.", min=0, max=1)]
Beam = Annotated[int, kit.option("Beam width. 1 is greedy.", min=1, max=32)]
KINDS = {"none": "No attention", "dot": "Dot-product", "additive": "Additive"}
SMALL = 48  # the hidden size of the models that compare kinds of attention


def build(
    source: Language, target: Language, cell: str, hidden: int, attention: str, **more: Any
) -> models.Seq2Seq:
    sizes = len(source.tokens), len(target.tokens)
    width = max(16, 3 * hidden // 4 if max(sizes) > 200 else hidden // 4)  # words need more room
    more |= {"start": kit.START, "end": kit.END, "attention": attention}
    return models.Seq2Seq(*sizes, width, hidden, kit.CELLS[cell], **more)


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
    page, reading = run.page, (source_column, target_column, skip_missing)
    if data:
        rows = kit.read_pairs(data, *reading)
    else:
        words = kit.datasets.pronunciations()[:: 20 if run.quick else 1]
        rows = [(word, " ".join(sounds)) for word, sounds in words]
    given = kit.read_pairs(test, *reading) if test else []
    rows = [(b, a) if reverse else (a, b) for a, b in rows + given]
    units = tokens, target_tokens or (tokens if data else None)
    pairs = Pairs(rows, len(given), units, run.seed, 100 if run.quick else 2000)
    source, target, split = pairs.source, pairs.target, pairs.split

    run.keep(source=source.facts(), target=target.facts())
    lengths = pairs.source_lengths + 2 * pairs.target_lengths  # padding costs most in the target
    validation = [pairs.batch(b) for b in kit.in_batches(split.validation[:512], 128, lengths)]
    # The work that one example takes, in steps of a cell. A large vocabulary adds to it.
    work = np.mean(pairs.source_lengths + pairs.target_lengths * (1 + len(target.tokens) / 1000))

    def train(model: models.Seq2Seq, size: int, budget: float, **settings: Any) -> kit.History:
        batches = kit.Batches(split.train, size, run.seed, lengths)

        def loss(x: Array, y: Array, n: Array, ratio: float) -> tr.Tensor:
            return nn.cross_entropy(model(x, y, n, ratio), y, mask=y != kit.PAD)

        affordable = max(50, int(budget / (size * work)))
        return kit.train(
            run,
            model,
            lambda update: loss(*pairs.batch(batches[update.number]), teacher_forcing),
            lambda: float(np.mean([loss(*batch, 1).item() for batch in validation])),
            updates=batches.updates_for(20, least=min(400, affordable), most=affordable),
            most_updates=batches.updates_for(20, least=400, most=10**9),
            checks=10,
            **settings,
        )

    pace, few = 0.4 if cell == "rnn" else 1, len(split.train) < 10_000
    model = build(source, target, cell, hidden, attention, dropout=0.2 * few, rng=run.seed)
    history = train(
        model, 32 if few else 96, 3.2e6, lr=0.007 * pace, label="Main model", share=0.82
    )
    small = {kind: build(source, target, cell, SMALL, kind, rng=run.seed) for kind in KINDS}
    rivals = [
        train(small[kind], 48, 3e5, lr=0.015 * pace, name=kind, label=KINDS[kind], share=0.06)
        for kind in KINDS
    ]

    page.text(
        """A source and its translation differ in length and in order, so no output belongs to one
        input. An *encoder* reads the whole source, here from both ends, and its last state is the
        *context vector*. A *decoder* starts from that state, and writes until it writes `<eos>`.
        The data is {}: {:,} pairs. The main model is built on the {}, with {} units.""",
        ", ".join(path.name for path in data) if data else kit.datasets.PRONUNCIATIONS_CREDIT,
        *(len(rows), cell.upper(), hidden),
    )
    page.equations(
        "context = the encoder's last state      h_0 = context",
        "h_t = cell(target_{t-1}, h_{t-1})      L_t = −log softmax(head(h_t))[target_t]",
    )
    short = min(split.test, key=lambda i: abs(lengths[i] - 9) + abs(pairs.source_lengths[i] - 3))
    x, y = (ids[:, :4] for ids in pairs.batch([short])[:2])
    read, said = source.vocabulary.decode(x[0]), target.spell(target.vocabulary.decode(y[0]))

    def graph(model: models.Seq2Seq) -> Any:
        L = nn.cross_entropy(model(x, y, teacher_forcing=1), y, reduction="sum").named("L")
        return viz.draw(L, "cells", inputs=[read, ["<sos>", *said[:-1]]], targets=said)

    page.figure(
        graph(small["none"]),
        "graph",
        "One loss trains both halves: its gradient reaches the encoder through the context vector.",
    )

    page.heading("How well it translates")
    references = pairs.references()
    sources = list(references)

    def exact(answers: Sequence[Tokens]) -> Array:
        return np.array([a in references[s] for s, a in zip(sources, answers, strict=True)])

    greedy = translate(model, source, target, sources, 1)
    beamed = translate(model, source, target, sources, beam) if beam > 1 else greedy
    right, looked_up = exact(beamed), exact(pairs.look_up(sources))
    page.text(
        """The score comes from {:,} sources that had no part in training or in choosing when to
        stop. The decoder never sees a reference. Its answer counts only if every token matches one
        that the data gives for that source. With that many sources, the true accuracy may be
        anywhere from {}.""",
        *(len(sources), evaluation.chance_range(right)),
    )
    scores = {f"Beam of {beam}": right.mean()} if beam > 1 else {}
    scores |= {"Greedy": exact(greedy).mean(), "Copying the closest example": looked_up.mean()}
    page.scores("Held-out translations exactly right", scores, ".1%")
    page.table(
        ["Source", "Reference", "Model"],
        [
            [
                source.write(sources[i]),
                " / ".join(dict.fromkeys(map(target.write, references[sources[i]][:3]))),
                kit.mark(target.write(beamed[i]), right[i]),
            ]
            for i in evaluation.hits_and_misses(right, hits=6, misses=5)
        ],
        "Held-out sources. Mistakes come last.",
    )
    page.figure(kit.learning_curve(history, loss="nats per token"), "learning-curve")
    page.record(
        accuracy=right.mean(),
        greedy_accuracy=scores["Greedy"],
        lookup_accuracy=looked_up.mean(),
        test_sources=len(sources),
    )

    page.heading("Teacher forcing")
    page.text(
        """In training, the decoder can be fed the true token before each step, whatever it guessed.
        That is *teacher forcing*: it is quick, and one mistake does not spoil the rest. But in use
        the decoder has only its own guesses. The ratio is the chance that a step gets the true
        token. This model was trained at {:g}, and `--teacher-forcing` changes that.""",
        teacher_forcing,
    )
    sample = split.test[:300]
    by_ratio = {ratio: tokens_right(model, pairs, sample, ratio).mean() for ratio in (1, 0.5, 0)}
    page.table(
        ["Ratio when scoring", "Tokens right"],
        [[f"{ratio:g}", f"{share:.1%}"] for ratio, share in by_ratio.items()],
        "The same model on the same held-out pairs. Only a ratio of 0 is a fair test.",
    )
    page.record(token_accuracy_by_ratio=by_ratio)

    page.heading("Greedy, and with a beam")
    differ = [i for i in range(len(sources)) if greedy[i] != beamed[i]]
    page.text(
        """Greedy decoding takes the likeliest token at each step, and cannot take it back. Beam
        search keeps the few likeliest beginnings, so a token that was second can still win. With a
        width of {}, the two differ on {:.1%} of the sources.""",
        *(beam, len(differ) / len(sources)),
    )
    i = max(differ, key=lambda i: right[i], default=0)
    ids = source.vocabulary.encode(sources[i])[None]
    found = model.candidates(ids, max_length=target.longest + 1, beam=beam)[0]
    candidates = {tuple(target.vocabulary.decode(c.tokens)): c.log_probability for c in found}
    page.table(
        ["The beam at the end", "Probability"],
        [
            [kit.mark(target.write(tokens), tokens in references[sources[i]]), f"{np.exp(p):.1%}"]
            for tokens, p in candidates.items()
        ],
        f"For “{source.write(sources[i])}”. Greedy decoding gives “{target.write(greedy[i])}”.",
    )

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
    whole = {KINDS[k]: exact(translate(m, source, target, sources, 1)) for k, m in small.items()}
    parts = {KINDS[k]: tokens_right(m, pairs, split.test, 1) for k, m in small.items()}
    page.figure(
        by_length(
            (np.array([len(s) for s in sources]), whole | {"Main model": right}),
            (pairs.source_lengths[split.test], parts),
        ),
        "accuracy-by-length",
        "Held-out accuracy against the length of the source. Rare lengths are grouped.",
    )
    page.figure(kit.learning_curve(*rivals, loss="nats per token"), "attention-curves")
    page.record(
        small_accuracy={kind: whole[name].mean() for kind, name in KINDS.items()},
        small_token_accuracy={kind: parts[name].mean() for kind, name in KINDS.items()},
    )

    page.heading("Where the decoder looks")
    page.text(
        """The weights make an *alignment map*, with a row for each token written. The data never
        said which input goes with which output: the weights were trained by the same one loss."""
    )
    attentive = small["dot"] if attention == "none" else model
    page.figure(graph(attentive), "graph-attention", "Attention is a short path to every input.")
    i = max(range(len(sources)), key=lambda i: (right[i], -abs(len(sources[i]) - 9)))
    written = references[sources[i]][0] if not right[i] else beamed[i]
    shown = {"Main model": model} if attention != "none" else {}
    shown |= {f"Small, {KINDS[k].lower()}": small[k] for k in ("dot", "additive") if k != attention}
    for number, (title, aligner) in enumerate(shown.items(), start=1):
        y = np.array([[*target.vocabulary.encode(written), kit.END]])
        weights = aligner.alignment(source.vocabulary.encode(sources[i])[None], y)[0]
        queries = [*target.spell(written), "<eos>"]
        figure = viz.attention_map(weights, queries=queries, keys=list(sources[i]), title=title)
        page.figure(figure, f"alignment-{number}")


def translate(
    model: models.Seq2Seq, source: Language, target: Language, texts: Sequence[Tokens], beam: int
) -> list[Tokens]:
    def decode(x: Array, lengths: Array) -> list[list[int]]:
        return model.translate(x, lengths, target.longest + 1, beam)

    found = evaluation.each(
        decode, [source.vocabulary.encode(text) for text in texts], 4000 // beam
    )
    return [tuple(target.vocabulary.decode(ids)) for ids in found]


@tr.no_grad()
def tokens_right(model: models.Seq2Seq, pairs: Pairs, indices: Array, ratio: float) -> Array:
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
        bins = np.digitize(
            lengths, np.quantile(lengths, [0.05, 0.2, 0.4, 0.6, 0.8, 0.9, 0.97]), True
        )
        groups = [bins == b for b in np.unique(bins)]
        for name, right in scores.items():
            points = [(lengths[group].mean(), 100 * right[group].mean()) for group in groups]
            ax.plot(*zip(*points, strict=True), marker="o", ms=3.5, label=name)
        ax.set(title=title, xlabel="tokens in the source", ylim=(-2, 102))
    axes[0].set_ylabel("%")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def screen(lines: list[str], tokens: str | None = None) -> None:
    pieces = [kit.tokenise(line.strip(), tokens or "words") for line in lines]
    kit.check_lengths(pieces, MAX_TOKENS, "line")


def predict(saved: kit.Saved, lines: list[str], beam: int = 4) -> list[str]:
    source, target = Language(**saved["source"]), Language(**saved["target"])
    model = saved.load(build(source, target, saved["cell"], saved["hidden"], saved["attention"]))
    texts = [source.read(line) for line in lines]
    kit.check_lengths(texts, MAX_TOKENS, "line")
    answers = zip(texts, translate(model, source, target, texts, beam), strict=True)
    return [target.write(answer) if text else "" for text, answer in answers]
