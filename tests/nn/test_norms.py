import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_rnn as tr
from tinygrad_rnn import nn


def test_layer_norm_standardises_each_row():
    y = nn.LayerNorm(3)([[1, 2, 3], [10, 30, 50]])
    assert y.dtype == np.float32
    assert_allclose(y.data, np.sqrt(1.5) * np.array([[-1, 0, 1]] * 2), atol=1e-4)


def test_layer_norm_refuses_another_width():
    with pytest.raises(ValueError, match=r"LayerNorm\(3\)"):
        nn.LayerNorm(3)(np.ones((2, 1)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("eps", [None, 0.0, 1e-5])
@pytest.mark.parametrize("size", [1e-30, 1e-4, 1.0, 1e20, 1e38])
def test_rms_norm_is_right_at_any_size(size, eps):
    x = tr.Tensor(np.float32([3, -1, 0.5]) * np.float32(size), requires_grad=True)
    y = nn.RMSNorm(3, eps)(x)
    y[0].backward()
    wide = x.value.astype(np.float64)
    rms = np.sqrt(np.mean(wide**2) + (np.finfo(np.float32).eps if eps is None else eps))
    assert y.dtype == np.float32
    assert_allclose(y.value, wide / rms, rtol=1e-5)
    slopes = (np.eye(3)[0] - wide[0] * wide / 3 / rms**2) / rms
    assert_allclose(x.grad, slopes.astype(np.float32), rtol=1e-4)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("eps", [None, 0.0])
def test_rms_norm_of_zeros_is_zero(dtype, eps):
    x = tr.Tensor(np.zeros((2, 3), dtype), requires_grad=True)
    y = nn.RMSNorm(3, eps, dtype=dtype)(x)
    y.sum().backward()
    assert not y.value.any()
    assert np.isfinite(x.grad).all()


def test_rms_norm_without_weights_keeps_the_dtype_of_its_input():
    layer = nn.RMSNorm(2, elementwise_affine=False)
    assert not layer.parameters()
    assert_allclose(layer([3, 3]).value, 1, rtol=1e-15)


def test_rms_norm_explains_mistakes():
    with pytest.raises(ValueError, match=r"RMSNorm\(3\) cannot take shape \(3, 1\)"):
        nn.RMSNorm(3)(np.ones((3, 1)))
    with pytest.raises(ValueError, match="eps must be"):
        nn.RMSNorm(3, eps=-1)
