"""The vector versions of exp, tanh and their kin, against NumPy in higher precision."""

import math

import numpy as np
import pytest

import tinygrad_rnn as tr


def own(function):
    return tr.op(function.__name__, function, None)


PAIRS = {
    "exp": (tr.exp, np.exp),
    "log": (tr.log, np.log),
    "tanh": (tr.tanh, np.tanh),
    "sigmoid": (tr.sigmoid, lambda x: 1 / (1 + np.exp(-x))),
    "sin": (tr.sin, np.sin),
    "cos": (tr.cos, np.cos),
    "sqrt": (tr.sqrt, np.sqrt),
    "relu": (tr.relu, lambda x: np.maximum(x, 0)),
    "minimum": (lambda x: tr.minimum(x, 1), lambda x: np.minimum(x, 1)),
    "cube": (lambda x: x**-3, lambda x: x**-3.0),
    "root": (lambda x: x**1.5, lambda x: x**1.5),
    "log1p": (own(np.log1p), np.log1p),
    "expm1": (own(np.expm1), np.expm1),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@np.errstate(all="ignore")
def test_every_range_and_every_special_value(dtype):
    info = np.finfo(dtype)
    sizes = np.concatenate([np.geomspace(1e-12, 1e12, 2000), np.linspace(0, 120, 4000)])
    special = [0, math.inf, math.nan, 709.7, 709.9, 745, 88.7, 88.8, info.max, info.tiny / 8]
    xs = np.concatenate([sizes, -sizes, special, np.negative(special)]).astype(dtype)

    def cell(x, state):
        return {name: ours(x) for name, (ours, _) in PAIRS.items()}, state

    results = tr.unroll(tr.fuse(cell), xs.reshape(1, -1, 20), ())[0]
    for name, (_, reference) in PAIRS.items():
        expected = reference(xs.astype(np.longdouble)).astype(dtype)
        floor = 2 * info.eps if name in ("sin", "cos") else info.tiny * 4
        got = results[name].value.ravel()
        np.testing.assert_allclose(got, expected, rtol=4 * info.eps, atol=floor, err_msg=name)
