"""The second half of the lesson `transformer`: the same blocks, reading an image."""

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn import nn
from tinygrad_rnn.demos import kit
from tinygrad_rnn.demos.data.digit_scenes import jittered
from tinygrad_rnn.demos.kit import Array, evaluation, plots
from tinygrad_rnn.models import PatchClassifier

PATCH, HELD_OUT = 4, 360
SHARE = 0.06  # of --seconds


def fit(run: kit.Training, images: Array, digits: Array, split: kit.Split) -> PatchClassifier:
    model = PatchClassifier((8, 8), PATCH, 10, 64, 4, 2, hidden_size=128, rng=run.seed)
    batches = kit.Batches(split.train, 64, run.seed)

    def loss(update: kit.Update) -> tr.Tensor:
        batch = batches[update.number]
        return nn.cross_entropy(model(centred(jittered(images[batch], update.rng))), digits[batch])

    x, y = centred(images[split.validation]), digits[split.validation]
    validation = kit.Validation(lambda: nn.cross_entropy(model(x), y).item(), checks=5)
    recipe, budget = kit.Recipe(0.003, weight_decay=0.1, fuse=False), kit.Budget(600, 2000, SHARE)
    kit.train(run, model, loss, recipe, budget, validation, "digits")
    return model


def section(run: kit.Training) -> None:
    page, (images, digits) = run.page, kit.datasets.digits()
    order = run.rng(1).permutation(len(images))
    test, validation, train = np.split(order, [HELD_OUT, HELD_OUT + 150])
    model = fit(run, images, digits, kit.Split(train, validation, test))
    guesses = model(centred(images[test])).argmax(-1)
    right, received = guesses == digits[test], model.encoder.weights[:, -1].mean((1, 2))
    means = np.array([images[train][digits[train] == digit].mean(0) for digit in range(10)])
    nearest = np.square(images[test, None] - means).sum((2, 3)).argmin(1) == digits[test]

    page.heading("An image is a sequence too")
    page.text(
        """Nothing in a block knows about text. Cut an image into patches of {0} × {0} pixels, turn
        each into a vector with one `Linear` layer, and add a learned vector that says where it
        lay. With no causal mask the blocks are an *encoder*, and the mean of their outputs names
        the image. These are {1}. The score comes from {2} held-out images, so the true accuracy
        may be anywhere from {3}.""",
        *(PATCH, kit.datasets.DIGITS_CREDIT, len(test), evaluation.chance_range(right)),
    )
    scores = {"Transformer on patches": right.mean(), "The nearest mean image": nearest.mean()}
    page.scores("Held-out digits named rightly", scores, "digit_accuracy", "nearest_mean_accuracy")

    shown = evaluation.hits_and_misses(right)
    titles = [
        f"✓ {guesses[i]}" if right[i] else f"✗ {guesses[i]}, not {digits[test[i]]}" for i in shown
    ]
    page.figure(
        gallery(images[test[shown]], received[shown], titles),
        "patches",
        "Held-out digits, with any mistakes last. Below each, the mean attention that its patches "
        "receive in the last layer.",
    )


def gallery(images: Array, received: Array, titles: list[str]) -> plots.Plot:
    figure, axes = plots.figure(2, len(images), (1.05 * len(images) + 0.4, 2.6), squeeze=False)
    for (above, below), image, weights, title in zip(axes.T, images, received, titles, strict=True):
        above.imshow(image, "Greys", extent=(0, 8, 8, 0))
        for draw_lines in (above.hlines, above.vlines):
            draw_lines(range(PATCH, 8, PATCH), 0, 8, plots.COLOURS[0], linewidth=0.8)
        above.set_title(title, size=10)
        below.imshow(weights.reshape(-1, 8 // PATCH), "Blues", vmin=0, vmax=received.max())
    for ax in axes.flat:
        ax.set(xticks=[], yticks=[])
        ax.spines[:].set_visible(True)
    return figure


def centred(images: Array) -> Array:
    return np.asarray(3 * images - 1)
