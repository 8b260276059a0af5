"""The ops beyond the core's, against NumPy's values and at extreme inputs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from op_cases import CASES

import tinygrad_rnn as tr


@pytest.mark.parametrize(
    "name", ["cumsum", "einsum", "flip", "roll", "pad", "tril", "triu", "diag", "take_along_axis"]
)
@given(data=st.data(), dtype=st.sampled_from([np.float32, np.float64]))
def test_numpys_spelling_records_and_gives_numpys_value(name, data, dtype):
    function, arrays = data.draw(CASES[name])
    arrays = [array.astype(dtype) for array in arrays]
    result = function(*(tr.Tensor(array, requires_grad=True) for array in arrays))
    assert result.requires_grad
    assert_allclose(result.value, function(*arrays), rtol=1e-4, atol=1e-4, strict=True)
