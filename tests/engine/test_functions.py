"""The ops beyond the core's, against NumPy's values and at extreme inputs."""

import math
from functools import partial
from math import inf

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from op_cases import CASES, spaced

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


def value_and_gradient(function, data, dtype=np.float64):
    x = tr.Tensor(data, requires_grad=True, dtype=dtype)
    y = function(x)
    y.sum().backward()
    assert y.dtype == x.grad.dtype == dtype
    return y.value, x.grad


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
class TestExtremeInputs:
    def check(self, function, data, dtype, value, gradient):
        found = value_and_gradient(function, data, dtype)
        assert_allclose(found[0], value, rtol=1e-5)
        assert_allclose(found[1], gradient, rtol=1e-5)

    def test_softplus_and_silu(self, dtype):
        top, tiny = np.finfo(dtype).max, math.exp(-50)
        x = [-top, -1000, -50, 1000, top]
        self.check(tr.softplus, x, dtype, [0, 0, tiny, 1000, top], [0, 0, tiny, 1, 1])
        self.check(tr.silu, x, dtype, [0, 0, -50 * tiny, 1000, top], [0, 0, -49 * tiny, 1, 1])
        self.check(tr.softplus, [-inf, 0, inf], dtype, [0, math.log(2), inf], [0, 0.5, 1])

    def test_log1p_and_expm1(self, dtype):
        self.check(tr.log1p, [1e-30, 1e30], dtype, [1e-30, math.log(1e30)], [1, 1e-30])
        self.check(tr.expm1, [1e-30, -50], dtype, [1e-30, -1], [1, math.exp(-50)])

    @pytest.mark.parametrize(
        "function",
        [tr.logsumexp, lambda x: tr.logaddexp(x[0], x[1])],
        ids=["logsumexp", "logaddexp"],
    )
    def test_sums_of_exponentials(self, function, dtype):
        self.check(function, [1e30, 1e30], dtype, 1e30, [0.5, 0.5])
        self.check(function, [-1000, 1000], dtype, 1000, [0, 1])
        self.check(function, [-1000, -1000], dtype, math.log(2) - 1000, [0.5, 0.5])
        self.check(function, [-inf, 3], dtype, 3, [0, 1])
        self.check(function, [inf, 3], dtype, inf, [1, 0])
        self.check(function, [-inf, -inf], dtype, -inf, [0.5, 0.5])

    def test_logsumexp_with_weights(self, dtype):
        weighted = partial(tr.logsumexp, b=np.array([1, 3, 0], dtype))
        self.check(weighted, [500, 500, 9000], dtype, 500 + math.log(4), [0.25, 0.75, 0])

    @pytest.mark.parametrize("ord", [None, 3])
    def test_norms(self, ord, dtype):
        p, norm = ord or 2, partial(tr.norm, ord=ord)
        length = (3**p + 4**p) ** (1 / p)
        slopes = [(3 / length) ** (p - 1), -((4 / length) ** (p - 1))]
        for scale in (float(np.finfo(dtype).max) / 8, 1e3 * float(np.finfo(dtype).tiny)):
            self.check(norm, [3 * scale, -4 * scale], dtype, length * scale, slopes)
        self.check(norm, [0, 0], dtype, 0, [0, 0])

    def test_an_entry_that_is_left_out_spoils_nothing(self, dtype):
        x = [[1, np.nan], [2, 3]]
        self.check(tr.tril, x, dtype, [[1, 0], [2, 3]], [[1, 0], [1, 1]])
        self.check(tr.diag, x, dtype, [1, 3], np.eye(2))
        first = partial(tr.take_along_axis, indices=[[0], [0]])
        self.check(first, x, dtype, [[1], [2]], [[1, 0], [1, 0]])
        self.check(lambda x: tr.einsum("bi,bi->b", x, x)[1], x, dtype, 13, [[0, 0], [4, 6]])


VECTOR_NORMS = [(ord, -1) for ord in (None, 0, 0.5, 1, 2, 3, -1, -2, inf, -inf)]
MATRIX_NORMS = [(ord, (2, 0)) for ord in (None, "fro", 1, -1, inf, -inf)]


@pytest.mark.parametrize(("ord", "axis"), [*VECTOR_NORMS, *MATRIX_NORMS, (None, None)])
@pytest.mark.parametrize("keepdims", [False, True])
def test_norms_follow_numpy(ord, axis, keepdims):
    [x] = spaced(np.random.default_rng(0), [(2, 3, 4)])
    norm = partial(np.linalg.norm, ord=ord, axis=axis, keepdims=keepdims)
    assert_allclose(norm(tr.Tensor(x, requires_grad=True)).value, norm(x), strict=True)
    tr.check_grads(norm, x, order=2, max_entries=6)


@pytest.mark.parametrize("axis", [None, 0, -1, (0, 1)])
@pytest.mark.parametrize("keepdims", [False, True])
def test_logsumexp_follows_its_definition(axis, keepdims):
    x, b = np.array([[0.5, -1, 2], [3, 0, 1]]), np.array([2, 0.5, 1])
    for weights in (None, b):
        total = (np.exp(x) * (1 if weights is None else b)).sum(axis, keepdims=keepdims)
        assert_allclose(tr.logsumexp(x, axis, weights, keepdims).value, np.log(total), strict=True)
    tr.check_grads(lambda x, b: tr.logsumexp(x, axis, b, keepdims), x, b, order=2)


def test_a_weight_of_zero_in_logsumexp_has_a_gradient():
    tr.check_grads(lambda b: tr.logsumexp([0.0, 1.0], b=b), [1.0, 0.0])
    _, slopes = value_and_gradient(lambda b: tr.logsumexp([0.0, 100.0], b=b), [1, 0])
    assert_allclose(slopes, [1, math.exp(100)])


@pytest.mark.parametrize("subscripts", ["ii", "ii->i", "ij->ji", "ij->", "...j->...", "ij"])
def test_einsum_of_one_operand(subscripts):
    x = np.arange(9.0).reshape(3, 3)
    assert_allclose(tr.einsum(subscripts, x).value, np.einsum(subscripts, x), strict=True)
    tr.check_grads(lambda x: tr.einsum(subscripts, x), x)


def test_roll_along_several_axes():
    x = np.arange(6.0).reshape(2, 3)
    for shift, axis in [((1, -1), (0, 1)), (1, (0, -1)), ((1, 1), 1)]:
        assert_allclose(tr.roll(x, shift, axis).value, np.roll(x, shift, axis), strict=True)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: tr.einsum("ij,jk->ik", x, x), r"\(2, 3\) and \(2, 3\).*called j differ"),
        (lambda x: tr.einsum("ij,jk->ik", x), "a term of letters for each input"),
        (lambda x: tr.einsum("ijk->i", x), "one letter for each axis"),
        (lambda x: tr.einsum("ij->iz", x), "must come from an input"),
        (lambda x: tr.einsum("...j->j", x), r"needs \.\.\. too"),
        (lambda x: tr.einsum("ii", x), "called i differ"),
        (lambda x: np.einsum(x, [0, 1]), "string of letters"),
        (lambda x: tr.pad(x, (1, 1, 2, 2)), r"a pair \(before, after\) for each axis"),
        (lambda x: tr.pad(x, -1), "whole numbers from 0"),
        (lambda x: np.pad(x, 1, "mean"), "mode='mean' cannot record"),
        (lambda x: np.linalg.norm(x, 2), r"ord=2 along 2 axes cannot record.*\.data"),
        (lambda x: tr.logsumexp(x, -1, True), "Write keepdims=True"),
        (lambda x: np.logaddexp.reduce(x), r"logaddexp\.reduce cannot"),
        (lambda x: tr.cumsum(x, 2), "axis 2"),
        (lambda x: tr.take_along_axis(x, [[3], [0]]), r"take_along_axis cannot take \(2, 3\)"),
        (lambda x: tr.diag(x[None]), r"diag cannot take \(1, 2, 3\)"),
    ],
)
def test_mistakes_get_a_message(mistake, message):
    with pytest.raises((ValueError, TypeError, IndexError), match=message):
        mistake(tr.Tensor(np.ones((2, 3)), requires_grad=True))


def test_numpy_answers_for_a_constant_what_cannot_be_recorded():
    assert np.linalg.norm(tr.Tensor(np.diag([1.0, 3.0])), 2) == 3
    assert np.cumsum(tr.Tensor([1, 2]), dtype=float).tolist() == [1, 3]


def test_softplus_of_unsigned_numbers():
    assert_allclose(tr.softplus(np.uint8([1, 2])).value, np.logaddexp(0, [1, 2]))


def test_indices_that_are_refilled_do_not_change_the_gradient():
    x, ids = tr.Tensor([1.0, 2.0], requires_grad=True), np.array([1])
    y = tr.take_along_axis(x, ids)
    ids[0] = 0
    y.backward([1])
    assert x.grad.tolist() == [0, 1]
