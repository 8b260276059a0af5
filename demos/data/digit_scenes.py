"""Pictures for the `frames` and `caption` lessons: made of handwritten digits, or read from files.

A pixel is its amount of ink, from 0 for white paper to 1.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, ImageSequence

from tinygrad_rnn.core.tensor import Array

from ..console import UserError

NUMBERS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
MOVES = {"none": (0, 0), "left": (0, -2), "right": (0, 2), "up": (-2, 0), "down": (2, 0)}
FRAME = 16  # pixels each way
MAX_FRAMES = 1000


def clips(digits: Array, count: int, frames: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Clips (B, T, 16, 16) of a digit that moves, turns and rests, and each frame's latest move.

    The edges wrap round, so where a digit is says nothing about how it came there.
    """
    heading = rng.integers(1, len(MOVES), count)
    place, latest = rng.integers(FRAME, size=(count, frames, 2)), np.zeros((count, frames), int)
    for t in range(1, frames):
        heading = np.where(rng.random(count) < 0.3, rng.integers(1, len(MOVES), count), heading)
        move = np.where(rng.random(count) < 0.25, 0, heading)
        place[:, t] = place[:, t - 1] + np.array([*MOVES.values()])[move]
        latest[:, t] = np.where(move == 0, latest[:, t - 1], move)
    canvas = np.zeros((count, FRAME, FRAME), np.float32)
    canvas[:, :8, :8] = digits[rng.integers(len(digits), size=count)]
    rows, columns = np.moveaxis((np.arange(FRAME) - place[..., None]) % FRAME, 2, 0)  # (B, T, 16)
    clip = np.arange(count)[:, None, None, None]
    return canvas[clip, rows[..., :, None], columns[..., None, :]], latest


def strips(
    digits: Array, values: Array, count: int, rng: np.random.Generator
) -> tuple[Array, list[str]]:
    """Images (N, 8, 24) of one to three digits from the left, and captions such as "four two"."""
    chosen, lengths = rng.integers(len(digits), size=(count, 3)), rng.integers(1, 4, count)
    slots = digits[chosen] * (np.arange(3) < lengths[:, None])[..., None, None]  # (N, 3, 8, 8)
    rows = zip(values[chosen].tolist(), lengths, strict=True)
    captions = [" ".join(NUMBERS[value] for value in row[:length]) for row, length in rows]
    return slots.swapaxes(1, 2).reshape(count, 8, 24), captions


def jittered(digits: Array, rng: np.random.Generator) -> Array:
    """Each digit turned and moved a little, as another hand might have written it."""
    changes = rng.normal(0, [7, 0.35, 0.35], (len(digits), 3)).tolist()
    return np.array(
        [
            Image.fromarray(digit).rotate(angle, Image.Resampling.BICUBIC, translate=(right, down))
            for digit, (angle, right, down) in zip(digits, changes, strict=True)
        ]
    ).clip(0, 1)


def write_frames(path: Path, frames: Sequence[Array] | Array, zoom: int = 8) -> None:
    """An image, or an animation of several, that `read_frames` gives back."""
    pixels = np.kron(255 - np.round(255 * np.asarray(frames)), np.ones((zoom, zoom)))
    first, *rest = (Image.fromarray(frame.astype(np.uint8)) for frame in pixels)
    first.save(path, save_all=bool(rest), append_images=rest)


def read_frames(path: Path, shape: Sequence[int] | None = None, most: int = 1) -> Array:
    """A file's first `most` frames, in grey. With a `shape`, scaled to fit it from the top left."""
    try:
        with Image.open(path) as file:
            pages = zip(range(most), ImageSequence.Iterator(file), strict=False)
            return np.array([_ink(page, shape) for _, page in pages])
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(
            f"Cannot read the image {str(path)!r}: {cause}. Give the path of an image file, such "
            "as a PNG, JPEG or TIFF."
        ) from None


def _ink(page: Image.Image, shape: Sequence[int] | None) -> Array:
    page = ImageOps.exif_transpose(page).convert("RGBA")
    page = Image.alpha_composite(Image.new("RGBA", page.size, "white"), page).convert("L")
    if shape:
        page = ImageOps.pad(page, (shape[1], shape[0]), Image.Resampling.BOX, 255, (0, 0))
    return 1 - np.asarray(page, np.float32) / 255
