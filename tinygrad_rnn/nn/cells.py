"""The three classic cells. A cell is one time step: cell(x, state) -> (y, state).

Vectors are rows, so the textbook's W·[h, x] is written [h, x] @ W.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ..core.tensor import Tensor
from ..engine.context import now
from ..engine.errors import at_step, describe
from ..engine.functions import astype, broadcast_to, concatenate
from ..engine.ops import relu, sigmoid, tanh
from . import init
from .module import Module, Parameter, parameter_if


class RNNCell(Module):
    """The plain recurrent cell. Its state is h."""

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
        init.require_sizes(input_size=input_size, hidden_size=hidden_size)
        rng = np.random.default_rng(rng)
        self.input_size, self.hidden_size = input_size, hidden_size
        self.activation = _activation(activation)
        self.W_xh = Parameter(init.glorot(rng, input_size, hidden_size), dtype=dtype)
        self.W_hh = Parameter(init.orthogonal(rng, hidden_size), dtype=dtype)
        self.b = parameter_if(bias, np.zeros(hidden_size), dtype)

    def initial_state(self, x: Any) -> Tensor:
        return _zeros(x, self.W_hh, "h")

    def forward(self, x: Any, state: Any = None) -> tuple[Tensor, Tensor]:
        x, h = _prepared(self, self.W_xh, x, self.initial_state(x) if state is None else state)
        h = self.activation(x @ self.W_xh + h @ self.W_hh + self.b).named("h")
        return h, h


class LSTMState(NamedTuple):
    h: Tensor
    C: Tensor


class LSTMCell(Module):
    """Long short-term memory. The forget bias starts positive, so C is kept by default."""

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
        init.require_sizes(input_size=input_size, hidden_size=hidden_size)
        rng = np.random.default_rng(rng)
        self.input_size, self.hidden_size = input_size, hidden_size
        self.W_f, self.W_i, self.W_C, self.W_o = (
            Parameter(init.gate(rng, input_size, hidden_size), dtype=dtype) for _ in range(4)
        )
        self.b_f, self.b_i, self.b_C, self.b_o = (
            parameter_if(bias, np.full(hidden_size, start), dtype)
            for start in (bias * forget_bias, 0, 0, 0)
        )

    def initial_state(self, x: Any) -> LSTMState:
        return LSTMState(_zeros(x, self.W_f, "h"), _zeros(x, self.W_f, "C"))

    def forward(self, x: Any, state: Any = None) -> tuple[Tensor, LSTMState]:
        x, h, C = _prepared(
            self, self.W_f, x, *_pair(self.initial_state(x) if state is None else state)
        )
        hx = concatenate([h, x], axis=-1)
        f = sigmoid(hx @ self.W_f + self.b_f).named("f")
        i = sigmoid(hx @ self.W_i + self.b_i).named("i")
        C_tilde = tanh(hx @ self.W_C + self.b_C).named("C_tilde")
        o = sigmoid(hx @ self.W_o + self.b_o).named("o")
        C = (f * C + i * C_tilde).named("C")
        h = (o * tanh(C)).named("h")
        return h, LSTMState(h, C)


class GRUCell(Module):
    """The gated recurrent unit. `reset_after` applies r after the product, as PyTorch does."""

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
        init.require_sizes(input_size=input_size, hidden_size=hidden_size)
        rng = np.random.default_rng(rng)
        self.input_size, self.hidden_size, self.reset_after = input_size, hidden_size, reset_after
        self.W_r, self.W_z, self.W_h = (
            Parameter(init.gate(rng, input_size, hidden_size), dtype=dtype) for _ in range(3)
        )
        self.b_r, self.b_z, self.b_h = (
            parameter_if(bias, np.zeros(hidden_size), dtype) for _ in range(3)
        )
        if reset_after:
            self.b_hn = parameter_if(bias, np.zeros(hidden_size), dtype)

    def initial_state(self, x: Any) -> Tensor:
        return _zeros(x, self.W_h, "h")

    def forward(self, x: Any, state: Any = None) -> tuple[Tensor, Tensor]:
        x, h = _prepared(self, self.W_h, x, self.initial_state(x) if state is None else state)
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


def _zeros(x: Any, W: Tensor, name: str) -> Tensor:
    state = Tensor(np.zeros(np.shape(x)[:-1] + W.shape[1:], W.dtype), name=name)
    state.step = None  # it comes before the first step, even when made inside it
    return state


def _prepared(cell: Any, W: Tensor, *operands: Any) -> list[Tensor]:
    """x and the state in the weights' dtype, with a state of shape (H,) copied over the batch."""
    dtype = W.dtype
    x, *state = [
        v if type(v) is Tensor and v.dtype is dtype else astype(v, dtype) for v in operands
    ]
    shape = x.shape
    wanted = (*shape[:-1], cell.hidden_size)
    for i, part in enumerate(state):
        if shape[-1:] != (cell.input_size,) or part.shape != wanted:
            if shape[-1:] != (cell.input_size,) or part.shape not in (wanted[-1:], (1, wanted[-1])):
                raise ValueError(
                    f"The matmul with {describe(W)} in {type(cell).__name__}({cell.input_size}, "
                    f"{cell.hidden_size}) cannot take x {shape} and a state {part.shape}"
                    f"{at_step(now.step)}. It needs x {(*shape[:-1], cell.input_size)} and a state "
                    f"{wanted}. Token ids go through nn.Embedding first."
                )
            state[i] = broadcast_to(part.reshape(-1), wanted)
    return [x, *state]


def _pair(state: Any) -> Any:
    if not isinstance(state, (tuple, list)) or len(state) != 2:
        raise TypeError("An LSTM's state is the pair (h, C). Pass both, or None to start from 0.")
    return state


def _activation(choice: Callable[[Tensor], Tensor] | str) -> Callable[[Tensor], Tensor]:
    known = {"tanh": tanh, "relu": relu, "sigmoid": sigmoid}
    if not callable(choice) and choice not in known:
        raise ValueError(f"Unknown activation {choice!r}. Give a function or one of {list(known)}.")
    return known[choice] if isinstance(choice, str) else choice
