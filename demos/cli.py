"""The `tinygrad-rnn` command. It imports only the lesson or command that was asked for."""

import difflib
import importlib
import io
import sys
from collections.abc import Sequence

import tinygrad_rnn as tr

from .allocator import keep_freed_memory
from .catalogue import LESSONS, PARTS

# Each is the function of that name in that module.
COMMANDS = {
    "all": ("course", "build_all", "Build the whole course as a static site"),
    "exercises": ("exercises", "exercises", "Write the starter files into a folder"),
    "check": ("exercises", "check", "Test your answer to an exercise"),
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status."""
    keep_freed_memory()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # a console that lacks a letter shows "?"
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in ("-h", "--help", "--version"):
        print(f"tinygrad-rnn {tr.__version__}" if name == "--version" else listing())
        return 0
    if name not in LESSONS and name not in COMMANDS:
        close = difflib.get_close_matches(name, [*LESSONS, *COMMANDS], n=1)
        hint = f"Did you mean {close[0]!r}?" if close else "Run `tinygrad-rnn` to list them."
        print(f"Error: there is no lesson called {name!r}. {hint}", file=sys.stderr)
        return 2
    try:
        return _run(name, rest)
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        return 130


def _run(name: str, arguments: Sequence[str]) -> int:
    from . import console

    try:
        if name in LESSONS:
            from .commands import run_lesson

            return run_lesson(name, arguments)
        module, function, _ = COMMANDS[name]
        command = getattr(importlib.import_module(f".{module}", __package__), function)
        return console.invoke(name, command, arguments)
    except console.EXPECTED_ERRORS as error:
        print(f"Error: {console.explain(error)}", file=sys.stderr)
        return 1


def listing() -> str:
    lines = ["Usage: tinygrad-rnn LESSON [OPTIONS]"]
    groups = {part.title: part.lessons for part in PARTS} | {"Other commands": COMMANDS}
    for title, named in groups.items():
        lines += ["", title, *(f"  {name:<13}{summary}" for name, (*_, summary) in named.items())]
    lines += ["", "Start with `tinygrad-rnn unroll`. Add --help to any lesson for its options."]
    return "\n".join(lines)
