"""A formula as a tree, which can be written down and can be evaluated.

Boxes, the player's rules and `viz.equations` all show these trees. A symbol holds only its name,
so a tree gives the right numbers only if it names the right things. The tests rely on that.
"""

import math
from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tinygrad_rnn.core.ops import SparseGradient
from tinygrad_rnn.core.tensor import Array, Op, Tensor
from tinygrad_rnn.core.walk import ancestors
from tinygrad_rnn.engine.backward import grad

from .. import text
from ..graph.slices import TimeAxis
from . import formulas
from .formulas import COMPARISON, LOOSE, QUOTIENT, SUM, TEXT, Style, Term

Shape = tuple[int, ...]
Values = Mapping[Any, Any]  # a name → its array; a step → the Values as that step names them


@dataclass(eq=False)
class Expression(ABC):
    shape: Shape

    @abstractmethod
    def evaluate(self, values: Values) -> Array: ...

    @abstractmethod
    def write(self, style: Style) -> Term: ...

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def text(self) -> str:
        return self.write(TEXT).text


@dataclass(eq=False)
class Symbol(Expression):
    """A box, a weight or a gradient's letter, such as h₂, W or δ."""

    name: str

    def evaluate(self, values: Values) -> Array:
        return np.asarray(values[self.name])

    def write(self, style: Style) -> Term:
        return style.name(self.name)


@dataclass(eq=False)
class Data(Expression):
    """Numbers that have no name in the picture, and go by a word such as "mask"."""

    word: str
    value: Array

    def evaluate(self, values: Values) -> Array:
        return self.value

    def write(self, style: Style) -> Term:
        return style.name(self.word)


@dataclass(eq=False)
class Number(Expression):
    value: float

    def evaluate(self, values: Values) -> Array:
        return np.full(self.shape, self.value)

    def write(self, style: Style) -> Term:
        digits = 4  # or more, if 0.99999 would read 1
        while digits < 7 and f"{self.value:.{digits}g}" == f"{self.value:.{digits - 2}g}":
            digits += 1
        return style.number(text.number(self.value, digits))


@dataclass(eq=False)
class Apply(Expression):
    """An op on its operands. `labels` has words for some static arguments, as in E[token]."""

    op: Op
    operands: list[Expression]
    args: Mapping[str, Any] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)

    def evaluate(self, values: Values) -> Array:
        arrays = [(x, x.evaluate(values)) for x in self.operands]
        # A plain number stays one, as in the engine, so that float32 is rounded as it was there.
        operands = (a.item() if isinstance(x, Number) and not x.shape else a for x, a in arrays)
        return np.asarray(self.op.forward(*operands, **self.args))

    def write(self, style: Style) -> Term:
        return formulas.written(self, [x.write(style) for x in self.operands], style)


@dataclass(eq=False)
class Sum(Expression):
    """Any number of terms. With `is_series`, a long one is written L₁ + … + L₉."""

    terms: list[Expression]
    is_series: bool = False

    def evaluate(self, values: Values) -> Array:
        return np.asarray(sum(term.evaluate(values) for term in self.terms))

    def write(self, style: Style) -> Term:
        terms = [style.within(term.write(style), SUM) for term in self.terms]
        first, *rest = style.elided(terms) if self.is_series else terms
        minus = style.plain("−")
        signed = (f" {minus} {t[len(minus) :]}" if t.startswith(minus) else f" + {t}" for t in rest)
        return Term(first + "".join(signed), SUM)


@dataclass(eq=False)
class Steps(Expression):
    """A sequence, [h₁, h₂, …], from the steps of it that are read."""

    items: dict[int, Expression]
    time: TimeAxis
    is_bare: bool = False  # with no brackets, as in mean(L₁, L₂)

    def evaluate(self, values: Values) -> Array:
        found = {step: item.evaluate(values) for step, item in self.items.items()}
        dtype = np.result_type(*{value.dtype for value in found.values()})
        whole = np.moveaxis(np.zeros(self.shape, dtype), self.time.axis, 0)
        for step, value in found.items():
            at = self.time.entries[step]
            whole[at] = np.moveaxis(value, self.time.axis, 0) if len(at) > 1 else value
        return np.moveaxis(whole, 0, self.time.axis)

    def write(self, style: Style) -> Term:
        items = [self.items.get(step) for step in self.time.entries]
        listed = [item.write(style).text if item else style.plain("…") for item in items]
        joined = ", ".join(style.elided(listed))
        return Term(joined if self.is_bare else f"[{joined}]")


@dataclass(eq=False)
class Fitted(Expression):
    """x with axes of size 1 added or dropped, to give `aligned`, and then copied to fill `shape`.

    It is not written. Where that would mislead, tidy.py puts the index or the op in its place.
    """

    x: Expression
    aligned: Shape

    def evaluate(self, values: Values) -> Array:
        return np.broadcast_to(self.x.evaluate(values).reshape(self.aligned), self.shape)

    def write(self, style: Style) -> Term:
        return self.x.write(style)


@dataclass(eq=False)
class Undrawn(Expression):
    """x after an op that pictures leave out: a cast, or a mask for padding."""

    x: Expression
    change: Callable[[Array], Array]

    def evaluate(self, values: Values) -> Array:
        return self.change(self.x.evaluate(values))

    def write(self, style: Style) -> Term:
        return self.x.write(style)


@dataclass(eq=False)
class Placed(Expression):
    """Zeros, with x added at an index: what indexing sends back. `where` says that index."""

    x: Expression
    index: Any
    where: str

    def evaluate(self, values: Values) -> Array:
        return np.asarray(SparseGradient(self.x.evaluate(values), self.index).dense(self.shape))

    def write(self, style: Style) -> Term:
        x = style.within(self.x.write(style), QUOTIENT)
        return Term(x + style.plain(f" at {self.where}, 0 elsewhere"), COMPARISON)


@dataclass(eq=False)
class Call(Expression):
    """A function of several ops, such as LayerNorm(x). Its body calls the arguments #0, #1, …"""

    name: str
    arguments: list[Expression]
    body: Expression

    def evaluate(self, values: Values) -> Array:
        given = {f"#{i}": x.evaluate(values) for i, x in enumerate(self.arguments)}
        return self.body.evaluate(ChainMap(given, values))  # type: ignore[arg-type]

    def write(self, style: Style) -> Term:
        arguments = ", ".join(x.write(style).text for x in self.arguments)
        return Term(f"{style.plain(self.name)}({arguments})")


@dataclass(eq=False)
class Derivative(Expression):
    """∂loss/∂x. Like a symbol, it is looked up by its text."""

    loss: str
    x: Expression

    def evaluate(self, values: Values) -> Array:
        return np.asarray(values[self.text])

    def write(self, style: Style) -> Term:
        return style.derivative(style.name(self.loss), self.x.write(style))


@dataclass(eq=False)
class InnerGradient(Derivative):
    """∂ℓ/∂x, as the user's own `tr.grad(of, [wanted])` took it. It computes ℓ again from x."""

    of: Tensor
    wanted: Tensor

    def evaluate(self, values: Values) -> Array:
        again = {self.wanted: Tensor(self.x.evaluate(values).reshape(self.wanted.shape), True)}
        for node in ancestors(self.of):
            if node.op and node not in again and not again.keys().isdisjoint(node.inputs):
                inputs = map(again.get, node.inputs, node.saved[1:], strict=True)
                again[node] = node.op(*inputs, **node.args)
        return grad(again[self.of], again[self.wanted])[0].value.reshape(self.shape)


@dataclass(eq=False)
class OverSteps(Expression):
    """Σₜ of a term that reads the same in each of these steps. `span` says which they are."""

    terms: Mapping[Any, Expression]
    span: str

    def evaluate(self, values: Values) -> Array:
        return np.asarray(sum(term.evaluate(values[step]) for step, term in self.terms.items()))

    def write(self, style: Style) -> Term:
        term = style.within(next(iter(self.terms.values())).write(style), QUOTIENT)
        return Term(f"{style.sum_over(self.span)} {term}", SUM)


class NoFormula(Exception):
    """The tree says in words what it cannot compute."""


@dataclass(eq=False)
class Words(Expression):
    """A phrase that stands where no true formula is known. It may end in a formula."""

    phrase: str
    given: Expression | None = None

    def evaluate(self, values: Values) -> Array:
        raise NoFormula(self.text)

    def write(self, style: Style) -> Term:
        given = self.given.write(style).text if self.given else ""
        return Term(style.plain(self.phrase) + given, LOOSE)


class Equation(NamedTuple):
    left: Expression
    right: Expression
    sign: str = "="  # or "+="

    def write(self, style: Style = TEXT) -> str:
        return f"{self.left.write(style).text} {self.sign} {self.right.write(style).text}"
