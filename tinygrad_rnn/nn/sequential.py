"""Layers in a row."""

from collections.abc import Callable, Iterator
from typing import Any

from numpy.typing import ArrayLike

from .module import Module

Layer = Callable[[Any], Any]


class Sequential(Module):
    """Gives each layer the result of the one before: `Sequential(Linear(3, 8), tr.tanh, head)`.

    A layer is a module or a function. Index, slice and iterate as in a list. Parameters are
    named by position, such as "0.W".
    """

    def __init__(self, *layers: Layer) -> None:
        for i, layer in enumerate(layers):
            if isinstance(layer, type) or not callable(layer):
                raise TypeError(
                    f"Layer {i} of this Sequential is {layer!r}. Give each built module or "
                    "function as an argument of its own: nn.Sequential(nn.Linear(3, 8), tr.tanh)."
                )
            setattr(self, str(i), layer)

    def forward(self, x: ArrayLike) -> Any:
        """The last layer's result: a tensor, or the pair that a recurrent layer returns."""
        for i, layer in enumerate(self):
            try:
                x = layer(x)
            except Exception as error:
                if i and isinstance(x, tuple):
                    error.add_note(
                        f"Layer {i - 1} of this Sequential returned a tuple, as recurrent and "
                        "attention layers do. Put `lambda result: result[0]` after it."
                    )
                raise
        return x

    def __iter__(self) -> Iterator[Any]:
        return iter([layer for name, layer in vars(self).items() if name.isdigit()])

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, index: int | slice) -> Any:
        chosen = list(self)[index]
        return Sequential(*chosen) if isinstance(index, slice) else chosen
