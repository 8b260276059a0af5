"""Every formula and rule that is shown gives the array that is shown with it."""

import inspect
import re

import numpy as np
import pytest
from formula_checks import Untrue, check_equations, check_pictures, require_equal
from graph_gallery import GRAPHS, data, ids, weight
from hypothesis import given, settings
from hypothesis import strategies as st
from random_graphs import MOVES, earlier
from tiny_bert import CONFIG

import tinygrad_rnn as tr
from tinygrad_rnn import models, nn, viz
from tinygrad_rnn.models.seq2seq import ATTENTIONS
from tinygrad_rnn.viz.labels import expressions, tidy
from tinygrad_rnn.viz.labels.writer import Writer

VIEWS = "ops", "unrolled", "cells", "folded"


def check(y, views=VIEWS):
    tally = check_pictures(y, views) + check_equations(y)
    assert tally["evaluated"]
    return tally


@pytest.mark.parametrize("name", GRAPHS)
def test_the_gallery(name):
    check(GRAPHS[name](), ["cells"] if name == "long_lstm" else VIEWS)  # else it repeats lstm


@pytest.mark.parametrize("name", ["lstm", "gru", "seq2seq_dot", "tape", "outer_product_memory"])
def test_built_in_ops_need_no_words(name):
    assert not (check_pictures(y := GRAPHS[name](), ["ops"]) + check_equations(y))["in words"]


@pytest.mark.parametrize("name", ["stacked", "skip_and_context", "bidirectional", "truncated"])
def test_steps_beside_those_that_are_left_out(name):
    check_pictures(GRAPHS[name](), ["unrolled", "cells"], steps=[0, -1])


def seq2seq(attention):
    model = models.Seq2Seq(5, 5, 4, 4, nn.GRUCell, start=1, end=2, attention=attention, rng=0)
    return model(ids(2, 2), ids(2, 2), [2, 1])


RNN = {"cell": nn.RNNCell, "rng": 0}
MODELS = {
    "BertEncoder": lambda: models.BertEncoder(CONFIG | {"num_hidden_layers": 1}, rng=0)(ids(2, 3)),
    "Captioner": lambda: models.Captioner(models.ImageEncoder(4, 4, 3, 2, 3, rng=0), 5, 4, **RNN)(
        data(2, 4, 4), ids(2, 2)
    ),
    "FeatureVectors": lambda: models.FeatureVectors(5, 4, rng=0)(ids(2, 3, 2)),
    "Forecaster": lambda: models.Forecaster(nn.RNNCell, 4, 2, 2, rng=0)(data(2, 5)),
    "GapFiller": lambda: models.GapFiller(5, 3, 4, **RNN)(ids(2, 3), [3, 2]),
    "HierarchicalAttention": lambda: (
        models.HierarchicalAttention(5, 2, 4, 3, **RNN)([[[1, 2], [4]], [[3, 1]]]).logits
    ),
    "ImageEncoder": lambda: models.ImageEncoder(4, 4, 3, 2, 3, rng=0)(data(2, 4, 4)),
    "LanguageModel": lambda: models.LanguageModel(nn.RNNCell, 5, 4, 3, 2, 0.3, rng=0)(ids(2, 2))[0],
    "PatchClassifier": lambda: models.PatchClassifier((4, 4), 2, 3, 4, 2, 1, rng=0)(data(2, 4, 4)),
    **{f"Seq2Seq {kind}": lambda kind=kind: seq2seq(kind) for kind in ATTENTIONS},
    "SequenceClassifier": lambda: models.SequenceClassifier(5, 2, 3, 4, **RNN)(ids(2, 3), [3, 1]),
    "SequenceTagger": lambda: models.SequenceTagger(models.WordVectors(5, 3, rng=0), 2, 4, **RNN)(
        ids(2, 3)
    ),
    "Transformer": lambda: models.Transformer(5, 5, 4, 2, 1, rng=0)(ids(2, 3), ids(2, 2), [3, 2]),
    "TransformerDecoder": lambda: models.TransformerDecoder(5, 4, 2, 1, rng=0)(ids(2, 3))[0],
    "TransformerEncoder": lambda: models.TransformerEncoder(5, 4, 2, 1, rng=0)(ids(2, 3), [3, 2]),
    "TransformerXL": lambda: models.TransformerXL(5, 4, 2, 1, 2, rng=0)(ids(2, 3))[0],
    "WordVectors": lambda: models.WordVectors(5, 4, 0.3, rng=0)(ids(2, 3)),
}


def test_no_model_is_missing_here():
    classes = {name for name in models.__all__ if inspect.isclass(getattr(models, name))}
    assert classes == {name.split()[0] for name in MODELS}


@pytest.mark.parametrize("name", MODELS)
def test_the_models(name):
    y = MODELS[name]()
    check((y * data(*y.shape, seed=2)).sum())


# More ways from two 2×3 arrays to a third, with the axes of size 1 that formulas do not write.
WITH_AXES = [
    lambda a, b, W, c: tr.tanh((a[..., :, None] * b[..., None, :] * W).sum(1)),
    lambda a, b, W, c: tr.tanh(((1 - a[:, None]) * b[..., None] @ c[:, None])[..., 0]),
    lambda a, b, W, c: tr.tanh((a[:, None] + b[None]).mean(0)),
    lambda a, b, W, c: tr.tanh(tr.einsum("...i,...j->...ji", a, b) @ c),
    lambda a, b, W, c: tr.tanh((a[..., None] @ b[..., None].swapaxes(1, 2)).max(-1)),
    lambda a, b, W, c: a / (1 + tr.norm(b, axis=-1)[:, None]) * tr.sigmoid(W @ c),
    lambda a, b, W, c: tr.tanh(tr.broadcast_to(c, (2, 3)) @ W) * tr.stop_gradient(a) ** 2 + b / 2,
    lambda a, b, W, c: tr.maximum(a, 0.1) * (b > 0).astype(float) - tr.pad(b, 1, "wrap")[:2, 2:],
    lambda a, b, W, c: tr.concatenate([a[0][None], b[1:]]) * nn.cross_entropy(b, [0, 2]) / 4,
]
HEADS = [
    lambda hs, W: (hs[:, -1] ** 2).sum(),
    lambda hs, W: nn.cross_entropy(hs @ W, ids(*hs.shape[:2]) % 3),
    lambda hs, W: tr.tanh(hs.reshape(-1, 3) @ W.T).mean(),
    lambda hs, W: tr.tanh(hs + W[:2, None])[:, ::-1, 1:].sum(),
    lambda hs, W: tr.tanh(hs @ tr.stack([W, W.T])).named("z").max(1).sum(),
    lambda hs, W: tr.norm(hs - hs.mean(1, keepdims=True)) + hs[[0, 1], [0, -1]].sum(),
    lambda hs, W: tr.softmax(hs.transpose(2, 1, 0), 0)[1],
]
moves = st.tuples(st.sampled_from(MOVES + WITH_AXES * 2), earlier, earlier, st.booleans())


@given(st.lists(moves, min_size=1, max_size=4), st.sampled_from(HEADS), st.integers(1, 3))
def test_random_cells(program, head, steps):
    shapes, hs = {"W": (3, 3), "c": (3,), "h": (2, 3)}, []
    W, c, h = (nn.Parameter(data(*s, seed=sum(s)) / 2).named(name) for name, s in shapes.items())

    def run(nodes, lines):  # a loop over the lines would be drawn as one closed box
        (name, (move, i, j, is_named)), *rest = lines
        made = move(nodes[-1 - i % len(nodes)], nodes[-1 - j % len(nodes)], W, c)
        made = made.named(name) if is_named else made
        return run([*nodes, made], rest) if rest else made

    for x in tr.steps(data(steps, 2, 3)):
        last = run([tr.Tensor(x, name="x"), h], zip("pqrs", program, strict=False))
        hs.append(h := tr.tanh(last + h / 2).named("h"))
    y = head(tr.stack(hs, 1), W)
    check_pictures(y)
    assert check_equations(y).keys() == {"evaluated"}


# The check can fail. Each of these is a small fault in the making of a tree.


def swap_names(patch):
    swapped = str.maketrans("fi", "if")
    mention = Writer.mention

    def wrong(self, piece, at):
        found = mention(self, piece, at)
        if isinstance(found, expressions.Symbol) and found.name[0] in "fi":
            return expressions.Symbol(found.shape, found.name.translate(swapped))
        return found

    patch.setattr(Writer, "mention", wrong)


def name_the_wrong_step(patch):
    mention = Writer.mention

    def wrong(self, piece, at):
        found = mention(self, piece, at)
        if isinstance(found, expressions.Symbol):
            found.name = found.name.replace("C₁", "C₀").replace("Cₜ₋₁", "Cₜ")
        return found

    patch.setattr(Writer, "mention", wrong)


def drop_transposes(patch):
    patch.setattr(tidy, "FOR_RULES", [tidy._before_transposing, *tidy.FOR_RULES])


def turn_outer_products(patch):
    def wrong(node):
        found = tidy._outer_product(node)
        return found and expressions.Apply(node.shape, found.op, found.operands[::-1])

    patch.setattr(tidy, "FOR_RULES", [wrong, *tidy.FOR_RULES])


def shift_slices(patch):
    def wrong(node):
        if node.args.get("index") == (slice(0, 2),):
            return expressions.Apply(node.shape, node.op, node.operands, {"index": slice(1, 3)})

    patch.setattr(tidy, "FOR_RULES", [wrong, *tidy.FOR_RULES])


@pytest.mark.parametrize("checked", [check_pictures, check_equations])
@pytest.mark.parametrize(
    "fault", [swap_names, name_the_wrong_step, drop_transposes, turn_outer_products, shift_slices]
)
def test_a_fault_is_found(fault, checked, monkeypatch):
    """The matrices are square, so that no fault shows in the shapes alone."""
    U, V, h, C = weight("U", 4, 4), weight("V", 4, 4), data(4), data(4, seed=1)
    for x in tr.steps(data(3, 2)):
        f, i = tr.sigmoid(h @ U).named("f"), tr.sigmoid(tr.concatenate([h[:2], x]) @ V).named("i")
        C = (f * C + i).named("C")
        h = tr.tanh(C).named("h")
    assert checked(h.sum())["evaluated"]
    fault(monkeypatch)
    with pytest.raises(Untrue, match="gives"):
        checked(h.sum())


# The text itself, read back by the usual rules of precedence.


class Reader:
    """Powers and ᵀ hold tightest, then ·, then a minus sign, then ⊙, ⊗ and /, then + and −."""

    def __init__(self, line, values):
        self.tokens = re.findall(
            r"(?:∂L/∂)?[a-su-z][₀-₉]*|\d+\.?\d*(?:e−\d+)?|tanh|δ′*(?:⁽\S+?⁾)?(?:_\w)?|\S", line
        )
        self.values = values

    def takes(self, *signs):
        return self.tokens.pop(0) if self.tokens and self.tokens[0] in signs else None

    def chain(self, operand, signs):
        value = operand()
        while sign := self.takes(*signs):
            value = signs[sign](value, operand())
        return value

    def sum(self):
        return self.chain(self.product, {"+": np.add, "−": np.subtract})

    def product(self):
        return self.chain(self.signed, {"⊙": np.multiply, "/": np.divide, "⊗": np.outer})

    def signed(self):
        return -self.signed() if self.takes("−") else self.chain(self.power, {"·": np.dot})

    def power(self):
        value = self.atom()
        while sign := self.takes("²", "³", "ᵀ"):
            value = value.T if sign == "ᵀ" else value ** (2 if sign == "²" else 3)
        return value

    def atom(self):
        if function := self.takes("tanh", "Σ"):
            return (np.tanh if function == "tanh" else np.sum)(self.atom())
        if self.takes("("):
            value = self.sum()
            assert self.takes(")")
            return value
        token = self.tokens.pop(0)
        return np.float64(token.replace("−", "-")) if token[0].isdigit() else self.values[token]


def grown(matrices):
    binary = [
        *(np.add, np.subtract, np.multiply, np.matmul),
        lambda a, b: a / (b**2 + 1),
        lambda a, b: a / tr.tanh(b + 9) * 2,
        lambda a, b: (a * 0.5) @ (b / 4),
    ]
    unary = [np.negative, np.transpose, np.tanh, lambda a: a**3, lambda a: -2 * a, lambda a: 1 - a]
    return st.one_of(
        st.tuples(st.sampled_from(binary), matrices, matrices),
        st.tuples(st.sampled_from(unary), matrices),
    )


@settings(max_examples=80)
@given(grown(st.recursive(st.sampled_from("abc"), grown, max_leaves=6)))
def test_the_text_has_the_brackets_that_it_needs(tree):
    leaves = {
        name: tr.Tensor(data(3, 3, seed=i) / 2, True, name, float) for i, name in enumerate("abc")
    }

    def run(tree):
        return leaves[tree] if isinstance(tree, str) else tree[0](*map(run, tree[1:]))

    y = run(tree).named("y")
    equations, seed = viz.equations(y), data(3, 3, seed=9)
    values = {name: x.value for name, x in leaves.items()} | {"∂L/∂y": seed}
    for line in equations.forward + equations.backward:
        left, right = line.split(" = ")
        reader = Reader(right, values)
        values[left] = reader.sum()
        assert not reader.tokens
    require_equal(values["y"], y.value, equations)
    for name, gradient in zip("abc", tr.grad(y, list(leaves.values()), seed=seed), strict=True):
        require_equal(values.get(f"∂L/∂{name}", np.zeros((3, 3))), gradient.value, equations)
