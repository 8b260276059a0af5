"""The parts of an exercise, and the small random inputs that they are tried on."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tinygrad_rnn import Tensor

Case = dict[str, Any]


class Part(NamedTuple):
    """`test(answer, **case)` raises Fault if the answer is wrong for a case drawn from `cases`."""

    title: str
    cases: st.SearchStrategy[Case]
    test: Callable[..., object]


# Halves are easy to work through by hand, and too small to saturate tanh.
number = st.integers(-4, 4).map(lambda n: n / 2)


@st.composite
def sized(
    draw: st.DrawFn, /, shapes: Callable[..., Mapping[str, tuple[int, ...]]], **largest: int
) -> Case:
    """Arrays with the shapes `shapes(**sizes)`, for random sizes from 1 up to the largest.

    Each is cut from a full-size array, so that its numbers stay put while the sizes shrink.
    """
    sizes = {name: draw(st.integers(1, most)) for name, most in largest.items()}
    case, full = {}, shapes(**largest)
    for name, shape in shapes(**sizes).items():
        array = draw(arrays(np.float64, full[name], elements=number, fill=st.nothing()))
        case[name] = array[tuple(map(slice, shape))]
    return case


def leaves(**values: Any) -> dict[str, Tensor]:
    return {name: Tensor(value, requires_grad=True, name=name) for name, value in values.items()}
