"""`tinygrad-rnn all`: every lesson, and an index of them, as a static site."""

import traceback
from pathlib import Path
from typing import Annotated

import typer

from . import options
from .catalogue import LESSONS, PARTS
from .commands import run_lesson, show
from .console import EXPECTED_ERRORS, explain, say
from .report.page import Page

Folder = Annotated[Path, options.option("Folder to write to.", file_okay=False)]


def build_all(
    out: Folder = Path("out"),
    seed: options.Seed = 0,
    quick: options.Quick = False,
    open: options.Open = None,
) -> None:
    """Run every lesson and write an index of their pages. Each takes up to about a minute."""
    shared = ["--quick"] * quick + ["--seed", str(seed)] * bool(seed)
    summary = "From the chain rule to attention, drawn from real training runs"
    page = Page(
        out, "How autodiff trains recurrent networks", summary, ["tinygrad-rnn", "all", *shared]
    )
    failures = dict.fromkeys(LESSONS, "The build stopped before this lesson.")
    try:
        for number, name in enumerate(LESSONS, start=1):
            say(f"\nLesson {number} of {len(LESSONS)}: {name}")
            failures[name] = _attempt(name, [*shared, "--no-open", "--out", str(out / name)])
    finally:  # after Ctrl-C too, the index lists what there is
        index = _index(page, failures, quick)
    say("")
    show(index, open)
    for name in filter(failures.get, LESSONS):
        say(f"Error: `{name}` was not built. {failures[name]}")
    raise typer.Exit(int(any(failures.values())))


def _attempt(name: str, arguments: list[str]) -> str:
    """Why the lesson failed, or "" if it did not. One failure must not cost the other lessons."""
    try:
        status = run_lesson(name, arguments)
    except EXPECTED_ERRORS as error:
        return explain(error)
    except Exception as error:
        traceback.print_exc()
        return f"{type(error).__name__}: {error}"
    if status == 130:
        raise KeyboardInterrupt
    return f"It ended with status {status}." if status else ""


def _index(page: Page, failures: dict[str, str], quick: bool) -> Path:
    page.text("To change a lesson or give it your own data, see `tinygrad-rnn LESSON --help`.")
    if quick:
        page.text("This is a quick build: its models are barely trained, and score accordingly.")
    for part in PARTS:
        page.heading(part.title)
        page.add("cards", part.lessons, failures)
    page.record(
        built=[name for name in LESSONS if not failures[name]],
        failed={name: failure for name, failure in failures.items() if failure},
    )
    return page.save()
