"""Train a small network on real text, then watch it unroll and backpropagate through time."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn import viz
from tinygrad_rnn.core.walk import ancestors
from tinygrad_rnn.demos import kit
from tinygrad_rnn.demos.data.characters import MOST_STEPS, choose_text, read
from tinygrad_rnn.demos.kit import Array, options, quoted, subscript

from .model import Hidden, NextCharacter, Updates, train

MOST_ROWS, MOST_COLUMNS = 8, 6  # steps in a table

Index = tuple[int, ...]
Entry = tuple[str, tr.Tensor, Array, Index]  # its label, the weight and its gradient, and where
Steps = Annotated[
    int | None,
    kit.option("Steps to unroll.", min=1, max=MOST_STEPS, show_default="4, or all of --text"),
]
Text = Annotated[
    str | None, kit.option("The text to draw: one more character than steps.", show_default="hello")
]
EQUATIONS = {
    "rnn": ["h_t = tanh(x_t·W_xh + h_{t-1}·W_hh + b)"],
    "lstm": [
        "f_t = σ([h_{t-1}, x_t]·W_f + b_f)",
        "i_t = σ([h_{t-1}, x_t]·W_i + b_i)",
        "C̃_t = tanh([h_{t-1}, x_t]·W_C + b_C)",
        "o_t = σ([h_{t-1}, x_t]·W_o + b_o)",
        "C_t = f_t ⊙ C_{t-1} + i_t ⊙ C̃_t",
        "h_t = o_t ⊙ tanh(C_t)",
    ],
    "gru": [
        "r_t = σ([h_{t-1}, x_t]·W_r + b_r)",
        "z_t = σ([h_{t-1}, x_t]·W_z + b_z)",
        "h̃_t = tanh([r_t ⊙ h_{t-1}, x_t]·W_h + b_h)",
        "h_t = (1 − z_t) ⊙ h_{t-1} + z_t ⊙ h̃_t",
    ],
}


def lesson(
    run: kit.Run,
    cell: options.Cell = "rnn",
    steps: Steps = None,
    text: Text = None,
    data: options.File = None,
    hidden: Hidden = 24,
    updates: Updates = 300,
) -> None:
    page, text = run.page, choose_text(text, steps, data)
    corpus, vocabulary = read(data, also=text)
    ids = vocabulary.encode(text)
    model = NextCharacter(cell, len(vocabulary), hidden, run.seed)
    train(run, model, vocabulary.encode(corpus), updates)

    L, _ = model(ids)  # every picture and table below comes from this one graph
    folded = show_player(page, L, cell, text)
    show_training(page, hidden, data, text, corpus)
    show_loop(page, cell, folded)
    show_unrolled(page, L, text)
    show_losses(page, L, text, vocabulary)
    show_meetings(page, L)
    show_shares(page, model, L, ids)
    show_check(page, model, L, ids)
    try_next(page)
    page.record(cell=cell, text=text, steps=len(text) - 1)


def show_player(page: kit.Page, L: tr.Tensor, cell: str, text: str) -> viz.Figure | None:
    player = viz.animate(L, inputs=text[:-1], targets=text[1:], title=f"{cell.upper()} on “{text}”")
    page.text(
        """This small {} reads “{}” one character at a time, and at each step it predicts the next.
        Press **Play**: its loop unrolls, the values flow forward, and the gradients flow back. Step
        with the arrow keys, and click any box to see its numbers.""",
        *(cell.upper(), text),
    )
    page.player(player)
    return player.folded


def show_training(page: kit.Page, hidden: int, data: options.File, text: str, corpus: str) -> None:
    summary = page.histories["model"].summary()
    page.text(
        """The network is real. It has {} hidden units, and was just trained for {:,} updates on {},
        while its loss went from {:.2f} to {:.2f} nats a character. What you see is the gradient
        that “{}” would give it next.""",
        *(hidden, summary["updates"], data.name if data else kit.datasets.ENGLISH_CREDIT),
        *(summary["first_loss"], summary["last_loss"], text),
    )
    if unseen := sorted(set(text) - set(corpus)):
        remark = f"Training never met {', '.join(map(quoted, unseen))}, so expect high losses."
        page.text("{}", remark)
        kit.say(remark)


def show_loop(page: kit.Page, cell: str, picture: viz.Figure | None) -> None:
    page.heading("One cell, with a loop")
    page.text(
        """The state is all that the network remembers. Each step makes a new one from the
        old one and from x_t, the character as a one-hot row. From h_t come the scores y_t for what
        may follow, and L_t is large when the true next character scored low."""
    )
    page.equations(*EQUATIONS[cell], "y_t = h_t·W_hy + c", "L_t = −log softmax(y_t)[target]")
    page.figure(picture, "folded", "The state is fed back into the cell that made it.")


def show_unrolled(page: kit.Page, L: tr.Tensor, text: str) -> None:
    page.heading("Unrolled, it is an ordinary graph")
    page.text(
        """Running the loop records one copy of the cell for each step. What is left has no loop,
        so the usual backward pass applies, and that is all that backpropagation through time
        (BPTT) is. Nobody derived it for this cell."""
    )
    terms = [f"L{subscript(t + 1)}" for t in range(len(text) - 1)]
    page.equations("L = " + " + ".join(terms if len(terms) <= 6 else [*terms[:2], "…", terms[-1]]))
    caption = "Arrows show where values go. Their colour and width show the gradient that returns."
    page.figure(viz.draw(L, inputs=text[:-1], targets=text[1:]), "unrolled", caption, png=True)


def show_losses(page: kit.Page, L: tr.Tensor, text: str, vocabulary: kit.Vocabulary) -> None:
    losses = [loss.item() for loss in tr.history(L, "L")]
    guesses = vocabulary.decode([int(y.value.argmax()) for y in tr.history(L, "y")])
    rows = []
    for t, (loss, guess) in enumerate(zip(losses[:MOST_ROWS], guesses, strict=False)):
        x, target = text[t], text[t + 1]
        likeliest = kit.mark(quoted(guess), guess == target)
        rows.append([t + 1, quoted(x), quoted(target), f"{np.exp(-loss):.1%}", loss, likeliest])
    page.table(
        ["Step", "Input", "Target", "Its probability", "Loss", "Likeliest"],
        rows,
        f"Summed over all the steps, L = {L.item():.4g}.",
    )
    page.record(loss=L.item(), step_losses=losses)


def show_meetings(page: kit.Page, L: tr.Tensor) -> None:
    page.heading("Two gradients meet at each state")
    page.text(
        """h_t serves twice: for this step's prediction, and for the next step. So its gradient is
        the sum of two, and the second carries the blame for every later mistake. The last state
        has no next step."""
    )
    page.equations("∂L/∂h_t = ∂L_t/∂h_t + ∂(L_{t+1} + … + L_T)/∂h_t")
    states, losses, meetings = tr.history(L, "h"), tr.history(L, "L"), []
    for h, loss, total in zip(states, losses, tr.grad(L, states), strict=True):
        own = tr.grad(loss, [h])[0].value
        meetings.append([float(np.linalg.norm(g)) for g in (own, total.value - own, total.value)])
    page.table(
        ["State", "From its own loss", "From the next step", "Their sum"],
        [[f"h{subscript(t + 1)}", *norms] for t, norms in enumerate(meetings[:MOST_ROWS])],
        "These are norms. The vectors add; their lengths need not.",
    )
    kinds = ("own", "later", "total")
    page.record(state_gradients=dict(zip(kinds, np.transpose(meetings), strict=True)))


def show_shares(page: kit.Page, model: NextCharacter, L: tr.Tensor, ids: Array) -> None:
    page.heading("A shared weight collects a share from each step")
    page.text(
        """Every step uses the same weights, so every step has a say in how they should change. The
        backward pass adds the shares up, and `tr.gradient_by_step` keeps them apart. Here is the
        entry of each weight that has the largest gradient."""
    )
    rows, share_norms, error = [], {}, 0.0
    for label, w, gradient, entry in steepest_entries(model, L):
        shares = tr.gradient_by_step(L, w)  # (T, *w.shape)
        first, later = np.split(np.array([share[entry] for share in shares]), [MOST_COLUMNS])
        numbers = [*first, *[later.sum()] * bool(later.size), gradient[entry]]
        rows.append([label, *(f"{x:.4f}" for x in numbers)])
        share_norms[w.name] = [np.linalg.norm(share) for share in shares]
        error = max(error, np.abs(shares.sum(0) - gradient).max())
    columns = [f"t = {t + 1}" for t in range(len(first))] + ["Later"] * bool(later.size)
    page.table(
        ["Entry", *columns, "Gradient"], rows, "In each row, the shares add up to the gradient."
    )

    page.text("A longer text makes a larger graph, but needs no more weights.")
    sizes = {}
    for steps in (4, 40, 400):
        nodes = ancestors(model(np.resize(ids, steps + 1))[0])
        sizes[steps] = len(nodes), sum(node.size for node in nodes if node.is_parameter)
    page.table(
        ["Steps", "Tensors in the graph", "Parameters in the graph"],
        [[steps, *size] for steps, size in sizes.items()],
    )
    parameters = {steps: size[1] for steps, size in sizes.items()}
    page.record(share_norms=share_norms, shares_error=error, parameters_by_steps=parameters)


def show_check(page: kit.Page, model: NextCharacter, L: tr.Tensor, ids: Array) -> None:
    page.heading("Is the gradient right?")
    page.text(
        """Nudge one entry up and down, run the same text again, and see how the loss moves. This
        needs no calculus, but it takes two forward passes for each entry, where one backward pass
        gave all {:,}.""",
        sum(w.size for w in model.parameters()),
    )
    page.equations("∂L/∂w ≈ (L(w + ε) − L(w − ε)) / 2ε")
    rows, gaps = [], []
    for label, w, gradient, entry in steepest_entries(model, L):
        claimed, measured = gradient[entry], measured_slope(model, ids, w, entry)
        gaps.append(abs(claimed - measured))
        rows.append([label, f"{claimed:.8f}", f"{measured:.8f}", f"{gaps[-1]:.0e}"])
    page.table(["Entry", "Backward pass", "Finite difference", "Gap"], rows)
    tried = max(1, 100 // len(ids))
    gap = max(tr.check_grads(lambda m: m(ids)[0], model, max_entries=tried), *gaps)
    page.text(
        """`tr.check_grads` also tried up to {} random entries of each weight. The largest gap of
        all was {:.0e}.""",
        *(tried, gap),
    )
    kit.say(f"L = {L.item():.4g}. Its gradient agrees with finite differences to {gap:.0e}.")
    page.record(finite_difference_error=gap)


def try_next(page: kit.Page) -> None:
    page.heading("Try next")
    page.sample(
        "tinygrad-rnn unroll --cell lstm --steps 3\n"
        'tinygrad-rnn unroll --text "backprop" --data my-book.txt\n'
        "tinygrad-rnn truncate"
    )


def steepest_entries(model: NextCharacter, L: tr.Tensor) -> Iterator[Entry]:
    """The entry of each weight that has the largest gradient."""
    for w, gradient in zip(model.parameters(), tr.grad(L, model.parameters()), strict=True):
        at = tuple(map(int, np.unravel_index(np.abs(gradient.value).argmax(), w.shape)))
        yield f"{w.name}{list(at)}", w, gradient.value, at


def measured_slope(model: NextCharacter, ids: Array, w: tr.Tensor, entry: Index) -> float:
    eps, centre, ends = 1e-5, w.value, []
    for nudge in (eps, -eps):
        w.data[entry] += nudge
        ends.append(model(ids)[0].item())
        w.data = centre
    return float(ends[0] - ends[1]) / (2 * eps)
