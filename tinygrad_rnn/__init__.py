"""See how autodiff trains recurrent networks. To read the source, start in core/."""

import importlib
import os
from types import ModuleType
from typing import TYPE_CHECKING

from . import optim
from .core.tensor import Op, Tensor
from .engine import methods as _methods  # noqa: F401  (gives Tensor its operators)
from .engine import ops
from .engine.anomaly import detect_anomaly
from .engine.backward import grad, jacobian
from .engine.checking import check_grads
from .engine.context import no_grad
from .engine.functions import (
    astype,
    broadcast_to,
    clip,
    concatenate,
    cumsum,
    diag,
    dot,
    einsum,
    expand_dims,
    flip,
    gelu,
    log_softmax,
    logsumexp,
    max,
    mean,
    min,
    norm,
    outer,
    pad,
    ravel,
    reshape,
    roll,
    softmax,
    split,
    squeeze,
    stack,
    std,
    sum,
    swapaxes,
    take_along_axis,
    transpose,
    tril,
    triu,
    var,
    where,
)
from .engine.ops import (
    abs,
    cos,
    exp,
    expm1,
    log,
    log1p,
    logaddexp,
    matmul,
    maximum,
    minimum,
    relu,
    sigmoid,
    silu,
    sin,
    softplus,
    sqrt,
    stop_gradient,
    tanh,
)
from .fuse import fuse
from .saving import load, save
from .sequences.timeline import gradient_by_step, history
from .sequences.unrolling import detach, steps, unroll

if TYPE_CHECKING:
    from . import models as models
    from . import nn
    from . import viz as viz

__version__ = "0.1.0"

__all__ = [
    "Tensor",
    "abs",
    "astype",
    "broadcast_to",
    "check_grads",
    "clip",
    "concatenate",
    "cos",
    "cumsum",
    "detach",
    "detect_anomaly",
    "diag",
    "dot",
    "einsum",
    "exp",
    "expand_dims",
    "expm1",
    "flip",
    "fuse",
    "gelu",
    "grad",
    "gradient_by_step",
    "history",
    "jacobian",
    "load",
    "log",
    "log1p",
    "log_softmax",
    "logaddexp",
    "logsumexp",
    "matmul",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "nn",
    "no_grad",
    "norm",
    "op",
    "ops",
    "optim",
    "outer",
    "pad",
    "ravel",
    "relu",
    "reshape",
    "roll",
    "save",
    "sigmoid",
    "silu",
    "sin",
    "softmax",
    "softplus",
    "split",
    "sqrt",
    "squeeze",
    "stack",
    "std",
    "steps",
    "stop_gradient",
    "sum",
    "swapaxes",
    "take_along_axis",
    "tanh",
    "transpose",
    "tril",
    "triu",
    "unroll",
    "var",
    "where",
]

op = Op

# A wheel has viz/ and demos/ inside this folder. In a checkout they stand beside it.
if not os.path.isdir(os.path.join(__path__[0], "viz")):
    __path__.append(os.path.dirname(__path__[0]))

if not TYPE_CHECKING:  # or a checker would accept any name

    def __getattr__(name: str) -> ModuleType:
        """Load `tr.nn`, `tr.models` and `tr.viz` on first use, to keep the import quick."""
        if name in ("nn", "models", "viz"):
            return importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
