import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tinygrad_rnn as tr
from tinygrad_rnn.models import beam_search, greedy

END, V, LENGTH = 0, 3, 3


def random_model(seed, sources=2):
    """Logits that depend on the source and on the whole history, which the state spells out."""
    table = np.random.default_rng(seed).normal(0, 2, (sources, (V + 1) ** LENGTH, V))

    def step(tokens, state):
        history = state["history"] * (V + 1) + tokens + 1
        return tr.Tensor(table[state["source"], history]), state | {"history": history}

    return step, {"source": np.arange(sources), "history": np.zeros(sources, int)}


def log_probability(step, source, tokens):
    state, total = {"source": np.array([source]), "history": np.array([0])}, 0.0
    for previous, token in itertools.pairwise([1, *tokens, END][: LENGTH + 1]):
        logits, state = step(np.array([previous]), state)
        total += tr.log_softmax(logits).value[0, token]
    return total


@given(st.integers(0, 10_000))
def test_a_beam_wide_enough_ranks_every_sequence(seed):
    step, state = random_model(seed)
    every = [list(s) for n in range(LENGTH + 1) for s in itertools.product([1, 2], repeat=n)]
    for source, found in enumerate(beam_search(step, state, [1, 1], END, LENGTH, width=20)):
        expected = sorted(((log_probability(step, source, s), s) for s in every), reverse=True)
        assert [c.tokens for c in found] == [s for _, s in expected]
        assert [c.log_probability for c in found] == pytest.approx([p for p, _ in expected])


@given(st.integers(0, 10_000))
def test_a_beam_of_one_is_greedy(seed):
    arguments = (*random_model(seed, sources=4), [1] * 4, END, LENGTH)
    assert [found[0].tokens for found in beam_search(*arguments, width=1)] == greedy(*arguments)


def test_a_beam_recovers_from_a_tempting_first_token():
    after = np.log([[1e-9, 0.6, 0.4], [0.4, 0.3, 0.3], [0.98, 0.01, 0.01]])
    arguments = (lambda tokens, state: (tr.Tensor(after[tokens]), state), None, [0], END, 5)
    assert greedy(*arguments) == [[1]]
    assert beam_search(*arguments, width=2)[0][0].tokens == [2]


def test_a_beam_needs_a_width():
    with pytest.raises(ValueError, match="width must be"):
        beam_search(*random_model(0), [1, 1], END, LENGTH, width=0)
