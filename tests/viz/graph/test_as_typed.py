"""Pictures of code with no marks and no `.named`."""

from collections import Counter

import numpy as np
import pytest
from formula_checks import check_equations, check_pictures
from hypothesis import given
from random_programs import PRELUDE, programs, run

import tinygrad_rnn as tr
from tinygrad_rnn import nn, viz
from tinygrad_rnn.viz.text import plain

RNG = np.random.default_rng(0)
XS = RNG.normal(size=(3, 2, 3))


def weight(*shape):
    return nn.Parameter(RNG.normal(0, 0.4, shape))


def shown(y, view="unrolled"):
    """The scene and its formulas by name, once they are known to be true and to share no name."""
    check_pictures(y, [view])
    check_equations(y)
    scene = viz.draw(y, view).scene
    boxes = [box for box in (*scene.boxes, *(rail.box for rail in scene.rails)) if box.name]
    assert max(Counter(box.name for box in boxes).values()) == 1
    return scene, {plain(box.name): plain(box.formula) for box in boxes}


@given(programs())
def test_a_plain_loop_has_the_picture_of_a_marked_one(program):
    plain_loss, marked_loss = (run(source, program[2])["loss"] for source in program[:2])
    assert viz.draw(plain_loss, "unrolled").source == viz.draw(marked_loss, "unrolled").source
    shown(plain_loss)


def test_one_stacked_weight():
    W, h, C = weight(4, 7, 4), np.zeros((2, 4)), np.zeros((2, 4))
    for x in XS:
        hx = tr.concatenate([h, x], axis=-1)
        f, i, o = (tr.sigmoid(hx @ W[k]) for k in range(3))
        g = tr.tanh(hx @ W[3])
        C = f * C + i * g
        h = o * tr.tanh(C)
    scene, formulas = shown(h.sum())
    assert formulas["i₂"] == "σ(hx₂·W[1])" and formulas["C₂"] == "f₂ ⊙ C₁ + i₂ ⊙ g₂"
    (rail,) = scene.rails
    shares = [tap.share for tap in sorted(rail.taps, key=lambda tap: tap.column)]
    np.testing.assert_allclose(shares, tr.gradient_by_step(h.sum(), W))


def softplus(u):
    return tr.log(1 + tr.exp(u))


def test_a_helper_is_one_term_and_weights_alone_have_no_t():
    A_log, W_Delta, b, h = weight(3), weight(3, 3), weight(3), np.ones((2, 3))
    for x in XS:
        A = -tr.exp(A_log)
        Delta = softplus(x @ W_Delta) + softplus(b)
        h = tr.exp(Delta * A) * h + x
    scene, formulas = shown(h.sum())
    assert formulas["A"] == "−exp(A_log)" and formulas["Δ₂"] == "softplus(x₂·W_Δ) + softplus(b)"
    assert "softplus(u) = log(1 + exp(u))" in scene.notes
    assert viz.equations(h).forward[0] == "softplus(u) = log(1 + exp(u))"


def test_a_function_that_differs_from_call_to_call_is_written_out():
    def leaky(u, slope):
        return tr.maximum(u, slope * u)

    def shifted(k):
        return k * tr.tanh(a)

    a = weight(3)
    b, c, d = leaky(a, 0.1), leaky(a, 0.5), shifted(2)
    _, formulas = shown((b * c * d).sum())
    assert [formulas[name] for name in "bcd"] == [
        "maximum(a, 0.1·a)",
        "maximum(a, 0.5·a)",
        "2·tanh(a)",
    ]


def test_an_input_that_happens_to_repeat_keeps_its_t():
    U, h = weight(3, 3), np.zeros(3)
    for x in np.ones((3, 3)):
        u = x * U[0]
        h = tr.tanh(u + h @ U)
    assert shown(h.sum())[1]["u₂"] == "x₂ ⊙ U[0]"


def test_an_inner_gradient_is_one_box():
    theta, W, L = weight(3, 4), weight(4, 4), 0
    for x in XS:
        k = x @ theta
        ell = ((tr.tanh(k @ W) - k) ** 2).sum()
        [G] = tr.grad(ell, [W], create_graph=True)
        W = W - 0.1 * G
        L = L + (k @ W).sum()
    scene, formulas = shown(L)
    assert formulas["G₂"] == "∂ℓ₂/∂W₁" and formulas["W₂"] == "W₁ − 0.1·G₂"
    assert [len(frame.boxes) for frame in scene.frames] == [5] * 3
    assert formulas["L"] == "J₁ + J₂ + J₃"  # L and ℓ are taken


def test_the_graph_of_a_derivative_is_open():
    x = tr.Tensor(3.0, True)
    [slope] = tr.grad(x**2, [x], create_graph=True)
    assert [box.formula for box in viz.draw(slope).scene.boxes] == ["", "2·x"]


def test_stages_are_no_steps():
    W, h, dt = weight(4, 4), tr.Tensor(np.ones(4)), 0.1

    def f(u):
        return tr.tanh(u @ W)

    for _ in range(3):
        k1 = f(h)
        k2 = f(h + dt * k1)
        h = h + dt * k2
    scene, formulas = shown(h.sum())
    assert len(scene.frames) == 3 and formulas["h₂"] == "h₁ + 0.1·k_2,2"


@pytest.mark.parametrize("table", [nn.Parameter, lambda E: tr.Tensor(E, True)])
def test_a_tied_embedding_is_one_weight(table):
    E, U, h, L = table(RNG.normal(size=(3, 4))), weight(4, 4), np.zeros(4), 0
    for token in (0, 1, 2):
        h = tr.tanh(E[token] + h @ U)
        L = L + nn.cross_entropy(h @ E.T, token)
    (rail,) = (rail for rail in shown(L)[0].rails if rail.box.name == "E")
    shares = [tap.share for tap in sorted(rail.taps, key=lambda tap: tap.column)]
    np.testing.assert_allclose(shares, tr.gradient_by_step(L, E))


def test_a_recursion_is_a_tree():
    E, U = weight(5, 4), weight(4, 4)

    def encode(node):
        if isinstance(node, int):
            return E[node]
        h = tr.tanh((encode(node[0]) + encode(node[1])) @ U)
        return h

    scene, formulas = shown(encode(((0, 1), (2, (3, 4)))).sum())
    assert not scene.frames and formulas["h⁽⁴⁾"] == "tanh((h⁽¹⁾ + h⁽³⁾)·U)"


def test_a_made_up_letter_is_no_variable():
    source = "u = v = a = y = 0\nh = np.ones(3)\nfor x in xs:\n    h = tr.tanh(tr.tanh(h @ W) @ V)"
    _, formulas = shown(run(PRELUDE + source, 2)["h"].sum())
    assert formulas["h₂"] == "tanh(d₂·V)"


def test_a_where_of_the_user_s_is_written():
    W, h = weight(3, 3), np.ones((2, 3))
    for x in XS:
        h = tr.where(x > 0, tr.tanh(h @ W), 0) + x
    assert shown(h.sum())[1]["h₂"] == "where(mask, tanh(h₁·W), 0) + x₂"


def test_an_array_s_steps_are_said_to_be_in_running_order():
    W, h = weight(3, 3), np.zeros(3)
    for x in XS[::-1]:
        h = tr.tanh(x + h @ W)
    note = "t counts the steps in the order that they ran."
    assert note in shown(h.sum())[0].notes
    assert note not in viz.draw(nn.RNN(3, 3)(XS)[0]).scene.notes


def test_a_decoder_that_attends_by_comprehension_follows_its_encoder():
    W, U, h, memory = weight(3, 3), weight(3, 3), np.zeros(3), []
    for x in XS[:, 0]:
        h = tr.tanh(x + h @ W)
        memory.append(h)
    s = h
    for _ in range(2):
        a = tr.softmax(tr.stack([s @ k for k in memory]))
        s = tr.tanh(s @ U + a @ tr.stack(memory))
    scene, _ = shown(s.sum())
    assert [frame.phase for frame in scene.frames] == [0, 0, 0, 1, 1]
    assert scene.headings == ["loop 1", "loop 2"]


def test_a_head_on_later_steps_stands_in_them():
    W, V, hs = weight(3, 3), weight(3, 1), [np.zeros(3)]
    for x in XS[:, 0]:
        h = tr.tanh(x + hs[-1] @ W)
        hs.append(h)
    L = 0
    for h in hs[2:]:
        y = h @ V
        L = L + y.sum()
    scene, formulas = shown(L)
    assert len(scene.frames) == 3 and formulas["y₃"] == "h₃·V"


def test_forced_data_is_not_named_after_the_prediction():
    W, V, given, h = weight(3, 3), weight(3, 3), XS[0], 0
    for t in range(4):
        h = tr.tanh(given @ W + h)
        out = h @ V
        given = XS[1] if t % 2 else out
    _, formulas = shown(out.sum())
    assert all(formula for name, formula in formulas.items() if name.startswith("out"))


def test_a_fixed_array_has_no_t_and_a_mask_has_one():
    W, A, h, drop = weight(3, 3), RNG.normal(size=(3, 3)), weight(2, 3), nn.Dropout(0.5, rng=0)
    for x in XS:
        h = tr.tanh(x @ W + drop(h) @ A) * 0.99999
    line = viz.equations(h).forward[-1]
    assert line.startswith("hₜ = tanh(xₜ·W + (") and "maskₜ" in line and ")·A)·0.99999" in line


def test_a_folded_box_says_which_steps_it_holds_for():
    W, U, fast, slow = weight(3, 3), weight(3, 3), np.ones(3), np.ones(3)
    for t in range(6):
        fast = tr.tanh(fast @ W + slow)
        if t % 2 == 0:
            slow = tr.tanh(slow @ U)
    scene = viz.draw((fast * slow).sum(), "folded").scene
    lines = {box.name: [line.text for line in box.lines] for box in scene.boxes}
    assert "at t = 3, 5" in lines["slowₜ"] and "■ is a delay of one step" not in str(scene.notes)


def test_a_function_with_an_op_s_name_is_written_out():
    def tanh(u):
        return 2 * tr.tanh(u / 3)

    a = weight(3)
    b = tanh(a) + tr.tanh(a)
    assert shown(b.sum())[1]["b"] == "2·tanh(a / 3) + tanh(a)"


def test_an_axis_is_written_where_numpy_would_line_it_up_otherwise():
    W, V, A = weight(3, 3), weight(3, 3), weight(3, 3)
    for x in XS[:, 0]:
        f, k = x @ W, x @ V
        A = f[:, None] * A + k[None, :] * A + f[:, None] * k[None, :]
    Q = A / A.sum(axis=1, keepdims=True)
    _, formulas = shown((Q**2).sum())
    assert formulas["Q"] == "A₃ / Σ(A₃, axis=−1)[:, None]"
    listing = str(viz.equations(Q))
    assert "fₜ[:, None] ⊙ Aₜ₋₁ + kₜ ⊙ Aₜ₋₁" in listing and "fₜ·(∂L/∂Aₜ)" in listing
