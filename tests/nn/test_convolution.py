import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from op_cases import generators

import tinygrad_rnn as tr
from tinygrad_rnn import nn


@st.composite
def cases(draw):
    """A layer with random weights, and an input that fits it."""
    axes, groups, rng = draw(st.integers(1, 2)), draw(st.integers(1, 3)), draw(generators)
    kernel, stride, padding, dilation, extra = (
        np.array(draw(st.tuples(*[st.integers(least, least + 2)] * axes)))
        for least in (1, 1, 0, 1, 0)
    )
    channels = [groups * draw(st.integers(1, 2)) for _ in range(2)]
    make = nn.Conv1d if axes == 1 else nn.Conv2d
    layer = make(*channels, kernel, stride, padding, dilation, groups, dtype=np.float64)
    for parameter in layer.parameters():
        parameter.data = rng.normal(size=parameter.shape)
    size = np.maximum((kernel - 1) * dilation + 1 - 2 * padding, 1) + extra
    batch = draw(st.sampled_from([(), (2,), (1, 2)]))
    return layer, rng.normal(size=(*batch, *size, channels[0]))


def by_loops(layer, x):
    if x.ndim > len(layer.axes) + 1:
        return np.array([by_loops(layer, each) for each in x])
    x, W = np.pad(x, [(n, n) for n in (*layer.padding, 0)]), layer.W.value
    kernel, inputs = np.array(W.shape[:-2]), W.shape[-2]
    places = (x.shape[:-1] - (kernel - 1) * layer.dilation - 1) // layer.stride + 1
    y = np.zeros((*places, layer.out_channels)) + layer.b.value
    for *place, out in np.ndindex(y.shape):
        first = out // (layer.out_channels // layer.groups) * inputs
        for k in np.ndindex(*kernel):
            seen = x[tuple(np.multiply(place, layer.stride) + np.multiply(k, layer.dilation))]
            y[(*place, out)] += seen[first : first + inputs] @ W[k][:, out]
    return y


@given(cases())
def test_a_convolution_equals_its_loops(case):
    layer, x = case
    assert_allclose(layer(x).value, by_loops(layer, x), atol=1e-12, strict=True)


@given(cases())
def test_gradients(case):
    tr.check_grads(lambda layer, x: tr.tanh(layer(x) / 4), *case, order=2, max_entries=2)


@pytest.mark.parametrize(
    ("padding", "expected"),
    [("valid", [21, 32]), ("same", [21, 32, 3]), ("causal", [10, 21, 32]), (1, [10, 21, 32, 3])],
)
def test_where_the_zeros_go(padding, expected):
    layer = nn.Conv1d(1, 1, 2, padding=padding, bias=False)
    layer.W.data[:, 0, 0] = 1, 10
    y = layer([[1], [2], [3]])
    assert (y.dtype, y.value.ravel().tolist()) == (np.float32, expected)


def test_a_causal_output_depends_only_on_the_past():
    x = tr.Tensor(np.ones((6, 1)), requires_grad=True)
    y = nn.Conv1d(1, 1, 3, padding="causal", dilation=2, rng=0)(x)
    back = np.subtract.outer(range(6), range(6))
    assert ((tr.jacobian(y, x).squeeze() != 0) == np.isin(back, [0, 2, 4])).all()


@pytest.mark.parametrize("groups", [1, 2])
def test_an_empty_batch(groups):
    assert nn.Conv2d(2, 4, 3, groups=groups)(np.ones((0, 5, 4, 2))).shape == (0, 3, 2, 4)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: nn.Conv1d(3, 4, 2)(np.ones((2, 3, 9))), r"\(…, time, 3\).*swapaxes\(-1, -2\)"),
        (lambda: nn.Conv2d(3, 4, 2)(np.ones((2, 3, 9, 9))), "If they come first"),
        (lambda: nn.Conv2d(1, 4, 2)(np.ones((9, 9))), r"x\[\.\.\., None\]"),
        (lambda: nn.Conv2d(1, 4, 3, dilation=2)(np.ones((5, 4, 1))), "spans 5 along width"),
        (lambda: nn.Conv1d(3, 4, 2, groups=2), "divides both"),
        (lambda: nn.Conv1d(3, 4, 0), "kernel_size must"),
        (lambda: nn.Conv1d(3, 4, (2, 2)), r"one for each of \(time\)"),
        (lambda: nn.Conv2d(3, 4, 2, stride=1.5), "stride must"),
        (lambda: nn.Conv2d(3, 4, 2, padding=-1), "padding must"),
        (lambda: nn.Conv2d(3, 4, 2, padding="causal"), "Unknown padding"),
        (lambda: nn.Conv1d(3, 4, 3, stride=2, padding="same"), "With a stride"),
    ],
)
def test_mistakes_are_explained(mistake, words):
    with pytest.raises(ValueError, match=words):
        mistake()
