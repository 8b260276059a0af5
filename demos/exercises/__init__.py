"""The commands `exercises`, which writes the handouts, and `check`, which tests the answers."""

import importlib.util
import webbrowser
from pathlib import Path
from typing import Annotated

import typer

from ..console import UserError, missing_extra
from . import handouts


def exercises(
    folder: Annotated[Path, typer.Argument(help="Where to write them.")] = Path("exercises"),
    solutions: Annotated[
        bool, typer.Option("--solutions", help="Also write the solutions, into solutions/.")
    ] = False,
) -> None:
    """Write the starter files into a folder. A file that is already there is left as it is."""
    for file in handouts.FILES:
        _write_new(folder / file.name, handouts.starter(file))
    for file in handouts.FILES if solutions else ():
        _write_new(folder / "solutions" / file.name, handouts.solution(file))
    first = folder / handouts.FILES[0].name
    print(f'\nEach file says what to do. Check the first with: tinygrad-rnn check "{first}"')


def check(
    paths: Annotated[list[Path], typer.Argument(help="Answer files, or folders of them.")],
    open_it: Annotated[bool, typer.Option("--open", help="Open each picture.")] = False,
) -> None:
    """Test answers. For a wrong one, show the smallest failing input and draw where it fails."""
    if importlib.util.find_spec("hypothesis") is None:
        raise missing_extra("Hypothesis, which checks the answers,", "exercises")
    from .checker import check_file, picture_of

    files, passed = [file for path in paths for file in _answers(path)], 0
    for file in files:
        if check_file(file):
            passed += 1
        elif open_it and picture_of(file).exists():
            webbrowser.open(picture_of(file).resolve().as_uri())
    if len(files) > 1:
        print(f"{passed} of {len(files)} answers pass.")
    if passed < len(files):
        raise typer.Exit(1)


def _write_new(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        print(f"Kept  {path} (delete it to get a fresh one)")
    else:
        print(f"Wrote {path}")


def _answers(path: Path) -> list[Path]:
    files = sorted(path.glob("*.py")) if path.is_dir() else [path]
    answers = [file for file in files if handouts.exercise_of(file)]
    if not answers:
        raise UserError(
            f"Found no answer in {path}. An answer is a file from `tinygrad-rnn exercises`, "
            f'saved as UTF-8, with its line EXERCISE = "…" intact: {", ".join(handouts.NAMES)}.'
        )
    return answers
