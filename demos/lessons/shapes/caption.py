"""Train a model to describe an image in words: strips of handwritten digits, or your own images."""

import math
import textwrap
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, mode
from typing import Annotated, Any

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn import nn
from tinygrad_rnn.demos import kit
from tinygrad_rnn.demos.data import digit_scenes
from tinygrad_rnn.demos.kit import Array, evaluation, options, plots
from tinygrad_rnn.models import Captioner, ImageEncoder

Data = Annotated[
    list[Path] | None,
    options.file_option("A table of image files, by their paths from it, and their captions."),
]
MAX_TOKENS = 200
Examples = tuple[Array, list[str], kit.Split]  # images (N, height, width), captions


def build(cell: str, shape: Sequence[int], words: int, hidden: int, seed: int = 0) -> Captioner:
    rng = np.random.default_rng(seed)
    channels = min(256, 2048 * 64 // math.prod(shape))  # fewer for each patch of a large image
    encoder = ImageEncoder(shape[0], shape[1], 96, channels=channels, rng=rng)
    return Captioner(encoder, words, hidden, kit.CELLS[cell], dropout=0.1, rng=rng)


class Captions(kit.Texts):
    def __init__(self, examples: Examples, files: str, tokens: str) -> None:
        self.images, captions, self.split = examples
        self.source, self.pieces = files, [kit.tokenise(caption, tokens) for caption in captions]
        kit.check_lengths(self.pieces, MAX_TOKENS, "caption")
        seen = (self.pieces[i] for i in self.split.train)
        self.vocabulary = kit.Vocabulary.build(seen, max_size=4000)
        ids = [np.append(self.vocabulary.encode(caption), kit.END) for caption in self.pieces]
        super().__init__(ids, tokens)
        self.shape, self.longest = self.images.shape[1:], int(self.lengths[self.split.train].max())


def lesson(
    run: kit.Training,
    data: Data = None,
    source_column: options.SourceColumn = None,
    target_column: options.TargetColumn = None,
    skip_missing: options.SkipMissing = False,
    tokens: options.Tokens = "words",
    cell: options.Cell = "lstm",
    hidden: options.Hidden = 96,
) -> None:
    reading = (source_column, target_column, skip_missing)
    examples = read_examples(run, data, *reading) if data else make_strips(run)
    captions = Captions(examples, kit.names_of(data), tokens)
    model = build(cell, captions.shape, len(captions.vocabulary), hidden, run.seed)
    fit(run, model, captions, cell)
    introduce(run.page, model, captions, cell)
    how_well(run.page, model, captions, cell)
    image_reaches_every_word(run.page, model, captions)


def fit(run: kit.Training, model: Captioner, data: Captions, cell: str) -> None:
    run.keep(vocabulary=data.vocabulary.tokens, shape=data.shape, longest=data.longest)
    batches = kit.Batches(data.split.train, 64, run.seed)

    def loss_on(batch: Array) -> tr.Tensor:
        words, _ = kit.pad(data.ids_of(batch))
        return nn.cross_entropy(model(data.images[batch], words), words, mask=words != kit.PAD)

    enough = batches.updates_for(30, least=400)
    affordable = int(12_000 / data.longest / (1 + len(data.vocabulary) / 1000))
    recipe = kit.Recipe(lr=0.002 if cell == "rnn" else 0.004, weight_decay=0.1, average=0.99)
    budget = kit.Budget(min(enough, affordable, 2500), most=min(enough, 8000))
    held_out = list(kit.in_batches(data.split.validation, 250))
    validation = kit.Validation(lambda: evaluation.mean_loss(loss_on, held_out), patience=10)
    kit.train(run, model, batches.feed(loss_on), recipe, budget, validation)


def one_example(model: Captioner, data: Captions) -> tuple[tr.Tensor, tr.Tensor, list[str]]:
    """A held-out image (1, height, width), the loss of each of its words (1, T), and the words."""
    i = data.short_example()
    image, words = tr.Tensor(data.images[[i]], True, dtype=float), data.ids[i][None, :5]
    losses = nn.cross_entropy(model(image, words), words, reduction="none")
    return image, losses, data.vocabulary.decode(words[0])


def introduce(page: kit.Page, model: Captioner, data: Captions, cell: str) -> None:
    strips = f"strips of one to three {kit.datasets.DIGITS_CREDIT}"
    page.text(
        """One input, many outputs. The image is turned into a vector, and the {} reads it at the
        first step *only*. Every later step reads just the word before it. So the state must carry
        the whole picture, and keep count of what has been said. The model also decides when to
        stop, by writing `<eos>`. The images are {}.""",
        *(cell.upper(), f"those of {data.source}" if data.source else strips),
    )
    page.equations(
        "x_1 = encoder(image)      x_t = embedding(word_{t-1}) for t > 1",
        "h_t = cell(x_t, h_{t-1})      L_t = −log softmax(W_hy·h_t + c)[word_t]",
    )
    _, losses, said = one_example(model, data)
    caption = "In training, each step reads the true word before it. In use, it reads its own."
    page.graph(losses.sum(), caption, inputs=["image", *said[:-1]], targets=said)


def how_well(page: kit.Page, model: Captioner, data: Captions, cell: str) -> None:
    images, pieces, split = data.images, data.pieces, data.split
    page.heading("How well it does")
    held_out, truth = images[split.test], [pieces[i] for i in split.test]
    written = describe(model, held_out, data.vocabulary, data.longest)
    right = np.array([a == b for a, b in zip(written, truth, strict=True)])
    known = split.train[:5000]
    copied = [pieces[i] for i in known[nearest(held_out, images[known])]]
    lookalike = fmean(a == b for a, b in zip(copied, truth, strict=True))
    usual = mode(tuple(pieces[i]) for i in split.train)
    page.text(
        """A caption counts only if every word is right. The score comes from {:,} {} that had no
        part in training or in choosing when to stop. One baseline copies the caption of the most
        similar of {:,} training images.""",
        *(len(truth), "images" if data.source else "strips, made of digit images", len(known)),
    )
    scores = {cell.upper(): right.mean(), "Most similar image": lookalike}
    scores["Commonest caption"] = fmean(tuple(caption) == usual for caption in truth)
    metrics = "accuracy", "nearest_accuracy", "majority_accuracy"
    page.scores("Held-out captions exactly right", scores, *metrics)
    page.learning_curve(log=True)
    shown, titles = evaluation.hits_and_misses(right, hits=8, misses=4), []
    for i in shown:
        said, true = kit.join(written[i], data.tokens), kit.join(truth[i], data.tokens)
        titles.append(said if right[i] else f"✗ {said}\n({true})")
    page.figure(
        gallery(held_out[shown], titles),
        "captions",
        "Held-out images and the model's captions. Mistakes come last, above the true caption.",
    )


def image_reaches_every_word(page: kit.Page, model: Captioner, data: Captions) -> None:
    page.heading("The image reaches every word")
    page.text(
        """Only step 1 reads the image, yet each word's loss has a gradient with respect to the
        pixels, because it flows back through the state. That gradient is how the encoder learns
        from the later words. Here it shows which pixels each word depends on."""
    )
    image, losses, said = one_example(model, data)
    gradients = [np.abs(tr.grad(loss, [image])[0].value[0]) for loss in losses[0]]
    maps = [image.value[0], *(g / max(g.max(), 1e-30) for g in gradients)]
    page.figure(
        gallery(maps, ["the image", *said], columns=len(maps), heat_from=1),
        "pixels",
        "The size of each word's gradient at each pixel, scaled to its own largest.",
    )
    digit_scenes.write_frames(page.out / "image.png", data.images[[data.short_example()]])
    page.text(
        """To caption images of your own, list their files, one a line, and give the list to
        `--predict`. [image.png](image.png) is an example. To train on your own, give `--data` a
        table of image files and captions. They are made grey, and at most 32 pixels high."""
    )


def make_strips(run: kit.Training) -> Examples:
    """The digits are split before the strips are made, so none is in two parts."""
    (digits, values), rng = kit.datasets.digits(), run.rng(1)
    train, validation, test = kit.split(range(len(digits)), run.seed)
    more = np.tile(train, 1 if run.quick else 12)
    training = np.vstack([digits[train], digit_scenes.jittered(digits[more], rng)])
    pools = [(training, np.r_[train, more]), (digits[validation], validation), (digits[test], test)]
    counts = [3000, 100, 200] if run.quick else [40_000, 1000, 3000]
    parts = [
        digit_scenes.strips(pool, values[which], count, rng)
        for (pool, which), count in zip(pools, counts, strict=True)
    ]
    split = kit.Split(*np.split(np.arange(sum(counts)), np.cumsum(counts)[:2]))
    return np.vstack([images for images, _ in parts]), [c for _, cs in parts for c in cs], split


def read_examples(run: kit.Training, data: list[Path], *reading: Any) -> Examples:
    rows = [(t.parent / name, text) for t in data for name, text in kit.read_pairs([t], *reading)]
    paths = [path for path, _ in rows]
    split = kit.split(paths, run.seed, most=1000)
    sizes = np.array([digit_scenes.read_frames(paths[i]).shape[1:] for i in split.train[:30]])
    height = min(32, sizes[:, 0].max())
    width = min(96, height * (sizes[:, 1] / sizes[:, 0]).max())
    shape = [8 * math.ceil(side / 8) for side in (height, width)]  # whole patches
    images = np.empty((len(rows), *shape), np.float16)
    for i in kit.track(range(len(rows)), "reading images"):
        images[i] = digit_scenes.read_frames(paths[i], shape)[0]
    return images, [text for _, text in rows], split


def describe(
    model: Captioner, images: Array, vocabulary: kit.Vocabulary, longest: int
) -> list[list[str]]:
    batches = (images[batch] for batch in kit.in_batches(range(len(images))))
    return [vocabulary.decode(ids) for b in batches for ids in model.caption(b, kit.END, longest)]


def nearest(images: Array, known: Array) -> Array:
    """For each image, the position of the known one whose pixels differ least."""
    a, b = (x.reshape(len(x), -1).astype(np.float32) for x in (images, known))
    distances = (b * b).sum(1) - 2 * a @ b.T  # less |a|², which cannot change the choice
    return np.asarray(distances.argmin(1))


def gallery(
    images: Sequence[Array] | Array, titles: Sequence[str], columns: int = 4, heat_from: int = 99
) -> plots.Plot:
    rows, (height, width) = math.ceil(len(images) / columns), images[0].shape
    size = (7.5, rows * (0.6 + min(1.5, 7 / columns * height / width)))
    figure, axes = plots.figure(rows, columns, size, squeeze=False)
    for ax in axes.flat:
        ax.set_axis_off()
    for i, (ax, image, title) in enumerate(zip(axes.flat, images, titles, strict=False)):
        colours = "Greys" if i < heat_from else "Oranges"
        ax.imshow(np.float32(image), cmap=colours, vmin=-0.12, vmax=1, interpolation="none")
        lines = "\n".join(textwrap.fill(line, 26, max_lines=2) for line in title.split("\n"))
        colour = "firebrick" if title.startswith("✗") else "black"
        ax.text(0.5, -0.08, lines, transform=ax.transAxes, ha="center", va="top", color=colour)
    return figure


def predict(saved: kit.Saved, lines: list[str]) -> list[str]:
    vocabulary, shape = saved.vocabulary, saved["shape"]
    model = saved.load(build(saved["cell"], shape, len(vocabulary), saved["hidden"]))
    paths = [Path(line.strip()) for line in lines if line.strip()]
    images = np.array([digit_scenes.read_frames(path, shape)[0] for path in paths])
    written = iter(describe(model, images, vocabulary, saved["longest"]))
    return [kit.join(next(written), saved["tokens"]) if line.strip() else "" for line in lines]
