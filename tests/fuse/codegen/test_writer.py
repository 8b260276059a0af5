"""The generated source."""

from fuse_helpers import check_cell, tensor

D = 3


def test_names_from_users_stay_out_of_the_code():
    w = tensor(D).named('import os\n"""한글')

    def cell(x, h):
        return (x * w).named("for") + (h * h).named("3"), (h + x).named("tanh")

    check_cell(cell, tensor(2, 3, D), tensor(2, D), [w])
