import numpy as np
import pytest

import tinygrad_rnn as tr


def countdown(function):
    h = tr.Tensor(2.0, requires_grad=True)
    total = 0
    for _ in tr.steps(range(2), name="countdown"):
        h = h - 1
        total = total + function(h)
    return total


def test_forward_names_the_op_the_step_and_the_line():
    with pytest.raises(FloatingPointError) as caught, tr.detect_anomaly():
        countdown(tr.log)
    message = str(caught.value)
    assert "log gave infinity in the forward pass at time step 2 of loop 'countdown'" in message
    assert "test_anomaly.py" in message and "total = total + function(h)" in message


def test_backward_names_the_forward_line():
    with pytest.raises(FloatingPointError) as caught, tr.detect_anomaly():
        countdown(tr.sqrt).backward()
    assert "sqrt gave infinity in the backward pass at time step 2" in str(caught.value)
    assert "total = total + function(h)" in str(caught.value)


def test_nan_in_the_data_is_blamed_on_the_data():
    with pytest.raises(FloatingPointError, match=r"x \(1,\) already held NaN"), tr.detect_anomaly():
        tr.Tensor([np.nan], name="x") * 2


def test_a_masks_infinity_and_unused_padding_are_allowed():
    x = tr.Tensor([1.0, 2.0], requires_grad=True)
    with tr.detect_anomaly():
        weights = tr.softmax(tr.where([True, False], x, -np.inf))
        _, h = tr.unroll(lambda x, h: (h, h * x), [[2.0], [np.nan]], x, lengths=1)
        (weights * h).sum().backward()
    assert x.grad.tolist() == [2, 0]
