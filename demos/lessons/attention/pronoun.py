"""See where "it" looks in a pretrained encoder, head by head, beside what the gradient says."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn import models, viz
from tinygrad_rnn.core.walk import ancestors
from tinygrad_rnn.demos import kit
from tinygrad_rnn.demos.kit import Array, plots
from tinygrad_rnn.models.pretrained import MINI_LM

TIRED = "The animal didn't cross the street because it was too tired."
WIDE = TIRED.replace("tired", "wide")
PRONOUNS = ["it", "they", "he", "she", "them", "him", "her", "its", "their", "his"]

Text = Annotated[str | None, kit.option("Your own sentence.", show_default=TIRED)]
Word = Annotated[str | None, kit.option("The word to follow.", show_default="it, or a pronoun")]
Model = Annotated[str, kit.option("A BERT model: its name on Hugging Face, or a folder.")]
Layer = Annotated[int | None, kit.option("The layer, from 0.", min=0, show_default="picked")]
Head = Annotated[int | None, kit.option("The head, from 0.", min=0, show_default="picked")]


@dataclass
class Encoded:
    """A sentence, and what the encoder made of it."""

    text: str
    tokens: list[str]
    word: str  # the token that is followed
    at: int  # its position
    weights: Array  # (layers, heads, T, T)
    looks: Array  # the followed word's own weights, (layers, heads, T)
    xs: tr.Tensor  # each word's vector, (T, D)
    hs: tr.Tensor  # the encoder's output, (T, D)


def lesson(
    run: kit.Run,
    text: Text = None,
    word: Word = None,
    model: Model = MINI_LM,
    layer: Layer = None,
    head: Head = None,
) -> None:
    page = run.page
    try:
        encoder, tokenizer = models.load_pretrained(model)
    except ValueError as error:
        raise kit.UserError(str(error)) from None
    sentences = [TIRED, WIDE] if text is None else [text]
    readings = [read(encoder, tokenizer, sentence, word) for sentence in sentences]
    example = read(encoder, tokenizer, TIRED, "it")
    on_animal = example.looks[..., find(tokenizer, example.tokens, "animal")]
    picked = pick(on_animal, layer, head)
    introduce(page, encoder, model, readings[0])
    where_it_looks(page, readings, *picked)
    if text is None:
        tired_or_wide(page, readings, find(tokenizer, readings[0].tokens, "animal"), *picked)
    how_it_was_picked(page, on_animal, on_animal[picked], chosen=(layer, head) != (None, None))
    every_head(page, readings[0], *picked)
    page.record(model=model)
    what_the_gradient_says(run, readings, *picked)
    graph_behind(page, encoder, readings[0])


def introduce(page: kit.Page, encoder: models.BertEncoder, name: str, main: Encoded) -> None:
    page.text(
        """What does “it” mean? The word alone cannot say. In *self-attention* each word sends a
        query to all the words of its own sentence, and takes in a blend of their values. So the
        vector for “it” can come to hold something of the word that it stands for.

        This is a real pretrained encoder, {}: {} layers of {} heads, with
        {:,} parameters. Its weights are loaded into `nn.TransformerStack`, and run on the same
        small engine as every other lesson. Layers and heads count from 0.""",
        *(name, *main.looks.shape[:2], sum(p.size for p in encoder.parameters())),
    )


def where_it_looks(page: kit.Page, readings: list[Encoded], layer: int, head: int) -> None:
    page.heading(f"Where “{readings[0].word}” looks")
    page.sample("\n".join(reading.text for reading in readings))
    size = (4.2 * len(readings), 0.24 * len(readings[0].tokens) + 0.4)
    caption = f"Layer {layer}, head {head}: queries on the left, keys on the right."
    with page.plot("lines", caption, columns=len(readings), size=size, squeeze=False) as axes:
        for ax, each in zip(axes[0], readings, strict=True):
            viz.attention_lines(each.weights[layer, head], each.tokens, focus=each.at, ax=ax)


def tired_or_wide(
    page: kit.Page, readings: list[Encoded], animal: int, layer: int, head: int
) -> None:
    tired, wide = (reading.looks[layer, head, animal] for reading in readings)
    caption = f"The weight of “{readings[0].word}” on “animal” in layer {layer}, head {head}"
    scores = {"… too tired": tired, "… too wide": wide}
    page.scores(caption, scores, "animal_when_tired", "animal_when_wide", format=".2f")


def how_it_was_picked(page: kit.Page, on_animal: Array, own: float, chosen: bool) -> None:
    page.text(
        """**This head was picked**{how}. In “{example}” it gives “animal” a weight of {own:.2f},
        while the median of all {count} heads gives it {median:.2f}. Nobody trained a head to
        resolve pronouns, and one that seems to on one sentence may not on the next. Try yours with
        `--text`, and another head with `--layer` and `--head`.""",
        how=" with your options" if chosen else ", as the one in which “it” looks most at “animal”",
        example=TIRED,
        own=own,
        count=on_animal.size,
        median=np.median(on_animal),
    )


def every_head(page: kit.Page, main: Encoded, layer: int, head: int) -> None:
    layers, heads, _ = main.looks.shape
    page.heading("Every head")
    names, title = [f"layer {n}" for n in range(layers)], f"The weights of the query “{main.word}”"
    figure = viz.attention_map(main.looks, range(heads), main.tokens, titles=names, title=title)
    figure.axes[0].set_ylabel("head")
    page.figure(
        figure,
        "heads",
        "Each row adds up to 1. [CLS] and [SEP] mark the sentence's ends, and a head with nothing "
        "to fetch often rests on them.",
    )
    title = f"Layer {layer}, head {head}"
    figure = viz.attention_map(main.weights[layer, head], main.tokens, title=title)
    page.figure(figure, "map", "The picked head, for every query.")


def what_the_gradient_says(run: kit.Run, readings: list[Encoded], layer: int, head: int) -> None:
    page, followed = run.page, readings[0].word
    page.heading("What the gradient says")
    page.text(
        """A weight says where one head reads, not what comes of it. The gradient follows every path
        through every layer. *Saliency* here is ‖∂h/∂x‖: how much the last layer's vector h for “{}”
        moves with each input word's vector x, estimated from random directions of h, and scaled to
        add up to 1. Where the two disagree, a weight is the weaker evidence of what mattered.""",
        followed,
    )
    rows, found = list[list[Any]](), []
    for reading in readings:
        views = {
            f"Layer {layer}, head {head}": reading.looks[layer, head],
            "Mean of all heads": reading.looks.mean((0, 1)),
            "Gradient saliency": saliency(reading, run.rng(), 2 if run.quick else 16),
        }
        for name, values in views.items():
            others = np.where(np.arange(len(values)) == reading.at, 0, values)
            top = 1 + others[1:-1].argmax()
            shaded = viz.shaded_text(reading.tokens, values)
            rows.append([name, shaded, f"{reading.tokens[top]} {values[top]:.2f}"])
        numbers = dict(zip(("weights", "mean_weights", "saliency"), views.values(), strict=True))
        found.append({"text": reading.text, "tokens": reading.tokens, **numbers})
    page.table(["Measure", "Sentence", "Strongest other word"], rows)
    page.record(word=followed, layer=layer, head=head, sentences=found)


def graph_behind(page: kit.Page, encoder: models.BertEncoder, main: Encoded) -> None:
    page.heading("The graph behind it")
    x = tr.Tensor(encoder.norm(encoder.positions(main.xs)).value, True, name="x")
    output, _ = encoder.stack.blocks[0].self_attention(x)
    L = (output[main.at] ** 2).sum().named("L")
    page.figure(viz.draw(L), "graph", "The first layer's self-attention on this sentence.")


def read(encoder: models.BertEncoder, tokenizer: Any, text: str, word: str | None) -> Encoded:
    text = text.encode(errors="replace").decode()  # a console may pass on bytes that are not text
    tokens, most = tokenizer.tokenize(text), min(plots.MOST_TOKENS, len(encoder.positions.W))
    if not 2 < len(tokens) <= most:
        raise kit.UserError(
            f"The text has {len(tokens) - 2} tokens. Give --text a sentence of 1 to {most - 2}."
        )
    if word is None:  # a pronoun if there is one, and otherwise the last word
        words = [t for t in tokens[1:-1] if t.isalnum()]
        word = next((p for p in PRONOUNS if p in words), words[-1] if words else None)
    at = 1 if word is None else find(tokenizer, tokens, word)
    hs, weights = encoder(tokenizer.encode(text).ids), encoder.stack.weights
    xs = next(node for node in ancestors(hs) if node.name == "x")
    return Encoded(text, tokens, tokens[at], at, weights, weights[:, :, at], xs, hs)


def find(tokenizer: Any, tokens: list[str], word: str) -> int:
    """Where a word first stands. A rare word is cut into pieces, and its first one is followed."""
    pieces = tokenizer.tokenize(word.encode(errors="replace").decode())[1:-1]
    for at in range(1, len(tokens) - len(pieces)):
        if pieces and tokens[at : at + len(pieces)] == pieces:
            return at
    raise kit.UserError(
        f"“{word}” is not in the text. Give --word one of: {' '.join(tokens[1:-1])}"
    )


def pick(weights: Array, layer: int | None, head: int | None) -> tuple[int, int]:
    """The layer and head with the largest weight, among those that the options leave open."""
    allowed = [
        (i, j) for i, j in np.ndindex(weights.shape) if layer in (None, i) and head in (None, j)
    ]
    if not allowed:
        raise kit.UserError(
            f"This model has --layer 0 to {len(weights) - 1} and --head 0 to "
            f"{weights.shape[1] - 1}. Choose among those."
        )
    return max(allowed, key=lambda place: weights[place])


def saliency(reading: Encoded, rng: np.random.Generator, probes: int) -> Array:
    h, x = reading.hs[reading.at], reading.xs
    gradients = [tr.grad(h, [x], seed=rng.normal(size=h.shape))[0].value for _ in range(probes)]
    norms: Array = np.sqrt(np.square(gradients).sum((0, 2)))
    return norms / float(norms.sum())
