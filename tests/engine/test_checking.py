import numpy as np
import pytest

import tinygrad_rnn as tr
from tinygrad_rnn import nn

X = np.array([[0.3, -0.7, 1.1], [0.9, 0.2, -0.4]])


def test_a_transpose_passes():
    assert tr.check_grads(lambda x: x.T, X) < 1e-8
    assert tr.check_grads(lambda x: x * x, X.T, order=2) < 1e-8


@pytest.mark.parametrize(
    "rule",
    [
        lambda g, out, x: 1.001 * g * np.cos(x),
        lambda g, out, x: g * g * np.cos(x),
        lambda g, out, x: np.cos(x),
        lambda g, out, x: abs(g) * np.cos(x),
        lambda g, out, x: g * np.nan,
    ],
)
@pytest.mark.parametrize("scale", [1, 1e-4, 1e4])
def test_a_planted_wrong_rule_fails(rule, scale):
    sin = tr.op("sin", np.sin, rule)
    with pytest.raises(AssertionError, match="argument 1"):
        tr.check_grads(lambda a, x: scale * (a + sin(x)), X, X)


def test_a_rule_that_leaves_the_graph_fails_only_at_second_order():
    sin = tr.op("sin", np.sin, lambda g, out, x: g * np.cos(tr.stop_gradient(x)))
    tr.check_grads(sin, X)
    with pytest.raises(AssertionError, match="order-2"):
        tr.check_grads(sin, X, order=2)


def test_a_function_that_loses_its_gradient_fails():
    with pytest.raises(AssertionError, match="argument 0"):
        tr.check_grads(lambda x: np.sin(x.data), X)


def test_a_module_is_checked_by_parameter_and_left_as_it_was():
    layer = nn.Linear(3, 2, rng=0)
    before = layer.state_dict()
    with pytest.raises(AssertionError, match="parameter b of argument 0"):
        tr.check_grads(lambda m, x: x @ m.W + tr.stop_gradient(m.b), layer, X)
    for name, parameter in layer.named_parameters():
        np.testing.assert_array_equal(parameter.data, before[name], strict=True)
        assert parameter.grad is None


def test_a_module_as_the_function_and_ids_as_arguments():
    assert tr.check_grads(nn.LSTM(3, 2), X) < 1e-7
    assert tr.check_grads(nn.cross_entropy, X, np.array([0, 2])) < 1e-7


def test_a_hidden_float32_module_is_not_called_wrong():
    layer = nn.Linear(3, 2)
    with pytest.raises(TypeError, match="as an argument"):
        tr.check_grads(lambda x: layer(x), X)


def test_a_scalars_message_has_the_true_derivatives():
    with pytest.raises(AssertionError, match="walk gives 3, but finite differences give 6"):
        tr.check_grads(lambda x: x.detach() * x, 3.0)


def test_dropout_draws_the_same_mask_throughout():
    assert tr.check_grads(lambda drop, x: drop(x), nn.Dropout(0.5), X) < 1e-8


def test_nothing_to_check_is_an_error():
    with pytest.raises(ValueError, match="nothing to check"):
        tr.check_grads(lambda: tr.Tensor(1.0))
