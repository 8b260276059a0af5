"""What conversion keeps besides the numbers, and what it refuses."""

import numpy as np
import pytest
import torch
from torch.nn.utils import parametrizations, prune

import tinygrad_rnn as tr
from tinygrad_rnn import nn


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("kind", ["Linear", "Embedding", "GRU", "LSTMCell", "MultiheadAttention"])
def test_the_dtype_carries_over(kind, dtype):
    ours = nn.from_torch(getattr(torch.nn, kind)(4, 2, dtype=getattr(torch, dtype)))
    assert {p.dtype.name for p in ours.parameters()} == {dtype}
    assert {p.dtype for p in nn.to_torch(ours).parameters()} == {getattr(torch, dtype)}


@pytest.mark.parametrize(
    "ours",
    [
        nn.RNN(3, 4, 2, rng=0),
        nn.LSTM(3, 4, bidirectional=True, forget_bias=3.0, rng=0),
        nn.GRU(3, 4, reset_after=True, rng=0),
        nn.Recurrent(nn.LSTMCell, 3, 4, rng=0),
    ],
    ids=repr,
)
@pytest.mark.parametrize("shape", [(2, 5, 3), (5, 3)])
def test_to_torch_is_batch_first(ours, shape):
    xs = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    theirs = nn.to_torch(ours)(torch.tensor(xs))[0]
    np.testing.assert_allclose(ours(xs)[0].data, theirs.detach().numpy(), atol=1e-6)


def test_the_weights_are_copies():
    theirs = torch.nn.Embedding(3, 2)
    ours = nn.from_torch(theirs)
    before = ours.state_dict()
    for layer in (theirs, nn.to_torch(ours)):
        torch.nn.init.zeros_(layer.weight)
    np.testing.assert_equal(ours.state_dict(), before)


def test_pytorchs_random_stream_is_left_alone():
    before = torch.get_rng_state()
    nn.to_torch(nn.LSTM(3, 4))
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("training", [True, False])
def test_dropout_and_the_mode_carry_over(training):
    theirs = torch.nn.GRU(3, 4, 2, dropout=0.25).train(training)
    ours, xs = nn.from_torch(theirs, rng=0), np.ones((2, 5, 3))
    first = ours(xs)[0].data
    assert np.array_equal(ours(xs)[0].data, first) != training
    assert np.array_equal(nn.from_torch(theirs, rng=0)(xs)[0].data, first)
    back = nn.to_torch(ours)
    assert (back.dropout, back.training) == (0.25, training)
    assert nn.to_torch(nn.from_torch(torch.nn.MultiheadAttention(4, 2, 0.25))).dropout == 0.25
    assert nn.to_torch(nn.from_torch(torch.nn.Dropout(0.25))).p == 0.25


def test_frozen_parameters_stay_frozen():
    ours = nn.from_torch(torch.nn.Embedding.from_pretrained(torch.ones(3, 2)))
    assert not ours.W.requires_grad and not nn.to_torch(ours).weight.requires_grad
    theirs = torch.nn.LSTM(3, 4)
    theirs.bias_hh_l0.requires_grad_(False)
    assert all(p.requires_grad for p in nn.from_torch(theirs).parameters())


def test_a_converted_layer_can_be_rebuilt_without_pytorch(tmp_path):
    converted = nn.from_torch(torch.nn.GRU(3, 4, bias=False))
    tr.save(converted, tmp_path / "gru.safetensors")
    rebuilt, xs = nn.GRU(3, 4, bias=False, reset_after=True), np.ones((5, 3))
    tr.load(rebuilt, tmp_path / "gru.safetensors")
    np.testing.assert_array_equal(rebuilt(xs)[0].data, converted(xs)[0].data)


def test_a_subclass_converts_only_if_it_keeps_the_forward():
    class Renamed(torch.nn.Linear):
        pass

    class Doubled(torch.nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    assert isinstance(nn.from_torch(Renamed(2, 3)), nn.Linear)
    with pytest.raises(TypeError, match=r"Doubled.*layer by layer"):
        nn.from_torch(Doubled(2, 3))


def test_a_fused_layer_converts_like_the_plain_one():
    plain = nn.LSTM(3, 4)
    back = nn.from_torch(nn.to_torch(tr.fuse(plain)))
    np.testing.assert_equal(back.state_dict(), plain.state_dict())


def frozen(layer, name):
    dict(layer.named_parameters())[name].requires_grad = False
    return layer


@pytest.mark.parametrize(
    ("theirs", "reason"),
    [
        (torch.nn.LSTM(3, 4, proj_size=2), "proj_size=2"),
        (torch.nn.Conv1d(3, 4, 2, padding_mode="reflect"), "padding_mode=reflect"),
        (torch.nn.RMSNorm((3, 4)), "last axis alone"),
        (torch.nn.Embedding(3, 4, max_norm=1.0), "max_norm"),
        (torch.nn.Embedding(3, 4, scale_grad_by_freq=True), "scale_grad_by_freq"),
        (torch.nn.LayerNorm((3, 4)), "last axis"),
        (torch.nn.MultiheadAttention(4, 2, add_bias_kv=True), "add_bias_kv"),
        (torch.nn.MultiheadAttention(4, 2, add_zero_attn=True), "add_zero_attn"),
        (torch.nn.Linear(3, 4).bfloat16(), r"bfloat16.*\.float\(\)"),
        (parametrizations.weight_norm(torch.nn.Linear(3, 4)), "reparametrisation"),
        (prune.identity(torch.nn.Linear(3, 4), "weight"), "pruning"),
        (frozen(torch.nn.LSTM(3, 4), "weight_hh_l0"), "partly frozen"),
        (torch.nn.Sequential(torch.nn.Linear(3, 4)), "layer by layer"),
        (nn.Linear(3, 4), "to_torch takes ours"),
    ],
)
def test_from_torch_refuses_with_the_reason(theirs, reason):
    with pytest.raises((TypeError, ValueError), match=reason):
        nn.from_torch(theirs)


class Peephole(nn.LSTMCell):
    def forward(self, x, state=None):
        raise NotImplementedError


def mixed_cell(input_size, hidden_size):
    return (nn.RNNCell if input_size == 3 else nn.LSTMCell)(input_size, hidden_size)


@pytest.mark.parametrize(
    ("ours", "reason"),
    [
        (nn.GRU(3, 4), "reset_after=True"),
        (nn.GRUCell(3, 4), "before the matrix product"),
        (nn.RNN(3, 4, activation="sigmoid"), "'tanh' and 'relu'"),
        (nn.Recurrent(Peephole, 3, 4), "Peephole"),
        (nn.Recurrent(mixed_cell, 3, 4, 2), "cells differ"),
        (nn.MultiHeadAttention(4, 2, window=3), "window=3"),
        (nn.MultiHeadAttention(4, 2, linear=True), "linear"),
        (nn.MultiHeadAttention(4, 2, rotary=True), "rotary"),
        (frozen(nn.LSTMCell(3, 4), "W_f"), "partly frozen"),
        (nn.Conv1d(3, 4, 2, padding="causal"), "padding=causal"),
        (nn.Sequential(nn.Linear(3, 4)), "layer by layer"),
        (torch.nn.Linear(3, 4), "from_torch takes PyTorch's"),
    ],
)
def test_to_torch_refuses_with_the_reason(ours, reason):
    with pytest.raises((TypeError, ValueError), match=reason):
        nn.to_torch(ours)
