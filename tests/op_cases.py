"""For each declared op, a Hypothesis strategy of (function, arrays) that exercises it."""

from functools import partial

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import tinygrad_rnn as tr
from tinygrad_rnn.core.tensor import Op
from tinygrad_rnn.engine import ops
from tinygrad_rnn.engine.nested import leaves

DECLARED = {op.name: op for op in vars(ops).values() if isinstance(op, Op)}

generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)
sides = st.sampled_from([2, 3, 1, 2, 3, 0])
filled = st.sampled_from([2, 3, 1])


def shapes(min_dims=0, sides=sides):
    return st.lists(sides, min_size=min_dims, max_size=3).map(tuple)


def spaced(rng, shapes, positive=False):
    """Arrays whose entries are apart from each other and from 0, so no kink lies within ε."""
    sizes = [int(np.prod(shape)) for shape in shapes]
    values = rng.permutation(np.linspace(0.3, 2, sum(sizes) + 2))[: sum(sizes)]
    if not positive:
        values *= rng.choice([-1, 1], len(values))
    parts = np.split(values, np.cumsum(sizes)[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


@st.composite
def broadcastable(draw, count):
    full = draw(shapes())
    tails = [full[draw(st.integers(0, len(full))) :] for _ in range(count)]
    return [tuple(draw(st.sampled_from([n, n, 1])) for n in tail) for tail in tails]


@st.composite
def elementwise(draw, function, count=1, positive=False):
    return function, spaced(draw(generators), draw(broadcastable(count)), positive)


def times_first(function, count=2):
    """An op with no derivative still has to pass gradients by as a constant factor."""
    return elementwise(lambda *xs: xs[0] * function(*xs), count)


@st.composite
def axes_of(draw, ndim):
    one = st.integers(-ndim, ndim - 1) if ndim else st.nothing()
    return draw(one | st.none() | hnp.valid_tuple_axes(ndim))


@st.composite
def reduction(draw, function, allow_empty):
    shape = draw(shapes() if allow_empty else shapes(sides=filled))
    axis, keepdims = draw(axes_of(len(shape))), draw(st.booleans())
    return lambda x: function(x, axis=axis, keepdims=keepdims), spaced(draw(generators), [shape])


@st.composite
def normalisation(draw, function):
    shape = draw(shapes(min_dims=1))
    axis = draw(axes_of(len(shape)))
    return lambda x: function(x, axis=axis), spaced(draw(generators), [shape])


@st.composite
def matmul(draw):
    n, k, m = draw(sides), draw(sides), draw(sides)
    left, right = (batch[-2:] for batch in draw(broadcastable(2)))
    a = draw(st.sampled_from([(n, k), (*left, n, k), (k,)]))
    b = draw(st.sampled_from([(k, m), (*right, k, m), (k,)]))
    return lambda a, b: a @ b, spaced(draw(generators), [a, b])


@st.composite
def indices(draw, shape):
    kinds = [hnp.basic_indices(shape, allow_newaxis=True), hnp.arrays(bool, shape)]
    if shape and all(shape):
        picks = st.integers(-shape[0], shape[0] - 1)
        rows = hnp.arrays(np.int8, shapes(), elements=picks)
        kinds += [
            rows,
            st.lists(picks, min_size=1, max_size=4),
            hnp.arrays(bool, shape[0]),
            hnp.integer_array_indices(shape, result_shape=shapes()),
            rows.map(lambda row: (row, ..., None)),
            hnp.arrays(int, 3, elements=st.integers(0, shape[-1] - 1)).map(lambda i: (..., i)),
        ]
    return draw(st.one_of(kinds))


@st.composite
def getitem(draw):
    shape = draw(shapes())
    first, second = draw(indices(shape)), draw(indices(shape))
    return lambda x: (x[first], x[second], x), spaced(draw(generators), [shape])


@st.composite
def scatter(draw):
    shape = draw(shapes())
    where = draw(st.lists(indices(shape), min_size=1, max_size=3))
    patches = spaced(draw(generators), [np.zeros(shape)[index].shape for index in where])
    return lambda *xs: ops.scatter(*xs, indices=where, shape=shape), patches


@st.composite
def where(draw):
    mask_shape, *others = draw(broadcastable(3))
    mask = draw(hnp.arrays(bool, mask_shape))
    return lambda a, b: tr.where(mask, a, b), spaced(draw(generators), others)


@st.composite
def reshape(draw):
    shape = draw(shapes())
    target = draw(st.permutations([*shape, 1]))
    return lambda x: x.reshape(target), spaced(draw(generators), [shape])


@st.composite
def transpose(draw):
    shape = draw(shapes())
    order = st.permutations(range(len(shape)))
    axes = draw(order | st.none() | order.map(lambda axes: [a - len(shape) for a in axes]))
    return lambda x: tr.transpose(x, axes), spaced(draw(generators), [shape])


@st.composite
def broadcast_to(draw):
    shape, other = draw(broadcastable(2))
    target = np.broadcast_shapes(shape, other)
    return lambda x: tr.broadcast_to(x, target), spaced(draw(generators), [shape])


@st.composite
def concatenate(draw):
    shape = list(draw(shapes(min_dims=1)))
    axis, parts = draw(st.integers(-len(shape), len(shape) - 1)), []
    for shape[axis] in draw(st.lists(sides, min_size=1, max_size=3)):
        parts.append(tuple(shape))
    return lambda *xs: tr.concatenate(xs, axis), spaced(draw(generators), parts)


@st.composite
def stack(draw):
    shape = draw(shapes())
    axis = draw(st.integers(-len(shape) - 1, len(shape)))
    parts = [shape] * draw(st.integers(1, 3))
    return lambda *xs: tr.stack(xs, axis), spaced(draw(generators), parts)


@st.composite
def along_an_axis(draw, function, sides=sides):
    shape = draw(shapes(min_dims=1, sides=sides))
    axis = draw(st.integers(-len(shape), len(shape) - 1) | st.none())
    return lambda x: function(x, axis=axis), spaced(draw(generators), [shape])


@st.composite
def einsum(draw):
    """Two or three operands, with repeated letters, `...`, and axes of size 1 that broadcast."""
    size = {letter: draw(sides) for letter in "ijkl"}
    terms = draw(st.lists(st.text("ijkl", max_size=3), min_size=2, max_size=3))
    output = "".join(draw(st.permutations(sorted(set("".join(terms))))))[draw(st.integers(0, 3)) :]
    leading = [shape[-1:] for shape in draw(broadcastable(len(terms)))]
    operands = []
    for lead, term in zip(leading, terms, strict=True):
        own = {letter: draw(st.sampled_from([n, n, n, 1])) for letter, n in size.items()}
        operands.append((*lead, *map(own.get, term)))
    subscripts = ",".join("..." + term for term in terms) + draw(
        st.sampled_from([f"->...{output}", ""])
    )
    return lambda *xs: np.einsum(subscripts, *xs), spaced(draw(generators), operands)


@st.composite
def pad(draw):
    shape = draw(shapes(min_dims=1, sides=filled))
    widths = [draw(st.tuples(st.integers(0, 4), st.integers(0, 2))) for _ in shape]
    assume(np.any(widths))
    modes = [{"mode": mode} for mode in ("constant", "edge", "reflect", "symmetric", "wrap")]
    options = draw(st.sampled_from([*modes, *({"constant_values": c} for c in (1.5, (1, 2)))]))
    return lambda x: np.pad(x, widths, **options), spaced(draw(generators), [shape])


@st.composite
def diagonals(draw, function, max_dims=3):
    shape, k = draw(shapes(min_dims=1))[:max_dims], draw(st.integers(-2, 2))
    return lambda x: function(x, k), spaced(draw(generators), [shape])


@st.composite
def picks(draw):
    """The shape of an array, an axis, and indices into each of its rows along that axis."""
    shape = draw(shapes(min_dims=1, sides=filled))
    axis = draw(st.integers(0, len(shape) - 1))
    picked = [draw(filled if i == axis else st.sampled_from([n, 1])) for i, n in enumerate(shape)]
    ids = hnp.arrays(int, tuple(picked), elements=st.integers(-shape[axis], shape[axis] - 1))
    return shape, axis, draw(ids)


@st.composite
def take_along_axis(draw):
    shape, axis, ids = draw(picks())
    return lambda x: np.take_along_axis(x, ids, axis), spaced(draw(generators), [shape])


@st.composite
def add_along_axis(draw):
    shape, axis, ids = draw(picks())
    values = spaced(draw(generators), [np.take_along_axis(np.zeros(shape), ids, axis).shape])
    return lambda x: ops.add_along_axis(x, ids, axis=axis, size=shape[axis]), values


def dropout_mask(x):
    return ops.dropout_mask(x, rate=0.5, rng=np.random.default_rng(0))


CASES = {
    "add": elementwise(lambda a, b: a + b, 2),
    "subtract": elementwise(lambda a, b: a - b, 2),
    "multiply": elementwise(lambda a, b: a * b, 2),
    "divide": elementwise(lambda a, b: a / b, 2),
    "negative": elementwise(lambda x: -x),
    "power": elementwise(lambda x, n: x**n, 2, positive=True)
    | st.integers(-2, 3).flatmap(lambda n: elementwise(lambda x: x**n)),
    "exp": elementwise(tr.exp),
    "log": elementwise(tr.log, positive=True),
    "sqrt": elementwise(tr.sqrt, positive=True),
    "abs": elementwise(tr.abs),
    "sin": elementwise(tr.sin),
    "cos": elementwise(tr.cos),
    "tanh": elementwise(tr.tanh),
    "sigmoid": elementwise(tr.sigmoid),
    "relu": elementwise(tr.relu),
    "log1p": elementwise(tr.log1p, positive=True),
    "expm1": elementwise(tr.expm1),
    "softplus": elementwise(tr.softplus),
    "silu": elementwise(tr.silu),
    "logaddexp": elementwise(tr.logaddexp, 2),
    "gap": elementwise(ops.gap, 2),
    "normal_cdf": elementwise(tr.gelu),
    "maximum": elementwise(tr.maximum, 2),
    "minimum": elementwise(tr.minimum, 2),
    "where": where(),
    "clip": elementwise(tr.clip, 3),
    # Finite differences see through a stop, so it gets a piecewise constant here.
    "stop_gradient": times_first(lambda x: tr.stop_gradient(x / abs(x)), 1),
    "sign": times_first(np.sign, 1),
    "invert": times_first(lambda a, b: ~(a > b)),
    "bitwise_and": times_first(lambda a, b: (a > 0) & (b > 0)),
    "bitwise_or": times_first(lambda a, b: (a > 0) | (b > 0)),
    "less": times_first(lambda a, b: a < b),
    "less_equal": times_first(lambda a, b: a <= b),
    "greater": times_first(lambda a, b: a > b),
    "greater_equal": times_first(lambda a, b: a >= b),
    "equal": times_first(lambda a, b: (a > 0) == (b > 0)),
    "not_equal": times_first(lambda a, b: a != b),
    "dropout_mask": times_first(dropout_mask, 1),
    "matmul": matmul(),
    "sum": reduction(tr.sum, allow_empty=True),
    "mean": reduction(tr.mean, allow_empty=False),
    "max": reduction(tr.max, allow_empty=False),
    "min": reduction(tr.min, allow_empty=False),
    "softmax": normalisation(tr.softmax),
    "log_softmax": normalisation(tr.log_softmax),
    "getitem": getitem(),
    "scatter": scatter(),
    "reshape": reshape(),
    "transpose": transpose(),
    "broadcast_to": broadcast_to(),
    "astype": elementwise(lambda x: ops.astype(x, dtype=np.dtype(np.longdouble))),
    "concatenate": concatenate(),
    "stack": stack(),
    "logsumexp": reduction(tr.logsumexp, allow_empty=False),
    "norm": reduction(tr.norm, allow_empty=True),
    "cumsum": along_an_axis(np.cumsum),
    "einsum": einsum(),
    "flip": along_an_axis(np.flip),
    "roll": st.integers(-4, 4).flatmap(lambda n: along_an_axis(partial(np.roll, shift=n))),
    "pad": pad(),
    "tril": diagonals(np.tril),
    "triu": diagonals(np.triu),
    "diag": diagonals(np.diag, max_dims=2),
    "take_along_axis": take_along_axis(),
    "add_along_axis": add_along_axis(),
}


def check_case(case, rng):
    """First and second derivatives, under a random upstream gradient with zeros in it."""
    function, arrays = case
    seed = rng.integers(2**32)

    def with_upstream(*xs):
        upstream, outputs = np.random.default_rng(seed), []
        for y in leaves(function(*xs)):
            kept = y * (upstream.random(y.shape) < 0.75)
            # The square makes g depend on x, so a linear op's rule is differentiated too.
            outputs.append(kept + 0.1 * kept * kept)
        return outputs

    tr.check_grads(with_upstream, *arrays, order=2, max_entries=6, seed=seed)
