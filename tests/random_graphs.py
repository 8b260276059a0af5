"""Random graphs that reuse their nodes and their weights."""

import numpy as np
from hypothesis import strategies as st

import tinygrad_rnn as tr

LEAF_SHAPES = [(2, 3), (2, 3), (3, 3), (3,)]  # two inputs, a matrix W and a vector c

# Each maps two 2×3 arrays to another of modest size, so that any sequence of them is smooth.
MOVES = [
    lambda a, b, W, c: (a + b) / 2,
    lambda a, b, W, c: tr.tanh(a - b),
    lambda a, b, W, c: tr.sin(a * b),
    lambda a, b, W, c: a / (1 + b * b),
    lambda a, b, W, c: tr.sigmoid(a @ b.T) @ b / 2,
    lambda a, b, W, c: tr.softmax(a, axis=0) * b.mean(1, keepdims=True),
    lambda a, b, W, c: tr.concatenate([a[:, :1], b[::-1, [2, 2]]], axis=1),
    lambda a, b, W, c: tr.stack([a[0], b.sum(0) / 2]),
    lambda a, b, W, c: tr.where(np.eye(2, 3, dtype=bool), a, tr.log(2 + tr.cos(b))),
    lambda a, b, W, c: a.reshape(3, 2).T * tr.exp(-b * b),
    # The uses of a weight that the quick ledger lets wait, beside those that it cannot.
    lambda a, b, W, c: tr.tanh(a @ W + c),
    lambda a, b, W, c: tr.tanh(a[0] @ W + c + b),
    lambda a, b, W, c: tr.tanh(tr.stack([a, b]) @ W + c).mean(0),
    lambda a, b, W, c: tr.tanh(a @ (W @ W) + (c + c)),
    lambda a, b, W, c: tr.tanh(a[:, :1] + c + (0.5 + c) * (b @ W.T)),
    lambda a, b, W, c: tr.tanh(W[np.array([2, 2])] * a + W[0] * c[1]),
    lambda a, b, W, c: tr.tanh(np.ones((2, 3)) @ W + (a @ c)[:, None]),
    lambda a, b, W, c: tr.tanh(tr.einsum("bi,ij,j->bj", a, W, c) + tr.diag(W)),
    lambda a, b, W, c: tr.tanh(tr.cumsum(tr.roll(a, 1, 1), 0) - tr.logsumexp(b, 0)),
]
earlier = st.integers(0, 100)
programs = st.lists(st.tuples(st.sampled_from(MOVES), earlier, earlier), min_size=1, max_size=12)


def run(program, a, b, W, c):
    """The two inputs, and then the result of each move."""
    nodes = [a, b]
    for move, i, j in program:
        nodes.append(move(nodes[-1 - i % len(nodes)], nodes[-1 - j % len(nodes)], W, c))
    return nodes
