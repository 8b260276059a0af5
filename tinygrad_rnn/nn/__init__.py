"""Layers, cells, attention and losses: plain code on the engine's ops, with no derivatives."""

from .attention_layers.efficient import (
    LinearAttentionCell,
    linear_attention,
    local_attention,
    window_mask,
)
from .attention_layers.hard import hard_attention, score_function_loss
from .attention_layers.masks import causal_mask, padding_mask
from .attention_layers.multihead import MultiHeadAttention
from .attention_layers.positions import LearnedPositions, SinusoidalPositions, rotate, sinusoids
from .attention_layers.soft import (
    AdditiveAttention,
    AttentionPooling,
    DotAttention,
    Memory,
    attention,
)
from .attention_layers.transformer import FeedForward, TransformerBlock, TransformerStack
from .attention_layers.transformer_xl import RelativeAttention, TransformerXLCell, XLState
from .cells import GRUCell, LSTMCell, LSTMState, RNNCell
from .convolution import Conv1d, Conv2d
from .layers import Dropout, Embedding, Linear
from .losses import cross_entropy, mse
from .module import Module, Parameter
from .norms import LayerNorm, RMSNorm
from .pytorch import from_torch, to_torch
from .recurrent import GRU, LSTM, RNN, Recurrent
from .sequential import Sequential

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "AdditiveAttention",
    "AttentionPooling",
    "Conv1d",
    "Conv2d",
    "DotAttention",
    "Dropout",
    "Embedding",
    "FeedForward",
    "GRUCell",
    "LSTMCell",
    "LSTMState",
    "LayerNorm",
    "LearnedPositions",
    "Linear",
    "LinearAttentionCell",
    "Memory",
    "Module",
    "MultiHeadAttention",
    "Parameter",
    "RMSNorm",
    "RNNCell",
    "Recurrent",
    "RelativeAttention",
    "Sequential",
    "SinusoidalPositions",
    "TransformerBlock",
    "TransformerStack",
    "TransformerXLCell",
    "XLState",
    "attention",
    "causal_mask",
    "cross_entropy",
    "from_torch",
    "hard_attention",
    "linear_attention",
    "local_attention",
    "mse",
    "padding_mask",
    "rotate",
    "score_function_loss",
    "sinusoids",
    "to_torch",
    "window_mask",
]
