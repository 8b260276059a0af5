"""The terminal: arguments, messages, progress bars, and the errors that need no traceback."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn


class UserError(Exception):
    """A mistake that the user can fix. The message names the cause and the remedy."""


EXPECTED_ERRORS = (UserError, OSError, ImportError, MemoryError)


def invoke(name: str, function: Callable[..., Any], arguments: Sequence[str]) -> int:
    """Parse the arguments by the function's signature, call it, and return the exit status."""
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.command(context_settings={"help_option_names": ["-h", "--help"]})(function)
    try:
        app(list(arguments), prog_name=f"tinygrad-rnn {name}")
    except SystemExit as stop:
        return int(stop.code or 0)
    return 0


def explain(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return "There is not enough memory. Try a smaller --hidden, or less data."
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}. Check the path and its permissions."
    return str(error)


def missing_extra(what: str, extra: str) -> UserError:
    return UserError(
        f"{what} comes with the `{extra}` extra. To install it, run this in the project's "
        f'folder: pip install ".[{extra}]"'
    )


def say(message: str) -> None:
    """Report progress. It goes to standard error, so that answers can be piped alone."""
    print(message, file=sys.stderr, flush=True)


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[float, str], None]]:
    """Gives a function that shows the part that is done, and a status such as the loss."""
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=24),
        TaskProgressColumn(),
        TextColumn("{task.fields[status]}", markup=False),
        TimeRemainingColumn(compact=True, elapsed_when_finished=True),
        console=Console(stderr=True),
        refresh_per_second=4,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(description, total=1, status="")
        yield lambda done, status: bar.update(task, completed=done, status=status)


def track[Item](items: Iterable[Item], description: str) -> Iterator[Item]:
    """Iterate under a progress bar, for slow work other than training."""
    items = list(items)
    with progress_bar(description) as show:
        for done, item in enumerate(items, start=1):
            yield item
            show(done / len(items), "")
