"""Where each of our weights sits among PyTorch's. One table serves both directions.

PyTorch stores a matrix as (outputs, inputs) and a kernel as (outputs, inputs, *kernel), and
stacks the gates' matrices into one.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..core.tensor import Array, Tensor
from .attention_layers.multihead import MultiHeadAttention
from .cells import GRUCell, LSTMCell, RNNCell
from .convolution import Convolution
from .layers import Embedding, Linear
from .norms import LayerNorm, RMSNorm
from .recurrent import Recurrent


class Block(NamedTuple):
    """One of the equal parts of a PyTorch parameter: `sign · tensor[rows]ᵀ`."""

    tensor: Tensor
    sign: int = 1
    rows: slice = slice(None)
    axes: tuple[int, ...] | None = None  # ours in PyTorch's order, if that is not the reverse
    redundant: bool = False  # a second bias, which PyTorch only ever adds to the first


Layout = dict[str, list[Block]]


def layout(m: Any) -> Layout:
    """The blocks of each parameter that PyTorch's counterpart of the layer `m` may have."""
    if isinstance(m, Linear | Convolution):
        weight = Block(m.W, axes=(m.W.ndim - 1, m.W.ndim - 2, *range(m.W.ndim - 2)))
        return {"weight": [weight]} | ({} if m.b is None else {"bias": [Block(m.b)]})
    if isinstance(m, Embedding):
        return {"weight": [Block(m.W, axes=(0, 1))]}
    if isinstance(m, LayerNorm):
        return {"weight": [Block(m.gamma)], "bias": [Block(m.beta)]}
    if isinstance(m, RMSNorm):
        return {"weight": [Block(m.gamma)]}
    if isinstance(m, RNNCell):
        return {"weight_ih": [Block(m.W_xh)], "weight_hh": [Block(m.W_hh)]} | _biases(Block(m.b))
    if isinstance(m, LSTMCell):
        gates = _gates(m.hidden_size, *map(Block, (m.W_i, m.W_f, m.W_C, m.W_o)))
        return gates | _biases(*map(Block, (m.b_i, m.b_f, m.b_C, m.b_o)))
    if isinstance(m, GRUCell):
        # PyTorch's z weights the old state, so it is 1 − ours; and 1 − σ(a) = σ(−a).
        gates = _gates(m.hidden_size, Block(m.W_r), Block(m.W_z, sign=-1), Block(m.W_h))
        biases = _biases(Block(m.b_r), Block(m.b_z, sign=-1), Block(m.b_h))
        biases["bias_hh"][2] = Block(m.b_hn)  # inside the reset, so it is no duplicate
        return gates | biases
    if isinstance(m, Recurrent):
        suffixes = [f"_l{i}" + "_reverse" * r for i in range(m.num_layers) for r in m.directions]
        cells = zip(suffixes, map(layout, m.cells), strict=True)
        return {name + suffix: cell[name] for suffix, cell in cells for name in cell}
    if isinstance(m, MultiHeadAttention):
        q, k, v, out = map(layout, (m.query, m.key, m.value, m.output))
        joined = {f"in_proj_{name}": q[name] + k[name] + v[name] for name in q}
        # PyTorch keeps the three matrices apart if their sizes differ.
        apart = {f"{x}_proj_weight": p["weight"] for x, p in zip("qkv", (q, k, v), strict=True)}
        return joined | apart | {f"out_proj.{name}": out[name] for name in out}
    return {}


def _gates(hidden_size: int, *gates: Block) -> Layout:
    """Our gates multiply [h, x] by one matrix; PyTorch keeps one for h and one for x."""
    return {
        "weight_hh": [gate._replace(rows=slice(hidden_size)) for gate in gates],
        "weight_ih": [gate._replace(rows=slice(hidden_size, None)) for gate in gates],
    }


def _biases(*biases: Block) -> Layout:
    return {"bias_ih": [*biases], "bias_hh": [bias._replace(redundant=True) for bias in biases]}


def gather(blocks: list[Block]) -> Array:
    """One of PyTorch's parameters, put together from ours."""
    parts = []
    for block in blocks:
        part = block.sign * block.tensor.value[block.rows]
        part = np.zeros_like(part) if block.redundant else part
        parts.append(part.transpose(block.axes))
    return np.ascontiguousarray(np.concatenate(parts))


def scatter(places: Layout, arrays: Mapping[str, Array]) -> dict[Tensor, Array]:
    """The values of our tensors, cut from PyTorch's parameters. Two biases add up to one."""
    values: dict[Tensor, Array] = {}
    for name, array in arrays.items():
        for block, part in zip(places[name], np.split(array, len(places[name])), strict=True):
            value = values.setdefault(block.tensor, np.zeros_like(block.tensor.value))
            value[block.rows].transpose(block.axes)[...] += block.sign * part
    return values
