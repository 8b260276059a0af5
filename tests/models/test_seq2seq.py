import numpy as np
import pytest
from models.shape_cells import CELLS

import tinygrad_rnn as tr
from tinygrad_rnn import models, nn

START, END = 1, 2
SOURCE, LENGTHS = np.array([[3, 4, 5, 3], [5, 4, 0, 0]]), [4, 2]
TARGET = np.array([[3, 6, 4, END], [5, 3, 3, END]])
any_attention = pytest.mark.parametrize("attention", ["none", "dot", "additive"])


def build(attention="dot", cell=nn.LSTMCell, **options):
    options |= {"start": START, "end": END, "attention": attention, "rng": 0, "dtype": float}
    return models.Seq2Seq(6, 7, 3, 5, cell, **options)


@any_attention
@pytest.mark.parametrize("cell", CELLS)
def test_gradients_match_finite_differences(attention, cell):
    model = build(attention, cell, dropout=0.2)
    tr.check_grads(lambda m: m(SOURCE, TARGET, LENGTHS), model, max_entries=1)


def test_gradients_are_right_when_the_decoder_reads_its_own_guesses():
    tr.check_grads(lambda m: m(SOURCE, TARGET, LENGTHS, 0.5), build(), max_entries=1)


@any_attention
def test_one_loss_trains_both_halves(attention):
    model = build(attention, encoder_layers=2)
    nn.cross_entropy(model(SOURCE, TARGET, LENGTHS), TARGET).backward()
    assert [name for name, p in model.named_parameters() if not np.any(p.grad)] == []


@any_attention
def test_in_evaluation_the_reference_does_not_change_the_decoding(attention):
    model, other = build(attention), TARGET[::-1]
    assert (model(SOURCE, TARGET, LENGTHS).value != model(SOURCE, other, LENGTHS).value).any()
    model.eval()
    logits = model(SOURCE, TARGET, LENGTHS)
    np.testing.assert_array_equal(logits.value, model(SOURCE, other, LENGTHS).value)
    model.end = -1  # never stop early
    assert model.translate(SOURCE, LENGTHS, max_length=4) == logits.argmax(-1).tolist()


@any_attention
def test_no_step_sees_the_token_that_it_must_predict(attention):
    model, other = build(attention), TARGET.copy()
    other[:, 1] = 4
    changed = model(SOURCE, TARGET, LENGTHS).value != model(SOURCE, other, LENGTHS).value
    assert changed.any((0, 2)).tolist() == [False, False, True, True]


@any_attention
def test_padding_changes_nothing(attention):
    model = build(attention)
    together, alone = model(SOURCE, TARGET, LENGTHS), model(SOURCE[1:, :2], TARGET[1:])
    np.testing.assert_allclose(together.value[1], alone.value[0])
    assert model.translate(SOURCE, LENGTHS, 6, 3)[1:] == model.translate(SOURCE[1:, :2], None, 6, 3)


@pytest.mark.parametrize("ratio", [0, 0.25, 1])
def test_the_ratio_is_the_share_of_true_tokens_read(ratio):
    model, source, target = build(), np.full((2000, 2), 3), np.zeros((2000, 2), int)
    state = model.encode(source)
    guess = model.translate(source[:1], max_length=1)[0] or [END]
    target[:, 0] = truth = 5 if guess != [5] else 6
    previous = model.decoder_inputs(target, state, ratio)
    assert set(previous[:, 0]) == {START} and set(previous[:, 1]) <= {truth, *guess}
    assert (previous[:, 1] == truth).mean() == pytest.approx(ratio, abs=0.03)


def test_a_beam_scores_a_translation_as_teacher_forcing_does():
    model = build()
    for tokens, score in model.candidates(SOURCE[:1], max_length=4, beam=3)[0]:
        target = np.array([[*tokens, END][:4]])
        loss = nn.cross_entropy(model(SOURCE[:1], target), target, reduction="sum")
        assert score == pytest.approx(-loss.item())


@pytest.mark.parametrize("attention", ["dot", "additive"])
def test_an_alignment_shares_each_step_among_the_real_source_tokens(attention):
    weights = build(attention).alignment(SOURCE, TARGET, LENGTHS)
    np.testing.assert_allclose(weights.sum(-1), np.ones((2, 4)))
    assert not weights[1, :, 2:].any()


def test_bad_choices_are_named():
    with pytest.raises(ValueError, match="Unknown attention 'luong'"):
        build("luong")
    with pytest.raises(ValueError, match="from 0 to 1"):
        build()(SOURCE, TARGET, teacher_forcing=1.5)
    with pytest.raises(ValueError, match="no attention"):
        build("none").alignment(SOURCE, TARGET)
