"""Optimisers, with PyTorch's update rules, and gradient clipping."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from .core.tensor import Array, Tensor
from .engine import kernels

_BLOCK = 2**15  # the entries that Adam works on at a time


class Optimizer:
    """Moves parameters against their gradients. Change `.lr` at any time for a schedule.

    For a rule of your own, subclass it and define `updated`.
    """

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        self.parameters = _distinct(parameters)
        trainable = any(p.requires_grad for p in self.parameters)
        if not trainable or not all(p.op is None for p in self.parameters):
            raise ValueError(
                "An optimiser needs leaf tensors with requires_grad=True, such as "
                "model.parameters(). A tensor computed from others cannot be updated."
            )
        _require_range(math.inf, lr=lr, weight_decay=weight_decay)
        self.lr, self.weight_decay = lr, weight_decay
        self.memory: list[dict[str, Array]] = [{} for _ in self.parameters]

    def updated(self, w: Array, g: Array, memory: dict[str, Array]) -> Array:
        """A new array for the weights `w`, whose gradient is `g`.

        Leave `w` as it is: graphs still hold it. `memory` is this parameter's own, starts empty,
        and is kept from one update to the next.
        """
        raise NotImplementedError

    def step(self) -> None:
        """Update each parameter that has a `.grad`. The gradients stay until `zero_grad`."""
        for parameter, memory in zip(self.parameters, self.memory, strict=True):
            if parameter.grad is not None:
                new = self.updated(parameter.value, np.asarray(parameter.grad), memory)
                parameter.adopt(np.asarray(new, parameter.dtype))

    def zero_grad(self) -> None:
        """Set each `.grad` to None. Otherwise the next `backward` adds to it."""
        for parameter in self.parameters:
            parameter.grad = None

    def state_dict(self) -> dict[str, Array]:
        """Copies of the running averages, keyed "parameter number.name". `lr` is not among them."""
        entries = enumerate(self.memory)
        return {f"{i}.{key}": np.array(m[key]) for i, m in entries for key in m}

    def load_state_dict(self, state: Mapping[str, Array]) -> None:
        """Carry on from a `state_dict` of the same parameters, in the same order."""
        memory: list[dict[str, Array]] = [{} for _ in self.parameters]
        for path, value in state.items():
            number, key = path.split(".")
            i = int(number)
            if i >= len(memory) or value.shape not in ((), self.parameters[i].shape):
                raise ValueError(f"Optimiser state {path} was saved for other parameters.")
            memory[i][key] = np.array(value)
        self.memory = memory


class SGD(Optimizer):
    """Gradient descent: v ← momentum·v + g,  w ← w − lr·v.

    `weight_decay` first adds that multiple of w to g.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        lr: float = 1e-3,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(parameters, lr, weight_decay)
        _require_range(math.inf, momentum=momentum)
        self.momentum = momentum

    def updated(self, w: Array, g: Array, memory: dict[str, Array]) -> Array:
        """New weights. With momentum, `memory` holds the velocity v."""
        if self.weight_decay:
            g = g + self.weight_decay * w
        if self.momentum:
            g = memory["velocity"] = self.momentum * memory.get("velocity", 0) + g
        return w - self.lr * g


class Adam(Optimizer):
    """w ← w − lr·m̂ / (√v̂ + ε), where m and v are running means of g and g².

    So the size of an update depends on `lr`, and hardly on the gradient's scale. `betas` say how
    much of m and of v each update keeps. `weight_decay` first adds that multiple of w to g.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(parameters, lr, weight_decay)
        _require_range(1, beta1=betas[0], beta2=betas[1])
        _require_range(math.inf, eps=eps)
        self.betas, self.eps = betas, eps

    def _descent(self, g: Array, m: Array, v: Array, t: int) -> Array:
        """What update t subtracts from w, by Kingma and Ba's algorithm 1. It changes m and v."""
        beta1, beta2 = self.betas
        m *= beta1
        m += (1 - beta1) * g  # m ← β₁·m + (1 − β₁)·g
        v *= beta2
        v += (1 - beta2) * g**2  # v ← β₂·v + (1 − β₂)·g²
        m_hat = m * (1 / (1 - beta1**t))  # m and v start at 0, and this removes that bias
        v_hat = v * (1 / (1 - beta2**t))
        descent: Array = m_hat / (np.sqrt(v_hat) + self.eps) * self.lr
        return descent

    def decayed(self, w: Array, g: Array) -> tuple[Array, Array]:
        """The weights and the gradient after weight decay."""
        return w, g + self.weight_decay * w

    def updated(self, w: Array, g: Array, memory: dict[str, Array]) -> Array:
        """New weights. `memory` holds m, v and the count t."""
        g = np.asarray(g, np.promote_types(w.dtype, np.float32))  # float16 would lose g² and ε
        if self.weight_decay:
            w, g = self.decayed(w, g)
        if not memory:
            memory.update(m=np.zeros(w.shape, g.dtype), v=np.zeros(w.shape, g.dtype), t=np.array(0))
        memory["t"][()] = t = int(memory["t"]) + 1
        return _subtract_in_blocks(w, self._descent, [g, memory["m"], memory["v"]], t)


class AdamW(Adam):
    """Adam whose weight decay shrinks the weights directly, not by way of the gradient."""

    def __init__(
        self,
        parameters: Iterable[Tensor],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        super().__init__(parameters, lr, betas, eps, weight_decay)

    def decayed(self, w: Array, g: Array) -> tuple[Array, Array]:
        """w shrinks by the fraction lr·weight_decay, and g stays."""
        return w * (1 - self.lr * self.weight_decay), g


def clip_grad_norm(parameters: Iterable[Tensor], max_norm: float) -> float:
    """Scale all gradients alike so that their joint norm is at most `max_norm`.

    Returns the norm before clipping. On NaN or infinity it raises, and changes nothing.
    """
    if not max_norm > 0:
        raise ValueError(f"max_norm must be positive, not {max_norm}. Try 1.0.")
    found = [(i, p, p.grad) for i, p in enumerate(_distinct(parameters)) if p.grad is not None]
    norms = [kernels.norm(g) for _, _, g in found]
    for (i, parameter, _), norm in zip(found, norms, strict=True):
        if not math.isfinite(norm):
            raise FloatingPointError(
                f"The gradient of {parameter.name or 'a parameter'} (number {i}, shape "
                f"{parameter.shape}) holds NaN or infinity, which clipping cannot fix. Lower the "
                "learning rate, or find the op that made it with tr.detect_anomaly()."
            )
    total = math.hypot(*norms)
    if total > max_norm:
        for _, parameter, g in found:
            factor = max_norm / total
            wide = factor < np.finfo(parameter.dtype).tiny  # too small for the gradient's dtype
            parameter.grad = np.asarray(g * (np.float64(factor) if wide else factor), g.dtype)
    return total


def _subtract_in_blocks(w: Array, f: Callable[..., Array], arrays: list[Array], t: int) -> Array:
    """w − f(*arrays, t), a few rows at a time: passes over what fits in the cache are cheap."""
    if w.size <= _BLOCK:
        return w - f(*arrays, t)
    new, height = np.empty_like(w), max(1, _BLOCK * len(w) // w.size)
    for start in range(0, len(w), height):
        rows = slice(start, start + height)
        np.subtract(w[rows], f(*[x[rows] for x in arrays], t), out=new[rows])
    return new


def _distinct(parameters: Iterable[Tensor]) -> list[Tensor]:
    alone = isinstance(parameters, Tensor) or not isinstance(parameters, Iterable)
    listed: list[Any] = [parameters] if alone else list(parameters)
    if not all(isinstance(p, Tensor) for p in listed):
        raise TypeError("Pass a plain list of tensors, such as `model.parameters()`.")
    return list(dict.fromkeys(listed))


def _require_range(limit: float, **settings: float) -> None:
    for name, value in settings.items():
        if not 0 <= value < limit:
            raise ValueError(f"{name} must be at least 0 and below {limit}, not {value}.")
