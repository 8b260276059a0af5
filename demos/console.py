"""The terminal: messages, progress bars, and the errors that need no traceback."""

import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

Item = TypeVar("Item")


class UserError(Exception):
    """A mistake that the user can mend. The message names the cause and the remedy."""


EXPECTED_ERRORS = (UserError, OSError, ImportError, MemoryError)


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


def progress_bar() -> Progress:
    """A bar whose tasks have a `status` field, for the loss and the like."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=24),
        TaskProgressColumn(),
        TextColumn("{task.fields[status]}", markup=False),
        TimeRemainingColumn(compact=True, elapsed_when_finished=True),
        console=Console(stderr=True),
        refresh_per_second=4,
        redirect_stdout=False,
    )


def track(items: Iterable[Item], description: str) -> Iterator[Item]:
    """Iterate under a progress bar, for slow work other than training."""
    items = list(items)
    with progress_bar() as bar:
        task = bar.add_task(description, total=len(items), status="")
        for item in items:
            yield item
            bar.advance(task)
