"""Layers to and from PyTorch, which is imported only when one of these functions is called."""

from typing import Any

import numpy as np

from ..engine.ops import relu, tanh
from . import init
from .attention_layers.multihead import MultiHeadAttention
from .cells import GRUCell, LSTMCell, RNNCell
from .convolution import Conv1d, Conv2d
from .layers import Dropout, Embedding, Linear
from .module import Module
from .norms import LayerNorm, RMSNorm
from .pytorch_layout import Layout, gather, layout, scatter
from .recurrent import GRU, LSTM, RNN, Recurrent

_CELLS = {"RNNCell": RNNCell, "LSTMCell": LSTMCell, "GRUCell": GRUCell}
_STACKS = {"RNN": RNN, "LSTM": LSTM, "GRU": GRU}
_CONVOLUTIONS = {"Conv1d": Conv1d, "Conv2d": Conv2d}
_OTHERS = _CONVOLUTIONS | {
    "Linear": Linear,
    "Embedding": Embedding,
    "LayerNorm": LayerNorm,
    "RMSNorm": RMSNorm,
    "Dropout": Dropout,
    "MultiheadAttention": MultiHeadAttention,
}
_KINDS: dict[str, Any] = _STACKS | _CELLS | _OTHERS  # by PyTorch's name


def from_torch(module: Any, *, rng: init.Seed = None) -> Any:
    """Our counterpart of a PyTorch layer, with a copy of its weights.

    It is always batch-first, with channels last. The dtype, the training mode and frozen
    parameters carry over. `rng` seeds dropout.
    """
    torch = _import_torch()
    kind = _kind(module, {name: getattr(torch.nn, name) for name in _KINDS})
    weights = dict(module.named_parameters(remove_duplicate=False))
    dtype = _numpy_dtype(module, weights)
    layer = _ours(kind, module, rng=rng, dtype=dtype)
    places = layout(layer)
    if unknown := sorted(weights.keys() - places.keys()):
        raise _refusal(
            module,
            f"ours has no place for {', '.join(unknown)}. Remove pruning, weight "
            "normalisation or any other reparametrisation first",
        )
    arrays = {name: weight.detach().cpu().numpy() for name, weight in weights.items()}
    for tensor, value in scatter(places, arrays).items():
        tensor.data = value
    _freeze_like(module, weights, places)
    return layer.train(module.training)


def to_torch(module: Module) -> Any:
    """PyTorch's counterpart of one of our layers, on the CPU and batch-first, with copied weights.

    The dtype, the training mode and frozen parameters carry over.
    """
    torch = _import_torch()
    kind = _kind(module, _OTHERS | _CELLS | {"Recurrent": Recurrent})
    with torch.device("meta"):  # no starting values, so PyTorch's random stream is left alone
        layer = _theirs(kind, module, torch.nn)
    places = layout(module)
    weights = {name: torch.from_numpy(gather(places[name])) for name in layer.state_dict()}
    layer.load_state_dict(weights, assign=True)
    for name, weight in layer.named_parameters():
        trainable = {block.tensor.requires_grad for block in places[name]}
        if len(trainable) > 1:
            raise _refusal(module, f"{name} would be only partly frozen. Freeze all of it, or none")
        weight.requires_grad_(trainable.pop())
    return layer.train(module.training)


def _ours(kind: str, m: Any, **options: Any) -> Module:
    """An untrained layer of ours with the sizes and options of the PyTorch layer `m`."""
    if kind == "Linear":
        return Linear(m.in_features, m.out_features, m.bias is not None, **options)
    if kind == "Dropout":
        return Dropout(m.p, rng=options["rng"])
    if kind == "Embedding":
        _require_unset(m, max_norm=m.max_norm, scale_grad_by_freq=m.scale_grad_by_freq)
        return Embedding(m.num_embeddings, m.embedding_dim, padding_idx=m.padding_idx, **options)
    if kind == "LayerNorm":
        return LayerNorm(_norm_size(m), m.eps, m.elementwise_affine, m.bias is not None, **options)
    if kind == "RMSNorm":
        return RMSNorm(_norm_size(m), m.eps, m.elementwise_affine, **options)
    if kind in _CONVOLUTIONS:
        _require_unset(m, padding_mode=m.padding_mode != "zeros" and m.padding_mode)
        return _CONVOLUTIONS[kind](**_convolution_options(m), bias=m.bias is not None, **options)
    if kind == "MultiheadAttention":
        _require_unset(m, add_bias_kv=m.bias_k is not None, add_zero_attn=m.add_zero_attn)
        options |= {"bias": m.in_proj_bias is not None, "dropout": m.dropout}
        return MultiHeadAttention(m.embed_dim, m.num_heads, kdim=m.kdim, vdim=m.vdim, **options)
    return _our_recurrent(kind, m, **options)


def _our_recurrent(kind: str, m: Any, **options: Any) -> Module:
    if kind in _STACKS:
        _require_unset(m, proj_size=m.proj_size)
        options |= {key: getattr(m, key) for key in ("num_layers", "bidirectional", "dropout")}
    if kind.startswith("RNN"):
        options["activation"] = m.nonlinearity
    if kind.startswith("GRU"):
        options["reset_after"] = True
    layer: Module = _KINDS[kind](m.input_size, m.hidden_size, bias=m.bias, **options)
    return layer


def _theirs(kind: str, m: Any, torch_nn: Any) -> Any:
    """An empty PyTorch layer with the sizes and options of our layer `m`."""
    if kind == "Linear":
        return torch_nn.Linear(*m.W.shape, bias=m.b is not None)
    if kind == "Dropout":
        return torch_nn.Dropout(m.p)
    if kind == "Embedding":
        return torch_nn.Embedding(*m.W.shape, padding_idx=m.padding_idx)
    if kind == "LayerNorm":
        affine, bias = m.gamma.is_parameter, m.beta.is_parameter
        return torch_nn.LayerNorm(m.gamma.shape, m.eps, affine, bias)
    if kind == "RMSNorm":
        return torch_nn.RMSNorm(m.gamma.shape, m.eps, m.gamma.is_parameter)
    if kind in _CONVOLUTIONS:
        _require_unset(m, padding=m.padding == "causal" and m.padding)
        return getattr(torch_nn, kind)(**_convolution_options(m), bias=m.b is not None)
    if kind == "MultiheadAttention":
        _require_unset(m, window=m.attend.window, linear=m.attend.linear, rotary=m.rotary)
        sizes = {"kdim": len(m.key.W), "vdim": len(m.value.W)}
        settings = m.embed_dim, m.num_heads, m.attend.dropout.p, m.query.b is not None
        return torch_nn.MultiheadAttention(*settings, batch_first=True, **sizes)
    if kind in _CELLS:
        return getattr(torch_nn, kind)(m.input_size, m.hidden_size, **_cell_options(m)[1])

    (kind, options), *others = (_cell_options(cell) for cell in m.cells)
    if any(other != (kind, options) for other in others):
        raise _refusal(m, "its cells differ in kind or options, and PyTorch's are all alike")
    options |= {"bidirectional": m.bidirectional, "dropout": m.dropout.p * (m.num_layers > 1)}
    stack = getattr(torch_nn, kind.removesuffix("Cell"))
    return stack(m.input_size, m.hidden_size, m.num_layers, batch_first=True, **options)


def _norm_size(m: Any) -> int:
    if len(m.normalized_shape) != 1:
        raise _refusal(m, "ours normalises the last axis alone. Flatten the others into it")
    return int(m.normalized_shape[0])


def _convolution_options(m: Any) -> dict[str, Any]:
    """Both libraries keep these under the same names."""
    names = "in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation", "groups"
    return {name: getattr(m, name) for name in names}


def _cell_options(cell: Any) -> tuple[str, dict[str, Any]]:
    kind = _kind(cell, _CELLS)
    if kind == "GRUCell" and not cell.reset_after:
        raise _refusal(
            cell,
            "it applies r before the matrix product and PyTorch's applies it after, so no weights "
            "make the two agree. Build and train it with reset_after=True",
        )
    biases = layout(cell)["bias_ih"]
    options: dict[str, Any] = {"bias": any(block.tensor.is_parameter for block in biases)}
    if kind == "RNNCell":
        if cell.activation not in (tanh, relu):
            raise _refusal(cell, "PyTorch's offers only the activations 'tanh' and 'relu'")
        options["nonlinearity"] = cell.activation.name
    return kind, options


def _freeze_like(module: Any, weights: dict[str, Any], places: Layout) -> None:
    blocks = [(block, w.requires_grad) for name, w in weights.items() for block in places[name]]
    trained = {block.tensor for block, trains in blocks if trains}
    for block, trains in blocks:
        tensor = block.tensor
        tensor.requires_grad = tensor in trained
        if tensor.ndim == 2 and tensor.requires_grad != trains:  # of two biases, one may be frozen
            reason = f"{tensor.name} would be only partly frozen. Freeze all of it, or none"
            raise _refusal(module, reason)


def _kind(module: Any, kinds: dict[str, Any]) -> str:
    """Which of the kinds a module is. A subclass counts only if it computes the same thing."""
    module = getattr(module, "plain", module)  # `tr.fuse` changes only the speed
    for name, kind in kinds.items():
        if isinstance(module, kind) and type(module).forward is kind.forward:
            return name
    given = f"{type(module).__module__}.{type(module).__qualname__}"
    raise TypeError(
        f"Cannot convert a {given}: only weights carry over, not the code of a `forward`. "
        f"from_torch takes PyTorch's {', '.join(_KINDS)}, and to_torch takes ours. Convert a "
        "model layer by layer, and write its `forward` again."
    )


def _numpy_dtype(module: Any, weights: dict[str, Any]) -> Any:
    names = {str(weight.dtype).removeprefix("torch.") for weight in weights.values()}
    if len(names) > 1 or not names <= {"float16", "float32", "float64"}:
        raise _refusal(
            module,
            f"its weights are {' and '.join(sorted(names))}, and ours are all float16, float32 or "
            "float64. Call .float() on it first",
        )
    return np.dtype(names.pop() if names else np.float32)


def _require_unset(module: Any, **options: Any) -> None:
    for name, value in options.items():
        if value:
            raise _refusal(module, f"{name}={value} has no counterpart. Build it without that")


def _refusal(module: Any, reason: str) -> ValueError:
    return ValueError(f"Cannot convert this {type(module).__name__}: {reason}.")


def _import_torch() -> Any:
    try:
        import torch
    except ModuleNotFoundError:
        raise ModuleNotFoundError(
            "Converting a layer needs PyTorch. Install it with `pip install torch`."
        ) from None
    return torch
