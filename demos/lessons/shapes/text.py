"""Train a model to predict the next character of a text, then let it write."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Annotated

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn import nn, viz
from tinygrad_rnn.demos import kit
from tinygrad_rnn.demos.kit import options, plots
from tinygrad_rnn.models import LanguageModel, sample
from tinygrad_rnn.nn.init import Seed

Window = Annotated[int, kit.option("Steps that the gradient flows back.", min=1, max=1000)]

SPECIAL = (kit.PAD, kit.UNKNOWN, kit.START, kit.END)  # never written
PASSAGE = 60  # held-out tokens, for the pictures
HELD_OUT = "Held-out loss in nats per character (lower is better)"


def build(cell: str, words: int, hidden: int, dropout: float = 0, seed: int = 0) -> LanguageModel:
    # The next token depends most on the last few, so the LSTM starts with no bias to remember.
    make_cell = partial(nn.LSTMCell, forget_bias=0) if cell == "lstm" else kit.CELLS[cell]
    width = 32 if words < 500 else 64
    return LanguageModel(make_cell, words, hidden, width, 1, dropout, rng=seed)


@dataclass
class TextWriter:
    model: nn.Module
    vocabulary: kit.Vocabulary
    tokens: str

    @cached_property
    def warm_up(self) -> list[int]:
        """A few tokens of its own up to a line's end, since a state of zeros writes badly."""
        known = self.vocabulary.ids
        end = known[next((mark for mark in "\n. " if mark in known), self.vocabulary.tokens[-1])]
        drawn = sample(self.model, [end], 40, 0.5, never=SPECIAL, until=end, rng=0)
        return [end, *drawn, end]

    def write(
        self, prompt: str, length: int, temperature: float, seed: Seed, until: str = ""
    ) -> str:
        """The prompt and what follows it."""
        ids = [*self.warm_up, *self.vocabulary.encode(kit.tokenise(prompt, self.tokens))]
        end = self.vocabulary.ids.get(until)
        drawn = sample(self.model, ids, length, temperature, never=SPECIAL, until=end, rng=seed)
        return kit.join([prompt] * bool(prompt) + self.vocabulary.decode(drawn), self.tokens)

    def complete(self, lines: list[str], length: int, temperature: float, seed: int) -> list[str]:
        """Each line, continued to its end."""
        rng, end = np.random.default_rng(seed), "\n" if self.tokens == "chars" else "."
        return [self.write(x, length, temperature, rng, end) for x in kit.track(lines, "writing")]


def lesson(
    run: kit.Training,
    data: options.Data = None,
    tokens: options.Tokens = "chars",
    cell: options.Cell = "lstm",
    hidden: options.AdaptedHidden = None,
    window: Window = 32,
    prompt: options.Prompt = "",
    temperature: options.Temperature = 0.8,
    length: options.Length = 400,
) -> None:
    page, corpus = run.page, kit.Corpus(data, tokens)
    size = len(corpus.train)
    hidden = hidden or (64 if size < 20_000 or run.quick else 128 if size < 100_000 else 256)
    model = fit(run, corpus, cell, hidden, window)
    introduce(page, model, corpus, cell, hidden)
    one_chunk(page, model, corpus, window)
    how_well(run, model, corpus, cell)
    teacher_forcing(page, model, corpus)
    write = partial(TextWriter(model, corpus.vocabulary, tokens).write, prompt, min(length, 1000))
    writing(run, write, corpus, temperature)
    inside_the_cell(page, model, corpus)


def fit(
    run: kit.Training, corpus: kit.Corpus, cell: str, hidden: int, window: int
) -> LanguageModel:
    size = len(corpus.train)  # less text gets smaller batches and more dropout
    streams = 16 if size < 100_000 else 32
    dropout = 0.3 if size < 100_000 else 0.15 if size < 700_000 else 0.0
    model = build(cell, len(corpus.vocabulary), hidden, dropout, run.seed)
    run.keep(vocabulary=corpus.vocabulary.tokens, hidden=hidden)

    def loss(update: kit.Update) -> tr.Tensor:
        inputs, targets = corpus.chunk(update.number, streams, window)
        # Now and then start from zeros, since that is where a prompt starts.
        state = update.state if update.number % 50 else None
        logits, update.state = model(inputs, state)  # `train` detaches the state: truncated BPTT
        return nn.cross_entropy(logits, targets)

    epoch = size / (streams * window)
    recipe = kit.Recipe(lr=0.003 if cell == "rnn" else 0.01, weight_decay=0.05)
    budget = kit.Budget(int(np.clip(20 * epoch, 200, 1500)), most=max(400, int(40 * epoch)))
    # At the peak learning rate, the score can stand still for five checks and yet fall far after.
    validation = kit.Validation(
        lambda: kit.stream_loss(model, corpus.validation), checks=10, patience=10
    )
    kit.train(run, model, loss, recipe, budget, validation)
    return model


def introduce(page: kit.Page, model: nn.Module, corpus: kit.Corpus, cell: str, hidden: int) -> None:
    page.text(
        """Given the text so far, which {} comes next? The answer is in the text itself, so any
        text is training data, with a target at every step. This one is {}: {:,}
        characters. The {} has {} units, and the whole model {:,} parameters.""",
        *(corpus.unit, corpus.source, len(corpus.text)),
        *(cell.upper(), hidden, sum(p.size for p in model.parameters())),
    )
    page.equations(
        "h_t = cell(x_t, h_{t-1})      y_t = W_hy·h_t + c",
        "L_t = −log softmax(y_t)[x_{t+1}]",
    )


def one_chunk(page: kit.Page, model: LanguageModel, corpus: kit.Corpus, window: int) -> None:
    page.heading("One chunk of an endless text")
    page.text(
        """The text is too long to unroll whole, so training reads it {} steps at a time. The state
        is carried from each chunk to the next, and the model can remember across the join. The
        gradient cannot cross it, because the state is detached there. That is truncated BPTT.""",
        window,
    )
    passage = corpus.test[:PASSAGE]
    cut = min(16, len(passage) // 2)
    ids = passage[cut : cut + 5]
    logits, _ = model(ids[:-1], tr.detach(model(passage[:cut])[1]))
    L, shown = nn.cross_entropy(logits, ids[1:], reduction="sum"), corpus.vocabulary.decode(ids)
    caption = "The trained model on a short chunk. Each step's target is the next step's input."
    page.graph(L, caption, inputs=shown[:-1], targets=shown[1:])


def how_well(run: kit.Training, model: nn.Module, corpus: kit.Corpus, cell: str) -> None:
    page, unit, V = run.page, corpus.unit, len(corpus.vocabulary)
    page.heading("How well it predicts")
    held_out = kit.stream_loss(run.fast(model), corpus.test)
    unknown = float(np.mean(corpus.test == kit.UNKNOWN))
    page.text(
        """The score comes from the last tenth of the text, which had no part in training or in
        choosing when to stop. A loss of {:.2f} nats a {} means that the model is as unsure as if it
        were choosing among {:.1f} equally likely ones.""",
        *(held_out, unit, np.exp(held_out)),
    )
    if unknown >= 0.001:
        page.text(
            "{:.1%} of those {}s are outside the vocabulary, and count as one token, `<unk>`. {}",
            *(unknown, unit, "The scores add the cost of spelling them." * (unit == "word")),
        )
    ours, unigram, bigram = map(corpus.per_character, (held_out, *corpus.counting_losses()))
    scores = {cell.upper(): ours, "Bigram counts": bigram, "Unigram counts": unigram}
    page.scores(HELD_OUT, scores, "validation_loss", "bigram_loss", "unigram_loss", format=".3f")
    caption = (
        "Validation uses passages set aside from the first nine tenths. The best weights are kept."
    )
    page.learning_curve(loss=f"nats per {unit}", caption=caption)
    page.record(loss_per_token=held_out, unknown_rate=unknown, vocabulary_size=V)


def teacher_forcing(page: kit.Page, model: LanguageModel, corpus: kit.Corpus) -> None:
    page.heading("True inputs, and its own")
    page.text(
        """In training, each input is the true token, whatever the model predicted a step before.
        That is *teacher forcing*, and it makes a mistake cost one step only. When the model writes,
        its own guess is its next input, so one wrong guess can lead it into another text."""
    )
    passage, vocabulary = corpus.test[:PASSAGE], corpus.vocabulary
    start = max(min(16, len(passage) // 2), len(passage) - 12)
    forced = tr.softmax(model(passage[:-1])[0]).value[start - 1 :]
    free = sample(model, passage[:start], len(forced), temperature=0)
    names, rows = [plots.visible(token) for token in vocabulary.tokens], []
    for true, p, own in zip(passage[start:], forced, free, strict=True):
        marks = [kit.mark(names[guess], guess == true) for guess in (p.argmax(), own)]
        rows.append([names[true], f"{p[true]:.1%}", *marks])
    page.table(
        ["True next", "Its probability", "Guess from true inputs", "Guess from its own guesses"],
        rows,
        f"Held-out text, after “…{kit.join(vocabulary.decode(passage[:start]), corpus.tokens)}”.",
    )


def writing(run: kit.Run, write: Callable[..., str], corpus: kit.Corpus, chosen: float) -> None:
    page = run.page
    page.heading("Writing")
    page.text(
        """Draw a token from softmax(y_t / temperature), feed it back, and repeat. A low temperature
        keeps to the likeliest tokens and tends to repeat itself; a high one takes chances. Try your
        own with `--prompt` and `--temperature`: a trained model answers at once."""
    )
    samples = {heat: write(heat, run.seed) for heat in sorted({0.3, chosen, 1.3})}
    for heat, written in samples.items():
        page.sample(written, f"Temperature {heat:g}.{novelty(written, corpus.text)}")
    page.record(sample=samples[chosen])


def inside_the_cell(page: kit.Page, model: LanguageModel, corpus: kit.Corpus) -> None:
    page.heading("Inside the cell")
    page.text(
        """Each column is a step of held-out text, and each row a unit. Look for units that switch
        at a space or a line break, and for ones that hold their value over many steps."""
    )
    passage = corpus.test[:PASSAGE]
    page.figure(viz.gates(model(passage)[0], corpus.vocabulary.decode(passage)), "gates")


def novelty(written: str, text: str) -> str:
    """Whether the model copies: with a file of names, how many of its names are new."""
    lines = [line for line in written.split("\n")[:-1] if line]
    known = set(text.split("\n")) if lines else set()
    new = sum(line not in known for line in lines)
    return f" Of its {len(lines)} whole lines, {new} are not in the data." if len(lines) > 1 else ""


def load(saved: kit.Saved) -> TextWriter:
    model = saved.load(build(saved["cell"], len(saved.vocabulary), saved["hidden"]))
    return TextWriter(model, saved.vocabulary, saved["tokens"])


answer, predict = TextWriter.write, TextWriter.complete
