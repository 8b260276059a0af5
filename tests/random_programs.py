"""Random programs, as source text, with one time loop in them. `MARK(…)` stands round its items."""

from textwrap import indent

import numpy as np
from hypothesis import strategies as st

import tinygrad_rnn as tr
from tinygrad_rnn import nn

PRELUDE = """
import tinygrad_rnn as tr
U, W, V = (nn.Parameter(rng.normal(0, 0.5, (3, 3))) for _ in range(3))
E, stack = nn.Parameter(rng.normal(size=(4, 3))), nn.Parameter(rng.normal(0, 0.5, (2, 3, 3)))
cell, layers = nn.RNNCell(3, 3, rng=0), [nn.Linear(3, 3, rng=i) for i in range(2)]
def softplus(u):
    return tr.log(1 + tr.exp(u))
def mix(x, h):
    z = x @ U + h @ W
    return tr.tanh(z)
def only_if(wanted, h):
    return tr.tanh(h @ V) if wanted else h
def twice(h):
    for _ in range(2):
        h = tr.tanh(h @ V)
    return h
"""

# Each gives x and t. With `ticks`, no variable of the loop's own tells one pass from the next.
HEADERS = [
    "for t in MARK(range(len(xs))):\n    x = xs[t]",
    "for t in MARK(range(1, len(xs) + 1)):\n    x = xs[t - 1]",
    "for t, x in MARK(enumerate(xs)):",
    "for t, x in MARK(enumerate(tr.Tensor(xs), 1)):",
    "for x in MARK(xs):\n    t = next(ticks)",
    "for x in MARK(tr.Tensor(xs)):\n    t = next(ticks)",
    "for x, t in MARK(zip(tr.Tensor(xs), ticks)):",
    "for token in MARK([1, 1, 2, 2, 1][: len(xs)]):\n    t = next(ticks)\n    x = E[token]",
]
WHILES = [
    "t = -1\nwhile t + 1 < len(xs):\n    t += 1\n    x = xs[t]",
    "rest = list(enumerate(xs))\nwhile rest:\n    t, x = rest.pop(0)",
    "t = -1\nwhile True:\n    t += 1\n    if t == len(xs):\n        break\n    x = xs[t]",
]
UPDATES = [
    "h = tr.tanh(x @ U + h @ W)",
    "h = mix(x, h)",
    "_, h = cell(x, h)",
    "c, h = h, tr.tanh(x @ U + c @ W + h)",
    "for layer in layers:\n    h = tr.tanh(layer(h) + x @ U)",
    "for k in range(2):\n    h = tr.tanh(h @ stack[k] + x @ U)",
    "f, i = [tr.sigmoid(h @ M) for M in (U, V)]\nh = f * h + i * x",
    "h = tr.tanh(sum(z @ M for z, M in zip((x, h), (U, W))))",
]
EXTRAS = [
    "h = softplus(h)",
    "h = tr.tanh(tr.tanh(h @ W) @ W)",
    "h = only_if(t % 2, h)",
    "h = twice(h)",
    "h = sum([h, h @ V, c @ V])",
    "h = h + tr.stack([h @ M for M in (U, V)]).mean(0)",
    "h = h * tr.concatenate(tr.sigmoid(h @ M[:, :1]) for M in (U, V, W))",
    "c = 0.5 * c + h @ V",
    "L = L + (h @ V).sum()",
    "losses.append(((h @ V - x) ** 2).mean())",
    "k = 0\nwhile k < 2:\n    h = h + 0.5 * tr.tanh(h @ V)\n    k += 1",
    "try:\n    h = h @ V / (1, 2)[t]\nexcept IndexError:\n    h = tr.sin(h @ V)",
    "k = 0\nwhile True:\n    while k % 3 < 2:\n        h = h @ V\n        k += 1\n"
    "    k += 1\n    if k > 5:\n        break",
    "with np.errstate(all='ignore'):\n    h = h @ V",
    "with tr.no_grad():\n    size = (h * h).sum()",
]
TESTS = ["t % 2", "t == 1", "t > 1", "t < 2"]


def _branch(test, first, second):
    return f"if {test}:\n{indent(first, '    ')}" + (
        f"\nelse:\n{indent(second, '    ')}" if second else ""
    )


extras = st.recursive(
    st.sampled_from(EXTRAS),
    lambda inner: st.builds(_branch, st.sampled_from(TESTS), inner, st.none() | inner),
    max_leaves=3,
)
updates = st.sampled_from(UPDATES)


@st.composite
def programs(draw):
    """(plain source, marked source, the number of steps). Running either leaves `loss`."""
    update = draw(updates | st.builds(_branch, st.sampled_from(TESTS), updates, updates))
    lines = [*draw(st.lists(extras, max_size=2)), update, *draw(st.lists(extras, max_size=2))]
    lines.append("h = h + 0 * (h @ W)")  # so that any two passes share a weight
    start = "h, c, L, losses = np.ones(3), np.ones(3), 0, []\nh = tr.Tensor(h)\n"
    form = draw(st.sampled_from(["for", "while", "generator", "comprehension"]))
    if form in ("for", "while") and draw(st.booleans()):
        lines += [_branch(draw(st.sampled_from(TESTS)), "continue", None), draw(extras)]
    if form == "for" and draw(st.booleans()):  # a later pass with no op, even the last
        lines.insert(0, _branch(draw(st.sampled_from(["t == 3", "t > 2"])), "continue", None))
    body, header = indent("\n".join(lines), "    "), draw(st.sampled_from(HEADERS))
    if form == "comprehension":
        helper = f"def step(t, x):\n    SHARED h, c, L\n{body}\n    return h\n"
        loop = helper + "hs = [step(t, x) for t, x in MARK(enumerate(xs))]"
    elif form == "generator":
        inner = indent(f"{header}\n{body}\n    yield h", "    ")
        consumer = draw(st.sampled_from(["hs = list(run())", "for each in run():\n    pass"]))
        loop = f"def run():\n    SHARED h, c, L\n{inner}\n{consumer}"
    else:
        loop = f"{header}\n{body}"
    plain = marked = loop
    if form == "while":
        plain, marked = (f"{each}\n{body}" for each in (draw(st.sampled_from(WHILES)), HEADERS[0]))
    around = draw(st.sampled_from(["module", "function", "epochs"]))
    sources = []
    for text, mark in ((plain, ""), (marked, "steps")):
        text = f"ticks = iter(range(9))\n{start}{text}\nloss = h.sum() + L + sum(losses)"
        if around == "epochs":
            text = f"for epoch in range(2):\n{indent(text, '    ')}"
        if around != "module":
            text = f"def main():\n{indent(text, '    ')}\n    return loss\nloss = main()"
        text = text.replace("SHARED", "global" if around == "module" else "nonlocal")
        sources.append(PRELUDE + text.replace("MARK", mark))
    return *sources, draw(st.integers(2, 5))


def run(source, length, steps=tr.steps):
    """The variables that a program leaves."""
    rng = np.random.default_rng(0)
    variables = {"np": np, "tr": tr, "nn": nn, "rng": rng, "steps": steps}
    variables["xs"] = rng.normal(size=(length, 3))
    exec(source, variables)
    return variables
