"""The engine's error messages, kept apart so that its logic reads without them."""

from __future__ import annotations

import reprlib
import string
from collections.abc import Mapping, Sequence
from inspect import CO_VARARGS
from types import FunctionType
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from .context import Step
from .origins.stack import here

if TYPE_CHECKING:
    from ..core.tensor import Array, Op, Tensor

_SHAPE_ADVICE = {
    "matmul": "The last axis of the left must be as long as the first axis of the right matrix: "
    "check the input's size against the layer's. Weights are (inputs, outputs).",
    "concatenate": "Give one or more arrays that agree on every axis but the joined one. In a "
    "cell, the state and the input need the same batch size.",
    "stack": "Give one or more arrays, all of one shape.",
}
_BROADCAST_ADVICE = (
    "Counting from the last axis, sizes must be equal or 1. Reshape one of them, or check the "
    "sizes given to the layer."
)


def at_step(step: Step | None) -> str:
    """Such as " at time step 3 of loop 'encoder'", counting from 1; empty outside any loop."""
    if step is None:
        return ""
    return f" at time step {step.position + 1} of loop {step.loop.name!r}{at_step(step.loop.outer)}"


def at_this_step() -> str:
    return at_step(here()[0].step)


def describe(x: Tensor) -> str:
    return f"{x.name} {x.shape}" if x.name else str(x.shape)


def _subject(x: Tensor) -> str:
    return repr(x.name) if x.name else f"a tensor of shape {x.shape}"


def op_failed(
    op: Op, inputs: Sequence[Tensor], args: Mapping[str, Any], error: Exception
) -> Exception:
    distinct = list(dict.fromkeys(map(describe, inputs))) if len(inputs) > 4 else None
    shapes = " and ".join((distinct or [describe(x) for x in inputs])[:6]) or "an empty list"
    settings = ", ".join(f"{key}={reprlib.repr(arg)}" for key, arg in args.items())
    advice = _BROADCAST_ADVICE if "broadcast" in str(error) else f"{error}."
    kind = IndexError if isinstance(error, IndexError) else ValueError
    return kind(
        f"{op.name} cannot take {shapes}{settings and ' with ' + settings}{at_this_step()}. "
        + _SHAPE_ADVICE.get(op.name, advice[0].upper() + advice[1:])
    )


def require_numbers(data: Any) -> Array:
    try:
        value = np.asarray(data)
    except ValueError:
        raise ValueError(
            f"The rows of {reprlib.repr(data)} differ in length. Pad them to one length, and give "
            "the true ones to the model as `lengths`."
        ) from None
    if value.dtype.kind not in "fiub":
        raise TypeError(
            f"A Tensor holds real numbers, but got {reprlib.repr(data)}{at_this_step()}. "
            "Turn text into token ids first, and join tensors with tr.stack."
        )
    return value


def data_shape(x: Any, value: Array) -> Exception:
    return ValueError(
        f"Cannot put data of shape {value.shape} into {describe(x)}. Give the same shape, write "
        "`x.data[...] = value` to broadcast, or make a new Tensor."
    )


def operand_count(op: Op, operands: Sequence[Any]) -> Exception:
    return TypeError(
        f"{op.name} takes {len(op.rules)} input(s), one per rule, but got {len(operands)}. "
        "Pass static arguments by keyword."
    )


def require_declaration(op: Op, kinds: Any) -> None:
    if bool(op.rules) == bool(op.joint):
        raise TypeError(
            f"Op {op.name!r} needs either one rule per input (None for no derivative) or one "
            "`joint` rule."
        )
    for rule in op.rules:
        code = rule.__code__ if isinstance(rule, FunctionType) else None
        if code and code.co_argcount < 2 + len(op.rules) and not code.co_flags & CO_VARARGS:
            raise TypeError(
                f"Each rule of {op.name!r} must take the gradient, the output and all "
                f"{len(op.rules)} input(s), as in `lambda g, out, x: …`."
            )
    if op.kind not in (None, *get_args(kinds)):
        raise ValueError(
            f"Op {op.name!r} cannot be of kind {op.kind!r}. Give one of {get_args(kinds)}, or "
            "leave the kind out if none fits."
        )
    if op.notation is not None and not _is_template(op.notation, len(op.rules)):
        raise ValueError(
            f"The notation {op.notation!r} of {op.name!r} cannot be filled in. Write {{0}} for "
            "the first input, {inputs} for all of them, and {axis} for a keyword of the call."
        )


def _is_template(notation: str, inputs: int) -> bool:
    try:
        fields = [f for _, f, _, _ in string.Formatter().parse(notation) if f is not None]
    except ValueError:
        return False
    return all(f.isidentifier() or (f.isdecimal() and not 0 < inputs <= int(f)) for f in fields)


def require_result(op: Op, value: Any) -> Array:
    if value is None:
        raise TypeError(f"The forward function of {op.name} returned None. Return its result.")
    return np.asarray(value)


def whole_numbers(value: Array) -> Exception:
    return TypeError(
        f"A tensor of {value.dtype} cannot hold a gradient. Give it a floating-point dtype, or "
        "make it with `Tensor(data, requires_grad=True)`, which chooses one."
    )


def parameter_rebound(x: Tensor) -> Exception:
    return RuntimeError(
        f"`p -= …` and the like would make a new tensor and leave {_subject(x)} as it "
        "was. To update it, write `p.data -= …`; to compute with it, write `y = p - …`."
    )


def item_write() -> Exception:
    return TypeError(
        "A write into a Tensor cannot be recorded. Build a new one with tr.where, tr.stack or "
        "tr.concatenate, or write `x.data[i] = …` to change the numbers outside the graph."
    )


def leaves_graph(x: Tensor) -> Exception:
    return TypeError(
        f"Turning {_subject(x)} into a NumPy array would lose its gradient. Use `.data` for the "
        "numbers alone, or tr.stack to join a list of tensors."
    )


def require_one_value(x: Tensor, first: Array, second: Array) -> None:
    if np.array_equal(first, second, equal_nan=True):
        return
    if x.op is not None:
        raise RuntimeError(
            f"The `.data` of {_subject(x)}, a result of {x.op.name}, was changed and then used, so "
            "the graph no longer says how the loss was computed. Make the change with an op such "
            "as tr.where, or `detach` the tensor first."
        )
    raise RuntimeError(
        f"This graph uses {_subject(x)} with two different values, so it has no one gradient. "
        "Usually a state was carried past an optimiser step: cut it from the earlier chunk "
        "with `state = tr.detach(state)`."
    )


def require_share(share: Any, node: Tensor, slot: int) -> Any:
    if share is None:
        raise TypeError(
            f"The rule of {node.op and node.op.name} for input {slot} returned None. Return the "
            "gradient, or declare the op with None in place of that rule."
        )
    return share


def require_floating(x: Tensor, dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.kind == "f":
        return dtype
    if x.op is None:
        raise whole_numbers(x._array)
    raise TypeError(
        f"{x.op.name} gave {dtype}, which cannot hold a gradient. Return floating point from its "
        "forward function."
    )


def rule_shape(shape: tuple[int, ...], node: Tensor, slot: int) -> Exception:
    return ValueError(
        f"The rule of {node.op and node.op.name} for input {slot} returned shape {shape}"
        f"{at_step(node.step)}, but that input has shape {node.inputs[slot].shape}. Return one "
        "number per entry of the input."
    )


class CannotRecord(TypeError):
    """A function of NumPy's, or an option of one, that has no derivative here."""

    def __str__(self) -> str:
        return (
            f"NumPy's {self.args[0]} cannot record a gradient. Write it with this library's ops, "
            "declare it with tr.op, or pass `tensor.data` if you want the numbers alone."
        )


def require_start(y: Tensor, seed: Any) -> None:
    if not getattr(y, "requires_grad", False):
        raise RuntimeError(
            "This value is a constant: nothing that it was computed from has requires_grad=True, "
            "or it was made under no_grad or by detach. For a derivative of a gradient, ask for "
            "that gradient with create_graph=True."
        )
    if seed is None and y.size != 1:
        raise ValueError(
            f"A gradient starts from a scalar, but this tensor has shape {y.shape}. Reduce it with "
            ".sum() or .mean(), pass its gradient as in y.backward(grad), or use tr.jacobian."
        )
    if seed is not None and np.shape(seed) != y.shape:
        raise ValueError(
            f"The gradient given has shape {np.shape(seed)}, but it must have its tensor's shape, "
            f"{y.shape}."
        )


def require_gradients(xs: Sequence[Any]) -> None:
    for x in xs:
        if not getattr(x, "requires_grad", False):
            subject = _subject(x) if hasattr(x, "requires_grad") else f"a {type(x).__name__}"
            raise RuntimeError(
                f"No gradient is recorded for {subject}. Make it, or what it is computed from, "
                "with Tensor(…, requires_grad=True), outside no_grad."
            )
