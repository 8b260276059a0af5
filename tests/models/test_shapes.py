"""The classifier, the tagger, the captioner, the gap filler and their front ends."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from models.shape_cells import CELLS

import tinygrad_rnn as tr
from tinygrad_rnn import models, nn

V = 7
any_cell = pytest.mark.parametrize("cell", CELLS)


@st.composite
def ragged(draw):
    lengths = np.array(draw(st.lists(st.integers(1, 4), min_size=1, max_size=3)))
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    return rng.integers(V, size=(len(lengths), lengths.max() + draw(st.integers(0, 1)))), lengths


def classifier(cell, **options):
    return models.SequenceClassifier(V, 3, 2, 3, cell, rng=0, dtype=float, **options)


def tagger(cell, **options):
    encoder = models.WordVectors(V, 2, options.get("dropout", 0), rng=0, dtype=float)
    return models.SequenceTagger(encoder, 3, 3, cell, rng=0, dtype=float, **options)


def gap_filler(cell, **options):
    return models.GapFiller(V, 2, 3, cell, rng=0, dtype=float, **options)


def captioner(cell, **options):
    encoder = models.ImageEncoder(2, 4, 3, patch=2, channels=3, rng=0, dtype=float)
    return models.Captioner(encoder, V, 3, cell, rng=0, dtype=float, **options)


any_reader = pytest.mark.parametrize("build", [classifier, tagger, gap_filler])


@any_cell
@any_reader
@settings(max_examples=2)
@given(ragged().filter(lambda batch: batch[1].max() > 1), st.booleans())
def test_gradients_match_finite_differences(build, cell, batch, bidirectional):
    model = build(cell, bidirectional=bidirectional, dropout=0.2)
    tr.check_grads(lambda m: m(*batch), model, max_entries=2)


@any_cell
@any_reader
@settings(max_examples=5)
@given(ragged(), st.booleans())
def test_a_sequence_gives_the_same_result_alone_as_in_a_padded_batch(build, cell, batch, both):
    model = build(cell, bidirectional=both, dropout=0.5).eval()
    for tokens, length, together in zip(*batch, model(*batch).value, strict=True):
        alone = model(tokens[None, :length]).value[0]
        np.testing.assert_allclose(together[:length] if alone.ndim == 2 else together, alone)


def test_the_classifier_reads_the_state_after_the_last_real_token():
    model, tokens = classifier(nn.LSTMCell), np.array([[1, 2, 3, 0]])
    hs, _ = model.rnn(model.embedding(tokens))
    np.testing.assert_allclose(model(tokens, [3]).value, model.head(hs[:, 2]).value)


def changed_positions(model, position):
    """Which steps' outputs notice a different token at `position`."""
    tokens = np.array([[1, 2, 3, 4, 5]])
    other = tokens.copy()
    other[0, position] = 6
    return np.flatnonzero((model(tokens).value != model(other).value).any(-1)).tolist()


@any_cell
def test_a_one_way_tagger_cannot_see_ahead(cell):
    assert changed_positions(tagger(cell), 2) == [2, 3, 4]
    assert changed_positions(tagger(cell, bidirectional=True), 2) == [0, 1, 2, 3, 4]


@any_cell
@pytest.mark.parametrize("gap", range(5))
def test_the_hidden_token_reaches_every_guess_but_its_own(cell, gap):
    assert changed_positions(gap_filler(cell), gap) == [t for t in range(5) if t != gap]
    assert changed_positions(gap_filler(cell, bidirectional=False), gap) == [*range(gap + 1, 5)]


@any_cell
def test_captioner_gradients_match_finite_differences(cell):
    images, words = np.random.default_rng(0).normal(size=(2, 2, 4)), [[1, 2, 3], [4, 5, 6]]
    tr.check_grads(lambda m, x: m(x, words), captioner(cell, dropout=0.2), images, max_entries=4)


def test_the_image_enters_at_the_first_step_only():
    model, words = captioner(nn.LSTMCell), [[1, 2, 3]]
    one, other = (model(np.full((1, 2, 4), shade), words) for shade in (0.2, 0.9))
    inputs = zip(tr.history(one, "x"), tr.history(other, "x"), strict=True)
    assert [(a.value != b.value).any() for a, b in inputs] == [True, False, False]
    assert (one.value != other.value).all()  # and yet the state carries it to every word


@any_cell
def test_a_caption_is_what_the_model_predicts_from_its_own_words(cell):
    model, images = captioner(cell), np.random.default_rng(0).normal(size=(6, 2, 4))
    words = model.caption(images, end=-1, max_length=4)
    assert model(images, words).argmax(-1).tolist() == words


def test_word_dropout_drops_whole_words_and_only_in_training():
    vectors, tokens = models.WordVectors(V, 4, dropout=0.5, rng=0), np.ones(50, int)
    assert set((vectors(tokens).value != 0).sum(-1)) == {0, 4}
    np.testing.assert_array_equal(vectors.eval()(tokens).value, vectors.W.value[tokens])


def test_a_word_is_the_sum_of_its_features():
    vectors = models.FeatureVectors(V, 4, rng=0)
    np.testing.assert_allclose(vectors([[1, 5]]).value[0], vectors.W.value[[1, 5]].sum(0))


def test_the_image_encoder_reads_square_patches():
    encoder = models.ImageEncoder(4, 4, 3, patch=2, channels=5, rng=0, dtype=float)
    image = np.random.default_rng(0).normal(size=(4, 4))
    patches = np.array([image[r : r + 2, c : c + 2].ravel() for r in (0, 2) for c in (0, 2)])
    expected = encoder.whole(tr.relu(encoder.local(patches)).reshape(-1))
    np.testing.assert_allclose(encoder(image[None, None]).value[0, 0], expected.value)


def test_images_of_the_wrong_size_are_refused():
    with pytest.raises(ValueError, match="do not tile"):
        models.ImageEncoder(8, 12, 3)
    with pytest.raises(ValueError, match="reads images of 8 × 16"):
        models.ImageEncoder(8, 16, 3)(np.zeros((16, 8)))
