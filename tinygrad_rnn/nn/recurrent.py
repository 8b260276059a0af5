"""Cells run over whole sequences: stacked in layers, in one direction or both."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..core.tensor import Tensor, as_tensor
from ..engine.functions import astype, concatenate
from ..engine.nested import leaves
from ..sequences.unrolling import unroll
from . import init
from .cells import GRUCell, LSTMCell, LSTMState, RNNCell
from .init import MakeCell
from .layers import Dropout
from .module import Module, Parameter


class Recurrent(Module):
    """Layers of any cell: `make_cell(input_size, hidden_size, **cell_options)` builds each one.

    It also gets `rng` and `dtype` if it takes them. `cells` and the state are lists in one order:
    by layer, forward before backward. Dropout falls between layers.
    """

    def __init__(
        self,
        make_cell: MakeCell,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bidirectional: bool = False,
        dropout: float = 0.0,
        *,
        rng: init.Seed = None,
        dtype: DTypeLike = np.float32,
        **cell_options: Any,
    ) -> None:
        init.require_sizes(input_size=input_size, hidden_size=hidden_size, num_layers=num_layers)
        if not cell_options.pop("batch_first", True):
            raise ValueError("Sequences here are always batch-first: (batch, time, features).")
        rng = np.random.default_rng(rng)
        self.input_size, self.hidden_size = input_size, hidden_size
        self.num_layers, self.bidirectional, self.dtype = num_layers, bidirectional, dtype
        self.directions = (False, True) if bidirectional else (False,)
        self.output_size = hidden_size * len(self.directions)
        cell_options |= _accepted(make_cell, rng=rng, dtype=dtype)
        self.cells: list[Any] = [
            make_cell(self.output_size if layer else input_size, hidden_size, **cell_options)
            for layer in range(num_layers)
            for _ in self.directions
        ]
        _require_module(self.cells[0])
        self.dropout = Dropout(dropout, rng=rng)

    def forward(
        self, xs: ArrayLike, state: Sequence[Any] | None = None, lengths: ArrayLike | None = None
    ) -> tuple[Tensor, list[Any]]:
        """(B, T, D) or (T, D) to the top layer's outputs (…, T, output_size), and the last states.

        `output_size` is `hidden_size`, or twice that if bidirectional. Past `lengths` (B,), outputs
        are zero and states stand still.
        """
        xs, starts = self._checked(xs, state)
        ends: list[Any] = []
        for layer in range(self.num_layers):
            inputs, outputs = self.dropout(xs) if layer else xs, []
            for reverse in self.directions:
                ys, end = unroll(self.cells[len(ends)], inputs, starts[len(ends)], lengths, reverse)
                outputs.append(ys)
                ends.append(end)
            xs = concatenate(outputs, axis=-1) if self.bidirectional else outputs[0]
        return xs, ends

    def _checked(self, xs: ArrayLike, state: Sequence[Any] | None) -> tuple[Tensor, Sequence[Any]]:
        xs, count = as_tensor(xs), len(self.cells)
        if xs.ndim < 2 and xs.size:
            raise ValueError(
                f"{type(self).__name__} reads (batch, time, {self.input_size}) or (time, "
                f"{self.input_size}), but got {xs.shape}. Put token ids through nn.Embedding, "
                "or give single numbers a last axis with xs[:, None]."
            )
        if state is not None and (type(state) not in (list, tuple) or len(state) != count):
            raise ValueError(
                f"The state must be a list of {count} cell state(s), by layer and forward before "
                "backward, as this layer returns it. For one LSTM layer that is [(h, C)]."
            )
        # The weights decide, since they may have been converted after they were made.
        weights = (
            w for w in getattr(self.cells[0], "__dict__", {}).values() if type(w) is Parameter
        )
        dtype = next((w.dtype for w in weights), np.result_type(xs.dtype, self.dtype))
        return astype(xs, dtype), state or [None] * count


class _OfOneCell[State](Recurrent):
    """`Recurrent` with the cell already chosen, so that the type of its state is known."""

    _cell: type[Module]

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bidirectional: bool = False,
        dropout: float = 0.0,
        *,
        rng: init.Seed = None,
        dtype: DTypeLike = np.float32,
        **cell_options: Any,
    ) -> None:
        sizes = input_size, hidden_size, num_layers
        super().__init__(
            self._cell, *sizes, bidirectional, dropout, rng=rng, dtype=dtype, **cell_options
        )

    if TYPE_CHECKING:

        def forward(
            self,
            xs: ArrayLike,
            state: Sequence[Any] | None = None,
            lengths: ArrayLike | None = None,
        ) -> tuple[Tensor, list[State]]: ...


class RNN(_OfOneCell[Tensor]):
    """Layers of RNNCell: `ys, [h] = RNN(D, H)(xs)` for xs (B, T, D). See `Recurrent`."""

    _cell = RNNCell


class LSTM(_OfOneCell[LSTMState]):
    """Layers of LSTMCell: `ys, [(h, C)] = LSTM(D, H)(xs)` for xs (B, T, D). See `Recurrent`."""

    _cell = LSTMCell


class GRU(_OfOneCell[Tensor]):
    """Layers of GRUCell: `ys, [h] = GRU(D, H)(xs)` for xs (B, T, D). See `Recurrent`."""

    _cell = GRUCell


def _require_module(cell: Any) -> None:
    held = leaves(list(getattr(cell, "__dict__", {}).values()))
    if not isinstance(cell, Module) and any(isinstance(x, Parameter | Module) for x in held):
        raise TypeError(
            f"The parameters of {type(cell).__name__} would never be trained or saved, since it is "
            f"not a Module. Write `class {type(cell).__name__}(nn.Module)`."
        )


def _accepted(function: Callable[..., Any], **keywords: Any) -> dict[str, Any]:
    """Those of the keywords that a function takes: a student's first cell may take neither."""
    parameters = inspect.signature(function).parameters
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    return {key: value for key, value in keywords.items() if takes_any or key in parameters}
