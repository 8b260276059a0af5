"""Layers, cells, attention and losses: plain code on the engine's ops, with no derivatives."""

from .attending import AdditiveAttention, DotAttention, Memory, attention
from .cells import GRUCell, LSTMCell, LSTMState, RNNCell
from .efficient import LinearAttentionCell, linear_attention, local_attention, window_mask
from .hard import hard_attention, score_function_loss
from .layers import Dropout, Embedding, LayerNorm, Linear
from .losses import cross_entropy, mse
from .masks import causal_mask, padding_mask
from .module import Module, Parameter
from .multihead import MultiHeadAttention
from .positions import LearnedPositions, SinusoidalPositions, rotate, sinusoids
from .recurrent import GRU, LSTM, RNN, Recurrent

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "AdditiveAttention",
    "DotAttention",
    "Dropout",
    "Embedding",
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
    "SinusoidalPositions",
    "attention",
    "causal_mask",
    "cross_entropy",
    "hard_attention",
    "linear_attention",
    "local_attention",
    "mse",
    "padding_mask",
    "rotate",
    "score_function_loss",
    "sinusoids",
    "window_mask",
]
