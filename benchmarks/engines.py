"""The same cells on every engine. A runner does forward and backward, and returns the gradients.

The loss is the sum of all outputs. Gradients are taken for the parameters, from a zero state.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn import nn

Runner = Callable[[], dict[str, Any]]


class Size(NamedTuple):
    T: int
    B: int
    D: int
    H: int


# The equations of nn's cells, for the peers. `m` has an engine's functions, `p` the parameters.


def rnn(m: Any, p: Any, x: Any, h: Any) -> tuple[Any, ...]:
    return (m.tanh(x @ p["W_xh"] + h @ p["W_hh"] + p["b"]),)


def lstm(m: Any, p: Any, x: Any, h: Any, C: Any) -> tuple[Any, ...]:
    hx = m.concatenate([h, x], axis=-1)
    f, i, o = (m.sigmoid(hx @ p[f"W_{gate}"] + p[f"b_{gate}"]) for gate in "fio")
    C = f * C + i * m.tanh(hx @ p["W_C"] + p["b_C"])
    return o * m.tanh(C), C


def gru(m: Any, p: Any, x: Any, h: Any) -> tuple[Any, ...]:
    hx, H = m.concatenate([h, x], axis=-1), h.shape[-1]
    r, z = (m.sigmoid(hx @ p[f"W_{gate}"] + p[f"b_{gate}"]) for gate in "rz")
    h_tilde = m.tanh(r * (h @ p["W_h"][:H] + p["b_hn"]) + x @ p["W_h"][H:] + p["b_h"])
    return ((1 - z) * h + z * h_tilde,)


def layer_norm_lstm(m: Any, p: Any, x: Any, h: Any, C: Any) -> tuple[Any, ...]:
    def norm(v: Any) -> Any:
        centred = v - v.mean(axis=-1, keepdims=True)
        return centred / m.sqrt((centred * centred).mean(axis=-1, keepdims=True) + 1e-5)

    z, H = norm(m.concatenate([h, x], axis=-1) @ p["W"]) * p["gain"] + p["bias"], h.shape[-1]
    f, i, o, C_tilde = (z[:, k * H : (k + 1) * H] for k in range(4))
    C = m.sigmoid(f) * C + m.sigmoid(i) * m.tanh(C_tilde)
    return m.sigmoid(o) * m.tanh(norm(C) * p["gain_C"] + p["bias_C"]), C


class LayerNormLSTM(nn.Module):
    """A cell that the library has never seen."""

    def __init__(self, D: int, H: int, rng: int) -> None:
        weights = np.random.default_rng(rng).normal(0, (H + D) ** -0.5, (H + D, 4 * H))
        weights[:H] /= 4  # or the loop is chaotic, and no two engines agree in float32
        self.W = nn.Parameter(weights, dtype=np.float32)
        self.gain, self.gain_C = (nn.Parameter(np.ones(n, np.float32)) for n in (4 * H, H))
        self.bias, self.bias_C = (nn.Parameter(np.zeros(n, np.float32)) for n in (4 * H, H))

    def initial_state(self, x: Any) -> tuple[Any, Any]:
        zeros = np.zeros((len(x), len(self.gain_C)), np.float32)
        return zeros, zeros

    def forward(self, x: Any, state: Any) -> tuple[Any, Any]:
        state = layer_norm_lstm(tr, vars(self), x, *state)
        return state[0], state


CELLS: dict[str, tuple[Callable[..., nn.Module], Callable[..., Any], int]] = {
    "RNN": (nn.RNNCell, rnn, 1),
    "LSTM": (nn.LSTMCell, lstm, 2),
    "GRU": (lambda D, H, rng: nn.GRUCell(D, H, reset_after=True, rng=rng), gru, 1),
    "LayerNorm LSTM": (LayerNormLSTM, layer_norm_lstm, 2),
}


class Case:
    def __init__(self, name: str, size: Size) -> None:
        make, self.step, states = CELLS[name]
        self.name, self.size, self.cell = name, size, make(size.D, size.H, rng=0)
        self.weights = self.cell.state_dict()
        self.xs = np.random.default_rng(1).normal(size=(size.B, size.T, size.D)).astype(np.float32)
        self.time_first = np.ascontiguousarray(self.xs.swapaxes(0, 1))
        self.zeros = [np.zeros((size.B, size.H), np.float32)] * states

    def loss(self, m: Any, p: Any, xs: Any, state: Any) -> Any:
        ys = []
        for x in xs:
            state = self.step(m, p, x, *state)
            ys.append(state[0])
        return m.stack(ys).sum()


def plain(case: Case, cell: Any = None) -> Runner:
    cell, xs, parameters = cell or case.cell, tr.Tensor(case.xs), case.cell.named_parameters()

    def run() -> dict[str, Any]:
        for _, parameter in parameters:
            parameter.grad = None
        tr.unroll(cell, xs)[0].sum().backward()
        return {name: parameter.grad for name, parameter in parameters}

    return run


def fused(case: Case) -> Runner:
    return plain(case, tr.fuse(case.cell))


def torch_loop(case: Case) -> Runner:
    import torch

    p = {name: torch.tensor(w, requires_grad=True) for name, w in case.weights.items()}
    xs, state = torch.tensor(case.time_first), [*map(torch.tensor, case.zeros)]

    def run() -> dict[str, Any]:
        for parameter in p.values():
            parameter.grad = None
        case.loss(torch, p, xs, state).backward()
        return {name: parameter.grad for name, parameter in p.items()}

    return run


def torch_nn(case: Case) -> Runner | None:
    """PyTorch's own layer. It lays out weights its own way, so only one gradient is compared."""
    import torch

    if not hasattr(nn, case.name):
        return None
    options = {"reset_after": True} if case.name == "GRU" else {}
    layer = getattr(nn, case.name)(case.size.D, case.size.H, **options)
    layer.cells[0].load_state_dict(case.weights)
    module, xs, H = nn.to_torch(layer), torch.tensor(case.time_first), case.size.H
    module.batch_first = False  # its own, quicker, layout
    parameters, first_gate = list(module.parameters()), {"RNN": "b", "LSTM": "b_i", "GRU": "b_r"}

    def run() -> dict[str, Any]:
        for parameter in parameters:
            parameter.grad = None
        module(xs)[0].sum().backward()
        return {first_gate[case.name]: parameters[2].grad[:H]}

    return run


def jax_scan(case: Case) -> Runner:
    import jax
    import jax.numpy as jnp

    m = SimpleNamespace(**vars(jnp), sigmoid=jax.nn.sigmoid)

    def loss(p: Any, xs: Any) -> Any:
        def step(state: Any, x: Any) -> Any:
            state = case.step(m, p, x, *state)
            return state, state[0]

        return jax.lax.scan(step, tuple(case.zeros), xs)[1].sum()

    gradient, arguments = jax.jit(jax.grad(loss)), jax.device_put((case.weights, case.time_first))
    return lambda: jax.block_until_ready(gradient(*arguments))


def autograd(case: Case) -> Runner:
    import autograd.numpy as anp
    from autograd import grad
    from autograd.scipy.special import expit

    m = SimpleNamespace(**vars(anp), sigmoid=expit)
    gradient = grad(lambda p: case.loss(m, p, case.time_first, case.zeros))
    return lambda: gradient(case.weights)


def mygrad(case: Case) -> Runner:
    import sys

    import mygrad as mg
    from mygrad.nnet.activations import sigmoid

    sys.setrecursionlimit(100_000)  # its backward pass recurses
    m = SimpleNamespace(**vars(mg) | {"sigmoid": sigmoid})

    def run() -> dict[str, Any]:
        with mg.mem_guard_off:  # as its documentation advises for speed
            p = {name: mg.tensor(w, copy=False) for name, w in case.weights.items()}
            case.loss(m, p, case.time_first, case.zeros).backward()
        return {name: parameter.grad for name, parameter in p.items()}

    return run


ENGINES: dict[str, Callable[[Case], Runner | None]] = {
    "fused": fused,
    "torch.nn": torch_nn,
    "JAX": jax_scan,
    "PyTorch loop": torch_loop,
    "plain": plain,
    "autograd": autograd,
    "MyGrad": mygrad,
}
