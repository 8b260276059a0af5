import numpy as np

from tinygrad_rnn.demos.training import evaluation


def test_each_keeps_the_order_of_the_sequences():
    sequences = [np.arange(n) for n in np.random.default_rng(0).integers(0, 30, 100)]
    sums = evaluation.each(lambda x, lengths: x.sum(1) + lengths, sequences, steps=100)
    assert sums == [s.sum() + len(s) for s in sequences]


def test_the_range_of_an_accuracy_is_wilsons():
    assert evaluation.chance_range([True] * 8 + [False] * 2) == "49.0% to 94.3%"
