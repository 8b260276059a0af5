"""What a cell does before its equations: it finds its state, casts, and checks shapes."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Concatenate

import numpy as np
from numpy.typing import ArrayLike

from ..core.tensor import Tensor, as_tensor
from ..engine.errors import at_this_step, describe
from ..engine.functions import astype, broadcast_to
from .init import require_sizes
from .module import Module


def prepared_by[**Given, State, Result](
    prepare: Callable[Concatenate[Any, Given], tuple[Tensor, State]],
) -> Callable[[Callable[[Any, Tensor, State], Result]], Callable[Concatenate[Any, Given], Result]]:
    """Lets a cell's `forward` be its equations alone: they get `prepare(cell, x, state)`.

    Callers, `help` and type checkers see the arguments of `prepare`.
    """
    operands: Any = prepare

    def decorate(equations: Any) -> Any:
        @functools.wraps(equations)
        def forward(self: Any, x: Any, state: Any = None) -> Any:
            x, state = operands(self, x, state)
            return equations(self, x, state)

        given, returned = inspect.signature(prepare), inspect.signature(equations).return_annotation
        vars(forward)["__signature__"] = given.replace(return_annotation=returned)
        return forward

    return decorate


class VectorCell(Module):
    """A cell whose x is (…, input_size), and whose state is made of (…, hidden_size) vectors."""

    _first_weight: str  # it sets the dtype, and messages name it

    def __init__(self, input_size: int, hidden_size: int) -> None:
        require_sizes(input_size=input_size, hidden_size=hidden_size)
        self.input_size, self.hidden_size = input_size, hidden_size

    def _zeros(self, x: ArrayLike, name: str) -> Tensor:
        W = getattr(self, self._first_weight)
        return as_tensor(np.zeros(np.shape(x)[:-1] + W.shape[1:], W.dtype)).named(name)


def x_and_h(self: Any, x: ArrayLike, state: ArrayLike | None = None) -> tuple[Tensor, Tensor]:
    """The operands of a cell, `self`, whose state is one vector."""
    x, h = _fitted(self, [x, self.initial_state(x) if state is None else state])
    return x, h


def x_and_pair(
    self: Any, x: ArrayLike, state: Sequence[ArrayLike] | None = None
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """The operands of an LSTM cell, `self`."""
    state = self.initial_state(x) if state is None else state
    if not isinstance(state, (tuple, list)) or len(state) != 2:
        raise TypeError("An LSTM's state is the pair (h, C). Pass both, or None to start from 0.")
    x, h, C = _fitted(self, [x, *state])
    return x, (h, C)


def _fitted(cell: VectorCell, operands: list[Any]) -> list[Tensor]:
    """x and the state in the weights' dtype, with a state of shape (H,) copied over the batch."""
    W = getattr(cell, cell._first_weight)
    dtype = W.dtype
    for i, part in enumerate(operands):
        if type(part) is not Tensor or part.dtype is not dtype:
            operands[i] = astype(part, dtype)
    shape = operands[0].shape
    x_fits, wanted = shape[-1:] == (cell.input_size,), (*shape[:-1], cell.hidden_size)
    for i, part in enumerate(operands[1:], start=1):
        if x_fits and part.shape == wanted:
            continue
        if not x_fits or part.shape not in (wanted[-1:], (1, wanted[-1])):
            raise ValueError(
                f"The matmul with {describe(W)} in {type(cell).__name__}({cell.input_size}, "
                f"{cell.hidden_size}) cannot take x {shape} and a state {part.shape}"
                f"{at_this_step()}. It needs x {(*shape[:-1], cell.input_size)} and a state "
                f"{wanted}. Token ids go through nn.Embedding first."
            )
        operands[i] = broadcast_to(part.reshape(-1), wanted)
    return operands
