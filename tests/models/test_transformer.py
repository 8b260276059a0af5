import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_rnn as tr
from tinygrad_rnn import models, nn, optim

KINDS = [
    {},
    {"positions": "learned", "norm_first": False, "activation": tr.gelu},
    {"positions": "rotary", "window": 3},
    {"window": [2, None]},
    {"linear": True},
]
SMALL = {"size": 8, "num_heads": 2, "hidden_size": 6, "rng": 0, "dtype": float}
TOKENS = np.random.default_rng(0).integers(0, 7, (2, 12))


@settings(max_examples=max(settings().max_examples // 4, 6))
@given(st.integers(0, 2**32 - 1), st.sampled_from(KINDS))
def test_encoder_decoder_gradients(seed, kind):
    rng = np.random.default_rng(seed)
    options = SMALL | {
        "num_layers": 2 if "window" in kind else 1,
        "activation": tr.tanh,
        "rng": rng,
    }
    model = models.Transformer(7, 7, dropout=0.1, **options | kind)
    lengths = rng.integers(1, 6, (2, 2))
    tr.check_grads(lambda f: f(TOKENS[:, :5], TOKENS[:, 7:], *lengths), model, max_entries=1)


@pytest.mark.parametrize("kind", KINDS)
def test_a_decoder_never_sees_the_future(kind):
    model, changed = models.TransformerDecoder(7, **SMALL, **kind), TOKENS.copy()
    changed[:, 7:] = (changed[:, 7:] + 1) % 7
    before, after = (model(tokens)[0] for tokens in (TOKENS, changed))
    assert_array_equal(before.data[:, :7], after.data[:, :7])
    assert not np.allclose(before.data[:, 7], after.data[:, 7])
    assert not np.triu(model.weights, 1).any()


@pytest.mark.parametrize("kind", KINDS)
def test_cached_and_uncached_generation_agree(kind):
    model = models.TransformerDecoder(7, **SMALL, **kind)
    whole, _ = model(TOKENS)
    weights, state, start = model.weights, None, 0
    for stop in (4, 5, 6, 11, 12):
        model(TOKENS[:, :1], state)  # a call that is thrown away must leave the state as it was
        logits, state = model(TOKENS[:, start:stop], state)
        assert_allclose(logits.data, whole.data[:, start:stop], atol=1e-12)
        start = stop
    assert_allclose(model.weights, weights[..., -1:, -model.weights.shape[-1] :], atol=1e-12)


def test_a_windowed_cache_stays_bounded():
    _, state = models.TransformerDecoder(7, window=[3, None], **SMALL)(TOKENS)
    assert [block["self"]["keys"].shape[-2] for block in state] == [3, 12]


@pytest.mark.parametrize("kind", KINDS)
def test_padding_changes_nothing(kind):
    model = models.Transformer(7, 7, **SMALL, **kind)
    source, target = TOKENS.copy(), TOKENS[::-1].copy()
    alone = model(source[0, :5], target[0, :8])
    source[0, 5:] = target[0, 8:] = -1
    padded = model(source, target, [5, 12], [8, 12])[0, :8]
    assert_allclose(padded.data, alone.data, atol=1e-12)
    assert not model.decoder.stack.cross_weights[0, ..., 5:].any()
    gradients = (tr.grad((y * y).sum(), model.parameters()) for y in (alone, padded))
    for a, b in zip(*gradients, strict=True):
        assert_allclose(a.data, b.data, atol=1e-10)


def test_a_stack_ignores_nan_padding():
    stack, x = nn.TransformerStack(4, 2, 2, rng=0), np.random.default_rng(0).normal(size=(1, 5, 4))
    alone = stack(x[:, :3])
    x[:, 3:] = np.nan
    assert_allclose(stack(x, [3]).data, np.pad(alone.data, [(0, 0), (0, 2), (0, 0)]), atol=1e-6)


@pytest.mark.parametrize("positions", ["sinusoidal", "learned", "rotary", None])
def test_only_positions_tell_an_encoder_the_order(positions):
    model = models.TransformerEncoder(7, positions=positions, **SMALL)
    forward, backward = model(TOKENS).data, model(TOKENS[:, ::-1]).data
    assert np.allclose(forward, backward[:, ::-1]) == (positions is None)


def test_it_learns_to_reverse_and_both_searches_find_the_answer():
    rng, model = np.random.default_rng(0), models.Transformer(6, 6, 32, 4, 1, rng=0)
    optimiser = optim.Adam(model.parameters(), 3e-3)
    for _ in range(200):
        source = rng.integers(2, 6, (32, 3))
        target = np.pad(source[:, ::-1], [(0, 0), (1, 1)], constant_values=(0, 1))
        optimiser.zero_grad()
        nn.cross_entropy(model(source, target[:, :-1]), target[:, 1:]).backward()
        optimiser.step()
    source = np.array([[2, 3, 4, 0], [5, 5, 2, 0]])
    for width in (1, 3):
        assert model.translate(source, 0, 1, 6, [3, 3], width) == [[4, 3, 2], [2, 5, 5]]


def test_the_gradient_reaches_the_pixels_of_every_patch():
    model = models.PatchClassifier((4, 6), 2, 3, activation=tr.tanh, num_layers=1, **SMALL)
    images = np.random.default_rng(0).normal(size=(2, 4, 6))
    tr.check_grads(lambda f, x: f(x), model, images, max_entries=1)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: models.TransformerEncoder(7, window=[2]), "one per layer"),
        (lambda: models.TransformerEncoder(7, positions="none"), "Unknown positions"),
        (lambda: models.TransformerDecoder(7, cross=True)(TOKENS), "needs the encoder's output"),
        (lambda: models.PatchClassifier((4, 6), 4, 3), "do not tile"),
    ],
)
def test_mistakes_are_explained(build, words):
    with pytest.raises(ValueError, match=words):
        build()
