"""A Tensor is an array that remembers the Op that made it, so tensors are the nodes of a graph.

Operators, methods and NumPy's functions on a Tensor only call the ops of ops.py: `a + b` calls
`add`, and `np.log(x)` calls `log`. `y.backward()` runs walk.py. The helpers from engine/ can stay
closed: `storage` holds and copies numbers, `errors` checks input, `now` is the thread's state, and
`stack` knows where the user's program has got to.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import compress
from typing import TYPE_CHECKING, Any, Literal, Self

from numpy import ndarray
from numpy.typing import ArrayLike, DTypeLike

from ..engine import errors, storage
from ..engine.context import now
from ..engine.origins import scopes, stack
from ..engine.storage import Array as Array

Rule = Callable[..., Any]
Kind = Literal["elementwise", "reduction", "along_axis", "product", "rearrangement"]
CONSTANT_HISTORY = 12  # the ops that a constant remembers, for pictures; more would pile up


class Tensor(storage.Storage):
    """An array with a gradient. Ops on tensors record a graph, and `backward` walks it.

    `.value` is a copy of `data`. With `requires_grad`, `backward` fills its `.grad`.
    """

    __slots__ = """requires_grad grad name op inputs saved args order scope at call is_cut
        _constant_ops""".split()  # noqa: SIM905

    def __init__(
        self,
        data: ArrayLike,
        requires_grad: bool = False,
        name: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self._begin(storage.copy_numbers(data, dtype, requires_grad), requires_grad)
        self.name: str | None = name
        self.scope, self.at = stack.here()

    def _begin(self, value: Array, requires_grad: bool) -> None:
        # Read-only, so that a graph keeps what it saw. `.value` and `._array` give these numbers.
        value.setflags(False)  # type: ignore[call-arg]
        self._value, self._writable, self._written_at = value, None, -1
        self.requires_grad = requires_grad
        self.grad: Array | None = None  # ∂L/∂self
        self.order = next(storage.clock)  # when it was made: always later than its inputs

        # How it was made. A leaf, such as a weight, has no op.
        self.op: Op | None = None
        self.inputs: tuple[Tensor, ...] = ()
        self.saved: tuple[Any, ...] = ()  # the numbers (out, *inputs), as the op saw them
        self.args: Mapping[str, Any] = storage.NO_ARGS  # static arguments, such as `axis`

        # For pictures and messages only.
        self.name, self.is_cut, self._constant_ops = None, False, 0
        self.scope, self.at, self.call = scopes.NOWHERE, 0, now.call  # where it was made

    def named(self, name: str) -> Self:
        """Give this tensor a name for pictures and `history`; `backward` then fills its `.grad`."""
        self.name = name
        return self

    def detach(self) -> Tensor:
        """The same numbers as a leaf with no past: gradients stop here."""
        cut = object.__new__(Tensor)
        cut._begin(self.value, requires_grad=False)
        cut.name, cut.scope, cut.at, cut.is_cut = self.name, self.scope.lasting(), self.at, True
        return cut


def as_tensor(x: ArrayLike) -> Tensor:
    """`x` itself if it is a Tensor, otherwise a constant that holds a copy of it."""
    if isinstance(x, Tensor):
        return x
    constant = object.__new__(Tensor)
    constant._begin(storage.copy_numbers(x, None, False), requires_grad=False)
    return constant


class Op:
    """Declare an op: `tr.op("tanh", np.tanh, lambda g, out, x: g * (1 - out * out))`.

    Give one rule per input, or None where there is no derivative. A rule takes the gradient `g`
    of the output, the output and the inputs, and returns that input's gradient. Or give one
    `joint` rule that returns them all. Keywords of a call go to `forward` and to the rules.

    The rest is optional, and describes the op to `help`, to pictures and to the compiler.

    kind           Which entries meet: "elementwise" (none), "reduction" and "along_axis" (those
                   along `axis`, which the first removes), "product" (as in matmul), or
                   "rearrangement" (it moves entries whatever their values, unlike a sort).
    symbol         Its sign, as in σ(x). With two inputs, a sign such as ⊗ stands between them.
    notation       Any other way to write it, such as "|{0}|" or "roll({0}, {shift})".
    decomposition  The same value from simpler ops, if a compiler cannot follow `forward`.
    hides_steps    For an op that runs a whole loop: a sentence on how to see the steps.
    """

    kind: Kind | None = None

    def __init__(
        self,
        name: str,
        forward: Callable[..., Any],
        *rules: Rule | None,
        joint: Rule | None = None,
        doc: str | None = None,
        kind: Kind | None = None,
        symbol: str | None = None,
        notation: str | None = None,
        decomposition: Callable[..., Any] | None = None,
        hides_steps: str | None = None,
    ) -> None:
        self.name, self.forward, self.rules, self.joint = name, forward, rules, joint
        self.__name__, self.__doc__ = name, doc or "An op that was declared with no `doc`."
        self.kind = kind or self.kind
        self.symbol, self.notation = symbol or name, notation
        self.decomposition, self.hides_steps = decomposition, hides_steps
        errors.require_declaration(self, Kind)

    def __call__(self, *operands: Any, **args: Any) -> Tensor:
        if self.joint is None and len(operands) != len(self.rules):
            raise errors.operand_count(self, operands)
        return self.apply(operands, storage.copy_arguments(args) if args else args)

    def apply(self, operands: tuple[Any, ...], args: Mapping[str, Any] = storage.NO_ARGS) -> Tensor:
        """The forward pass of one op. An operand that is no Tensor becomes a constant input."""
        inputs, values = storage.tensors_and_numbers(operands, as_tensor)
        try:
            value = self.forward(*values, **args) if args else self.forward(*values)
        except (ValueError, IndexError) as error:
            raise errors.op_failed(self, inputs, args, error) from error
        if type(value) is not ndarray:
            value = errors.require_result(self, value)
        return self.record(value, inputs, values, args)

    def record(
        self, value: Array, inputs: tuple[Tensor, ...], values: Any, args: Mapping[str, Any]
    ) -> Tensor:
        """Make the node for a value that this op computed. The graph grows nowhere else."""
        out = object.__new__(Tensor)
        out._begin(value, False)
        if now.recording:  # False under no_grad
            with_rules = compress(inputs, self.rules) if None in self.rules else inputs
            for x in with_rules:
                if x.requires_grad:
                    out.requires_grad = True  # a gradient must pass through it to reach x
                    break
            else:  # a constant
                out._constant_ops = 1 + max([x._constant_ops for x in inputs], default=0)
            if out._constant_ops <= CONSTANT_HISTORY:
                out.op, out.inputs, out.saved, out.args = self, inputs, (value, *values), args
            stack.note(out)
        if now.watcher is not None:  # such as `detect_anomaly`
            now.watcher.made(out, self, inputs, args)
        return out

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    def __deepcopy__(self, memo: Any) -> Self:
        return self


class Unary(Op):
    """An op of one input, which type checkers can count."""

    kind: Kind = "elementwise"
    if TYPE_CHECKING:

        def __call__(self, x: ArrayLike, /) -> Tensor: ...


class Binary(Op):
    """An op of two inputs."""

    kind: Kind = "elementwise"
    if TYPE_CHECKING:

        def __call__(self, a: ArrayLike, b: ArrayLike, /) -> Tensor: ...
