import copy
import math
import operator
import pickle
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from op_cases import CASES, DECLARED, broadcastable, check_case, generators, indices, shapes, spaced

import tinygrad_rnn as tr
from tinygrad_rnn.core.walk import ancestors
from tinygrad_rnn.engine import ops
from tinygrad_rnn.engine.nested import leaves


def variable(data, dtype=None):
    return tr.Tensor(data, requires_grad=True, dtype=dtype)


def gradient(f, data, dtype=None):
    x = variable(data, dtype)
    f(x).sum().backward()
    return x.grad


def test_every_declared_op_has_a_strategy():
    assert set(CASES) == set(DECLARED)


@pytest.mark.parametrize("name", CASES)
@given(data=st.data(), rng=generators)
def test_gradients_match_finite_differences(name, data, rng):
    function, arrays = case = data.draw(CASES[name])
    first_output = leaves(function(*map(variable, arrays)))[0]
    assert DECLARED[name] in {node.op for node in ancestors(first_output)}
    check_case(case, rng)


BINARY = [operator.add, operator.sub, operator.mul, operator.truediv, operator.pow, operator.lt]
BINARY += [operator.ge, operator.eq, operator.ne, np.maximum, np.minimum]
dtypes = st.sampled_from([np.float32, np.float64, np.int32])


@pytest.mark.parametrize("function", BINARY)
@given(broadcastable(2), dtypes, dtypes, generators)
def test_values_and_dtypes_follow_numpy(function, pair, left, right, rng):
    a, b = spaced(rng, pair, positive=True)
    a, b = np.asarray(a + 1, left), np.asarray(b + 1, right)
    for x, y in [(a, b), (a, 2), (2.0, b), (np.float64(2), b)]:
        for wrap in (tr.Tensor, lambda x: x):
            result = function(
                wrap(x) if x is a and y is b else tr.Tensor(x) if x is a else x,
                tr.Tensor(y) if y is b else y,
            )
            assert_allclose(result.data, function(x, y), rtol=1e-6, strict=True)


@given(st.data(), shapes(), generators)
def test_indexing_follows_numpy(data, shape, rng):
    x, index = rng.normal(size=shape), data.draw(indices(shape))
    assert_array_equal(tr.Tensor(x)[index].data, np.asarray(x)[index], strict=True)


@pytest.mark.parametrize("name", ["exp", "log", "sqrt", "abs", "sin", "cos", "tanh", "sum", "mean"])
def test_named_functions_follow_numpy(name):
    x = np.float32([[0.5, 1], [2, 3]])
    expected = getattr(np, name)(x)
    for result in (
        getattr(tr, name)(x),
        getattr(np, name)(variable(x)),
        getattr(variable(x), name)(),
    ):
        assert_array_equal(result.data, expected, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_activations_follow_their_definitions(dtype):
    x = np.linspace(-6, 6, 49)
    exact = {
        tr.sigmoid: 1 / (1 + np.exp(-x)),
        tr.relu: x * (x > 0),
        tr.gelu: [v * (1 + math.erf(v / math.sqrt(2))) / 2 for v in x],
        tr.softmax: np.exp(x) / np.exp(x).sum(),
        tr.log_softmax: x - np.log(np.exp(x).sum()),
    }
    for function, expected in exact.items():
        result = function(x.astype(dtype))
        assert result.dtype == dtype
        assert_allclose(result.data, expected, atol=10 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.var(x, axis=1, ddof=1),
        lambda x: x.std(),
        lambda x: np.outer(x, x[0]),
        lambda x: x.dot(x.T).flatten(),
        lambda x: np.hstack([x, np.vstack([x[0], x[0]])]),
        lambda x: np.split(x, 3, axis=-1)[1] * np.split(x, [1], axis=1)[1],
        lambda x: np.clip(+x, a_min=0.6, a_max=2.5),
    ],
)
def test_functions_made_of_other_ops(function):
    x = np.array([[0.5, 1, 4], [2, 3, -1]])
    assert_allclose(function(variable(x)).data, function(x), strict=True)
    tr.check_grads(function, x, order=2)


@pytest.mark.parametrize("axis", [-1, (2,), (0, 1), 1, None])
@pytest.mark.parametrize("keepdims", [False, True])
def test_large_sums_follow_numpy(axis, keepdims):
    x = np.random.default_rng(0).random((9, 20, 17), np.float32)
    expected = x.sum(axis, keepdims=keepdims)
    assert_allclose(tr.sum(x, axis, keepdims).data, expected, rtol=1e-5, strict=True)


def test_a_rule_with_too_few_arguments_is_refused_at_once():
    with pytest.raises(TypeError, match="g, out, x"):
        tr.op("twice", lambda x: 2 * x, lambda g, x: 2 * g)


def test_broadcast_gradients_are_summed():
    a, b = variable([[1], [2]]), variable([[3, 4, 5]])
    (a * b).sum().backward()
    assert a.grad.tolist() == [[12], [12]]
    assert b.grad.tolist() == [[3, 3, 3]]


def test_an_entry_picked_twice_gets_both_gradients():
    assert gradient(lambda x: x[[2, 0, 2, 2]], [5, 6, 7]).tolist() == [1, 0, 3]


def test_a_tensor_can_be_an_index():
    assert gradient(lambda x: x[x > 0], [-1, 2, 3]).tolist() == [0, 1, 1]
    assert gradient(lambda x: x[tr.Tensor([1, 1])], [-1, 2, 3]).tolist() == [0, 2, 0]


@pytest.mark.parametrize("left", [np.array([2.0, 2.0]), np.float64(2), np.float32(2), 2])
@pytest.mark.parametrize(
    ("function", "slope"),
    [
        (operator.add, 1),
        (operator.sub, -1),
        (operator.mul, 2),
        (operator.truediv, -2 / 9),
        (operator.pow, 8 * math.log(2)),
    ],
)
def test_numpy_on_the_left(left, function, slope):
    assert_allclose(gradient(lambda x: function(left, x), [3, 3]), slope, rtol=1e-6)


def test_numpy_on_the_left_of_a_product():
    assert gradient(lambda x: np.array([[1.0, 2], [3, 4]]) @ x, [1, 1]).tolist() == [4, 6]


def test_powers_at_zero():
    assert gradient(lambda x: x**0, 0) == 0
    assert gradient(lambda x: x**2, 0) == 0
    assert gradient(lambda n: 0.0**n, 2) == 0
    assert gradient(lambda n: tr.Tensor([0, 1]) ** n, [0.5, 0.5]).tolist() == [0, 0]
    x = variable(0)
    for power, curvature in [(1, 0), (2, 2), (3, 0)]:
        (slope,) = tr.grad(x**power, [x], create_graph=True)
        assert tr.grad(slope, [x])[0].item() == curvature


def test_saturation_is_quiet_and_flat():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for function in (tr.sigmoid, tr.tanh):
            for dtype in (np.float32, np.float64):
                assert gradient(function, [-800, 800], dtype).tolist() == [0, 0]


def test_a_small_sigmoid_is_not_rounded_to_zero():
    assert tr.sigmoid(np.float32(-20)).item() == pytest.approx(2.06e-9, rel=1e-2)


def test_ties_share_the_gradient():
    assert_array_equal(
        gradient(tr.max, [2, 2, 1], np.float32), np.float32([0.5, 0.5, 0]), strict=True
    )
    assert gradient(tr.min, [1, 2, 1]).tolist() == [0.5, 0, 0.5]
    assert gradient(lambda x: tr.maximum(x, x) + tr.minimum(x, x), 3) == 2


def test_clip_passes_gradient_at_its_bounds_and_takes_one_bound():
    assert gradient(lambda x: x.clip(0, 1), [-1, 0, 1, 2]).tolist() == [0, 1, 1, 0]
    assert gradient(lambda x: np.clip(x, None, 1), [-1, 2]).tolist() == [1, 0]


def test_stop_gradient_passes_the_value_alone():
    assert gradient(lambda x: x * tr.stop_gradient(x), 3) == 3


def test_a_gradient_has_its_tensors_dtype():
    assert gradient(lambda x: x * np.ones(2), [1, 2], np.float32).dtype == np.float32
    assert gradient(lambda x: x[0] * np.ones(2), [1, 2], np.float32).dtype == np.float32


def test_rounding_to_integers_has_no_gradient():
    assert gradient(lambda x: x * x.astype(int), 2.5) == 2


@pytest.mark.parametrize(
    "use",
    [np.cumprod, np.linalg.det, np.arctan, np.asarray, np.add.reduce, lambda x: tr.Tensor([x, x])],
)
def test_numpy_functions_that_cannot_record_raise(use):
    with pytest.raises(TypeError, match=r"\.data"):
        use(variable([1, 2]))


def test_an_array_cannot_swallow_a_tensor_in_place():
    total = np.zeros(2)
    with pytest.raises(TypeError, match="total = total"):
        total += variable([1, 2])


def test_numpy_answers_questions_that_have_no_gradient():
    x = variable([1, 3, 2])
    assert (np.argmax(x), np.shape(x), np.isnan(x).any()) == (1, (3,), False)
    assert np.asarray(x.detach()).tolist() == [1, 3, 2]


def test_a_users_op_with_a_static_argument():
    scale = tr.op(
        "scaled_softplus",
        lambda x, by: by * np.logaddexp(0, x),
        lambda g, out, x, by: g * by * tr.sigmoid(x),
    )
    assert tr.check_grads(lambda x: scale(x, by=3), [-1, 0.5], order=3) < 1e-6


def test_a_users_joint_rule():
    product = tr.op("product", np.multiply, joint=lambda g, out, a, b: (g * b, None))
    a, b = variable(2), variable(5)
    product(a, b).backward()
    assert (a.grad, b.grad) == (5, None)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda g, out, x: g.sum(), r"rule of twice .* shape \(\)"),
        (lambda g, out, x: None, "returned None"),
        (lambda g, out, x: g.__imul__(2), "read-only"),
    ],
)
def test_a_malformed_rule_is_reported(rule, message):
    with pytest.raises((ValueError, TypeError), match=message):
        gradient(lambda x: tr.exp(tr.op("twice", lambda x: 2 * x, rule)(x)), [1, 2])


def test_equal_numbers_have_a_standard_deviation_with_slope_zero():
    x = tr.Tensor([[1.0, 1.0], [1.0, 3.0]], requires_grad=True)
    x.std(-1).sum().backward()
    assert x.grad.tolist() == [[0, 0], [-0.5, 0.5]]


@pytest.mark.parametrize("op", DECLARED.values(), ids=DECLARED)
def test_each_op_describes_itself(op):
    assert op.__doc__ != tr.op("bare", np.sign, None).__doc__
    assert op.kind or op is ops.scatter  # which adds entries up, and so is none of the kinds
    assert pickle.loads(pickle.dumps(op)) is copy.deepcopy(op) is op


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ({"kind": "pointwise"}, "kind 'pointwise'.*'elementwise'"),
        ({"notation": "{1}!"}, "cannot be filled in"),
        ({"notation": "{0"}, "cannot be filled in"),
        ({"notation": "{0.__class__}"}, "cannot be filled in"),
    ],
)
def test_a_malformed_description_is_refused_at_once(description, message):
    with pytest.raises(ValueError, match=message):
        tr.op("twice", lambda x: 2 * x, lambda g, out, x: 2 * g, **description)


def negated_gradient(g, out, x):
    return -g


def test_a_users_op_can_be_pickled():
    minus = pickle.loads(pickle.dumps(tr.op("minus", np.negative, negated_gradient, symbol="~")))
    assert (gradient(minus, 3), minus.symbol) == (-1, "~")
