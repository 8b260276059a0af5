"""The rest of a training step must not eat the gain: whole jobs, beside PyTorch."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

import tinygrad_rnn as tr
from tinygrad_rnn import nn, optim

from .measure import heading, ms, race, row, summary

Runners = dict[str, Callable[[], Any]]
CHARACTERS = 65


class CharacterModel(nn.Module):
    def __init__(self, D: int, H: int) -> None:
        self.embed = nn.Embedding(CHARACTERS, D, rng=0)
        self.lstm = nn.LSTM(D, H, rng=1)
        self.head = nn.Linear(H, CHARACTERS, rng=2)

    def forward(self, tokens: Any, state: Any = None) -> tuple[Any, Any]:
        ys, state = self.lstm(self.embed(tokens), state)
        return self.head(ys), state


def in_torch(model: CharacterModel) -> tuple[Callable[..., Any], list[Any]]:
    embed, lstm, head = layers = [nn.to_torch(m) for m in (model.embed, model.lstm, model.head)]

    def forward(tokens: Any, state: Any = None) -> tuple[Any, Any]:
        ys, state = lstm(embed(tokens), state)
        return head(ys), state

    return forward, [parameter for layer in layers for parameter in layer.parameters()]


def update(T: int, B: int, D: int, H: int) -> Runners:
    """Embedding, LSTM, head, cross-entropy, clipping and Adam. Each runner returns the loss."""
    text = np.random.default_rng(0).integers(CHARACTERS, size=(B, T + 1))

    def ours(model: Any) -> Callable[[], float]:
        adam = optim.Adam(parameters := model.parameters())

        def run() -> float:
            adam.zero_grad()
            loss = nn.cross_entropy(model(text[:, :-1])[0], text[:, 1:])
            loss.backward()
            optim.clip_grad_norm(parameters, 1.0)
            adam.step()
            return float(loss.item())

        return run

    forward, parameters = in_torch(CharacterModel(D, H))
    adam, tokens = torch.optim.Adam(parameters), torch.tensor(text)

    def theirs() -> float:
        adam.zero_grad()
        loss = F.cross_entropy(forward(tokens[:, :-1])[0].flatten(0, 1), tokens[:, 1:].flatten())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        adam.step()
        return float(loss.item())

    fused, plain = ours(tr.fuse(CharacterModel(D, H))), ours(CharacterModel(D, H))
    return {"fused": fused, "plain": plain, "PyTorch": theirs}


def embedding(words: int, D: int, with_adam: bool) -> Runners:
    """Look up 32 × 64 tokens and take the table's gradient, which is dense on both sides."""
    ids = np.random.default_rng(0).integers(words, size=(32, 64))
    layer = nn.Embedding(words, D, rng=0)

    def runner(layer: Any, ids: Any, adam: Any) -> Callable[[], float]:
        def run() -> float:
            adam.zero_grad()
            vectors = layer(ids)
            loss = (vectors * vectors).mean()
            loss.backward()
            if with_adam:
                adam.step()
            return float(loss.item())

        return run

    theirs = nn.to_torch(layer)
    return {
        "plain": runner(layer, ids, optim.Adam(layer.parameters())),
        "PyTorch": runner(theirs, torch.tensor(ids), torch.optim.Adam(theirs.parameters())),
    }


def sampling(D: int, H: int, count: int = 50) -> Runners:
    """Draw tokens one at a time, each from the last. Runners return the last probabilities."""
    model = CharacterModel(D, H)

    def runner(forward: Any, no_grad: Any, wrap: Any, softmax: Any) -> Callable[[], Any]:
        def run() -> Any:
            token, state, rng = 0, None, np.random.default_rng(0)
            with no_grad():
                for _ in range(count):
                    logits, state = forward(wrap([[token]]), state)
                    chances = np.asarray(softmax(logits, -1))[0, 0]
                    token = min(int(chances.cumsum().searchsorted(rng.random())), CHARACTERS - 1)
            return chances

        return run

    return {
        "fused": runner(tr.fuse(model), tr.no_grad, np.array, tr.softmax),
        "plain": runner(model, tr.no_grad, np.array, tr.softmax),
        "PyTorch": runner(in_torch(model)[0], torch.no_grad, torch.tensor, torch.softmax),
    }


JOBS: dict[str, Callable[[], Runners]] = {
    "Character-LSTM update, T 25, B 1, D 16, H 32": lambda: update(25, 1, 16, 32),
    "Character-LSTM update, T 50, B 16, D 32, H 64": lambda: update(50, 16, 32, 64),
    "Character-LSTM update, T 64, B 32, D 64, H 256": lambda: update(64, 32, 64, 256),
    "Embedding of 50,000 × 128, gradient": lambda: embedding(50_000, 128, with_adam=False),
    "Embedding of 50,000 × 128, gradient and Adam": lambda: embedding(50_000, 128, with_adam=True),
    "Sampling 50 tokens, H 64": lambda: sampling(32, 64),
    "Sampling 50 tokens, H 256": lambda: sampling(64, 256),
}


def main() -> None:
    print("Milliseconds, against torch.nn's layers. The results were checked to agree first.\n")
    heading("Job", "fused", "plain", "PyTorch", "fused vs PyTorch", "plain vs PyTorch")
    ratios: dict[str, list[float]] = {"fused": [], "plain": []}
    for title, make in JOBS.items():
        runners = make()
        *results, expected = (run() for run in runners.values())
        for result in results:
            np.testing.assert_allclose(result, expected, rtol=1e-3, err_msg=title)
        times = race(runners, seconds=0.9)
        speed_ups = {ours: times["PyTorch"] / times[ours] for ours in ratios if ours in times}
        for ours, speed_up in speed_ups.items():
            ratios[ours].append(speed_up)
        shown = (f"{speed_ups[ours]:.2f}×" if ours in times else "" for ours in ratios)
        row(title, *(ms(times.get(engine)) for engine in (*ratios, "PyTorch")), *shown)
    row("Geometric mean", "", "", "", *map(summary, ratios.values()))
