"""Layers, cells, attention and losses: plain code on the engine's ops, with no derivatives."""

from .cells import GRUCell, LSTMCell, LSTMState, RNNCell
from .layers import Dropout, Embedding, LayerNorm, Linear
from .losses import cross_entropy, mse
from .module import Module, Parameter
from .recurrent import GRU, LSTM, RNN, Recurrent

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "Dropout",
    "Embedding",
    "GRUCell",
    "LSTMCell",
    "LSTMState",
    "LayerNorm",
    "Linear",
    "Module",
    "Parameter",
    "RNNCell",
    "Recurrent",
    "cross_entropy",
    "mse",
]
