"""Hard attention reads one position, not a blend. A pick has no slope, so one is estimated."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ...core.tensor import Tensor, as_tensor
from ...engine.ops import log, stop_gradient
from .. import init
from .soft import checked_inputs, dot_scores, masked_softmax


class Pick(NamedTuple):
    """What `hard_attention` chose."""

    output: Tensor  # (…, Q, D): the picked values
    weights: Tensor  # (…, Q, K): 1 at each pick and 0 elsewhere
    log_probability: Tensor  # (…, Q): of each pick, for `score_function_loss`


def hard_attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    mask: ArrayLike | None = None,
    causal: bool = False,
    scale: float | None = None,
    *,
    sample: bool = True,
    straight_through: bool = False,
    rng: init.Seed = None,
) -> Pick:
    """Draw one key per query from softmax(scores), or take the best if `sample` is False.

    The other arguments are those of `attention`. The output passes no gradient to q and k. Train
    them with `score_function_loss`, or set `straight_through`: the backward walk then treats the
    pick as if it were the soft weights.
    """
    q, k, v, mask = checked_inputs(q, k, v, mask, causal)
    soft = masked_softmax(dot_scores(q, k, scale), mask).named("p")
    p = np.asarray(stop_gradient(soft))
    # Each key finishes a race at a random time, at rate p. It comes first with probability p.
    speed = p / np.random.default_rng(rng).exponential(size=p.shape) if sample else p
    one_hot = (np.arange(p.shape[-1]) == speed.argmax(-1, keepdims=True)) & (p != 0)
    weights = as_tensor(one_hot.astype(p.dtype))
    log_probability = log((soft * weights).sum(-1) + ~one_hot.any(-1))  # log 1 where none is seen
    if straight_through:
        weights = weights + (soft - stop_gradient(soft))  # adds 0, and soft's gradient
    return Pick((weights.named("weights") @ v).named("context"), weights, log_probability)


def score_function_loss(
    losses: Tensor, log_probability: Tensor, baseline: ArrayLike = 0.0
) -> Tensor:
    """The mean of `losses`, with a gradient that on average is that of the expected loss.

    ∇E[L] = E[∇L + (L − baseline)·∇log p]: picks that did badly become less likely. A baseline
    that does not depend on the pick, such as a running mean of L, only lowers the variance.
    """
    if losses.shape != log_probability.shape:
        raise ValueError(
            f"There are losses of shape {losses.shape} for picks of shape {log_probability.shape}. "
            'Use reduction="none", and sum log_probability over the picks behind each loss.'
        )
    nudge = log_probability - stop_gradient(log_probability)  # 0, with the gradient of log p
    return (losses + stop_gradient(losses - baseline) * nudge).mean()
