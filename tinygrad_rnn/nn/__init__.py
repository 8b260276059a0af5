"""Layers, cells, attention and losses: plain code on the engine's ops, with no derivatives."""

from .attending import AdditiveAttention, AttentionPooling, DotAttention, Memory, attention
from .cells import GRUCell, LSTMCell, LSTMState, RNNCell
from .efficient import LinearAttentionCell, linear_attention, local_attention, window_mask
from .hard import hard_attention, score_function_loss
from .layers import Dropout, Embedding, LayerNorm, Linear
from .losses import cross_entropy, mse
from .masks import causal_mask, padding_mask
from .module import Module, Parameter
from .multihead import MultiHeadAttention
from .positions import LearnedPositions, SinusoidalPositions, rotate, sinusoids
from .pytorch import from_torch, to_torch
from .recurrent import GRU, LSTM, RNN, Recurrent
from .transformer import FeedForward, TransformerBlock, TransformerStack
from .xl import RelativeAttention, TransformerXLCell, XLState

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "AdditiveAttention",
    "AttentionPooling",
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
    "RNNCell",
    "Recurrent",
    "RelativeAttention",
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
