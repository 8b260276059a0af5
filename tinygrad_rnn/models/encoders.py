"""Front ends, which turn a word or an image into the vector that a cell reads."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .. import nn
from ..core.tensor import Tensor, as_tensor
from ..engine.ops import relu
from ..nn.init import Seed


class Encoder(Protocol):
    """Any module that turns each of its inputs into `output_size` numbers."""

    output_size: int

    def __call__(self, inputs: Any, /) -> Tensor: ...


class WordVectors(nn.Embedding):
    """An embedding for little data: ids (…) → vectors (…, size).

    Vectors start small, so a rare word says little until it has been learned. In training, whole
    words are dropped with probability `dropout`, so the model cannot lean on any one of them.
    """

    def __init__(
        self,
        vocabulary_size: int,
        size: int,
        dropout: float = 0.0,
        *,
        rng: Seed = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        rng = np.random.default_rng(rng)
        super().__init__(vocabulary_size, size, scale=0.05, rng=rng, dtype=dtype)
        self.output_size, self.dropout = size, nn.Dropout(dropout, rng=rng)

    def forward(self, tokens: ArrayLike) -> Tensor:
        """Ids (…) to vectors (…, size)."""
        vectors = super().forward(tokens)
        if self.training and self.dropout.p:
            vectors = vectors * self.dropout(np.ones((*vectors.shape[:-1], 1), vectors.dtype))
        return vectors


class FeatureVectors(WordVectors):
    """A word as the sum of its features, such as its ending: ids (…, features) → (…, size)."""

    def forward(self, tokens: ArrayLike) -> Tensor:
        """Ids (…, features) to the sums of their vectors, (…, size)."""
        return super().forward(tokens).sum(-2)


class ImageEncoder(nn.Module):
    """images (…, height, width) → vectors (…, size).

    One small layer reads every square patch, so what it learns in one place holds in the others.
    """

    def __init__(
        self,
        height: int,
        width: int,
        size: int,
        patch: int = 8,
        channels: int = 128,
        *,
        rng: Seed = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        nn.init.require_sizes(height=height, width=width, patch=patch)
        count = len(patches(np.zeros((height, width)), patch))
        rng = np.random.default_rng(rng)
        self.shape, self.patch, self.output_size = (height, width), patch, size
        self.local = nn.Linear(patch * patch, channels, rng=rng, dtype=dtype)
        self.whole = nn.Linear(count * channels, size, rng=rng, dtype=dtype)

    def forward(self, images: ArrayLike) -> Tensor:
        """Grey images (…, height, width) to vectors (…, size)."""
        images = as_tensor(images)
        if images.shape[-2:] != self.shape:
            raise ValueError(
                f"This encoder reads images of {self.shape[0]} × {self.shape[1]} on the last two "
                f"axes, but got shape {images.shape}. Resize them, and make them grey."
            )
        features = relu(self.local(patches(images, self.patch)))  # (…, patches, channels)
        return self.whole(features.reshape(*images.shape[:-2], -1))


def patches(images: ArrayLike, P: int) -> Tensor:
    """images (…, height, width) → their P × P squares in reading order, (…, patches, P·P)."""
    *batch, height, width = np.shape(images)
    if height % P or width % P:
        raise ValueError(
            f"Patches of {P} × {P} do not tile an image of {height} × {width}. "
            "Pad the images, or choose a patch size that divides both sides."
        )
    grid = as_tensor(images).reshape(*batch, height // P, P, width // P, P)
    return grid.swapaxes(-3, -2).reshape(*batch, -1, P * P)
