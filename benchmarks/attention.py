"""Attention and a small Transformer's training step, beside PyTorch: python -m benchmarks.attention

Both sides run in float32 on the same weights and the same threads, and their gradients are compared
before anything is timed. PyTorch uses its own fused kernels.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

import tinygrad_rnn as tr
from tinygrad_rnn import models, nn, optim

from .measure import heading, ms, race, row, summary

Pass = Callable[[], Any]  # runs once, and returns a gradient to compare
Case = tuple[str, str, Pass, Pass]
VOCABULARY = 65


def attention(B: int, H: int, T: int, D: int, window: int | None = None) -> Case:
    *qkv, upstream = np.random.default_rng(0).normal(size=(4, B, H, T, D)).astype(np.float32)
    ours = [tr.Tensor(x, requires_grad=True) for x in qkv]
    theirs = [torch.tensor(x, requires_grad=True) for x in qkv]
    mask = torch.tensor(nn.window_mask(T, T, window, causal=True)) if window else None

    def our_pass() -> Any:
        y = (
            nn.local_attention(*ours, window, True)
            if window
            else nn.attention(*ours, causal=True)[0]
        )
        return tr.grad(y, ours, seed=upstream)[0].value

    def their_pass() -> Any:
        y = F.scaled_dot_product_attention(*theirs, mask, is_causal=not window)
        return torch.autograd.grad(y, theirs, torch.from_numpy(upstream))[0].numpy()

    name = f"Window of {window} (PyTorch: masked)" if window else "Causal attention"
    return name, f"{B}, {T}, {H * D}, {H}", our_pass, their_pass


class TorchDecoder(torch.nn.Module):
    """A `models.TransformerDecoder` with learned positions, copied onto PyTorch's own layers."""

    def __init__(self, model: models.TransformerDecoder, heads: int) -> None:
        super().__init__()
        self.embedding, self.head = nn.to_torch(model.embedding), nn.to_torch(model.head)
        self.positions = torch.nn.Parameter(torch.tensor(model.state_dict()["positions.W"]))
        self.blocks, self.norm = torch.nn.ModuleList(), nn.to_torch(model.stack.norm)
        for ours in model.stack.blocks:
            size, wide = ours.feed_forward.widen.W.shape
            block = torch.nn.TransformerEncoderLayer(
                size, heads, wide, 0.0, batch_first=True, norm_first=True
            )
            block.self_attn = nn.to_torch(ours.self_attention)
            block.norm1, block.norm2 = nn.to_torch(ours.self_norm), nn.to_torch(ours.feed_norm)
            block.linear1 = nn.to_torch(ours.feed_forward.widen)
            block.linear2 = nn.to_torch(ours.feed_forward.narrow)
            self.blocks.append(block)
        self.mask = torch.nn.Transformer.generate_square_subsequent_mask(len(self.positions))

    def forward(self, tokens: Any) -> Any:
        x = self.embedding(tokens) + self.positions
        for block in self.blocks:
            x = block(x, self.mask, is_causal=True)
        return self.head(self.norm(x))


def training_step(B: int, T: int, D: int, H: int) -> Case:
    ours = models.TransformerDecoder(VOCABULARY, D, H, 2, positions="learned", max_length=T, rng=0)
    theirs = TorchDecoder(ours, H)
    our_optimiser = optim.AdamW(ours.parameters())
    their_optimiser = torch.optim.AdamW(theirs.parameters())
    inputs, targets = np.random.default_rng(0).integers(0, VOCABULARY, (2, B, T))

    def our_pass() -> Any:
        our_optimiser.zero_grad()
        nn.cross_entropy(ours(inputs)[0], targets).backward()
        optim.clip_grad_norm(our_optimiser.parameters, 1.0)
        our_optimiser.step()
        return our_optimiser.parameters[0].grad

    def their_pass() -> Any:
        their_optimiser.zero_grad()
        logits = theirs(torch.from_numpy(inputs)).flatten(0, 1)
        F.cross_entropy(logits, torch.from_numpy(targets).flatten()).backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 1.0)
        their_optimiser.step()
        return theirs.embedding.weight.grad.numpy()

    return "Transformer update, 2 layers", f"{B}, {T}, {D}, {H}", our_pass, their_pass


def cases() -> Iterator[Case]:
    yield attention(1, 2, 16, 16)
    yield attention(16, 4, 64, 16)
    yield attention(7, 3, 101, 24)
    yield attention(1, 4, 1024, 64)
    yield attention(1, 4, 2048, 64, window=64)
    yield training_step(1, 16, 32, 2)
    yield training_step(16, 64, 64, 4)
    yield training_step(5, 83, 96, 3)
    yield training_step(8, 128, 256, 4)


def main() -> None:
    print("Forward and backward, in milliseconds. Above 1×, ours is the faster.\n")
    heading("Case", "Batch, length, width, heads", "Ours", "PyTorch", "Speed")
    ratios: dict[str, list[float]] = {}
    for name, sizes, ours, theirs in cases():
        found, expected = ours(), theirs()
        np.testing.assert_allclose(
            found, expected, atol=2e-3 * np.abs(expected).max(), err_msg=name
        )
        mine, peer = race({"ours": ours, "theirs": theirs}, seconds=0.6).values()
        ratios.setdefault(name, []).append(peer / mine)
        row(name, sizes, ms(mine), ms(peer), f"{peer / mine:.2f}×")
    print("\nGeometric means:\n")
    for name, own in ratios.items():
        print(f"- {name}: {summary(own)}")


if __name__ == "__main__":
    main()
