import copy
import gc
import pickle
import weakref

import numpy as np
import pytest

import tinygrad_rnn as tr
from tinygrad_rnn import nn


@pytest.mark.parametrize("data", [[1, 2], 2, True, np.int8([3])])
def test_a_tensor_with_a_gradient_is_floating_point(data):
    x = tr.Tensor(data, requires_grad=True)
    (x * 0.25).sum().backward()
    assert x.dtype == np.float64
    assert (x.grad == 0.25).all()


def test_an_integer_tensor_switched_on_later_is_refused():
    x = tr.Tensor([1, 2])
    x.requires_grad = True
    with pytest.raises(TypeError, match="cannot hold a gradient"):
        (x * 0.25).sum().backward()


@pytest.mark.parametrize("data", ["hello", None, 1j, [None]])
def test_only_real_numbers_are_accepted(data):
    with pytest.raises(TypeError, match="real numbers"):
        tr.Tensor(data)


def test_ragged_rows_point_to_lengths():
    with pytest.raises(ValueError, match="lengths"):
        tr.Tensor([[1, 2], [3]])


def assign(x):
    x.data = [10]


def write_item(x):
    x.data[0] = 10


def update_in_place(x):
    x.data += 8


@pytest.mark.parametrize("overwrite", [assign, write_item, update_in_place])
def test_a_graph_keeps_the_values_it_saw(overwrite):
    x = tr.Tensor([2], requires_grad=True)
    y = x**3
    overwrite(x)
    y.backward()
    assert x.grad == 12
    (slope,) = tr.grad(y, [x], create_graph=True)
    assert (slope.item(), tr.grad(slope, [x])[0].item()) == (12, 12)
    assert (x**3).item() == 1000


def test_overwriting_an_output_leaves_its_rule_alone():
    x = tr.Tensor([0], requires_grad=True)
    y = tr.exp(x)
    y.data[0] = 5
    y.backward()
    assert x.grad == 1


def test_an_inner_tensor_changed_and_then_used_has_no_gradient():
    y = tr.Tensor([1, 2], requires_grad=True) * 2
    y.data[0] = 100
    with pytest.raises(RuntimeError, match=r"tr\.where"):
        (y * y).sum().backward()


def test_refilled_buffers_and_indices_are_copied():
    w = tr.Tensor([1, 1], requires_grad=True)
    buffer, index, total = np.zeros(2), [0], 0
    for t in range(2):
        buffer[:], index[0] = t + 1, t
        total = total + (w * buffer)[index].sum() + (w * tr.Tensor(buffer))[np.array(index)].sum()
    total.backward()
    assert w.grad.tolist() == [2, 4]


def test_a_held_view_of_data_stays_live():
    x = tr.Tensor([[1, 2]], requires_grad=True)
    flat = x.data.reshape(-1)
    before = (x * x).sum()
    flat[0] = 5
    assert (x * x).sum().item() == 29
    before.backward()
    assert x.grad.tolist() == [[2, 4]]


def test_reading_data_makes_no_second_value():
    w = tr.Tensor([2], requires_grad=True)
    first = w * 1
    assert w.data.tolist() == [2]
    assert (w * first).saved[1] is first.saved[1]


def test_gradient_descent_by_hand():
    p, q = nn.Parameter(5.0), nn.Parameter(5.0)
    for _ in range(50):
        p.grad = q.grad = None
        ((p - 1) ** 2 + (q - 2) ** 2).backward()
        p.data -= 0.1 * p.grad
        for same in [q]:
            with tr.no_grad():
                same -= 0.1 * same.grad
    assert (p.item(), q.item()) == pytest.approx((1, 2), abs=1e-3)


def test_writes_that_would_be_lost_raise():
    p = nn.Parameter([1.0])
    with pytest.raises(RuntimeError, match=r"p\.data -="):
        p -= 1
    leaf = tr.Tensor(1.0, requires_grad=True)
    (leaf * leaf).backward()
    with pytest.raises(RuntimeError, match=r"p\.data -="):
        leaf -= 0.1 * leaf.grad
    with pytest.raises(TypeError, match=r"x\.data\[i\]"):
        p[0] = 1
    with pytest.raises(ValueError, match="same shape"):
        p.data = [1, 2]


def test_augmented_assignment_builds_a_graph():
    start = total = tr.Tensor(1, requires_grad=True)
    total *= 3
    total += start
    total.backward()
    assert (start.item(), start.grad) == (1, 4)


def test_a_long_computation_on_constants_holds_nothing():
    x = tr.Tensor(0.0) + 1
    first = weakref.ref(x)
    for _ in range(100):
        x = x + 1
    assert first() is None


def test_a_graph_has_no_cycles():
    gc.disable()
    try:
        ys, _ = nn.LSTM(2, 3)(np.ones((4, 2)))
        loss = ys.sum()
        loss.backward()
        gate = weakref.ref(tr.history(loss, "f")[0])
        del ys, loss, _
        assert gate() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_a_leaf(duplicate):
    x = tr.Tensor([1, 2], requires_grad=True, name="x", dtype=np.float32)
    twin, result = duplicate((x, x * 2))
    assert (twin.name, twin.dtype, twin.requires_grad) == ("x", np.float32, True)
    assert (result.tolist(), result.inputs, result.requires_grad) == ([2, 4], (), False)


def test_printing():
    x = tr.Tensor([1, 2], requires_grad=True, name="x")
    assert repr(x) == "Tensor([1., 2.], name='x', requires_grad=True)"
    assert f"{x.sum():.2f}" == "3.00"
