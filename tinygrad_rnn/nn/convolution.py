"""A convolution is one Linear layer that reads every window of a sequence or an image.

Channels are on the last axis. As in PyTorch, the kernel is not flipped.
"""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..core.tensor import Tensor
from ..engine.errors import at_this_step
from ..engine.functions import astype, concatenate, pad
from . import init
from .module import Module, Parameter

Sizes = int | Sequence[int]  # one number for all the axes, or one for each


class Convolution(Module):
    """What Conv1d and Conv2d share. The kernel slides along the `axes`, just before channels."""

    axes: tuple[str, ...]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | Literal["valid", "same", "causal"] = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        *,
        rng: init.Seed = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        init.require_sizes(in_channels=in_channels, out_channels=out_channels, groups=groups)
        if in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{groups} groups cannot share {in_channels} input and {out_channels} output "
                "channels equally. Choose a number of groups that divides both."
            )
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = self._for_each_axis("kernel_size", kernel_size)
        self.stride = self._for_each_axis("stride", stride)
        self.dilation = self._for_each_axis("dilation", dilation)
        self._spans = [
            (k - 1) * d + 1 for k, d in zip(self.kernel_size, self.dilation, strict=True)
        ]
        self.padding = (
            padding if isinstance(padding, str) else self._for_each_axis("padding", padding, 0)
        )
        self._borders = self._borders_for(self.padding)
        shape = (*self.kernel_size, in_channels // groups, out_channels)
        rng, K = np.random.default_rng(rng), math.prod(self.kernel_size)
        fan_in, fan_out = K * in_channels // groups, K * out_channels // groups
        self.W = Parameter(init.glorot(rng, fan_in, fan_out, shape), dtype=dtype)
        self.b = Parameter(np.zeros(out_channels), dtype=dtype) if bias else None

    def forward(self, x: ArrayLike) -> Tensor:
        """(…, *axes, in_channels) to (…, *places of the window, out_channels)."""
        windows = self._windows(self._padded(astype(x, self.W.dtype)))
        W = self.W.reshape(-1, self.out_channels)  # a row for each entry of a window
        y = windows @ W if self.groups == 1 else self._product_by_group(windows, W)
        return y if self.b is None else y + self.b

    def _windows(self, x: Tensor) -> Tensor:
        """Shifted copies of x side by side, so that each place holds all that its window sees."""
        for i in reversed(range(len(self.axes))):
            span, later_axes = self._spans[i], (slice(None),) * (len(self.axes) - i)
            places = x.shape[-1 - len(later_axes)] - span + 1
            shifts = range(0, span, self.dilation[i])
            copies = [x[(..., slice(s, s + places, self.stride[i]), *later_axes)] for s in shifts]
            x = concatenate(copies, axis=-1)
        return x

    def _product_by_group(self, windows: Tensor, W: Tensor) -> Tensor:
        """Each of G groups of outputs reads only its own C channels, at K offsets and P places."""
        G, K, C = self.groups, math.prod(self.kernel_size), self.in_channels // self.groups
        batch = windows.shape[: -1 - len(self.axes)]
        P = math.prod(windows.shape[len(batch) : -1])
        rows = windows.reshape(*batch, P * K, G, C).swapaxes(-2, -3).reshape(*batch, G, P, K * C)
        y = rows @ W.reshape(K * C, G, -1).swapaxes(0, 1)  # (…, G, P, out_channels / G)
        return y.swapaxes(-2, -3).reshape(*windows.shape[:-1], self.out_channels)

    def _padded(self, x: Tensor) -> Tensor:
        """x with its border of zeros, once it is known to fit."""
        batch_axes = x.ndim - len(self.axes) - 1
        if batch_axes < 0 or x.shape[-1] != self.in_channels:
            raise self._misfit(x, self._channel_advice(x.shape))
        widths = [*[(0, 0)] * batch_axes, *self._borders, (0, 0)]
        padded = pad(x, widths) if any(map(any, widths)) else x
        for axis, n, span in zip(self.axes, padded.shape[batch_axes:-1], self._spans, strict=True):
            if n < span:
                advice = f"The kernel spans {span} along {axis}, but with padding there are {n}."
                raise self._misfit(x, f"{advice} Add padding, or use a smaller kernel.")
        return padded

    def _channel_advice(self, shape: tuple[int, ...]) -> str:
        first = -1 - len(self.axes)
        if len(shape) >= -first and shape[first] == self.in_channels:
            move = "x.swapaxes(-1, -2)" if first == -2 else "x.swapaxes(-3, -2).swapaxes(-2, -1)"
            return f"Channels go on the last axis. If they come first, as in PyTorch, use {move}."
        return "Channels go on the last axis. A single channel needs one too: x[..., None]."

    def _misfit(self, x: Tensor, advice: str) -> ValueError:
        return ValueError(
            f"This {type(self).__name__} reads (…, {', '.join(self.axes)}, {self.in_channels}), "
            f"and cannot take shape {x.shape}{at_this_step()}. {advice}"
        )

    def _for_each_axis(self, name: str, given: Any, least: int = 1) -> tuple[int, ...]:
        sizes = list(given) if np.iterable(given) else [given] * len(self.axes)
        whole = all(isinstance(n, (int, np.integer)) and n >= least for n in sizes)
        if not whole or len(sizes) != len(self.axes):
            raise ValueError(
                f"{name} must be a whole number of at least {least}, or one for each of "
                f"({', '.join(self.axes)}), not {given!r}."
            )
        return tuple(map(int, sizes))

    def _borders_for(self, padding: tuple[int, ...] | str) -> list[tuple[int, int]]:
        """How many zeros go before and after the input, along each axis."""
        if not isinstance(padding, str):
            return [(n, n) for n in padding]
        known = {
            "valid": [(0, 0) for _ in self._spans],
            "same": [((span - 1) // 2, span // 2) for span in self._spans],
        }
        if len(self.axes) == 1:
            known["causal"] = [(self._spans[0] - 1, 0)]
        if padding not in known:
            raise ValueError(f"Unknown padding {padding!r}. Give a number or one of {list(known)}.")
        if padding == "same" and max(self.stride) > 1:
            raise ValueError(
                "With a stride, the output cannot have the same size as the input. Give padding "
                "as a number, such as kernel_size // 2."
            )
        return known[padding]


class Conv1d(Convolution):
    """y[t] = Σₖ x[t·stride + k·dilation]·W[k] + b, from (…, T, in) to (…, T′, out).

    `padding` is the number of zeros at each end, "valid" for none, "same" to keep the length, or
    "causal" to keep it with zeros in front, so that no output sees a later input. With `groups`,
    each group of outputs reads its own group of inputs. `W` is (kernel_size, in / groups, out).
    """

    axes = ("time",)


class Conv2d(Convolution):
    """Slides a kernel over images: (…, height, width, in_channels) to (…, h′, w′, out_channels).

    `kernel_size`, `stride`, `padding` and `dilation` are each a number or a (height, width) pair.
    `padding` may also be "valid" for none, or "same" to keep the size. With `groups`, each group
    of outputs reads its own group of inputs. `W` is (*kernel_size, in / groups, out).
    """

    axes = ("height", "width")
