"""Tensor: an array that remembers how it was computed. Each tensor is one node of the graph."""

from __future__ import annotations

import itertools
import pkgutil
import sys
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import errors
from .context import Call, Step, now
from .operators import Operators

Array = NDArray[Any]
Rule = Callable[..., Any]

# Pictures show where a constant such as [h₀, x₁] came from, but a long computation that needs
# no gradient must not pile up in memory. So constants keep only this many ops of history.
CONSTANT_HISTORY = 12

_clock = itertools.count()


class Tensor(Operators):
    """An array with a gradient. Ops on tensors record a graph, and `backward` walks it."""

    grad: Array | None = None
    name: str | None = None

    # The record of the op that made this tensor. A leaf has none.
    op: Op | None = None
    inputs: tuple[Tensor, ...] = ()
    seen: tuple[Any, ...] = ()  # (out, *inputs), as the op saw them
    args: Mapping[str, Any] = {}  # static arguments, such as `axis`

    order: int  # when it was made: always later than its inputs
    step: Step | None  # the time step it was made in
    call: Call | None  # the module call it was made in
    line: str | None = None  # the user's line, noted under `detect_anomaly`
    is_cut = False  # made by `detach`

    _value: Array  # never written to, so a graph keeps the values it saw
    _loan: Array | None = None  # the writable copy that `.data` handed out
    _constant_ops = 0

    def __init__(
        self,
        data: Any,
        requires_grad: bool = False,
        name: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        value = np.array(data, dtype=dtype)
        if value.dtype.kind not in "fiub":
            raise errors.not_numbers(data, value)
        if requires_grad and value.dtype.kind != "f":
            value = value.astype(np.float64)
        self._begin(value, requires_grad)
        self.name = name

    def _begin(self, value: Array, requires_grad: bool) -> None:
        value.setflags(False)
        self._value, self.requires_grad = value, requires_grad
        self.order, self.step, self.call = next(_clock), now.step, now.call

    @property
    def value(self) -> Array:
        """The current numbers, read-only and never copied."""
        if (loan := self._loan) is not None:
            if loan.tobytes() != self._value.tobytes():
                self._value = loan.copy()
                self._value.setflags(False)
            # Take the loan back, unless somebody still holds it and so may write again.
            still_held = weakref.ref(loan)
            self._loan = loan = None
            self._loan = still_held()
        return self._value

    @property
    def data(self) -> Array:
        """The numbers, to read or write. A write changes later ops, never a recorded one."""
        self._report_read()
        if self._loan is None:
            self._loan = self._value.copy()
        return self._loan

    @data.setter
    def data(self, data: Any) -> None:
        value = np.array(data, dtype=self.dtype if self.dtype.kind == "f" else None)
        if value.shape != self.shape:
            raise errors.data_shape(self, value)
        self.adopt(value)

    def adopt(self, value: Array) -> None:
        """Take a fresh array as the new value, without the copy that `.data = ` makes."""
        self._value, self._loan = np.asarray(value), None
        self._value.setflags(False)

    def named(self, name: str) -> Self:
        """Give this tensor a name for pictures and `history`; `backward` then fills its `.grad`."""
        self.name = name
        return self

    def detach(self) -> Tensor:
        """The same numbers as a leaf with no past: gradients stop here."""
        self._report_read()
        cut = Tensor.__new__(Tensor)
        cut._begin(self.value, requires_grad=False)
        cut.name, cut.step, cut.is_cut = self.name, self.step, True
        return cut

    def backward(self, grad: Any = None) -> None:
        """Add ∂self/∂leaf to every leaf's `.grad`. A non-scalar needs its own gradient, `grad`."""
        from .walk import backward  # the walk is built on Tensor, so it loads after this file

        backward(self, grad)

    def _report_read(self) -> None:
        if now.watcher is not None:
            now.watcher.read(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle is a leaf: it takes the numbers and leaves the graph behind."""
        state = {"name": self.name, "requires_grad": self.requires_grad and self.op is None}
        return type(self), (self.value,), state | {"grad": self.grad}


@dataclass(eq=False, repr=False)
class Op:
    """A function of arrays with its derivative rules. Calling it adds a node to the graph."""

    name: str
    forward: Callable[..., Any]
    rules: tuple[Rule | None, ...]
    joint: Rule | None
    symbol: str

    def __call__(self, *operands: Any, **args: Any) -> Tensor:
        if self.joint is None and len(operands) != len(self.rules):
            raise errors.operand_count(self, operands)
        inputs, values, requires_grad = [], [], False
        for slot, operand in enumerate(operands):
            x = operand if isinstance(operand, Tensor) else Tensor(operand)
            inputs.append(x)
            # A Python number stays one, so that float32 * 2.0 is float32, as in NumPy.
            values.append(operand if type(operand) in (int, float, bool) else x.value)
            if x.requires_grad and (self.joint or self.rules[slot]):
                requires_grad = now.recording
        if args:
            args = {key: _snapshot(arg) for key, arg in args.items()}
        try:
            value = np.asarray(self.forward(*values, **args))
        except (ValueError, IndexError) as error:
            raise errors.op_failed(self, inputs, args, error) from error

        out = Tensor.__new__(Tensor)
        out._begin(value, requires_grad)
        if not requires_grad:
            out._constant_ops = 1 + max((x._constant_ops for x in inputs), default=0)
        if now.recording and out._constant_ops <= CONSTANT_HISTORY:
            out.op, out.inputs, out.seen, out.args = self, tuple(inputs), (value, *values), args
        if now.watcher is not None:
            now.watcher.made(out, self, inputs, args)
        return out

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Lambdas cannot be pickled, so a built-in op is pickled by its name."""
        if getattr(sys.modules[f"{__package__}.ops"], self.name, None) is self:
            return pkgutil.resolve_name, (f"{__package__}.ops:{self.name}",)
        return Op, (self.name, self.forward, self.rules, self.joint, self.symbol)


def op(
    name: str,
    forward: Callable[..., Any],
    *rules: Rule | None,
    joint: Rule | None = None,
    symbol: str | None = None,
) -> Op:
    """Declare an op: `op("tanh", np.tanh, lambda g, out, x: g * (1 - out * out))`.

    Give one rule per input, or None where there is no derivative. A rule takes the gradient `g`
    of the output, the output, and the inputs, and returns that input's gradient. Or give one
    `joint` rule that returns them all. Keywords of a call go to `forward` and to the rules.
    """
    if bool(rules) == bool(joint):
        raise errors.rules_missing(name)
    return Op(name, forward, rules, joint, symbol or name)


def as_tensor(x: Any) -> Tensor:
    """`x` itself if it is a Tensor, otherwise a constant that holds a copy of it."""
    return x if isinstance(x, Tensor) else Tensor(x)


def _snapshot(arg: Any) -> Any:
    """Copy what the caller might refill later, such as an array of indices."""
    if type(arg) in (tuple, list):
        return type(arg)([_snapshot(part) for part in arg])
    return np.array(arg) if isinstance(arg, (np.ndarray, Tensor)) else arg
