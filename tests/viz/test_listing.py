"""What `viz.equations` lists. That every line is true is tested in labels/test_truth.py."""

import re

import numpy as np
import pytest
from graph_gallery import GRAPHS, data, weight
from matplotlib.mathtext import MathTextParser

import tinygrad_rnn as tr
from tinygrad_rnn import nn, viz
from tinygrad_rnn.core.walk import ancestors


def test_an_rnn_reads_as_in_a_book():
    y = GRAPHS["rnn"]()
    equations = viz.equations(y)
    assert equations.forward == [
        "hₜ = tanh(xₜ·W_xh + hₜ₋₁·W_hh + b)",
        "yₜ = hₜ·W_hy + c",
        "Lₜ = −log softmax(yₜ)[target]",
        "L = L₁ + L₂ + L₃ + L₄",
    ]
    assert equations.backward == [
        "∂L/∂Lₜ = 1",
        "∂L/∂yₜ = (∂L/∂Lₜ)·(softmax(yₜ) − onehot(target))",
        "∂L/∂hₜ = (∂L/∂yₜ)·W_hyᵀ + δₜ₊₁·W_hhᵀ   (t = 1 … 3)",
        "∂L/∂hₜ = (∂L/∂yₜ)·W_hyᵀ   (t = 4)",
        "δₜ = (∂L/∂hₜ) ⊙ (1 − hₜ²)",
        "∂L/∂W_xh = Σₜ xₜ ⊗ δₜ",
        "∂L/∂W_hh = Σₜ hₜ₋₁ ⊗ δₜ",
        "∂L/∂b = Σₜ δₜ",
        "∂L/∂W_hy = Σₜ hₜ ⊗ (∂L/∂yₜ)",
        "∂L/∂c = Σₜ ∂L/∂yₜ",
    ]
    assert all(line in str(equations) for line in equations.forward + equations.backward)
    assert r"\frac{\partial L}{\partial b} &= \sum_{t} \delta _{t}" in equations.latex
    assert equations._repr_latex_() == f"$${equations.latex}$$"
    assert all(node.grad is None for node in ancestors(y))


def test_the_lstm_has_its_additive_path():
    lines = viz.equations(GRAPHS["lstm"](3)).backward
    path = "(∂L/∂hₜ) ⊙ oₜ ⊙ (1 − tanh(Cₜ)²) + (∂L/∂Cₜ₊₁) ⊙ fₜ₊₁"
    assert f"∂L/∂Cₜ = {path}   (t = 1, 2)" in lines
    assert "∂L/∂xₜ = δₜ[6:10]" in lines
    assert "∂L/∂W_f = Σₜ [hₜ₋₁, xₜ] ⊗ δ_{f,t}" in lines


def test_a_branch_says_which_steps_take_it():
    W, h = weight("W", 3, 3), tr.Tensor(data(3), name="h")
    for t in tr.steps(range(4)):
        h = (tr.relu(h @ W) if t == 2 else tr.tanh(h @ W)).named("h")
    assert viz.equations(h.sum()).forward[:2] in (
        lines := ["hₜ = tanh(hₜ₋₁·W)   (t = 1, 2, 4)", "hₜ = relu(hₜ₋₁·W)   (t = 3)"],
        lines[::-1],
    )


def test_a_cut_is_written_and_sends_nothing_back():
    equations = viz.equations(GRAPHS["truncated"]())
    assert "hₜ = tanh(xₜ·W_xh + stop(hₜ₋₁)·W_hh + b)   (t = 3, 5)" in equations.forward
    assert "∂total/∂hₜ = (∂total/∂yₜ)·W_headᵀ   (t = 2, 4, 6)" in equations.backward


def test_an_index_along_time_is_written_with_t():
    hs = nn.RNN(3, 4, rng=0)(data(4, 3))[0]
    lines = viz.equations(tr.tanh(hs[1:] + nn.Parameter(data(3, 4)).named("P")).named("y").sum())
    assert "yₜ = tanh(hₜ + P[t − 2])   (t = 2 … 4)" in lines.forward


def test_each_line_names_its_loop():
    lines = viz.equations(GRAPHS["seq2seq_dot"]()).forward
    stepwise = [line for line in lines if "ₜ" in line]
    assert {re.search(r"   \((\w+)", line)[1] for line in stepwise} == {"encoder", "decoder"}


def test_a_graph_without_steps_has_no_t():
    equations = viz.equations(GRAPHS["scalar"]())
    assert equations.forward == ["u = 2·x", "L = u·u + u"]
    assert equations.backward == ["∂L/∂u = u + u + 1", "∂L/∂x = (∂L/∂u)·2"]


def test_what_has_no_formula_is_said_in_words():
    cube = tr.op("cube", lambda x: x**3, lambda g, out, x: g * np.polyval([3, 0, 0], x))
    L = cube(weight("x", 2)).named("y").sum()
    assert viz.equations(L).backward[-1] == "∂L/∂x = the rule of cube, given ∂L/∂y"
    assert "what GRUCell sends back" in str(viz.equations(GRAPHS["nested"]()))
    constant = viz.equations(GRAPHS["no_gradient"]())
    assert not constant.backward and "requires_grad" in str(constant)


def typeset(latex):
    """Matplotlib knows neither `aligned` nor any &, so it gets one row at a time."""
    first, *rows, last = latex.split("\n")
    assert (first, last) == (r"\begin{aligned}", r"\end{aligned}")
    for row in rows:
        MathTextParser("path").parse("$" + re.sub(r"\\?&| \\\\$", " ", row) + "$")


@pytest.mark.parametrize("name", ["stacked", "outer_product_memory", "gradient_graph"])
def test_the_latex_can_be_typeset(name):
    typeset(viz.equations(GRAPHS[name]()).latex)


@pytest.mark.parametrize("name", ["$x^2$", r"\input{a}", "50% & #1", "}a_b{", "a'~b", "C_tilde"])
def test_a_users_name_stays_text_in_latex(name):
    own = tr.op(name, np.sin, lambda g, out, x: g * np.cos(x))
    latex = viz.equations((own(weight(name, 2)) ** 2).sum()).latex
    unescaped = re.sub(r"\\\W", "", latex)
    assert not re.search(r"[$%#~]|\\input", unescaped)
    assert all(row.count("&") == 1 for row in unescaped.split("\n")[1:-1])
    typeset(latex)


def test_mistakes_name_their_remedy():
    with pytest.raises(TypeError, match="not a tuple"):
        viz.equations((GRAPHS["scalar"](),))
    with tr.no_grad(), pytest.raises(ValueError, match="no_grad"):
        viz.equations(weight("x", 2).sum())
