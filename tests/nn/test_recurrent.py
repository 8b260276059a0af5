import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from op_cases import generators

import tinygrad_rnn as tr
from tinygrad_rnn import nn
from tinygrad_rnn.engine.nested import leaves, map_leaves

sizes = st.integers(1, 3)


@st.composite
def problems(draw, layer):
    """A model, a batch whose padding is NaN, its lengths, and a random initial state."""
    rng, inputs, steps = draw(generators), draw(sizes), draw(sizes)
    model = layer(
        inputs, draw(sizes), draw(st.integers(1, 2)), draw(st.booleans()), rng=rng, dtype="f8"
    )
    lengths = draw(st.lists(st.integers(0, steps), min_size=1, max_size=3))
    xs = rng.normal(size=(len(lengths), steps, inputs))
    state = map_leaves(lambda part: rng.normal(size=part.shape), model(xs)[1])
    xs[np.arange(steps) >= np.array(lengths)[:, None]] = np.nan
    return model, xs, lengths, state


@pytest.mark.parametrize("layer", [nn.RNN, nn.LSTM, nn.GRU])
@settings(max_examples=settings().max_examples // 3)
@given(data=st.data())
def test_gradients_of_inputs_state_and_parameters(layer, data):
    model, xs, lengths, state = data.draw(problems(layer))

    def run(model, xs, *parts):
        remaining = iter(parts)
        return model(xs, map_leaves(lambda _: next(remaining), state), lengths)

    seed = data.draw(st.integers(0, 1000))
    tr.check_grads(run, model, xs, *leaves(state), order=2, max_entries=1, seed=seed)


@pytest.mark.parametrize("layer", [nn.RNN, nn.LSTM, nn.GRU])
@given(data=st.data())
def test_a_ragged_batch_equals_its_sequences_run_alone(layer, data):
    model, xs, lengths, state = data.draw(problems(layer))
    ys, ends = model(xs, state, lengths)
    for i, length in enumerate(lengths):
        alone = map_leaves(lambda part, i=i: tr.Tensor(part[i]), state)
        if length:
            expected, alone = model(xs[i, :length], alone)
            assert_allclose(ys.data[i, :length], expected.data, atol=1e-12)
        assert (ys.data[i, length:] == 0).all()
        for end, part in zip(leaves(ends), leaves(alone), strict=True):
            assert_allclose(end.data[i], part.data, atol=1e-12)


def test_layers_and_directions_are_wired_in_order():
    model = nn.GRU(2, 3, num_layers=2, bidirectional=True, rng=0)
    xs = expected = np.random.default_rng(0).normal(size=(4, 2))
    for ahead, behind in (model.cells[:2], model.cells[2:]):
        halves = tr.unroll(ahead, expected)[0].data, tr.unroll(behind, expected[::-1])[0].data[::-1]
        expected = np.concatenate(halves, axis=-1)
    ys, state = model(xs)
    assert_allclose(ys.data, expected, atol=1e-6)
    assert_allclose([state[2].data, state[3].data], [expected[-1, :3], expected[0, 3:]], atol=1e-6)


def test_dropout_falls_between_layers_and_only_in_training():
    xs = np.ones((5, 2))
    single, stacked = nn.RNN(2, 8, dropout=0.5, rng=0), nn.RNN(2, 8, 2, dropout=0.5, rng=0)
    assert_allclose(single(xs)[0].data, single(xs)[0].data)
    assert not np.allclose(stacked(xs)[0].data, stacked(xs)[0].data)
    assert_allclose(stacked.eval()(xs)[0].data, stacked(xs)[0].data)


def test_one_learned_initial_state_serves_the_whole_batch():
    xs, model = np.ones((2, 3, 1)), nn.GRU(1, 2, rng=0)
    assert tr.check_grads(lambda model, h: model(xs, [h]), model, [0.3, -0.2]) < 1e-7


def test_a_students_cell_needs_no_rng_or_dtype():
    class Leaky(nn.Module):
        def __init__(self, input_size, hidden_size, keep):
            self.W, self.keep = nn.Parameter(np.ones((input_size, hidden_size))), keep

        def initial_state(self, x):
            return 0.0

        def forward(self, x, h):
            h = self.keep * h + x @ self.W
            return h, h

    model = nn.Recurrent(Leaky, 1, 1, num_layers=2, keep=0.5)
    assert model([[1], [0]])[0].data.ravel().tolist() == [1, 1]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda m: m(np.ones((4, 5))), r"matmul .*W_f \(5, 3\).*x \(5,\).*time step 1.*x \(2,\)"),
        (lambda m: m([1, 2, 3]), "nn.Embedding"),
        (lambda m: m(np.ones((0, 2))), "empty"),
        (lambda m: m(np.ones((4, 2)), (np.zeros(3), np.zeros(3))), r"\[\(h, C\)\]"),
        (lambda m: m(np.ones((2, 4, 2)), [(np.zeros((1, 2, 3)),) * 2]), r"state \(1, 2, 3\)"),
        (lambda m: nn.LSTM(2, 3, batch_first=False), "always batch-first"),
        (lambda m: nn.LSTM(2, 0), "hidden_size"),
    ],
)
def test_mistakes_get_a_message(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake(nn.LSTM(2, 3))


def test_a_cell_whose_parameters_would_be_lost_is_refused():
    class Cell:
        def __init__(self, input_size, hidden_size):
            self.W = nn.Parameter(np.ones((input_size, hidden_size)))

    with pytest.raises(TypeError, match=r"class Cell\(nn\.Module\)"):
        nn.Recurrent(Cell, 2, 2)
