"""Hypothesis writes cells. Fused and plain must agree on inputs that the trace never saw."""

import numpy as np
from fuse_helpers import check_cell, tensor
from hypothesis import example, given, settings
from hypothesis import strategies as st

import tinygrad_rnn as tr

# Each takes two values of shape (B, H) and the weights, and gives another of that shape.
RECIPES = {
    "tanh": lambda a, b, w: tr.tanh(a),
    "gate": lambda a, b, w: tr.sigmoid(a) * b,
    "relu": lambda a, b, w: tr.relu(a - 0.1) - tr.abs(b),
    "gelu": lambda a, b, w: tr.gelu(a),
    "waves": lambda a, b, w: tr.sin(a) * tr.cos(3 * b),
    "softplus": lambda a, b, w: tr.log(1 + tr.exp(-a)),
    "ratio": lambda a, b, w: a / tr.sqrt(1 + b**2),
    "power": lambda a, b, w: (1.5 + tr.tanh(a)) ** tr.tanh(b),
    "extremes": lambda a, b, w: tr.maximum(a, 0.3 * b) + tr.clip(b, -0.5, 0.7),
    "choice": lambda a, b, w: tr.where((a > 0.1) & ~(b < -0.2), a, 2 * b),
    "stop": lambda a, b, w: tr.stop_gradient(a) * b,
    "affine": lambda a, b, w: a @ w["W"] + w["b"],
    "two products": lambda a, b, w: a @ w["W"].T + b @ w["V"][1::2],
    "joined": lambda a, b, w: tr.concatenate([a, b], axis=-1) @ w["V"],
    "split": lambda a, b, w: tr.ops.multiply(*tr.split(a @ w["V"].T, 2, axis=-1)),
    "made weights": lambda a, b, w: a @ tr.tanh(w["W"] * w["b"]),
    "dot": lambda a, b, w: tr.tanh(a @ w["b"])[..., None] * b,
    "centre": lambda a, b, w: (a - a.mean(-1, keepdims=True)) * b.max(-1, keepdims=True),
    "softmax": lambda a, b, w: tr.softmax(a) + tr.log_softmax(b) * w["b"],
    "flip": lambda a, b, w: a[..., ::-1] + b[..., :1],
    "roll": lambda a, b, w: tr.concatenate([a[..., 1:], b[..., :1]], axis=-1),
    "outer": lambda a, b, w: (tr.tanh(a[..., None] * b[..., None, :]) @ w["W"]).mean(-2),
    "stacked": lambda a, b, w: (tr.stack([a, b], axis=-2) @ w["W"]).min(-2),
    "same": lambda a, b, w: a,
    "smooth": lambda a, b, w: tr.softplus(a) - tr.silu(b),
    "near one": lambda a, b, w: np.log1p(a * a) + np.expm1(tr.tanh(b)),
    "log sums": lambda a, b, w: np.logaddexp(a, w["b"]) - tr.logsumexp(b, -1, keepdims=True),
    "norms": lambda a, b, w: a / (1 + tr.norm(a, None, -1, True) + tr.norm(b, 3, -1, True)),
    "running": lambda a, b, w: np.cumsum(a, -1) / 4 + np.roll(np.flip(b, -1), 2, -1),
    "pad": lambda a, b, w: tr.pad(a, [(0, 0), (2, 0)], "edge")[:, :-2],
    "einsum": lambda a, b, w: tr.einsum("bi,ji,bj->bj", a, w["W"], tr.tanh(b)),
    "triangles": lambda a, b, w: tr.tril(tr.einsum("bi,bj->bij", a, tr.tanh(b))).mean(-1),
    "diagonal": lambda a, b, w: a @ (tr.triu(w["W"], 1) + tr.diag(w["b"])),
    "take": lambda a, b, w: tr.take_along_axis(a, -(b > 0.1).astype(int), -1),
}
place = st.integers(0, 100)
lines = st.tuples(st.sampled_from(sorted(RECIPES)), place, place)


@settings(max_examples=settings().max_examples // 2)
@example(program=[("roll", 0, 0)], ends=(0, 0), H=1, B=2, reverse=False)
@given(
    program=st.lists(lines, min_size=3, max_size=7),
    ends=st.tuples(place, place),
    H=st.sampled_from([1, 2, 5, 8, 19]),
    B=st.integers(1, 5),
    reverse=st.booleans(),
)
def test_random_cells_agree_with_the_plain_engine(program, ends, H, B, reverse):
    weights = {"W": tensor(H, H, scale=0.4), "V": tensor(2 * H, H, scale=0.3), "b": tensor(H)}

    def cell(x, state):
        values = [x, *state]
        for name, i, k in program:
            a, b = values[-1 - i % len(values)], values[k % len(values)]
            values.append(RECIPES[name](a, b, weights))
        y, other = (values[-1 - i % len(values)] for i in ends)
        return y, (tr.tanh(values[-1]), other)

    fused = tr.fuse(cell)
    for seed, batch, lengths in [(0, B, None), (1, B, np.arange(B) % 4), (2, B + 2, None)]:
        xs, state = (
            tensor(batch, 3, H, seed=seed),
            [tensor(batch, H, seed=seed + k) for k in (3, 6)],
        )
        check_cell(cell, xs, state, weights.values(), fused, lengths=lengths, reverse=reverse)
    assert fused.source.count("def forward") == 1 or 1 in (B, H)
