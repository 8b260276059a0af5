"""See how autodiff trains recurrent networks. Start reading at tensor.py, ops.py and walk.py."""

import importlib
import os
from types import ModuleType
from typing import TYPE_CHECKING

from . import allocator, context, interop, ops, optim, walk
from .anomaly import detect_anomaly
from .checking import check_grads
from .context import no_grad
from .functions import (
    astype,
    broadcast_to,
    clip,
    concatenate,
    dot,
    expand_dims,
    gelu,
    log_softmax,
    max,
    mean,
    min,
    outer,
    ravel,
    reshape,
    softmax,
    split,
    squeeze,
    stack,
    std,
    sum,
    swapaxes,
    transpose,
    var,
)
from .fuse import fuse
from .ops import (
    abs,
    cos,
    exp,
    log,
    matmul,
    maximum,
    minimum,
    relu,
    sigmoid,
    sin,
    sqrt,
    stop_gradient,
    tanh,
    where,
)
from .saving import load, save
from .tensor import Tensor, op
from .timeline import gradient_by_step, history
from .unrolling import detach, steps, unroll
from .walk import grad, jacobian

if TYPE_CHECKING:
    from . import nn

__version__ = "0.1.0"

__all__ = [
    "Tensor",
    "abs",
    "astype",
    "broadcast_to",
    "check_grads",
    "clip",
    "concatenate",
    "context",
    "cos",
    "detach",
    "detect_anomaly",
    "dot",
    "exp",
    "expand_dims",
    "fuse",
    "gelu",
    "grad",
    "gradient_by_step",
    "history",
    "interop",
    "jacobian",
    "load",
    "log",
    "log_softmax",
    "matmul",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "nn",
    "no_grad",
    "op",
    "ops",
    "optim",
    "outer",
    "ravel",
    "relu",
    "reshape",
    "save",
    "sigmoid",
    "sin",
    "softmax",
    "split",
    "sqrt",
    "squeeze",
    "stack",
    "std",
    "steps",
    "stop_gradient",
    "sum",
    "swapaxes",
    "tanh",
    "transpose",
    "unroll",
    "var",
    "walk",
    "where",
]

allocator.keep_freed_memory()

# A wheel has viz/ and demos/ inside this folder. In a checkout they stand beside it.
if not os.path.isdir(os.path.join(__path__[0], "viz")):
    __path__.append(os.path.dirname(__path__[0]))


def __getattr__(name: str) -> ModuleType:
    """Load `tr.nn`, `tr.models` and `tr.viz` on first use, to keep `import tinygrad_rnn` quick."""
    if name in ("nn", "models", "viz"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
