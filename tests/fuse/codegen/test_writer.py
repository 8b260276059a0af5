"""The generated source."""

from fuse_helpers import check_cell, tensor

import tinygrad_rnn as tr
from tinygrad_rnn import nn

D = 3


def test_the_code_borrows_the_names_of_the_cell_s_variables_and_its_helpers():
    layer = nn.Linear(D, D, rng=0, dtype=float)

    def squash(drive):
        opening = tr.sigmoid(drive)
        return opening * opening

    def cell(x, h):
        memory = squash(layer(h)) + x
        return memory, memory

    source = check_cell(cell, tensor(2, 3, D), tensor(2, D)).source
    assert "opening = sigmoid(" in source and "memory_prev" in source


def test_names_from_users_stay_out_of_the_code():
    w = tensor(D).named('import os\n"""한글')

    def cell(x, h):
        return (x * w).named("for") + (h * h).named("3"), (h + x).named("tanh")

    check_cell(cell, tensor(2, 3, D), tensor(2, D), [w])
