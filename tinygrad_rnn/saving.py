"""Weights on disk, as safetensors: numbers and text only, so opening a file runs no code."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from .core.tensor import Array
    from .nn import Module

FORMAT_VERSION = 1
TRAINING_PREFIX = "training/"  # a checkpoint's other arrays, which `load` passes over

PathLike = str | os.PathLike[str]


def save(module: Module, path: PathLike) -> None:
    """Write a module's parameters to a safetensors file, under the names of its `state_dict`.

    Missing folders are made. An earlier file stays whole until the new one is.
    """
    write_arrays(path, module.state_dict())


def load(module: Module, path: PathLike) -> None:
    """Read parameters from `tr.save`, or from a lesson's checkpoint, into a module.

    The file holds no code, so build the module first, with the same sizes. If the file does not
    fit, the module is left as it was.
    """
    arrays, _ = read_arrays(path)
    weights = {key: value for key, value in arrays.items() if not key.startswith(TRAINING_PREFIX)}
    try:
        module.load_state_dict(weights)
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None


def write_arrays(
    path: PathLike, arrays: Mapping[str, Array], notes: Mapping[str, str] | None = None
) -> None:
    """Write arrays and text notes atomically, stamped with the format version."""
    from safetensors.numpy import save as to_bytes

    content = to_bytes(
        {key: np.asarray(value, order="C") for key, value in arrays.items()},
        {**(notes or {}), "format_version": str(FORMAT_VERSION)},
    )
    target = os.path.realpath(path)
    os.makedirs(os.path.dirname(target), exist_ok=True)
    draft = f"{target}.{os.urandom(4).hex()}.tmp"
    try:
        with open(draft, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        if os.path.exists(draft):
            os.remove(draft)


def read_arrays(path: PathLike) -> tuple[dict[str, Array], dict[str, str]]:
    """The arrays and the notes of a safetensors file."""
    from safetensors import SafetensorError, safe_open

    path = os.fspath(path)
    if not os.path.isfile(path):
        raise FileNotFoundError(f"There is no weights file at {path}. Check the path.")
    try:
        with safe_open(path, framework="numpy") as file:
            notes = file.metadata() or {}
            arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    except (SafetensorError, TypeError) as error:
        raise ValueError(
            f"{path} is truncated, damaged or not a safetensors file of NumPy arrays ({error}). "
            "Copy it again, or write a new one with tr.save."
        ) from None
    if notes.get("format_version", "1") not in map(str, range(1, FORMAT_VERSION + 1)):
        raise ValueError(
            f"{path} has format version {notes['format_version']}, but this release reads up to "
            f"version {FORMAT_VERSION}. Upgrade tinygrad_rnn."
        )
    return arrays, notes
