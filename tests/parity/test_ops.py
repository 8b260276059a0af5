"""Values, gradients and second derivatives of ops against PyTorch's, in float64."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose

import tinygrad_rnn as tr

IDS = np.random.default_rng(0).integers(0, 4, (2, 3, 5))

# Ours and PyTorch's, as functions of x (2, 3, 4) and W (4, 4).
PAIRS = {
    "softplus": (lambda x, W: tr.softplus(x), lambda x, W: F.softplus(x, threshold=700)),
    "silu": (lambda x, W: tr.silu(x), lambda x, W: F.silu(x)),
    "log1p": (lambda x, W: tr.log1p(x * x), lambda x, W: torch.log1p(x * x)),
    "expm1": (lambda x, W: tr.expm1(x), lambda x, W: torch.expm1(x)),
    "logaddexp": (lambda x, W: tr.logaddexp(x, W[0]), lambda x, W: torch.logaddexp(x, W[0])),
    "logsumexp": (lambda x, W: tr.logsumexp(x, (0, 2)), lambda x, W: torch.logsumexp(x, (0, 2))),
    "cumsum": (lambda x, W: tr.cumsum(x, 1), lambda x, W: torch.cumsum(x, 1)),
    "norm": (lambda x, W: tr.norm(x, axis=-1), lambda x, W: torch.linalg.norm(x, dim=-1)),
    "3-norm": (lambda x, W: tr.norm(x, 3, 1), lambda x, W: torch.linalg.norm(x, 3, 1)),
    "matrix norm": (lambda x, W: tr.norm(W, np.inf), lambda x, W: torch.linalg.norm(W, np.inf)),
    "roll": (lambda x, W: tr.roll(x, (1, -2), (1, 2)), lambda x, W: x.roll((1, -2), (1, 2))),
    "flip": (lambda x, W: tr.flip(x, (0, -1)), lambda x, W: x.flip((0, -1))),
    "tril": (lambda x, W: tr.tril(x, -1), lambda x, W: torch.tril(x, -1)),
    "triu": (lambda x, W: tr.triu(x, 1), lambda x, W: torch.triu(x, 1)),
    "diag": (lambda x, W: tr.diag(tr.diag(W, 1), -2), lambda x, W: W.diag(1).diag(-2)),
    "take_along_axis": (
        lambda x, W: tr.take_along_axis(x, IDS, -1),
        lambda x, W: torch.take_along_dim(x, torch.tensor(IDS), -1),
    ),
}
for ours, theirs in {"constant": 0, "edge": "replicate", "reflect": 0, "wrap": "circular"}.items():
    PAIRS[f"pad {ours}"] = (
        lambda x, W, mode=ours: tr.pad(x, [(0, 0), (0, 0), (2, 1)], mode),
        lambda x, W, mode=theirs or ours: F.pad(x, (2, 1), mode),
    )
for letters in ("bti,ij,bsj->bts", "...i,ii,...j->...ij", "bti,jk,btk"):
    PAIRS[f"einsum {letters}"] = (
        lambda x, W, letters=letters: tr.einsum(letters, x, W, x),
        lambda x, W, letters=letters: torch.einsum(letters, x, W, x),
    )


@pytest.mark.parametrize("name", PAIRS)
@pytest.mark.parametrize("scale", [1e-3, 1, 30])
def test_an_op_matches_pytorch(name, scale):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(0, scale, shape) for shape in ((2, 3, 4), (4, 4))]

    def results(function, tensor, grad):
        xs = [tensor(array, requires_grad=True) for array in arrays]
        y = function(*xs)
        weights = tensor(np.random.default_rng(1).normal(size=tuple(y.shape)))
        first = grad((y * y * weights).sum() + sum((x * x * x).sum() for x in xs), xs, True)
        second = grad(sum((g * x).sum() for g, x in zip(first, xs, strict=True)), xs, False)
        return [np.array(t.tolist()) for t in (y, *first, *second)]

    def torch_grad(y, xs, create_graph):
        return torch.autograd.grad(y, xs, create_graph=create_graph)

    ours, theirs = PAIRS[name]
    found, expected = results(ours, tr.Tensor, tr.grad), results(theirs, torch.tensor, torch_grad)
    for a, b in zip(found, expected, strict=True):
        assert_allclose(a, b, rtol=1e-9, atol=1e-11 * np.abs(b).max(), strict=True)
