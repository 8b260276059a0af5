"""The letters that rules need, L, g and δ, or others if the picture has taken those."""

import re
from itertools import chain, count

from tinygrad_rnn.core.tensor import Array

from .expressions import Derivative, Expression
from .names import Naming
from .writer import OUTSIDE


class Letters:
    def __init__(self, naming: Naming, seed: Array | None) -> None:
        samples = {piece.role: piece for piece in naming.fold.pieces}.values()
        names = [*map(naming.name, samples), *naming.weights.values()]
        self._taken = {name[:1] for name in names if not re.match("[A-Za-z]{2}", name)}
        self.g, self.delta = self._free("gγGΓ"), self._free("δεηζ")
        # The loss is the result itself, unless the walk starts from a seed: then it is Σ seed ⊙ y.
        self.is_seeded = seed is not None and not (seed.size == 1 and seed.item() == 1)
        usual = self._free("yzu" if self.is_seeded else "LJE")
        self.result = naming.name(naming.root, OUTSIDE) or usual
        self.loss = self._free("LJE") if self.is_seeded else self.result

    def _free(self, wishes: str) -> str:
        spare = (wishes[0] * i for i in count(2))
        return next(letter for letter in chain(wishes, spare) if letter not in self._taken)

    def derivative(self, x: Expression) -> Derivative:
        return Derivative(x.shape, self.loss, x)
