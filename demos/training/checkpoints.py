"""Checkpoints: one safetensors file per model, with all it takes to resume or to predict."""

import itertools
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from tinygrad_rnn import nn, saving
from tinygrad_rnn.core.tensor import Array

from ..console import UserError, say
from ..data.vocabulary import Vocabulary

PATTERN = "checkpoint*.safetensors"
NOTES = ("lesson", "settings", "digests", "facts", "progress")


def checkpoint_path(folder: Path, name: str | None) -> Path:
    """A lesson's main model has no name."""
    suffix = "" if name is None else "-" + re.sub(r"\W+", "-", name.lower()).strip("-")
    return folder / f"checkpoint{suffix}.safetensors"


@dataclass
class Saved:
    """A checkpoint, opened. `saved["hidden"]` is a fact that the lesson kept, or an option."""

    path: Path
    arrays: dict[str, Array]
    lesson: str
    settings: dict[str, Any]
    digests: dict[str, list[str]]
    facts: dict[str, Any]
    progress: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            arrays, notes = saving.read_arrays(path)
        except ValueError as error:
            raise UserError(str(error)) from None
        try:
            return cls(path, arrays, *(json.loads(notes[key]) for key in NOTES))
        except KeyError, ValueError:
            raise UserError(
                f"{path} holds weights, but is not a lesson's checkpoint. Choose another --out."
            ) from None

    def __getitem__(self, key: str) -> Any:
        return self.facts[key] if key in self.facts else self.settings[key]

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self["vocabulary"])

    def weights(self) -> dict[str, Array]:
        return {k: v for k, v in self.arrays.items() if not k.startswith(saving.TRAINING_PREFIX)}

    def group(self, name: str) -> dict[str, Array]:
        """One of the groups of arrays that only training needs, such as the optimiser's."""
        prefix = f"{saving.TRAINING_PREFIX}{name}/"
        return {k.removeprefix(prefix): v for k, v in self.arrays.items() if k.startswith(prefix)}

    def load[Model: nn.Module](self, model: Model, name: str | None = None) -> Model:
        """Give `model` the best weights of the model trained as `name`, ready to predict."""
        path = checkpoint_path(self.path.parent, name)
        if not path.exists():
            raise UserError(f"Training stopped before it wrote {path}. Finish it with --resume.")
        saved = self if path == self.path else Saved.read(path)
        if not saved.progress["finished"]:
            say(
                f"Training stopped after {saved.progress['updates']:,} updates, so this is the "
                "best model up to then. Add --resume to finish it."
            )
        try:
            model.load_state_dict(saved.weights())
        except ValueError as error:
            raise UserError(f"{path}: {error}") from None
        return model.eval()


def find(folder: Path) -> Saved | None:
    """The latest checkpoint in a folder. All of a run's checkpoints hold the same settings."""
    latest = max(folder.glob(PATTERN), key=lambda path: path.stat().st_mtime_ns, default=None)
    return Saved.read(latest) if latest else None


@dataclass
class Checkpoints:
    """Writes the checkpoints of one run, and never over those of another."""

    folder: Path
    lesson: str
    settings: dict[str, Any]
    digests: dict[str, list[str]]
    facts: dict[str, Any] = field(default_factory=dict)
    _own: dict[Path, tuple[int, int]] = field(default_factory=dict)

    def path(self, name: str | None) -> Path:
        return checkpoint_path(self.folder, name)

    def adopt(self) -> None:
        """Take the checkpoints in the folder as this run's, to resume from."""
        self._own = {path: _identity(path) for path in self.folder.glob(PATTERN)}

    def read(self, name: str | None) -> Saved | None:
        path = self.path(name)
        if path not in self._own:
            return None
        saved = Saved.read(path)
        facts = json.loads(json.dumps(self.facts, default=_plain))
        for key in facts.keys() & saved.facts.keys():
            if facts[key] != saved.facts[key] and not isinstance(facts[key], float):
                raise UserError(
                    f"{path} was trained with another {key}, so the lesson's data has changed "
                    "since. It can still predict. To train, leave out --resume."
                )
        return saved

    def write(
        self,
        name: str | None,
        weights: Mapping[str, Array],
        groups: Mapping[str, Mapping[str, Array]],
        progress: Mapping[str, Any],
    ) -> Path:
        self._set_aside([p for p in self.folder.glob(PATTERN) if self._own.get(p) != _identity(p)])
        arrays = dict(weights)
        for group, members in groups.items():
            arrays |= {f"{saving.TRAINING_PREFIX}{group}/{key}": v for key, v in members.items()}
        values = (self.lesson, self.settings, self.digests, self.facts, progress)
        notes = {key: json.dumps(v, default=_plain) for key, v in zip(NOTES, values, strict=True)}
        path = self.path(name)
        saving.write_arrays(path, arrays, notes)
        self._own[path] = _identity(path)
        return path

    def _set_aside(self, paths: list[Path]) -> None:
        if paths:
            folders = (self.folder / "earlier" / str(n) for n in itertools.count(1))
            earlier = next(folder for folder in folders if not folder.exists())
            earlier.mkdir(parents=True)
            for path in paths:
                path.rename(earlier / path.name)
            say(f"Moved another run's checkpoint to {earlier}. To use it, give that as --out.")


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_ino, status.st_mtime_ns


def _plain(value: Any) -> Any:
    if isinstance(value, Path):
        return str(value.resolve())
    if isinstance(value, (np.ndarray, np.generic)):
        return value.tolist()
    raise TypeError(f"A checkpoint's facts are JSON values, and {value!r} is not one.")
