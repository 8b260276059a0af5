"""An op is written as its declaration says, whoever declared it."""

from xml.etree import ElementTree

import numpy as np
import pytest
from formula_checks import check_equations, check_pictures
from graph_gallery import GRAPHS, data

import tinygrad_rnn as tr
from tinygrad_rnn import nn, viz
from tinygrad_rnn.viz.render.backend import render
from tinygrad_rnn.viz.text import plain


def leaves():
    return [tr.Tensor(abs(data(3, 3, seed=i)), True, name=name) for i, name in enumerate("abc")]


def formula(y):
    (box,) = [box for box in viz.draw(y.named("y"), "unrolled").scene.boxes if box.name == "y"]
    return plain(box.formula)


def rules(y):
    slides = viz.animate(y.named("y"), "unrolled").story.slides
    rows = [row for slide in slides for row in slide.sections.get("Local rule, and its result", ())]
    return [plain(row.formula).partition("= ")[2] for row in rows]


def unary(**declared):
    return tr.op("f", lambda x, **_: 2 * x, lambda g, out, x, **_: 2 * g, **declared)


def binary(**declared):
    return tr.op("f", np.add, lambda g, out, a, b: g, lambda g, out, a, b: g, **declared)


@pytest.mark.parametrize(
    ("make", "written", "rule"),
    [
        (tr.softplus, "softplus(a)", "g ⊙ σ(a)"),
        (tr.silu, "silu(a)", "g ⊙ (σ(a) + y ⊙ (1 − σ(a)))"),
        (tr.log1p, "log1p(a)", "g / (1 + a)"),
        (tr.expm1, "expm1(a)", "g ⊙ exp(a)"),
        (lambda a: tr.logaddexp(a, 1), "logaddexp(a, 1)", "g ⊙ σ(a − 1)"),
        (tr.logsumexp, "logsumexp(a)", "g·softmax(a − y, axis=(0, 1))"),
        (
            lambda a: tr.logsumexp(a, -1),
            "logsumexp(a, axis=−1)",
            "g[:, None] ⊙ softmax(a − y[:, None])",
        ),
        (lambda a: a.sum(), "Σ(a)", "g"),
        (lambda a: a.sum(-1), "Σ(a, axis=−1)", "g"),
        (tr.norm, "‖a‖", "g·(a / y)"),
        (lambda a: tr.logsumexp(a, 0), "logsumexp(a, axis=0)", "g ⊙ softmax(a − y, axis=0)"),
        (lambda a: tr.cumsum(a, 1), "cumsum(a)", "flip(cumsum(flip(g)))"),
        (lambda a: tr.norm(a, axis=-1), "‖a‖_axis=−1", "g[:, None] ⊙ (a / y[:, None])"),
        (lambda a: tr.norm(a, axis=0), "‖a‖_axis=0", "g ⊙ (a / y)"),
        (lambda a: tr.roll(a, -1, 1), "roll(a, −1)", "roll(g, 1)"),
        (lambda a: tr.roll(a, 2, 0), "roll(a, 2, axis=0)", "roll(g, −2, axis=0)"),
        (lambda a: tr.flip(a, -1), "flip(a)", "flip(g)"),
        (tr.flip, "flip(a, axis=(0, 1))", "flip(g, axis=(0, 1))"),
        (lambda a: tr.pad(a, [(1, 0), (0, 0)]), "pad(a, ((1, 0), (0, 0)), constant)", "g[1:4]"),
        (tr.tril, "tril(a)", "tril(g)"),
        (lambda a: tr.triu(a, -1), "triu(a, k=−1)", "triu(g, k=−1)"),
        (tr.diag, "diag(a)", "g at the entries that diag took, 0 elsewhere"),
        (
            lambda a: tr.take_along_axis(a, tr.Tensor([[0, 2, 1]], name="i"), 0),
            "take_along_axis(a, i, axis=0)",
            "add_along_axis(g, i, axis=0)",
        ),
        (
            lambda a: tr.einsum("ij,j->i", a, tr.Tensor(data(3), name="k")),
            "einsum(ij,j→i; a, k)",
            "g ⊗ k",
        ),
        (
            lambda a: tr.einsum("...i,ij->...j", a, tr.Tensor(data(3, 2), name="V")),
            "einsum(…i,ij→…j; a, V)",
            "einsum(…j,ij→…i; g, V)",
        ),
        (lambda a: tr.tanh(a)[..., None], "tanh(a)", "g ⊙ (1 − tanh(a)²)"),
        (
            lambda a: tr.pad(a, [(0, 0), (1, 1)], "wrap"),
            "pad(a, ((0, 0), (1, 1)), wrap)",
            "g at [:, [2, 0, 1, 2, 0]], 0 elsewhere",
        ),
    ],
)
def test_an_op_and_its_rule_have_their_usual_notation(make, written, rule):
    y = make(leaves()[0])
    assert (formula(y), rules(y)) == (written, [rule])


@pytest.mark.parametrize(
    ("make", "written"),
    [
        (lambda a, b, c: binary()(a + b, c), "f(a + b, c)"),
        (lambda a, b, c: binary(symbol="⊗")(a + b, c), "(a + b) ⊗ c"),
        (lambda a, b, c: binary(symbol="⊗")(a, b.T) + c, "(a ⊗ bᵀ) + c"),
        (lambda a, b, c: binary(symbol="⊗")(a, b) < c, "(a ⊗ b) < c"),
        (lambda a, b, c: binary(symbol="−")(a, b - c), "a − (b − c)"),
        (lambda a, b, c: binary(notation="⟨{1}, {0}⟩")(a + b, c) * 2, "⟨c, a + b⟩·2"),
        (lambda a, b, c: binary(notation="{0} + 2{1}")(a, b + c) * 2, "(a + 2(b + c))·2"),
        (lambda a, b, c: binary(notation="mix({inputs})")(a, b - c), "mix(a, b − c)"),
        (lambda a, b, c: unary(notation="{0}⁻¹")(a + b).T, "((a + b)⁻¹)ᵀ"),
        (lambda a, b, c: unary(notation="f({0}; {how})")(a, how="i->j"), "f(a; i→j)"),
        (lambda a, b, c: unary(notation="{0} − {by}")(a, by=-0.5), "a − (−0.5)"),
        (lambda a, b, c: unary(notation="f({0}, {by:.2f})")(a, by=1), "f(a, 1.00)"),
        (lambda a, b, c: unary(notation="{0}[{index}]")(a, index=np.s_[:, -2:]), "a[:, −2:]"),
        (lambda a, b, c: unary(notation="{0} by {missing}")(a), "f(a)"),
        (lambda a, b, c: unary(notation="{0}[{index}]")(a), "f(a)"),
        (lambda a, b, c: unary()(a, axis="rows"), "f(a, axis=rows)"),
        (lambda a, b, c: unary()(a, by=3), "f(a, by=3)"),
        (lambda a, b, c: a / b * 2, "(a / b)·2"),
        (lambda a, b, c: a * data(3) + data(3, seed=1), "a ⊙ x + u"),
        (lambda a, b, c: a[0][:, None] * b[0][None, :], "a[0] ⊗ b[0]"),
        (lambda a, b, c: a[..., None, :] * b[..., :, None], "b ⊗ a"),
        (lambda a, b, c: a[..., :, None] @ b[..., None, :], "a ⊗ b"),
        (lambda a, b, c: tr.einsum("bj,bi->bij", a, b), "b ⊗ a"),
        (lambda a, b, c: (1 - a[..., None]) * b[:, None], "(1 − a) ⊗ b"),
        (lambda a, b, c: a[0][:, None] + b[0][None, :], "a[0][:, None] + b[0][None, :]"),
        (lambda a, b, c: a[0][..., None] * b, "a[0][:, None] ⊙ b"),
        (lambda a, b, c: (a @ b[0][..., None])[..., 0], "a·b[0]"),
        (lambda a, b, c: tr.concatenate([a[None], b[None]]), "[a[None], b[None]]_axis=0"),
        (lambda a, b, c: tr.softmax(a, 0), "softmax(a, axis=0)"),
        (lambda a, b, c: a[None].transpose(1, 0, 2), "transpose(a[None], (1, 0, 2))"),
        (lambda a, b, c: tr.stop_gradient(a) - a, "stop(a) − a"),
    ],
)
def test_brackets_and_arguments_follow_from_the_declaration(make, written):
    assert formula(make(*leaves())) == written


@pytest.mark.parametrize("name", ["softmax", "add", "matmul", "getitem", "where", "sum", "stack"])
def test_a_users_op_is_not_taken_for_the_built_in_of_its_name(name):
    own = tr.op(name, lambda x: 2 * x, lambda g, out, x: 2 * g)
    y = own(nn.RNN(3, 4, rng=0)(own(tr.Tensor(data(3, 3), True)))[0]).named("y").sum()
    assert f"{name}(h₂)" in [box.formula for box in viz.draw(y).scene.boxes]
    for view in ("ops", "cells"):
        assert viz.animate(y, view).html


@pytest.mark.parametrize("field", ["symbol", "notation"])
def test_a_users_symbol_stays_text(field):
    sign = '</script><b>"&\\N\x0e'
    y = unary(**{field: sign + "({0})" * (field == "notation")})(leaves()[0]).named("y")
    shown = '</script><b>"&\\N\\x0e(a)'
    figure = viz.draw(y, "ops")
    for svg in (figure.svg, render(figure.source, "svg")):
        assert shown in "".join(ElementTree.fromstring(svg).itertext())
    assert "<b>" not in viz.animate(y).html


def test_a_convolution_in_a_cell_is_one_term_and_its_norm_cuts_nothing():
    scene = viz.draw(GRAPHS["convolutional_cell"]()).scene
    step = [box.formula for box in scene.frames[1].boxes if box.formula]
    assert step == ["Conv2d([h₁, x₂])", "tanh(RMSNorm(u₂))"]
    assert not any(wire.cut for wire in scene.wires)


@pytest.mark.parametrize("view", ["auto", "ops", "unrolled"])
@pytest.mark.parametrize("value", [3.0, [1.0, 2.0]])
def test_the_gradient_of_a_square_reads_as_in_a_book(view, value):
    x = tr.Tensor(value, True, name="x")
    (slope,) = tr.grad((x**2).sum(), [x], create_graph=True)
    assert viz.draw(slope, view).scene.boxes[-1].formula == "2·x"


def test_two_constants_have_two_names():
    h, rows = tr.Tensor(data(4), True, name="h"), data(2, 4)
    for _ in tr.steps(range(2)):
        h = tr.tanh(h).named("h")
    assert formula((h * rows[0] + rows[1]).sum()) == "Σ(h₂ ⊙ const + const′)"


def test_a_small_function_is_one_term_and_its_rules_pass_through_it():
    class Softplus(nn.Module):
        def forward(self, u):
            return tr.log(1 + tr.exp(u))

    W, h = tr.Tensor(data(3, 3), True, name="W"), data(3)
    for _ in tr.steps(range(2)):
        h = Softplus()(h @ W).named("h")
    slide = next(s for s in viz.animate(h).story.slides if s.stage == "backward")
    assert slide.title == "h₂ = Softplus(h₁·W)"
    assert [row.formula for row in slide.sections["Local rule, and its result"]] == [
        "δ = g / (1 + exp(h₁·W))",
        "δ′ = δ ⊙ exp(h₁·W)",
        "∂L/∂h₁ += δ′·Wᵀ",
    ]
    assert (check_pictures(h, ["unrolled", "folded"]) + check_equations(h)).keys() == {"evaluated"}


def test_a_long_function_has_its_rule_in_words_and_the_rest_of_its_box_does_not():
    slides = viz.animate(GRAPHS["peephole_layer_norm"](), "unrolled").story.slides
    slide = next(s for s in slides if s.stage == "backward" and "LayerNorm" in s.title)
    rows = [plain(row.formula) for row in slide.sections["Local rule, and its result"]]
    assert rows[1:] == ["δ′ = the rule of LayerNorm, given δ", "∂L/∂hx₂ += δ′·W_Cᵀ"]


def test_a_circle_has_the_sign_of_its_formula():
    boxes = viz.draw(GRAPHS["tape"](), "unrolled").scene.boxes
    circles = {box.formula: box.lines[0].text for box in boxes if box.round and box.column == 1}
    assert circles == {"M₁ ⊙ (1 − w₂)": "⊙", "w₂ ⊗ h₂": "⊗"}
