"""Whether the checkpoint in a folder fits a command line: to answer with, or to resume from."""

import hashlib
from pathlib import Path
from typing import Any

from ..console import UserError, say
from ..data.files import read_bytes
from . import checkpoints
from .checkpoints import Saved

# These may change when a run is resumed. Every other setting is fixed by the checkpoint.
BUDGET = {"updates", "seconds", "lr", "fuse"}
Settings = dict[str, Any]


def is_trained(out: Path, lesson: str, typed: Settings) -> bool:
    """Whether `out` has a model that agrees with every setting that the user typed."""
    saved = checkpoints.find(out)
    if saved is None or saved.lesson != lesson:
        say(f"There is no trained `{lesson}` model in {out}, so training comes first.")
    elif changed := _changed(saved, typed):
        say(f"The model in {out} had another {flag(changed[0])}, so training comes first.")
    else:
        say(f"Using the model in {out}, trained for {saved.progress['updates']:,} updates.")
        return True
    return False


def resumed(out: Path, lesson: str, settings: Settings, given: set[str]) -> Settings:
    """The settings, with the checkpoint's in place of those that the user did not type."""
    saved = checkpoints.find(out)
    if saved is None or saved.lesson != lesson:
        raise UserError(
            f"There is no checkpoint of `{lesson}` in {out} to resume. Give the same --out as "
            "before, or leave out --resume to start afresh."
        )
    if given & {"updates", "seconds"}:  # a new budget replaces the old one whole
        given = given | {"updates", "seconds"}
    settings = dict(settings)
    for key in settings.keys() & saved.settings.keys() - given:
        value = saved.settings[key]
        if key in saved.digests:
            value = [*map(Path, value)] if isinstance(value, list) else Path(value)
        settings[key] = value
    for key in _changed(saved, {k: v for k, v in settings.items() if k not in BUDGET}):
        was = saved.facts.get(key, saved.settings.get(key))
        raise UserError(
            f"The checkpoint in {out} was trained with another {flag(key)} "
            f"({'the contents differ' if key in saved.digests else was or 'none'}). Resume as it "
            "was trained, or leave out --resume to start afresh."
        )
    say(f"Resuming from {saved.path}, at update {saved.progress['updates']:,}.")
    return settings


def _changed(saved: Saved, settings: Settings) -> list[str]:
    """A setting left to the lesson, such as --hidden, also agrees with what the lesson chose."""
    now, then = settings | digests_of(settings), saved.settings | saved.digests
    chosen = then | saved.facts
    return [key for key in settings if key in then and now[key] not in (then[key], chosen[key])]


def digests_of(settings: Settings) -> dict[str, list[str]]:
    """Data files are known by their contents, so they may be moved but not changed."""
    lists = {key: v if isinstance(v, list) else [v] for key, v in settings.items()}
    return {k: [*map(_digest, v)] for k, v in lists.items() if v and isinstance(v[0], Path)}


def _digest(path: Path) -> str:
    if not path.is_file():
        raise UserError(
            f"{path} is gone, or is not an ordinary file. Training needs data that it can read "
            "again: give the path where it is saved now."
        )
    return hashlib.sha256(read_bytes(path)).hexdigest()


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
