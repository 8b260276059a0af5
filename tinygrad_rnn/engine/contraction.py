"""einsum's letters, and its sum of products as one matrix product."""

import functools
import math
import re
import string
from collections import Counter
from collections.abc import Sequence
from typing import Any

from . import kernels
from .storage import Shape

_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


def terms(subscripts: str) -> list[str]:
    """The letters of each input, and then those of the output."""
    return subscripts.replace("->", ",").split(",")


def contract(a: Any, b: Any, subscripts: str) -> Any:
    """Arrange a as (batch, rows, inner) and b as (batch, inner, columns), and multiply."""
    of_a, of_b, of_out = terms(subscripts)
    size = dict(zip(of_a + of_b, a.shape + b.shape, strict=True))
    batch = [c for c in of_out if c in of_a and c in of_b]
    rows, columns = [c for c in of_out if c not in of_b], [c for c in of_out if c not in of_a]
    inner = [c for c in of_a if c not in of_out]

    def merged(x: Any, term: str, groups: Sequence[Sequence[str]]) -> Any:
        x = arranged(x, term, [c for group in groups for c in group])
        return _reshaped(x, tuple(math.prod(size[c] for c in group) for group in groups))

    if not inner:  # nothing is summed, so broadcasting does it
        a = merged(a, of_a, [c if c in of_a else "" for c in of_out])
        return a * merged(b, of_b, [c if c in of_b else "" for c in of_out])
    a = merged(a, of_a, [*batch, rows, inner] if batch else [*rows, inner])
    b = merged(b, of_b, [*batch, inner, columns])
    letters = batch + rows + columns
    product = _reshaped(kernels.matmul(a, b), tuple(size[c] for c in letters))
    return arranged(product, letters, of_out)


def arranged(x: Any, term: Sequence[str], order: Sequence[str]) -> Any:
    return x if list(term) == list(order) else x.transpose([term.index(c) for c in order])


def _reshaped(x: Any, shape: Shape) -> Any:
    return x if x.shape == shape else x.reshape(shape)


@functools.lru_cache(maxsize=256)
def parse(subscripts: str, shapes: tuple[Shape, ...]) -> tuple[list[str], str, dict[str, int]]:
    """A letter for each axis of each input and of the output, and the size of each letter."""

    def fault(cause: str) -> Exception:
        listed = " and ".join(map(str, shapes)) or "no inputs"
        return ValueError(f"einsum {subscripts!r} cannot take {listed}: {cause}.")

    given, arrow, output = subscripts.replace(" ", "").partition("->")
    inputs = given.split(",")
    if len(inputs) != len(shapes) or not all(map(_TERM.fullmatch, [*inputs, output])):
        raise fault('write a term of letters for each input, as in "ij,jk->ik"')
    unnamed = [len(s) - len(t.replace("...", "")) for t, s in zip(inputs, shapes, strict=True)]
    for term, count in zip(inputs, unnamed, strict=True):
        if count < 0 or (count and "..." not in term):
            raise fault(f"{term!r} needs one letter for each axis of its input")
    if not arrow:
        output = "..." + "".join(
            sorted(c for c, n in Counter(given).items() if c.isalpha() and n == 1)
        )
    if max(unnamed) and "..." not in output:
        raise fault("the result needs ... too")
    spare = "".join(c for c in string.ascii_letters if c not in subscripts)[: max(unnamed)]
    inputs = [
        t.replace("...", spare[len(spare) - n :]) for t, n in zip(inputs, unnamed, strict=True)
    ]
    output = output.replace("...", spare)

    sizes: dict[str, int] = {}
    for term, shape in zip(inputs, shapes, strict=True):
        for letter, n in zip(term, shape, strict=True):
            known = sizes.get(letter, 1)
            if (n != known and 1 not in (n, known)) or n != shape[term.index(letter)]:
                raise fault(
                    f"the axes called {'...' if letter in spare else letter} differ in size"
                )
            sizes[letter] = n if known == 1 else known
    if len(set(output)) < len(output) or not sizes.keys() >= set(output):
        raise fault("each letter of the result must come from an input, and stand once")
    return inputs, output, sizes
