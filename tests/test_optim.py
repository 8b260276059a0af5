import numpy as np
import pytest
from numpy.testing import assert_allclose

from tinygrad_rnn import nn, optim


def with_gradient(grad, dtype=np.float64, name=None):
    parameter = nn.Parameter(np.ones(np.shape(grad)), dtype=dtype, name=name)
    parameter.grad = np.array(grad, dtype)
    return parameter


def path(make, gradients):
    parameter = nn.Parameter(1.0)
    optimiser, visited = make([parameter]), []
    for g in gradients:
        parameter.grad = np.array(float(g))
        optimiser.step()
        visited.append(parameter.item())
    return visited


def test_sgd():
    assert path(lambda p: optim.SGD(p, lr=0.1), [1, 2]) == pytest.approx([0.9, 0.7])
    assert path(lambda p: optim.SGD(p, lr=0.1, momentum=0.5), [1, 2]) == pytest.approx([0.9, 0.65])
    assert path(lambda p: optim.SGD(p, lr=0.1, weight_decay=1), [1]) == pytest.approx([0.8])


def test_adam():
    m, v = (0.9 * 0.1 + 0.1 * 2) / (1 - 0.9**2), (0.999 * 0.001 + 0.001 * 4) / (1 - 0.999**2)
    assert path(lambda p: optim.Adam(p, lr=0.1), [1, 2]) == pytest.approx(
        [0.9, 0.9 - 0.1 * m / v**0.5]
    )


def test_adam_decays_through_the_gradient_and_adamw_beside_it():
    assert path(lambda p: optim.Adam(p, lr=0.1, weight_decay=0.5), [0]) == pytest.approx([0.9])
    assert path(lambda p: optim.AdamW(p, lr=0.1, weight_decay=0.5), [0]) == pytest.approx([0.95])


@pytest.mark.parametrize("make", [optim.Adam, lambda p: optim.SGD(p, momentum=0.9)])
def test_a_restored_optimiser_carries_on(make):
    first, second = with_gradient([1, -2], np.float32), with_gradient([5, 1], np.float32)
    original, restored = make([first]), make([second])
    original.step()
    restored.load_state_dict(original.state_dict())
    second.data, first.grad = first.data, second.grad
    original.step()
    restored.step()
    np.testing.assert_array_equal(first.data, second.data, strict=True)


def test_a_large_parameter_is_updated_like_a_small_one():
    gradient = np.random.default_rng(0).normal(size=(700, 101))
    large, small = with_gradient(gradient), with_gradient(gradient[-1])
    optimiser = optim.AdamW([large, small], lr=0.1)
    for _ in range(3):
        optimiser.step()
    assert_allclose(large.data[-1], small.data, rtol=1e-12)


def test_a_parameter_listed_twice_moves_once_and_one_without_gradient_stays():
    moved, still = with_gradient(1), nn.Parameter(1.0)
    optim.SGD([moved, moved, still], lr=0.25).step()
    assert (moved.item(), still.item()) == (0.75, 1)


def test_clipping_scales_each_gradient_once():
    a, b = nn.Parameter([1.0, 1.0]), nn.Parameter([1.0, 1.0])
    (a + b).sum().backward()
    assert optim.clip_grad_norm([a, b], 1) == pytest.approx(2)
    assert_allclose([a.grad, b.grad], 0.5)
    assert optim.clip_grad_norm([a, b], 5) == pytest.approx(1)
    assert_allclose([a.grad, b.grad], 0.5)


@pytest.mark.parametrize(("size", "dtype"), [(1e20, "f4"), (8e37, "f4"), (1e200, "f8")])
def test_clipping_a_gradient_whose_square_overflows(size, dtype):
    parameter = with_gradient([3 * size, 4 * size], dtype)
    assert optim.clip_grad_norm([parameter], 1) == pytest.approx(5 * size)
    assert_allclose(parameter.grad, np.array([0.6, 0.8], dtype), rtol=1e-6, strict=True)


@pytest.mark.parametrize("fault", [np.nan, np.inf])
def test_clipping_refuses_what_it_cannot_mend(fault):
    healthy, broken = with_gradient([30, 40]), with_gradient([1, fault], name="W_hh")
    with pytest.raises(FloatingPointError, match="W_hh"):
        optim.clip_grad_norm([healthy, broken], 1)
    assert healthy.grad.tolist() == [30, 40]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda p: optim.clip_grad_norm([p], 0),
        lambda p: optim.clip_grad_norm([p], np.nan),
        lambda p: optim.SGD([p], lr=-1),
        lambda p: optim.Adam([p], betas=(1, 0.9)),
        lambda p: optim.SGD([]),
        lambda p: optim.SGD([p * 2]),
    ],
)
def test_bad_settings(mistake):
    with pytest.raises(ValueError, match=r"must be|needs"):
        mistake(with_gradient(1))


def test_adam_keeps_float16_finite():
    parameter = with_gradient([0, 1e-4], np.float16)
    optim.Adam([parameter], lr=0.5).step()
    assert parameter.dtype == np.float16 and parameter.tolist() == [1, 0.5]
