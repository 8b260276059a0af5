"""Outputs, every gradient and 100 optimiser steps against PyTorch, in float64."""

import copy
from itertools import product

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import tinygrad_rnn as tr
from tinygrad_rnn import nn, optim
from tinygrad_rnn.engine.nested import leaves

B, T, D, H = 3, 5, 4, 6
LENGTHS = [2, 5, 3]
pytestmark = pytest.mark.filterwarnings("ignore:Using padding=.same.")  # PyTorch's, about speed


def assert_close(ours, theirs):
    ours = ours.value if isinstance(ours, tr.Tensor) else ours
    np.testing.assert_allclose(ours, theirs.detach().numpy(), rtol=0, atol=1e-9, strict=True)


# A case makes PyTorch's layer and the inputs, and says how each library calls the layer.


class Plain:
    def __init__(self, kind, *sizes, **options):
        self.kind, self.sizes, self.options = kind, sizes, options

    def __repr__(self):
        return "-".join([self.kind, *(f"{key}={value}" for key, value in self.options.items())])

    def layer(self):
        layer = getattr(torch.nn, self.kind)(*self.sizes, **self.options).double()
        for parameter in layer.parameters():  # zero biases would hide a misplaced one
            torch.nn.init.uniform_(parameter, -0.6, 0.6)
        return layer

    def inputs(self, rng):
        if self.kind == "Embedding":
            return [rng.integers(0, self.sizes[0], (B, T))]
        return [rng.normal(size=(B, T, D))]

    def theirs(self, layer, x):
        return [layer(x)]

    ours = theirs


class Convolution(Plain):
    def inputs(self, rng):
        return [rng.normal(size=(B, *(8, 7)[: int(self.kind[4])], D))]

    def theirs(self, layer, x):
        return [layer(x.movedim(-1, 1)).movedim(1, -1)]


class Cell(Plain):
    def inputs(self, rng):
        return [rng.normal(size=(B, T, D)), *rng.normal(size=(1 + ("LSTM" in self.kind), B, H))]

    def theirs(self, layer, xs, *state):
        state = state if len(state) == 2 else state[0]
        for t in range(T):
            state = layer(xs[:, t], state)
        return leaves(state)

    def ours(self, layer, xs, *state):
        return leaves(tr.unroll(layer, xs, state if len(state) == 2 else state[0])[1])


class Stack(Plain):
    def __init__(self, kind, lengths=None, **options):
        super().__init__(kind, D, H, **options)
        self.lengths = lengths

    def __repr__(self):
        return super().__repr__() + "-ragged" * bool(self.lengths)

    def inputs(self, rng):
        cells = self.options.get("num_layers", 1) * (1 + self.options.get("bidirectional", False))
        state = rng.normal(size=(1 + (self.kind == "LSTM"), cells, B, H))
        return [rng.normal(size=(B, T, D)), *state]

    def theirs(self, layer, xs, *state):
        packed = pack_padded_sequence(xs, self.lengths or [T] * B, True, enforce_sorted=False)
        ys, state = layer(packed, state if len(state) == 2 else state[0])
        return [pad_packed_sequence(ys, batch_first=True)[0], *leaves(state)]

    def ours(self, layer, xs, *state):
        if self.kind != "LSTM":
            ys, hs = layer(xs, list(state[0]), self.lengths)
            return [ys, tr.stack(hs)]
        ys, pairs = layer(xs, list(zip(*state, strict=True)), self.lengths)
        return [ys, *map(tr.stack, zip(*pairs, strict=True))]


class Attention(Plain):
    def __init__(self, causal=False, **options):
        super().__init__("MultiheadAttention", D, 2, batch_first=True, **options)
        self.causal = causal

    def __repr__(self):
        return super().__repr__() + "-causal" * self.causal

    def inputs(self, rng):
        return [rng.normal(size=(B, T, self.options.get(size, D))) for size in ("", "kdim", "vdim")]

    def theirs(self, layer, q, k, v):
        padding = torch.arange(T) >= torch.tensor(LENGTHS)[:, None]
        future = torch.ones(T, T, dtype=bool).triu(1) if self.causal else None
        return layer(q, k, v, padding, attn_mask=future, average_attn_weights=False)

    def ours(self, layer, q, k, v):
        return layer(q, k, v, lengths=LENGTHS, causal=self.causal)


DEEP = {"num_layers": 2, "bidirectional": True}
KINDS, BOTH = ("RNN", "LSTM", "GRU"), (True, False)
WINDOWS = [
    {"kernel_size": 1, "padding": "valid"},
    {"kernel_size": 3, "stride": 2, "padding": 2, "dilation": 2},
    {"kernel_size": 2, "padding": "same", "dilation": 3},
]
TRAINED = [
    *(Plain("Linear", D, H, bias=bias) for bias in BOTH),
    *(Plain("Embedding", 4, D, padding_idx=index) for index in (None, 0, -1)),
    *(Plain("LayerNorm", D, eps=0.01, bias=bias) for bias in BOTH),
    Plain("RMSNorm", D),
    Convolution("Conv1d", D, H, kernel_size=3, padding=1),
    Convolution("Conv2d", D, H, kernel_size=(3, 2), groups=2, bias=False),
    *(Cell(f"{kind}Cell", D, H, bias=bias) for kind, bias in product(KINDS, BOTH)),
    *(Stack(kind, LENGTHS, bias=bias, **DEEP) for kind, bias in product(KINDS, BOTH)),
    *(Attention(bias=bias) for bias in BOTH),
    Attention(causal=True, kdim=3, vdim=5),
]
CASES = [
    *TRAINED,
    Plain("LayerNorm", D, elementwise_affine=False),
    Plain("RMSNorm", D, eps=0.1, elementwise_affine=False),
    *(
        Convolution(kind, D, 2 * D, groups=groups, **options)
        for kind, groups, options in product(("Conv1d", "Conv2d"), (1, 2, D), WINDOWS)
    ),
    Convolution("Conv2d", D, H, kernel_size=(2, 3), stride=(3, 1), padding=(0, 2), dilation=(1, 2)),
    Cell("RNNCell", D, H, nonlinearity="relu"),
    Stack("RNN", nonlinearity="relu", **DEEP),
    *(
        Stack(kind, num_layers=layers, bidirectional=both, batch_first=layers == 1)
        for kind, layers, both in product(KINDS, (1, 3), BOTH)
    ),
    Attention(kdim=3, bias=False),
]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    torch.set_num_threads(1)


def losses(case, ours, theirs, rng):
    """Check the outputs, and return both libraries' inputs and a random mix of their outputs."""
    arrays = case.inputs(rng)
    our_xs = [tr.Tensor(x, requires_grad=x.dtype.kind == "f") for x in arrays]
    their_xs = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in arrays]
    our_loss = their_loss = 0
    for y, z in zip(case.ours(ours, *our_xs), case.theirs(theirs, *their_xs), strict=True):
        assert_close(y, z)
        mix = rng.normal(size=y.shape)
        our_loss, their_loss = (
            our_loss + (y * mix).sum(),
            their_loss + (z * torch.tensor(mix)).sum(),
        )
    return our_xs, their_xs, our_loss, their_loss


def freeze_second_biases(layer):
    """PyTorch adds two biases where we have one. Only the last third of a GRU's is its own."""
    for name, bias in layer.named_parameters():
        if name.startswith("bias_hh"):
            own = torch.arange(len(bias)) >= (2 * H if "GRU" in type(layer).__name__ else len(bias))
            bias.register_hook(lambda g, own=own: g * own)


def check_gradients(case, ours, theirs):
    freeze_second_biases(theirs)
    our_xs, their_xs, our_loss, their_loss = losses(case, ours, theirs, np.random.default_rng(0))
    our_loss.backward()
    their_loss.backward()
    for x, z in zip(our_xs, their_xs, strict=True):
        if z.requires_grad:
            assert_close(x.grad, z.grad)
    # Conversion only moves numbers and flips signs, so it lays out gradients as it does weights.
    gradients = copy.deepcopy(ours)
    gradients.load_state_dict({name: p.grad for name, p in ours.named_parameters()})
    found = nn.to_torch(gradients).state_dict()
    assert found.keys() == theirs.state_dict().keys()
    for name, parameter in theirs.named_parameters():
        assert_close(found[name].numpy(), parameter.grad)


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_outputs_and_gradients_after_from_torch(case):
    theirs = case.layer()
    check_gradients(case, nn.from_torch(theirs), theirs)


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_outputs_and_gradients_after_to_torch(case):
    ours, rng = nn.from_torch(case.layer()), np.random.default_rng(1)
    for parameter in ours.parameters():
        parameter.data = rng.uniform(-0.6, 0.6, parameter.shape)
    check_gradients(case, ours, nn.to_torch(ours))


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_the_round_trip_is_exact(case):
    original = case.layer()
    ours = nn.from_torch(original)
    back = nn.to_torch(ours)
    assert type(back) is type(original)
    np.testing.assert_equal(nn.from_torch(back).state_dict(), ours.state_dict())


@pytest.mark.parametrize("optimiser", ["SGD", "Adam"])
@pytest.mark.parametrize("case", TRAINED, ids=repr)
def test_a_hundred_steps(case, optimiser):
    theirs = case.layer()
    ours, rng = nn.from_torch(theirs), np.random.default_rng(2)
    freeze_second_biases(theirs)
    # Softmax ignores the keys' bias, so its gradient is rounding noise, which a tiny ε magnifies.
    options = {"lr": 0.01} | ({"momentum": 0.9} if optimiser == "SGD" else {"eps": 1e-6})
    optimisers = [
        getattr(optim, optimiser)(ours.parameters(), **options),
        getattr(torch.optim, optimiser)(theirs.parameters(), **options),
    ]
    for _ in range(100):
        for loss, each in zip(losses(case, ours, theirs, rng)[2:], optimisers, strict=True):
            each.zero_grad()
            (loss / (B * T)).backward()
            each.step()
    trained = nn.from_torch(theirs).state_dict()
    assert trained.keys() == ours.state_dict().keys()
    for name, parameter in ours.named_parameters():
        assert_close(parameter, torch.tensor(trained[name]))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_rms_norm_has_the_same_default_eps(dtype):
    x = (np.sqrt(np.finfo(np.promote_types(dtype, "float32")).eps) * np.arange(D)).astype(dtype)
    theirs = torch.nn.RMSNorm(D, dtype=getattr(torch, dtype))(torch.tensor(x))
    np.testing.assert_allclose(nn.RMSNorm(D, dtype=dtype)(x).value, theirs.detach(), rtol=3e-3)


def test_a_sequential_has_the_same_paths_and_outputs():
    linears = [Plain("Linear", *sizes).layer() for sizes in ((D, H), (H, 2))]
    theirs = torch.nn.Sequential(linears[0], torch.nn.Tanh(), linears[1])
    ours = nn.Sequential(nn.from_torch(linears[0]), tr.tanh, nn.from_torch(linears[1]))
    _, _, our_loss, their_loss = losses(Plain("Linear"), ours, theirs, np.random.default_rng(0))
    our_loss.backward()
    their_loss.backward()
    for path, parameter in ours.named_parameters():
        twin = theirs.get_parameter(path.replace(".b", ".bias").replace(".W", ".weight"))
        assert_close(parameter.grad.T, twin.grad)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_masked_cross_entropy(reduction):
    rng = np.random.default_rng(3)
    logits, targets = rng.normal(0, 5, (B, T, D)), rng.integers(0, D, (B, T))
    targets[0, 2:] = -100
    x, z = tr.Tensor(logits, requires_grad=True), torch.tensor(logits, requires_grad=True)
    ours = nn.cross_entropy(x, targets, targets != -100, reduction)
    theirs = torch.nn.CrossEntropyLoss(reduction=reduction)(z.mT, torch.tensor(targets))
    ours.sum().backward()
    theirs.sum().backward()
    assert_close(ours, theirs)
    assert_close(x.grad, z.grad)
