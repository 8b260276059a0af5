"""See why a gradient vanishes or explodes on its way back through time, and what clipping does."""

from functools import reduce
from itertools import pairwise
from typing import Annotated

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn import nn, optim, viz
from tinygrad_rnn.demos import kit
from tinygrad_rnn.demos.kit import number, plots, superscript

Steps = Annotated[int, kit.option("Length of the sequence.", min=10, max=500)]
Hidden = Annotated[int, kit.option("Size of the hidden state.", min=2, max=256)]
FACTORS = (0.9, 1.0, 1.1)


def lesson(run: kit.Run, steps: Steps = 100, hidden: Hidden = 32) -> None:
    one_number(run.page, steps)
    product_of_jacobians(run, hidden)
    eigenvalues(run, steps, hidden)
    saturation(run, steps, hidden)
    clipping(run, steps, hidden)
    cliff(run.page)


def chain(w: tr.Tensor, steps: int) -> tuple[tr.Tensor, tr.Tensor]:
    """h₀ and h_T of the smallest recurrent network there is."""
    h = first = tr.Tensor(1.0, requires_grad=True, name="h")
    for _ in tr.steps(range(steps)):
        h = (w * h).named("h")
    return first, h


def rnn(run: kit.Run, hidden: int, radius: float, linear: bool = False) -> nn.RNNCell:
    """A cell with a random W_hh, scaled so that its largest eigenvalue has this size."""
    rng = run.rng()
    cell = nn.RNNCell(hidden, hidden, (lambda a: a) if linear else "tanh", rng=rng, dtype=float)
    W = rng.standard_normal((hidden, hidden))
    cell.W_hh.data = W * radius / np.abs(np.linalg.eigvals(W)).max()
    return cell


def last_loss(run: kit.Run, cell: nn.RNNCell, steps: int, loudness: float) -> tr.Tensor:
    """A loss on the last state alone, whose gradient there has length 1."""
    rng = run.rng(1)
    direction = rng.standard_normal(cell.hidden_size)
    _, h = tr.unroll(cell, loudness * rng.standard_normal((steps, cell.input_size)))
    return tr.matmul(h, direction / np.linalg.norm(direction)).named("L")


def one_number(page: kit.Page, steps: int) -> None:
    page.heading("The same factor, again and again")
    page.text(
        """Take a network whose state is one number: h_t = w·h_{t-1}. Each step back multiplies the
        gradient by w. With w = 0.5, six steps leave less than a fiftieth."""
    )
    page.figure(viz.draw(chain(tr.Tensor(0.5, True, "w"), 6)[1]), "chain")
    chains = {w: chain(tr.Tensor(w, True, "w"), steps) for w in FACTORS}
    slopes = {w: tr.grad(last, [first])[0].item() for w, (first, last) in chains.items()}
    page.text("Over {} steps, even a factor close to 1 decides everything.", steps)
    page.equations(
        *(f"∂h_T/∂h_0 = {w}{superscript(steps)} = {number(g, 4)}" for w, g in slopes.items())
    )
    page.figure(
        viz.gradient_flow({f"w = {w}": last for w, (_, last) in chains.items()}),
        "powers",
        "Read from right to left, as the gradient travels. On a log scale a power is a line.",
    )
    page.record(powers={str(w): g for w, g in slopes.items()})


def product_of_jacobians(run: kit.Run, hidden: int) -> None:
    page, cell = run.page, rnn(run, hidden, radius=0.9)
    page.heading("A product of Jacobians")
    page.text(
        """When the state is a vector, each step's factor is a matrix, its *Jacobian*. In a tanh RNN
        that is W_hh, scaled by the slope of tanh at each unit. The way from a late state back to an
        early one is the product of all the Jacobians between them."""
    )
    page.equations(
        "∂h_T/∂h_k = J_T · J_{T-1} ⋯ J_{k+1}", "J_t = ∂h_t/∂h_{t-1} = diag(1 − h_t²)·W_hhᵀ"
    )
    states = tr.history(last_loss(run, cell, 10, loudness=0.5), "h")[::-1]
    jacobians = [tr.jacobian(h, before) for h, before in pairwise(states)]
    rows = []
    for k in (1, 3, 6, 9):
        product, direct = reduce(np.matmul, jacobians[:k]), tr.jacobian(states[0], states[k])
        stretches = [float(np.linalg.norm(J, 2)) for J in (product, direct)]
        rows.append([k, *stretches, np.abs(product - direct).max()])
    page.table(
        ["Steps back", "Product of the steps' Jacobians", "Measured in one go", "Largest gap"],
        rows,
        "Both are measured with tr.jacobian. A matrix's size here is its largest singular value.",
    )
    page.record(jacobian_product_error=max(row[-1] for row in rows))


def eigenvalues(run: kit.Run, steps: int, hidden: int) -> None:
    page = run.page
    page.heading("Eigenvalues and singular values")
    page.text(
        """Leave out the tanh, and every Jacobian is the same matrix. In the long run its largest
        *eigenvalue* plays the part of w. Its largest *singular value* is the most that any one step
        can stretch a gradient. If that is below 1 the gradient must vanish; if it is above 1 the
        gradient may grow for a while, and still vanish in the end."""
    )
    figure, (circle, flow) = plots.figure(1, 2, size=(9, 3.7), width_ratios=(2, 3))
    angles = np.linspace(0, 2 * np.pi, 200)
    circle.plot(np.cos(angles), np.sin(angles), color=plots.GREY, linewidth=1)
    lines, rows = {}, []
    for radius, colour, marker in zip(FACTORS, plots.COLOURS, "o+x", strict=False):
        cell = rnn(run, hidden, radius, linear=True)
        values = np.linalg.eigvals(cell.W_hh.value)
        circle.scatter(values.real, values.imag, 16, color=colour, marker=marker)
        norms = plots.gradient_norms(last_loss(run, cell, steps, loudness=1))
        lines[f"largest eigenvalue {radius}"] = norms
        factor = (norms[0] / norms[steps // 2]) ** (1 / (steps // 2))
        rows.append([np.abs(values).max(), np.linalg.norm(cell.W_hh.value, 2), factor, norms[0]])
    circle.set(
        aspect="equal", title="Eigenvalues, and the unit circle", xlabel="real", ylabel="imaginary"
    )
    viz.gradient_flow(lines, ax=flow)
    page.figure(figure, "eigenvalues", "One random matrix at three scales, in a linear RNN.")
    page.table(
        ["Largest eigenvalue", "Largest singular value", "Measured factor a step", "At step 1"],
        rows,
        "The factor is measured over the first half of the steps, which the gradient reaches last.",
    )
    page.record(
        linear=[dict(zip(("radius", "stretch", "factor", "first"), r, strict=True)) for r in rows]
    )


def saturation(run: kit.Run, steps: int, hidden: int) -> None:
    page, cell = run.page, rnn(run, hidden, radius=1.2)
    page.heading("Saturation")
    page.text(
        """Now put the tanh back, with a largest eigenvalue of 1.2. The slope of tanh is 1 at zero
        and less everywhere else. With no input the state stays at zero, and the gradient explodes
        as in the linear case. Louder inputs push the units out to where tanh is flat, and then the
        very same W_hh lets the gradient vanish."""
    )
    lines, rows = {}, []
    for label, loudness in {"no input": 0, "quiet input": 0.1, "loud input": 2}.items():
        L = last_loss(run, cell, steps, loudness)
        slope = np.mean([1 - h.value**2 for h in tr.history(L, "h")])
        lines[label] = plots.gradient_norms(L)
        rows.append([label, slope, lines[label][0]])
    page.figure(viz.gradient_flow(lines, title="The same weights, three inputs"), "saturation")
    page.table(["Input", "Mean slope of tanh", "Gradient at step 1"], rows)
    page.record(saturation={label: first for label, _, first in rows})


def clipping(run: kit.Run, steps: int, hidden: int) -> None:
    page = run.page
    page.heading("Clipping")
    page.text(
        """If the gradient is longer than a limit, clipping shrinks all of it by one factor. The
        direction stays, so the update still goes downhill, but by a sane amount. For the same
        reason it cannot help a gradient that has vanished: the early steps' share of the sum was
        tiny before, and it is no larger after."""
    )
    page.equations("g ← g · min(1, limit / ‖g‖)")
    cases = {}
    for label, radius in {"exploding": 1.2, "vanishing": 0.8}.items():
        cell = rnn(run, hidden, radius, linear=True)
        L = last_loss(run, cell, steps, loudness=1)
        L.backward()
        before = np.array(cell.W_xh.grad)
        optim.clip_grad_norm([cell.W_xh], max_norm=1.0)
        after = np.array(cell.W_xh.grad)
        early = tr.gradient_by_step(L, cell.W_xh)[: steps // 10].sum(0)
        norms = plots.norm(before), plots.norm(after)
        cases[label] = {
            "norm_before": norms[0],
            "norm_after": norms[1],
            "cosine": np.vdot(before / norms[0], after / norms[1]),
            "early_share_before": plots.norm(early),
            "early_share_after": plots.norm(early) * norms[1] / norms[0],
        }
    page.table(
        ["Gradient", "Norm", "Once clipped", "Cosine", "Early steps' share", "Once clipped"],
        [[label, *case.values()] for label, case in cases.items()],
        "The input weights' gradient in two linear RNNs, clipped to 1. A cosine of 1 means that "
        "its direction is unchanged. The early steps are the first tenth.",
    )
    page.record(clipping=cases)


def cliff(page: kit.Page) -> None:
    page.text(
        """Here is the difference in training. The one-number network must learn to keep its state
        for 20 steps, so w should become 1. It starts at 1.3, on the face of a cliff."""
    )
    (wild, thrown), (tame, settled) = descend(limit=np.inf), descend(limit=14)
    caption = (
        f"Without clipping, one update throws w to {number(thrown)} and the loss off the plot, to "
        f"{number(wild[-1], 1)}. With it, w ends at {settled:.4f}."
    )
    with page.plot("clipping", caption) as ax:
        ax.set(xlabel="update", ylabel="loss", yscale="log", ylim=(1e-10, 1e10))
        for label, losses in {"not clipped": wild, "clipped": tame}.items():
            ax.plot(losses, marker="o", markersize=3, label=label)
        ax.legend()
    page.record(w_not_clipped=thrown, w_clipped=settled)


def descend(limit: float) -> tuple[list[float], float]:
    """The losses of plain gradient descent, until it is done or has blown up, and the last w."""
    w = nn.Parameter(1.3, name="w")
    optimiser, losses = optim.SGD([w], lr=1e-3), []
    for _ in range(30):
        L = (chain(w, 20)[1] - 1) ** 2
        losses.append(L.item())
        if losses[-1] > 1e30:
            break
        optimiser.zero_grad()
        L.backward()
        optim.clip_grad_norm([w], limit)
        optimiser.step()
    return losses, w.item()
