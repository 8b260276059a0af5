"""What a kind says about an op's axes, against which entries really affect which."""

import numpy as np
import pytest

import tinygrad_rnn as tr
from tinygrad_rnn.engine.axes import input_axes

distance = tr.op(
    "distance",
    lambda a, b, axis: ((a - b) ** 2).sum(axis),
    lambda g, out, a, b, axis: 2 * np.expand_dims(g, axis) * (a - b),
    lambda g, out, a, b, axis: 2 * np.expand_dims(g, axis) * (b - a),
    kind="reduction",
)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda a, b: distance(a, b, axis=-1), [(3, 3), (3,)]),
        (lambda a, b: distance(a, b, axis=-1), [(3,), (3, 3, 3)]),
        (lambda a, b: distance(a, b, axis=1), [(3, 3, 3), (1, 3, 3)]),
        (tr.logaddexp, [(3, 1), (3,)]),
        (tr.matmul, [(3, 3, 3), (3, 3)]),
        (tr.matmul, [(3,), (3, 3, 3)]),
        (lambda a, b: tr.einsum("bij,bj->ib", a, b), [(3, 3, 3), (3, 3)]),
        (lambda a, b: tr.stack([a, b], 1), [(3, 3), (3, 3)]),
        (lambda a: tr.cumsum(a, 1), [(3, 3, 3)]),
        (lambda a: tr.transpose(a, (1, 2, 0)), [(3, 3, 3)]),
    ],
)
def test_axes_line_up_exactly_where_an_entry_reads_only_its_own_slice(function, shapes):
    rng = np.random.default_rng(0)
    xs = [tr.Tensor(rng.normal(size=shape), requires_grad=True) for shape in shapes]
    y = function(*xs)
    claims = {axis: axes for axis in range(y.ndim) if (axes := input_axes(y, axis))}
    assert claims
    for axis, axes in claims.items():
        for x, claimed in zip(xs, axes, strict=True):
            reads = np.nonzero(tr.jacobian(y, x))
            lined_up = [i for i in range(x.ndim) if (reads[axis] == reads[y.ndim + i]).all()]
            assert lined_up == ([] if claimed is None else [claimed])
