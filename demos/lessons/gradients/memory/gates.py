"""The second half of the lesson `memory`: a look inside the trained LSTM and GRU."""

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn import nn, viz
from tinygrad_rnn.demos import kit
from tinygrad_rnn.demos.kit import Array, number, plots

from ..unroll import EQUATIONS
from .tasks import LastState


def inside_lstm(run: kit.Run, model: LastState, xs: Array, target: Array) -> None:
    page = run.page
    page.heading("Inside the LSTM")
    page.text(
        """The LSTM has a second state, C, which no weight matrix ever multiplies. It is changed
        only by a sum: the forget gate f says how much of the old C to keep, and the input gate i
        how much of the candidate C̃ to add. The output gate o says how much to show as h."""
    )
    L = show_cell(page, "lstm", model, xs, target)
    show_sum(page, model, xs)
    show_forget_gate(run, L, xs, target)


def show_sum(page: kit.Page, model: LastState, xs: Array) -> None:
    y, marked = model(xs), np.flatnonzero(xs[:, 1])
    f, i, C_tilde, C = (values(y, name) for name in ("f", "i", "C_tilde", "C"))  # (T, H)
    kept, added = f * np.vstack([np.zeros_like(C[:1]), C[:-1]]), i * C_tilde
    lasting = sum(added[t] * f[t + 1 :].prod(0) for t in marked)  # what is left of it at the end
    unit = int(np.abs(lasting).argmax())

    t = np.arange(1, len(xs) + 1)
    caption = "Of all the units, this one keeps the most of what the marked steps add."
    with page.plot("cell-state", caption) as ax:
        ax.plot(t, C[:, unit], color="black", linestyle="-", label="C, their sum")
        ax.plot(t, kept[:, unit], color=plots.COLOURS[1], linestyle="--", label="kept: f ⊙ old C")
        ax.bar(t, added[:, unit], color=plots.COLOURS[0], label="added: i ⊙ C̃")
        for step in marked:
            ax.axvline(step + 1, color=plots.GREY, linestyle=":", linewidth=1)
        ax.set_xlabel("time step t (dotted: a marked number)")
        ax.set_title(f"The sum that makes C, in unit {unit + 1}")
        ax.legend()
    page.record(cell_sum_error=np.abs(kept + added - C).max())


def show_forget_gate(run: kit.Run, L: tr.Tensor, xs: Array, target: Array) -> None:
    page, f = run.page, values(L, "f")
    page.heading("The forget gate is the slope")
    page.text(
        """Along C, one step back multiplies the gradient by f. That is not the whole Jacobian,
        since the old C also reaches the gates by way of h. Here the whole is measured, and its
        diagonal is set against f."""
    )
    page.equations("∂C_t/∂C_{t-1} ≈ f_t")
    show_slopes(page, L, "C", f, "f", "forget-gate")

    page.text(
        """So an LSTM is not immune. Once f falls well below 1, its gradient vanishes too. These
        four are untrained, and differ only in the forget gate's bias b_f."""
    )
    lines, first = {}, {}
    for bias in (-2, 0, 2, 5):
        cell = nn.LSTMCell(2, f.shape[1], forget_bias=bias, rng=run.rng(), dtype=float)
        norms = plots.gradient_norms(LastState(cell, run.rng(4)).error(xs, target), "C")
        lines[f"bias {number(bias)}, f ≈ {tr.sigmoid(bias).item():.2f}"] = norms
        first[bias] = norms[0]
    caption = "These are not exactly powers of f, since the paths through h carry gradient too."
    page.figure(viz.gradient_flow(lines, "C"), "forget-bias", caption)
    page.record(first_gradient_by_forget_bias=first)


def inside_gru(page: kit.Page, model: LastState, xs: Array, target: Array) -> None:
    page.heading("Inside the GRU")
    page.text(
        """The GRU gets the same effect with one state. The update gate z mixes the old h with a
        candidate h̃, so the part 1 − z goes straight through, past every weight. The reset gate r
        says how much of the old h the candidate may read."""
    )
    L = show_cell(page, "gru", model, xs, target)
    page.text("Where z is near 0, the direct path is nearly all of the slope.")
    page.equations("∂h_t/∂h_{t-1} ≈ 1 − z_t")
    show_slopes(page, L, "h", 1 - values(L, "z"), "1 − z", "direct-path")


def show_cell(page: kit.Page, name: str, model: LastState, xs: Array, target: Array) -> tr.Tensor:
    """The cell's equations, its diagram, and its gates over the sequence. Returns the loss."""
    page.equations(*EQUATIONS[name])
    L = model.error(xs, target)
    first, second = np.flatnonzero(xs[:, 1])
    page.figure(
        viz.draw(L, "unrolled", steps=[int(first)]),
        name,
        f"The trained {name.upper()} at the step that reads the first marked number.",
    )
    page.figure(
        viz.gates(L, title=f"{name.upper()}: marks at steps {first + 1} and {second + 1}"),
        f"{name}-gates",
        f"A row for each unit. The marked numbers are {xs[first, 0]:.2f} and {xs[second, 0]:.2f}, "
        f"which add up to {target[0]:.2f}. It answers {model(xs).item():.2f}.",
    )
    return L


def show_slopes(page: kit.Page, L: tr.Tensor, of: str, gate: Array, label: str, name: str) -> None:
    """Plot each unit's measured slope, in the state named `of`, against its gate (T, H)."""
    states = tr.history(L, of)
    steps = np.unique(np.linspace(1, len(states) - 1, 6).astype(int))
    units = range(min(gate.shape[1], 32))
    measured = np.array(
        [[tr.grad(states[t][j], [states[t - 1]])[0].value[j] for j in units] for t in steps]
    )
    expected = gate[steps, : len(units)]
    gap = float(np.abs(measured - expected).mean())
    caption = f"{len(units)} units at {len(steps)} steps. The mean gap is {gap:.3f}."
    with page.plot(name, caption, size=(5, 3.8)) as ax:
        ax.plot([0, 1], [0, 1], color=plots.GREY, linewidth=1, label="equal")
        ax.scatter(expected, measured, 12, color=plots.COLOURS[1], alpha=0.7)
        ax.set(xlabel=label, ylabel=f"∂{of}ₜ/∂{of}ₜ₋₁, measured")
        ax.legend()
    page.record(**{f"{name}-gap".replace("-", "_"): gap})


def values(L: tr.Tensor, name: str) -> Array:
    return np.array([node.value for node in tr.history(L, name)])
