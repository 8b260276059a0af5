"""Follow the chain rule backwards through a small graph, one node at a time."""

from typing import Annotated

import tinygrad_rnn as tr
from tinygrad_rnn import viz
from tinygrad_rnn.demos import kit
from tinygrad_rnn.demos.kit import number
from tinygrad_rnn.engine.backward import Edge, backpropagate

Input = Annotated[float, kit.option("The input x of the examples.", min=-100, max=100)]


def neuron(w: tr.Tensor, x: tr.Tensor, b: tr.Tensor) -> tr.Tensor:
    p = (w * x).named("p")
    a = (p + b).named("a")
    h = tr.tanh(a).named("h")
    return (h**2).named("L")


def reuse(x: tr.Tensor) -> tr.Tensor:
    u = (2 * x).named("u")
    v = (u**2).named("v")
    return (v + u).named("L")


def recur(w: tr.Tensor) -> tr.Tensor:
    h = leaf(1.0, "h")
    for _ in tr.steps(range(3)):
        h = (w * h + 1).named("h")
    return h


def lesson(run: kit.Run, x: Input = 3.0) -> None:
    chain_rule(run.page, x)
    two_paths(run.page, x)
    order(run.page, x)
    loop(run.page)
    second_derivative(run.page, x)


def chain_rule(page: kit.Page, x: float) -> None:
    page.heading("The chain rule, node by node")
    page.text(
        """Each operation on a tensor computes its value and records where it came from. It also
        knows one small fact about itself: how fast its output moves when an input does, its *local
        slope*. The backward pass starts at the result with ∂L/∂L = 1. Each node multiplies the
        gradient that reaches it by its local slope, and hands the product to its input."""
    )
    page.equations("L = tanh(w·x + b)²", "∂L/∂input = ∂L/∂output × ∂output/∂input")
    leaves = [leaf(0.5, "w"), leaf(x, "x"), leaf(-1.0, "b")]
    L = neuron(*leaves)
    page.player(viz.animate(L, "ops", title="One neuron"), "neuron")
    page.table(
        ["Node", "Hands back to", "Incoming gradient", "× local slope", "= result"],
        [[*ends(e), float(e.incoming), local_slope(e), float(e.share)] for e in edges(L)],
        "The backward pass in its own order. One pass gives the gradient of every input.",
    )
    gap = tr.check_grads(neuron, *leaves)
    page.text("Nudging w, x and b and running again gives the same slopes, to {:.0e}.", gap)
    gradients = {str(a.name): g.item() for a, g in zip(leaves, tr.grad(L, leaves), strict=True)}
    page.record(gradients=gradients, finite_difference_error=gap)


def two_paths(page: kit.Page, x: float) -> None:
    page.heading("A node that is used twice")
    page.text(
        """Here u reaches L along two paths: directly, and by way of v. A change in u has both
        effects, so the two gradients that come back to it are added."""
    )
    page.equations("u = 2·x      v = u²      L = v + u")
    L = reuse(leaf(x, "x"))
    page.player(viz.animate(L, "ops", title="Two paths"), "reuse")
    page.figure(viz.draw(L, "ops"), "graph", "The same graph, once every gradient is known.")


def order(page: kit.Page, x: float) -> None:
    page.heading("Why the order matters")
    L = reuse(start := leaf(x, "x"))
    direct, through_v = (edge for edge in edges(L) if ends(edge)[1] == "u")
    u = direct.node.inputs[direct.slot]
    right, hasty = (
        tr.grad(u, [start], seed=g)[0].item()
        for g in (direct.share + through_v.share, direct.share)
    )
    page.text(
        """A node takes its turn once, so it must wait until *every* node that used it has had
        theirs. Had u gone as soon as it heard from L, it would have passed on only a part of its
        gradient. Going from the youngest node to the oldest is always safe, because a node is made
        after its inputs."""
    )
    first, second = number(float(direct.share), 6), number(float(through_v.share), 6)
    page.table(
        ["Order", "What u has at its turn", "∂L/∂x"],
        [["L, v, u", f"{first} + {second}", right], ["L, u, v", first, hasty]],
        "The first row is the right one.",
    )
    page.record(reused_gradient=right, gradient_in_wrong_order=hasty)


def loop(page: kit.Page) -> None:
    page.heading("A loop is a graph too")
    page.text(
        """Run h ← w·h + 1 three times, and w is a node that is used three times. Its gradient is
        the sum of three shares. This is backpropagation through time in miniature; the lesson
        `unroll` does the same with a real network."""
    )
    w = leaf(0.5, "w")
    h = recur(w)
    shares = tr.gradient_by_step(h, w)
    page.figure(viz.draw(h), "loop")
    page.equations(f"∂h₃/∂w = {' + '.join(map(number, shares))} = {number(shares.sum())}")
    page.record(shares_by_step=shares)


def second_derivative(page: kit.Page, x: float) -> None:
    page.heading("The gradient has a graph of its own")
    page.text(
        """The rules are made of the same operations as everything else. With `create_graph=True`
        the backward pass is recorded too, and a second pass over it gives the second derivative."""
    )
    page.equations("y = x·sin(x)", "s = ∂y/∂x = sin(x) + x·cos(x)")
    start = leaf(x, "x")
    slope = tr.grad(start * tr.sin(start), [start], create_graph=True)[0].named("s")
    curvature = tr.grad(slope, [start])[0].item()
    page.figure(
        viz.draw(slope, "ops"),
        "second-derivative",
        f"The graph of s, as the backward pass built it; the 1 in it is ∂y/∂y. The gradient that "
        f"reaches x here, {number(curvature, 4)}, is the second derivative of y.",
    )
    page.record(second_derivative=curvature)


def leaf(value: float, name: str) -> tr.Tensor:
    return tr.Tensor(value, requires_grad=True, name=name)


def edges(L: tr.Tensor) -> list[Edge]:
    """Every use of the chain rule, in the order of the backward pass."""
    seen: list[Edge] = []
    backpropagate(L, observe=seen.append)
    return seen


def ends(edge: Edge) -> tuple[str | None, str | None]:
    return edge.node.name, edge.node.inputs[edge.slot].name


def local_slope(edge: Edge) -> float:
    return float(tr.grad(edge.node, [edge.node.inputs[edge.slot]])[0].item())
