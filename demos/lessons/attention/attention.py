"""Follow one query through attention, train it soft and hard, and measure its direct path."""

import copy
from typing import Annotated, Any

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn import nn, viz
from tinygrad_rnn.demos import kit
from tinygrad_rnn.demos.kit import Array, options, plots

Distance = Annotated[int, kit.option("How far back to follow the gradient.", min=2, max=1000)]

KEYS, VALUES, PAIRS = "abcdefghijkl", 10, 6
METHODS = {"soft": "Soft", "sampled": "Hard, score function", "straight": "Hard, straight-through"}
Task = tuple[Array, ...]  # queries (B, 1), keys and values (B, PAIRS), and answers (B, 1)


def lesson(run: kit.Training, hidden: options.Hidden = 32, distance: Distance = 100) -> None:
    one_query(run.page)
    start = Lookup(hidden, run.rng(0))
    trained = {method: fit(run, copy.deepcopy(start), method) for method in METHODS}
    soft_and_hard(run, start, trained)
    gradient_noise(run, start, trained["soft"])
    direct_path(run, hidden, distance)


def one_query(page: kit.Page) -> None:
    page.text(
        """A dictionary compares a *query* with its *keys*, and returns the *value* of the key that
        matches. Attention does the same with vectors, by degrees: every key matches a little, and
        the answer is a blend of the values. A blend has a slope, so it can be learned."""
    )
    page.equations(
        "score = query · key     weights = softmax(scores)     output = Σ weight × value"
    )

    page.heading("One query, a stage at a time")
    q = tr.Tensor([1.0, 0.5], requires_grad=True, name="q")
    K = tr.Tensor([[2.0, 0.0], [0.0, 2.0], [-1.0, 1.0]], requires_grad=True, name="K")
    V = tr.Tensor([1.0, 2.0, 4.0], requires_grad=True, name="V")
    scores = (K @ q).named("scores")
    weights = tr.softmax(scores).named("weights")
    output = (weights @ V).named("output")
    L = ((output - 2) ** 2).named("L")
    L.backward()

    assert scores.grad is not None
    stages = [scores.value, weights.value, V.value, weights.value * V.value, scores.grad]
    page.table(
        ["Key", "Score", "Weight", "Value", "Weight × value", "∂L/∂score"],
        zip(map(str, K.tolist()), *stages, strict=True),
        f"The query is {q.tolist()}. The weights add up to 1, and the output is "
        f"{output.item():.4g}.",
    )
    page.text(
        """The loss asks for an output of 2. Step forward to build the output, and then back: a
        score is pushed up if its value would pull the output towards 2, and down if not.
        `nn.attention` is these three steps, with the scores divided by √d, so that long vectors
        do not saturate the softmax."""
    )
    page.player(viz.animate(L, title="Query, keys, scores, softmax, weighted sum"))
    page.record(scores=scores.value, weights=weights.value, output=output.item())


class Lookup(nn.Module):
    """Learns to use a table: given pairs of key and value, and one key, name its value."""

    def __init__(self, size: int, rng: np.random.Generator) -> None:
        self.query, self.key = (nn.Embedding(len(KEYS), size, scale=0.5, rng=rng) for _ in range(2))
        self.value = nn.Embedding(VALUES, size, rng=rng)
        self.head = nn.Linear(size, VALUES, rng=rng)

    def forward(self, task: Task, method: str, rng: Any = None) -> tuple[Any, ...]:
        """Logits, weights, and each pick's log-probability. With no `rng`, it picks the best."""
        q, k, v = self.query(task[0]), self.key(task[1]), self.value(task[2])
        if method == "soft":
            (output, weights), log_p = nn.attention(q, k, v), None
        else:
            output, weights, log_p = nn.hard_attention(
                q, k, v, sample=rng is not None, straight_through=method == "straight", rng=rng
            )
        return self.head(output), weights, log_p


def tasks(rng: np.random.Generator, count: int) -> Task:
    keys = rng.random((count, len(KEYS))).argsort(1)[:, :PAIRS]
    values, asked = rng.integers(0, VALUES, (count, PAIRS)), rng.integers(0, PAIRS, (count, 1))
    return np.take_along_axis(keys, asked, 1), keys, values, np.take_along_axis(values, asked, 1)


def objective(model: Lookup, task: Task, method: str, rng: Any) -> tr.Tensor:
    logits, _, log_p = model(task, method, rng)
    losses = nn.cross_entropy(logits, task[3], reduction="none")
    if method == "sampled":  # the baseline is the mean of the others, which this pick cannot move
        others = (losses.value.sum() - losses.value) / (losses.size - 1)
        return nn.score_function_loss(losses, log_p, baseline=others)
    return nn.score_function_loss(losses, log_p) if method == "no baseline" else losses.mean()


def query_gradient(model: Lookup, task: Task, method: str, rng: Any) -> Array:
    return tr.grad(objective(model, task, method, rng), [model.query.W])[0].value.ravel()


def accuracy(model: Lookup, task: Task, method: str) -> float:
    return float(np.mean(model(task, method)[0].argmax(-1) == task[3]))


def fit(run: kit.Training, model: Lookup, method: str) -> Lookup:
    def loss(update: kit.Update) -> tr.Tensor:
        return objective(model, tasks(update.rng, 32), method, update.rng)

    held_out = tasks(run.rng(1), 500)
    recipe, budget = kit.Recipe(0.01, fuse=False), kit.Budget(300, most=1000, share=1 / 3)
    validation = kit.Validation(lambda: 1 - accuracy(model, held_out, method), 30, patience=None)
    name = None if method == "soft" else method
    kit.train(run, model, loss, recipe, budget, validation, name, METHODS[method])
    return model


def soft_and_hard(run: kit.Run, start: Lookup, trained: dict[str, Lookup]) -> None:
    page, test = run.page, tasks(run.rng(2), 2000)
    scores = {method: accuracy(model, test, method) for method, model in trained.items()}
    picked = plots.norm(query_gradient(start, test, "plain pick", run.rng(3)))

    page.heading("Soft and hard")
    page.text(
        """*Hard* attention reads one position, drawn with the weights as its probabilities. But a
        small change of the scores leaves the pick as it was, so the pick has no slope: the gradient
        that reaches the queries here has norm {:g}. There are two ways round that.

        - **Score function.** Make a pick likelier if its loss was below a baseline, and rarer if
          above. On average this is exactly the gradient of the expected loss.
        - **Straight-through.** Use the pick going forward, and pretend on the way back that it was
          the soft weights. That is not the gradient of any loss, but it often points the right way.

        The task is a table of {} letters with a digit each, and one letter to look up. Every
        example has a new table, and the three models start from the same weights.""",
        picked,
        PAIRS,
    )
    page.equations("∇E[L] = E[∇L + (L − baseline)·∇log p(pick)]")
    blind = float(np.mean([np.bincount(row).max() for row in test[2]])) / PAIRS
    named = {METHODS[method]: score for method, score in scores.items()}
    page.scores("Right on new tables", named | {"The table's commonest digit": blind})
    caption = "In training the hard models draw their pick. In validation they take the best score."
    page.learning_curve(validation="error rate", caption=caption)
    one_table(page, trained, test)
    page.record(accuracy=scores, commonest_accuracy=blind, plain_pick_gradient=picked)


def one_table(page: kit.Page, trained: dict[str, Lookup], test: Task) -> None:
    query, keys, values, _ = (part[0] for part in test)
    looks = [model(test, method)[1].value[0, 0] for method, model in trained.items()]
    table = [f"{KEYS[key]}:{value}" for key, value in zip(keys, values, strict=True)]
    caption = f"Where each model looks for “{KEYS[query[0]]}” in one table."
    with page.plot("lookup", caption, size=(6.5, 2.2)) as ax:
        viz.attention_map(looks, METHODS.values(), table, ax=ax)
        ax.set(xlabel="key:value", ylabel="")


def gradient_noise(run: kit.Training, start: Lookup, trained: Lookup) -> None:
    model = copy.deepcopy(trained)  # it can name a value, but does not yet know where to look
    model.query, model.key = start.query, start.key
    draws, rng, fixed = 20 if run.quick else 300, run.rng(4), tasks(run.rng(5), 32)

    def gradients(method: str, fresh: bool) -> Array:
        batches = (tasks(rng, 32) if fresh else fixed for _ in range(draws))
        return np.array([query_gradient(model, batch, method, rng) for batch in batches], float)

    rows, variances = [], {}
    for method, label in (METHODS | {"no baseline": "Score function, no baseline"}).items():
        same, fresh = gradients(method, False), gradients(method, True)
        variances[method] = {"same_batch": same.var(0).sum(), "new_batches": fresh.var(0).sum()}
        rows.append([label, *variances[method].values(), np.sum(fresh.mean(0) ** 2)])

    run.page.heading("The price is noise")
    run.page.text(
        """Take one model, with trained values but untrained queries and keys, and ask each method
        {} times for the gradient of the queries. On one batch, soft attention always gives the same
        answer, so all the variance in the first column comes from the picks. Compare the variance
        with the last column, the signal: their ratio is about how many batches must be averaged
        before the signal stands out.""",
        draws,
    )
    run.page.table(
        ["Method", "Variance, one batch", "Variance, new batches", "‖mean gradient‖²"],
        rows,
        "Variances are summed over the entries of the gradient. A batch has 32 examples.",
    )
    run.page.record(gradient_variance=variances)


def direct_path(run: kit.Training, size: int, distance: int) -> None:
    shared: dict[str, Any] = {"rng": run.rng(6), "dtype": np.float64}
    xs = tr.Tensor(run.rng(7).normal(size=(4, distance + 1, size)), requires_grad=True)
    last = {
        name.upper(): tr.unroll(cell(size, size, **shared), xs)[0][:, -1]
        for name, cell in kit.CELLS.items()
    }
    last["Attention"] = nn.MultiHeadAttention(size, 1, **shared)(xs[:, -1:], xs)[0][:, 0]
    direction, norms = run.rng(8).normal(size=(4, size)), {}
    for name, h in last.items():
        gradient = tr.grad((h * direction).sum(), [xs])[0].value
        norms[name] = [plots.norm(gradient[:, t]) for t in range(distance, -1, -1)]

    run.page.heading("A direct path")
    run.page.text(
        """In a recurrent network, the gradient from the last output to an input {} steps back
        crosses every step between, and is multiplied by a Jacobian at each. With attention it
        crosses one weighted sum, however far back the input lies. It is shared among all the
        positions, but distance does not wear it down.""",
        distance,
    )
    caption = (
        f"Four untrained layers of {size} units on the same random inputs. Training can teach "
        "gates to stay open, as the lesson “memory” shows."
    )
    with run.page.plot("gradient-by-distance", caption) as ax:
        for name, line in norms.items():
            ax.semilogy(line, label=name)
        ax.set(xlabel="distance from the last step, T − t", ylabel="‖∂L/∂xₜ‖")
        ax.grid(axis="y")
        ax.legend()
    run.page.record(gradient_by_distance=norms)
