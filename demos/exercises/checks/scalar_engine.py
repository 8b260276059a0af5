"""Exercise 1: random little programs, run on the student's Values, on floats and on Tensors."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from hypothesis import assume
from hypothesis import strategies as st

from tinygrad_rnn import Tensor

from ..cases import Case, Part, number
from ..faults import Fault, finite_differences, require_equal, require_slope

OPS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "tanh": lambda x: x.tanh() if hasattr(x, "tanh") else math.tanh(x),
}


class ProgramLine(NamedTuple):
    """One line of a program: a new number, or an op on the results of earlier lines."""

    op: str | float
    inputs: Sequence[str] = ()

    def __str__(self) -> str:
        if self.op == "tanh":
            return f"= {self.inputs[0]}.tanh()"
        return "= " + (f" {self.op} ".join(self.inputs) or f"Value({self.op})")


def run(program: Case, leaf: Callable[[float], Any], **nudges: Any) -> dict[str, Any]:
    results: dict[str, Any] = {}
    for name, (op, inputs) in program.items():
        result = OPS[op](*(results[x] for x in inputs)) if inputs else leaf(op)
        results[name] = result + nudges[name] if name in nudges else result
    return results


@st.composite
def programs(draw: st.DrawFn) -> Case:
    lines = [ProgramLine(x) for x in draw(st.lists(number, min_size=1, max_size=3))]
    for op in draw(st.lists(st.sampled_from(list(OPS)), min_size=1, max_size=6)):
        earlier = st.sampled_from("abcdefghi"[: len(lines)][::-1])
        lines.append(ProgramLine(op, [draw(earlier) for _ in range(1 if op == "tanh" else 2)]))
    *named, (_, last) = zip("abcdefghi", lines, strict=False)
    program = {"y": last}
    for name, line in reversed(named):  # keep only what y depends on
        if any(name in user.inputs for user in program.values()):
            program = {name: line} | program
    assume(all(abs(x) < 50 for x in run(program, float).values()))
    return program


def graph(program: Case) -> dict[str, Tensor]:
    nodes = run(program, lambda x: Tensor(x, requires_grad=True))
    return {name: node.named(name) for name, node in nodes.items()}


def forward(answer: Any, **program: ProgramLine) -> None:
    nodes = graph(program)
    for name, value in run(program, answer.Value).items():
        if not isinstance(value, answer.Value):
            message = f"{name} {program[name]} should be a Value, but is {value!r}."
            raise Fault(message, nodes["y"], nodes[name])
        require_equal(f"{name}.data", value.data, nodes[name].value, nodes["y"], nodes[name])


def backward(answer: Any, **program: ProgramLine) -> None:
    values, nodes = run(program, answer.Value), graph(program)
    values["y"].backward()
    for name in reversed(program):  # the first wrong gradient on the way back is the cause
        measured = finite_differences(lambda **by: run(program, float, **by)["y"], {name: 0}, name)
        what, hint = f"After y.backward(), {name}.grad", _hint(program, name)
        require_slope(what, values[name].grad, measured, nodes["y"], nodes[name], hint)


def _hint(program: Case, name: str) -> str:
    def users(used: str) -> list[str]:
        return [user for user, line in program.items() for x in line.inputs if x == used]

    if name == "y":
        return "The backward pass starts from dy/dy = 1."
    if len(users(name)) > 1:
        return f"{name} is used {len(users(name))} times. Does every use add its share, just once?"
    (user,) = users(name)
    if len(users(user)) > 1:
        return (
            f"{user} is used more than once. Does it pass its gradient on once, when it is whole?"
        )
    return f"{user}.grad is right, so look at how `{user} {program[user]}` passes it on to {name}."


def long_chain(answer: Any, steps: int) -> None:
    x = h = answer.Value(1.0)
    w = answer.Value(1.0)
    for _ in range(steps):
        h = w * h
    try:
        h.backward()
    except RecursionError:
        raise Fault(
            "backward ran past Python's recursion limit on a long chain of h = 1.0 * h. "
            "Keep a list of the Values still to visit, and loop until it is empty."
        ) from None
    require_equal("The gradient at the start of a chain h = 1.0 * h", x.grad, 1.0, None, None)


def visits(answer: Any, **program: ProgramLine) -> None:
    values, nodes = run(program, answer.Value), graph(program)
    names = {id(value): name for name, value in values.items()}
    listed = [names.get(id(value), "?") for value in values["y"].history() or ()]
    for name, line in program.items():
        if listed.count(name) != 1:
            fault = f"It should hold {name} exactly once."
        elif not set(line.inputs) <= set(listed[: listed.index(name)]):
            fault = f"{name} should come after its inputs."
        else:
            continue
        raise Fault(f"y.history() is [{', '.join(listed)}]. {fault}", nodes["y"], nodes[name])


PARTS = [
    Part("values", programs(), forward),
    Part("history", programs(), visits),
    Part("gradients", programs(), backward),
    Part("a long chain", st.just({"steps": 5000}), long_chain),
]
