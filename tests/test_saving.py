import os
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import tinygrad_rnn as tr
from tinygrad_rnn import nn


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "새 folder" / "weights.safetensors"
    tr.save(nn.LSTM(2, 3, num_layers=2, rng=0), path)
    return path


def same_weights(a, b):
    pairs = zip(a.parameters(), b.parameters(), strict=True)
    return all(np.array_equal(p.data, q.data) for p, q in pairs)


def test_round_trip(path):
    model = nn.LSTM(2, 3, num_layers=2, rng=1)
    tr.load(model, path)
    assert same_weights(model, nn.LSTM(2, 3, num_layers=2, rng=0))


def test_transposed_and_scalar_parameters_survive(tmp_path):
    saved, loaded = nn.Module(), nn.Module()
    saved.W, saved.s = nn.Parameter(np.arange(6.0).reshape(2, 3).T), nn.Parameter(2.0)
    loaded.W, loaded.s = nn.Parameter(np.zeros((3, 2))), nn.Parameter(0.0)
    tr.save(saved, tmp_path / "w")
    tr.load(loaded, tmp_path / "w")
    assert same_weights(saved, loaded)


def test_format_version_1_opens():
    model = nn.LSTM(1, 1)
    tr.load(model, Path(__file__).parent / "saved" / "weights-v1.safetensors")
    assert [p.data.mean() for p in model.parameters()] == list(range(8))


def rewrite(path, version="1", **changes):
    arrays = nn.LSTM(2, 3, num_layers=2, rng=0).state_dict() | changes
    save_file({k: v for k, v in arrays.items() if v is not None}, path, {"format_version": version})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-5]), "truncated"),
        (lambda path: path.write_bytes(b""), "truncated"),
        (lambda path: path.unlink(), "no weights file"),
        (lambda path: rewrite(path, **{"cells.1.b_o": np.zeros(4)}), r"b_o has shape \(4,\)"),
        (lambda path: rewrite(path, **{"cells.1.b_o": None}), "b_o is missing"),
        (lambda path: rewrite(path, extra=np.zeros(1)), "extra is unexpected"),
        (lambda path: rewrite(path, version="99"), "version 99.*Upgrade"),
    ],
)
def test_a_failed_load_changes_nothing(path, damage, message):
    damage(path)
    model = nn.LSTM(2, 3, num_layers=2, rng=1)
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        tr.load(model, path)
    assert same_weights(model, nn.LSTM(2, 3, num_layers=2, rng=1))


def test_a_failed_save_keeps_the_earlier_file(path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        tr.save(nn.Linear(1, 1), path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]
