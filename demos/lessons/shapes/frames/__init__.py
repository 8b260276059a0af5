"""Train a model to label every frame of a clip or, given --data, every word of a sentence."""

from pathlib import Path
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike

import tinygrad_rnn as tr
from tinygrad_rnn import nn
from tinygrad_rnn.demos import kit
from tinygrad_rnn.demos.data import digit_scenes
from tinygrad_rnn.demos.data.digit_scenes import FRAME, MAX_FRAMES, MOVES
from tinygrad_rnn.demos.kit import Array, evaluation, options, plots
from tinygrad_rnn.models import ImageEncoder, SequenceTagger

from . import tagging

Data = Annotated[
    list[Path] | None,
    options.file_option("A token and its tag on each line, and a blank line between sentences."),
]
TagColumn = Annotated[int | None, kit.option("The column of tags, by its number from 1.", min=2)]
LABELS, FRAMES = list(MOVES), 12


class FrameEncoder(ImageEncoder):
    """Scales each frame first. With faint inputs, an LSTM long confuses left with right."""

    def forward(self, images: ArrayLike) -> tr.Tensor:
        images = np.asarray(images)
        centred = images - images.mean((-2, -1), keepdims=True)
        return super().forward(centred / (centred.std((-2, -1), keepdims=True) + 1e-3))


def build(cell: str, hidden: int, seed: int = 0) -> SequenceTagger:
    rng = np.random.default_rng(seed)
    encoder = FrameEncoder(FRAME, FRAME, 32, patch=FRAME, channels=64, rng=rng)
    return SequenceTagger(encoder, len(LABELS), hidden, kit.CELLS[cell], rng=rng)


def one_at_a_time(model: SequenceTagger, clips: Array) -> tr.Tensor:
    """The same model with no memory: every frame is a clip of its own."""
    return model(clips.reshape(-1, 1, FRAME, FRAME)).reshape(*clips.shape[:2], -1)


class Clips:
    """The digits are split before the clips are made, so none is in two parts."""

    def __init__(self, run: kit.Run) -> None:
        (digits, _), count = kit.datasets.digits(), 50 if run.quick else 500
        self.digits, validation, test = (digits[i] for i in kit.split(range(len(digits)), run.seed))
        self.validation = digit_scenes.clips(validation, count // 2, FRAMES, run.rng(1))
        self.held_out, self.truth = digit_scenes.clips(test, count, FRAMES, run.rng(2))


def lesson(
    run: kit.Training,
    data: Data = None,
    test: options.Test = None,
    tag_column: TagColumn = None,
    cell: options.Cell = "lstm",
    hidden: options.Hidden = 96,
) -> None:
    if data:
        return tagging.lesson(run, tagging.Sentences(run, data, test, tag_column), cell, hidden)
    if test:
        raise kit.UserError("--test scores a model of your own tags. Give those with --data.")
    page, clips = run.page, Clips(run)
    model, forgetful = build(cell, hidden, run.seed), build(cell, hidden, run.seed)
    fit(run, model, clips, cell.upper())
    fit(run, forgetful, clips, "One frame", memory=False)
    with tr.no_grad():
        guesses = model(clips.held_out).argmax(-1)
        blind = one_at_a_time(forgetful, clips.held_out).argmax(-1)
    introduce(page, model, clips.held_out, clips.truth)
    with_and_without(page, clips, guesses, blind, cell.upper())
    frame_by_frame(page, clips.held_out, clips.truth, guesses)


def fit(
    run: kit.Training, model: SequenceTagger, data: Clips, label: str, memory: bool = True
) -> None:
    def loss_on(clips: Array, labels: Array) -> tr.Tensor:
        return nn.cross_entropy(model(clips) if memory else one_at_a_time(model, clips), labels)

    def loss(update: kit.Update) -> tr.Tensor:
        return loss_on(*digit_scenes.clips(data.digits, 32, FRAMES, update.rng))

    budget, name = kit.Budget(1200, most=5000, share=0.5), None if memory else "one-frame"
    validation = kit.Validation(lambda: loss_on(*data.validation).item(), patience=None)
    kit.train(run, model, loss, kit.Recipe(lr=0.008), budget, validation, name, label)


def introduce(page: kit.Page, model: SequenceTagger, clips: Array, truth: Array) -> None:
    page.text(
        """Many inputs, and an output for each. A digit moves about, turns and rests, and every
        frame is to be labelled with the way it *last moved*. The edges wrap round, so a single
        frame holds no clue. The model must compare each frame with the one before and, while the
        digit rests, remember. The clips are made of {}.""",
        kit.datasets.DIGITS_CREDIT,
    )
    page.equations(
        "x_t = encoder(frame_t)      h_t = cell(x_t, h_{t-1})      y_t = W_hy·h_t + c",
        "L = L_1 + … + L_T,      L_t = −log softmax(y_t)[label_t]",
    )
    L = nn.cross_entropy(model(clips[:1, :4]), truth[:1, :4], reduction="sum")
    inputs, targets = [f"frame {t + 1}" for t in range(4)], [LABELS[i] for i in truth[0, :4]]
    caption = (
        "Each step has its own loss. The state runs one way, so the model can label a live stream."
    )
    page.graph(L, caption, inputs=inputs, targets=targets)


def with_and_without(page: kit.Page, data: Clips, guesses: Array, blind: Array, cell: str) -> None:
    truth = data.truth
    page.heading("With memory, and without")
    right, resting = guesses == truth, ~np.diff(data.held_out, axis=1).any((2, 3))
    commonest = np.bincount(data.validation[1].ravel()).argmax()
    page.text(
        """The rival is the same network, trained on the same clips, but shown each frame alone. The
        score comes from {} clips of digit images that neither has seen. In frames where the digit
        rests, and only memory can tell, the {} gets {:.1%} right.""",
        *(len(truth), cell, right[:, 1:][resting].mean()),
    )
    scores = {cell: right.mean(), "One frame at a time": np.mean(blind == truth)}
    scores["Always the commonest label"] = np.mean(truth == commonest)
    metrics = "accuracy", "one_frame_accuracy", "majority_accuracy"
    page.scores("Held-out frames right", scores, *metrics)
    page.learning_curve()


def frame_by_frame(page: kit.Page, clips: Array, truth: Array, guesses: Array) -> None:
    page.heading("Frame by frame")
    shown = evaluation.hits_and_misses((guesses == truth).all(1), hits=2, misses=2)
    page.figure(
        film(clips[shown], truth[shown], guesses[shown]),
        "clips",
        "Held-out clips, with the model's label under each frame. A cross marks a mistake, and "
        "the true label follows. Clips with mistakes come last.",
    )
    digit_scenes.write_frames(page.out / "clip.tiff", clips[0])
    page.text(
        """To label clips of your own, list their files, one a line, and give the list to
        `--predict`. [clip.tiff](clip.tiff) is an example, with a page for each frame. The same
        model tags words: give `--data` a file with a token and its tag on each line."""
    )


def film(clips: Array, truth: Array, guesses: Array) -> plots.Plot:
    figure, axes = plots.figure(len(clips), size=(8, 1.15 * len(clips)), squeeze=False)
    for ax, clip, labels, answers in zip(axes[:, 0], clips, truth, guesses, strict=True):
        framed = np.pad(clip, [(0, 0), (0, 0), (1, 1)], constant_values=np.nan)
        ax.imshow(np.hstack([*framed]), cmap="Greys", vmin=-0.15, vmax=1, interpolation="none")
        ax.set_axis_off()
        for t, (label, answer) in enumerate(zip(labels, answers, strict=True)):
            text = LABELS[answer] if answer == label else f"✗ {LABELS[answer]}\n({LABELS[label]})"
            colour = "black" if answer == label else "firebrick"
            ax.text((t + 0.5) * (FRAME + 2), FRAME + 1, text, ha="center", va="top", color=colour)
    return figure


@tr.no_grad()
def label_clip(model: SequenceTagger, path: Path) -> str:
    clip = digit_scenes.read_frames(path, (FRAME, FRAME), MAX_FRAMES + 1)
    if len(clip) > MAX_FRAMES:
        raise kit.UserError(f"{path} has over {MAX_FRAMES:,} frames. Cut it into shorter clips.")
    return " ".join(LABELS[i] for i in model(clip).argmax(-1))


def predict(saved: kit.Saved, lines: list[str]) -> list[str]:
    if saved["data"]:
        return tagging.predict(saved, lines)
    model = saved.load(build(saved["cell"], saved["hidden"]))
    return [label_clip(model, Path(line.strip())) if line.strip() else "" for line in lines]
