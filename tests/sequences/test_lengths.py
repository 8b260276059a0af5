import pytest

from tinygrad_rnn.sequences.lengths import real_places


@pytest.mark.parametrize(
    ("lengths", "shape", "expected"),
    [
        ([0, 2], (2, 3), [[0, 0, 0], [1, 1, 0]]),
        (1, (2, 2), [[1, 0], [1, 0]]),
        ([2.0], (3,), [1, 1, 0]),
        ([[1], [2]], (2, 1, 2), [[[1, 0]], [[1, 1]]]),
    ],
)
def test_the_places_before_each_length_are_real(lengths, shape, expected):
    assert real_places(lengths, shape, "steps").tolist() == expected


def test_no_padding_needs_no_mask():
    assert real_places([3, 3], (2, 3), "steps") is None
