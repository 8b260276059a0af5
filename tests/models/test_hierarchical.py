import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import tinygrad_rnn as tr
from tinygrad_rnn import models, nn
from tinygrad_rnn.models.hierarchical import GROUP

sentences = st.lists(st.integers(0, 4), max_size=3)
documents = st.lists(st.lists(sentences, max_size=3), min_size=1, max_size=3)


def build(**options):
    return models.HierarchicalAttention(5, 2, 3, 2, rng=0, dtype=float, **options)


@settings(max_examples=max(settings().max_examples // 3, 8))
@given(documents)
def test_gradients(batch):
    model = build(cell=nn.RNNCell, dropout=0.2)
    tr.check_grads(lambda f: f(batch).logits, model, max_entries=1)


@given(documents)
def test_a_document_reads_the_same_alone_as_in_a_batch(batch):
    model = build()
    together = model(batch)
    for i, document in enumerate(batch):
        alone = model([document])
        assert_allclose(together.logits.data[i], alone.logits.data[0], atol=1e-12)
        assert_allclose(together.sentence_weights[i], alone.sentence_weights[0])
        assert together.sentence_weights[i].sum() == pytest.approx(min(len(document), 1))
        for words, weights in zip(document, together.word_weights[i], strict=True):
            assert len(weights) == len(words) and weights.sum() == pytest.approx(min(len(words), 1))


def test_sorting_sentences_by_length_is_undone():
    rng, model = np.random.default_rng(0), build()
    batch = [[rng.integers(0, 5, rng.integers(1, 6)) for _ in range(3)] for _ in range(GROUP)]
    together, alone = model(batch), model(batch[7:8])
    assert_allclose(together.logits.data[7], alone.logits.data[0])
    assert_allclose(np.hstack(together.word_weights[7]), np.hstack(alone.word_weights[0]))


@pytest.mark.parametrize("batch", [[], [[1, 2]]])
def test_the_wrong_nesting_is_explained(batch):
    with pytest.raises(ValueError, match="each a list of sentences"):
        build()(batch)
