"""Names are set as a book sets them."""

from itertools import combinations

import pytest

from tinygrad_rnn.viz import text

# A name, and how it is set alone, at step 2 and at step t − 1. Braces enclose a drawn subscript.
NAMES = [
    ("h", "h", "h₂", "hₜ₋₁"),
    ("h_t", "h{t}", "h₂", "hₜ₋₁"),
    ("C_tilde", "C̃", "C̃₂", "C̃ₜ₋₁"),
    ("y_hat_t", "ŷ{t}", "ŷ₂", "ŷₜ₋₁"),
    ("A_bar", "Ā", "Ā₂", "Āₜ₋₁"),
    ("A_log", "A{log}", "A{log,2}", "A{log,t−1}"),
    ("h_re", "h{re}", "h{re,2}", "h{re,t−1}"),
    ("h_new_t", "h{new,t}", "h{new,2}", "h{new,t−1}"),
    ("Delta", "Δ", "Δ₂", "Δₜ₋₁"),
    ("Beta", "B", "B₂", "Bₜ₋₁"),
    ("B", "B", "B₂", "Bₜ₋₁"),
    ("lambda_", "λ", "λ₂", "λₜ₋₁"),
    ("ell", "ℓ", "ℓ₂", "ℓₜ₋₁"),
    ("W_Delta", "W{Δ}", "W{Δ,2}", "W{Δ,t−1}"),
    ("theta_K", "θ{K}", "θ{K,2}", "θ{K,t−1}"),
    ("k1", "k₁", "k{1,2}", "k{1,t−1}"),
    ("k_1", "k₁", "k{1,2}", "k{1,t−1}"),
    ("k₁", "k₁", "k{1,2}", "k{1,t−1}"),
    ("gate₁", "gate₁", "gate{1,2}", "gate{1,t−1}"),
    ("hx", "hx", "hx₂", "hxₜ₋₁"),
    ("forget_gate_t", "forget_gate_t", "forget_gate₂", "forget_gateₜ₋₁"),
    ("은닉", "은닉", "은닉₂", "은닉ₜ₋₁"),
    ("t", "t", "t₂", "tₜ₋₁"),
]


def braced(label):
    return label.replace(text.DOWN, "{").replace(text.UP, "}")


@pytest.mark.parametrize(("name", "alone", "second", "before"), NAMES)
def test_a_name_takes_its_step(name, alone, second, before):
    found = [braced(text.indexed(name, index=index)) for index in ("", 2, "t-1")]
    assert found == [alone, second, before]


def test_primes_come_before_the_subscript_and_the_layer_after_it():
    assert text.indexed("h", "′", 0, "⁽²⁾") == "h′₀⁽²⁾"
    assert braced(text.indexed("h_re", "′", 12, "ᶠ")) == "h′{re,12}ᶠ"


def test_names_look_alike_in_a_step_just_if_their_symbols_are_equal():
    for (a, *_), (b, *_) in combinations(NAMES, 2):
        alike = text.indexed(a, index=2) == text.indexed(b, index=2)
        assert alike == (text.symbol(a) == text.symbol(b)), (a, b)


def test_greek_letters_have_both_cases():
    names = ["zeta", "iota", "chi", "upsilon", "Gamma", "Lambda", "Sigma", "Omega"]
    assert "".join(map(text.symbol, names)) == "ζιχυΓΛΣΩ"
