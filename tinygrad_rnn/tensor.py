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
from numpy import ndarray
from numpy.typing import DTypeLike

import tinygrad_rnn as tr

from . import errors
from .context import Call, Step, now
from .kernels import Array as Array
from .operators import Operators

Rule = Callable[..., Any]

# Pictures show where a constant such as [h₀, x₁] came from, but a long computation that needs
# no gradient must not pile up in memory. So constants keep only this many ops of history.
CONSTANT_HISTORY = 12

_clock = itertools.count()
_NO_ARGS: Mapping[str, Any] = {}


class Tensor(Operators):
    """An array with a gradient. Ops on tensors record a graph, and `backward` walks it."""

    # Fixed slots make a node smaller and quicker to build than a dict of attributes would.
    __slots__ = """requires_grad grad name op inputs seen args order step call line is_cut
        _value _loan _constant_ops __weakref__""".split()  # noqa: SIM905

    def __init__(
        self,
        data: Any,
        requires_grad: bool = False,
        name: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        value = np.array(errors.require_numbers(data), dtype)
        if requires_grad and value.dtype.kind != "f":
            if dtype is not None:
                raise errors.whole_numbers(value)
            value = value.astype(np.float64)
        self._begin(value, requires_grad)
        self.name: str | None = name

    def _begin(self, value: Array, requires_grad: bool) -> None:
        value.setflags(False)  # type: ignore[call-arg]
        self._value = value  # never written to, so a graph keeps the values it saw
        self._loan: Array | None = None  # the writable copy that `.data` handed out
        self.requires_grad = requires_grad
        self.grad: Array | None = None
        self.name = None

        # The record of the op that made this tensor. A leaf has none.
        self.op: Op | None = None
        self.inputs: tuple[Tensor, ...] = ()
        self.seen: tuple[Any, ...] = ()  # (out, *inputs), as the op saw them
        self.args: Mapping[str, Any] = _NO_ARGS  # static arguments, such as `axis`

        self.order = next(_clock)  # when it was made: always later than its inputs
        self.step: Step | None = now.step  # the time step it was made in
        self.call: Call | None = now.call  # the module call it was made in
        self.line: str | None = None  # the user's line, noted under `detect_anomaly`
        self.is_cut = False  # made by `detach`
        self._constant_ops = 0

    @property
    def value(self) -> Array:
        """The current numbers, read-only and never copied."""
        if (loan := self._loan) is not None:
            if loan.tobytes() != self._value.tobytes():
                self._value = loan.copy()
                self._value.setflags(write=False)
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
        dtype = self.dtype if self.dtype.kind == "f" else None
        value = np.array(errors.require_numbers(data), dtype=dtype)
        if value.shape != self.shape:
            raise errors.data_shape(self, value)
        self.adopt(value)

    def adopt(self, value: Array) -> None:
        """Take a fresh array as the new value, without the copy that `.data = ` makes."""
        self._value, self._loan = np.asarray(value), None
        self._value.setflags(write=False)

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
        tr.walk.backward(self, grad)

    def _report_read(self) -> None:
        if now.watcher is not None:
            now.watcher.read(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle is a leaf: it takes the numbers and leaves the graph behind."""
        state = {"name": self.name, "requires_grad": self.requires_grad and self.op is None}
        return type(self), (self.value,), (None, state | {"grad": self.grad})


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
        for key, arg in args.items():
            if isinstance(arg, _CHANGEABLE):
                args[key] = _snapshot(arg)
        return self.apply(operands, args)

    def apply(self, operands: tuple[Any, ...], args: Mapping[str, Any] = _NO_ARGS) -> Tensor:
        """Compute the output, and record in it all that the backward walk will need."""
        values: list[Any] = []
        inputs, requires_grad = operands, False
        for x in operands:
            if isinstance(x, Tensor):
                if x.requires_grad and (self.joint or self.rules[len(values)]):
                    requires_grad = True
                values.append(x._value if x._loan is None else x.value)
            else:
                inputs = tuple(map(as_tensor, inputs)) if inputs is operands else inputs
                # A Python number stays one, so that float32 * 2.0 is float32, as in NumPy.
                values.append(x if type(x) in (int, float, bool) else inputs[len(values)].value)
        try:
            value = self.forward(*values, **args) if args else self.forward(*values)
        except (ValueError, IndexError) as error:
            raise errors.op_failed(self, inputs, args, error) from error

        out, recording = object.__new__(Tensor), now.recording
        out._begin(
            value if type(value) is ndarray else errors.require_result(self, value),
            requires_grad and recording,
        )
        if recording and (requires_grad or _is_short_history(out, inputs)):
            out.op, out.inputs, out.args = self, inputs, args
            out.seen = (out._value, *values)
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
    errors.require_rules(name, rules, joint)
    return Op(name, forward, rules, joint, symbol or name)


_CHANGEABLE = (tuple, list, ndarray, Tensor)


def as_tensor(x: Any) -> Tensor:
    """`x` itself if it is a Tensor, otherwise a constant that holds a copy of it."""
    return x if isinstance(x, Tensor) else Tensor(x)


def _is_short_history(constant: Tensor, inputs: tuple[Tensor, ...]) -> bool:
    constant._constant_ops = 1 + max([x._constant_ops for x in inputs], default=0)
    return constant._constant_ops <= CONSTANT_HISTORY


def _snapshot(arg: Any) -> Any:
    """Copy what the caller might refill later, such as an array of indices."""
    if type(arg) in (tuple, list):
        return type(arg)([x if type(x) in (int, slice) else _snapshot(x) for x in arg])
    return np.array(arg) if isinstance(arg, (ndarray, Tensor)) else arg
