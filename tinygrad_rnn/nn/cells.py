"""The three classic cells. A cell is one time step: cell(x, state) -> (y, state).

Vectors are rows, so the textbook's W·[h, x] is written [h, x] @ W.
Shapes: x is (…, D), and h and C are (…, H), for D = input_size and H = hidden_size.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..core.tensor import Tensor
from ..engine.functions import concatenate
from ..engine.ops import relu, sigmoid, tanh
from . import init
from .module import Parameter, parameter_if
from .operands import VectorCell, prepared_by, x_and_h, x_and_pair


class RNNCell(VectorCell):
    """The plain recurrent cell: h ← activation(x·W_xh + h·W_hh + b).

    `cell(x, h)` returns (h, h): its output is its state. `activation` is "tanh", "relu", "sigmoid"
    or a function. `tr.unroll` runs a cell over a sequence.
    """

    _first_weight = "W_xh"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        activation: Callable[[Tensor], Tensor] | str = "tanh",
        *,
        bias: bool = True,
        rng: init.Seed = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        super().__init__(input_size, hidden_size)
        rng = np.random.default_rng(rng)
        self.activation = _activation(activation)
        self.W_xh = Parameter(init.glorot(rng, input_size, hidden_size), dtype=dtype)
        self.W_hh = Parameter(init.orthogonal(rng, hidden_size), dtype=dtype)
        self.b = parameter_if(bias, np.zeros(hidden_size), dtype)

    def initial_state(self, x: ArrayLike) -> Tensor:
        """Zeros (…, H), for one step's x (…, D)."""
        return self._zeros(x, "h")

    @prepared_by(x_and_h)
    def forward(self, x: Tensor, h: Tensor) -> tuple[Tensor, Tensor]:
        """x (…, D) and h (…, H) to the new h, as the output and as the state."""
        h = self.activation(x @ self.W_xh + h @ self.W_hh + self.b).named("h")
        return h, h


class LSTMState(NamedTuple):
    """An LSTM's output h and its memory C, each (…, H). A cell takes a plain pair too."""

    h: Tensor
    C: Tensor


class LSTMCell(VectorCell):
    """Long short-term memory: gates choose what C forgets (f), takes in (i) and shows (o).

    `cell(x, (h, C))` returns (h, LSTMState(h, C)). The bias of f starts at `forget_bias`, so C is
    kept by default. `tr.history` finds "f", "i", "C_tilde", "o", "C" and "h".
    """

    _first_weight = "W_f"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        *,
        forget_bias: float = 1.0,
        bias: bool = True,
        rng: init.Seed = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        super().__init__(input_size, hidden_size)
        rng = np.random.default_rng(rng)
        self.W_f, self.W_i, self.W_C, self.W_o = (
            Parameter(init.gate(rng, input_size, hidden_size), dtype=dtype) for _ in range(4)
        )
        self.b_f, self.b_i, self.b_C, self.b_o = (
            parameter_if(bias, np.full(hidden_size, start), dtype)
            for start in (bias * forget_bias, 0, 0, 0)
        )

    def initial_state(self, x: ArrayLike) -> LSTMState:
        """Zeros (…, H) for h and C, for one step's x (…, D)."""
        return LSTMState(self._zeros(x, "h"), self._zeros(x, "C"))

    @prepared_by(x_and_pair)
    def forward(self, x: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, LSTMState]:
        """x (…, D) and the pair (h, C), each (…, H), to the new h and the new pair."""
        h, C = state
        hx = concatenate([h, x], axis=-1)
        f = sigmoid(hx @ self.W_f + self.b_f).named("f")
        i = sigmoid(hx @ self.W_i + self.b_i).named("i")
        C_tilde = tanh(hx @ self.W_C + self.b_C).named("C_tilde")
        o = sigmoid(hx @ self.W_o + self.b_o).named("o")
        C = (f * C + i * C_tilde).named("C")
        h = (o * tanh(C)).named("h")
        return h, LSTMState(h, C)


class GRUCell(VectorCell):
    """The gated recurrent unit: z chooses how much of h to rewrite, and r how much of it to read.

    `cell(x, h)` returns (h, h). `reset_after` applies r after the product, as PyTorch does.
    `tr.history` finds "r", "z", "h_tilde" and "h".
    """

    _first_weight = "W_h"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        reset_after: bool = False,
        *,
        bias: bool = True,
        rng: init.Seed = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        super().__init__(input_size, hidden_size)
        rng = np.random.default_rng(rng)
        self.reset_after = reset_after
        self.W_r, self.W_z, self.W_h = (
            Parameter(init.gate(rng, input_size, hidden_size), dtype=dtype) for _ in range(3)
        )
        self.b_r, self.b_z, self.b_h = (
            parameter_if(bias, np.zeros(hidden_size), dtype) for _ in range(3)
        )
        if reset_after:
            self.b_hn = parameter_if(bias, np.zeros(hidden_size), dtype)

    def initial_state(self, x: ArrayLike) -> Tensor:
        """Zeros (…, H), for one step's x (…, D)."""
        return self._zeros(x, "h")

    @prepared_by(x_and_h)
    def forward(self, x: Tensor, h: Tensor) -> tuple[Tensor, Tensor]:
        """x (…, D) and h (…, H) to the new h, as the output and as the state."""
        hx = concatenate([h, x], axis=-1)
        r = sigmoid(hx @ self.W_r + self.b_r).named("r")
        z = sigmoid(hx @ self.W_z + self.b_z).named("z")
        if self.reset_after:
            W_hh, W_xh = self.W_h[: self.hidden_size], self.W_h[self.hidden_size :]
            h_tilde = tanh(r * (h @ W_hh + self.b_hn) + x @ W_xh + self.b_h).named("h_tilde")
        else:
            h_tilde = tanh(concatenate([r * h, x], axis=-1) @ self.W_h + self.b_h).named("h_tilde")
        h = ((1 - z) * h + z * h_tilde).named("h")
        return h, h


def _activation(choice: Callable[[Tensor], Tensor] | str) -> Callable[[Tensor], Tensor]:
    known = {"tanh": tanh, "relu": relu, "sigmoid": sigmoid}
    if not callable(choice) and choice not in known:
        raise ValueError(f"Unknown activation {choice!r}. Give a function or one of {list(known)}.")
    return known[choice] if isinstance(choice, str) else choice
