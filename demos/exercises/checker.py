"""Runs an answer through the parts of its exercise, and reports the first fault."""

import importlib
import io
import sys
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from types import ModuleType

import hypothesis
import numpy as np
from hypothesis import HealthCheck, Phase, configuration
from hypothesis.errors import NoSuchExample

from tinygrad_rnn import viz
from tinygrad_rnn.core.walk import ancestors

from .cases import Case, Part
from .faults import Fault, table
from .handouts import exercise_of

SEARCH = hypothesis.settings(
    max_examples=100,
    derandomize=True,  # the same answer always gets the same report
    database=None,
    deadline=None,
    phases=[Phase.generate, Phase.shrink],
    suppress_health_check=list(HealthCheck),
)
MISTAKES = (Exception, SystemExit)


def check_file(file: Path) -> bool:
    """Print a report on one answer, and return whether it passed."""
    parts: list[Part] = importlib.import_module(f".checks.{exercise_of(file)}", __package__).PARTS
    print(file)
    with suppress(OSError):
        picture_of(file).unlink()  # it shows an earlier answer
    with _module_for(file) as answer:
        try:
            exec(compile(file.read_bytes(), str(file), "exec"), vars(answer))
        except MISTAKES as error:
            print(f"  FAIL  the file does not run\n\n{_explain(error, file)}\n")
            return False
        for part in parts:
            case = smallest_failing_case(part, answer)
            print(f"  {'ok  ' if case is None else 'FAIL'}  {part.title}", flush=True)
            if case is not None:
                _report(part, answer, case, file)
                return False
    print("Passed.\n")
    return True


def picture_of(file: Path) -> Path:
    return file.with_suffix(".fault.svg")


def smallest_failing_case(part: Part, answer: ModuleType) -> Case | None:
    """Hypothesis tries random cases and, once one fails, shrinks it while it keeps failing."""
    failing: list[Case] = []

    def fails(case: Case) -> bool:
        if (error := _attempt(part, answer, case)) is not None:
            failing.append(case)
        return error is not None

    try:
        with redirect_stdout(io.StringIO()):  # a student's prints show in the last run alone
            return hypothesis.find(part.cases, fails, settings=SEARCH)
    except NoSuchExample:
        return None
    except hypothesis.errors.Flaky:
        return failing[-1]


def _attempt(part: Part, answer: ModuleType, case: Case) -> BaseException | None:
    try:
        part.test(answer, **case)
    except MISTAKES as error:
        return error
    return None


def _report(part: Part, answer: ModuleType, case: Case, file: Path) -> None:
    with redirect_stdout(io.StringIO()) as printed:
        error = _attempt(part, answer, case) or Fault(
            "This failed once and passed once. Does your code draw random numbers, or keep "
            "something from one call to the next?"
        )
    if not isinstance(error, NotImplementedError):
        print(f"\nThe smallest failing input found:\n{table(case)}")
    if printed.getvalue():
        print(f"\nOn it, your code printed:\n{printed.getvalue()[:2000].rstrip()}")
    print(f"\n{_explain(error, file)}\n")
    if isinstance(error, Fault) and error.root is not None and error.node is not None:
        mark = {error.node: "wrong here"}
        if error.node not in set(ancestors(error.root)):
            mark = {error.root: f"wrong here: cut off from {error.node.name}"}
        try:
            with redirect_stdout(io.StringIO()):
                figure = viz.draw(error.root, "ops", mark=mark)
            print(f"The faulty node is marked in {figure.save(picture_of(file))}\n")
        except MISTAKES as trouble:  # drawing runs the student's rules too
            print(f"There is no picture: {trouble}\n")


def _explain(error: BaseException, file: Path) -> str:
    """A fault's message, or an exception in brief, with the student's own line."""
    if isinstance(error, Fault):
        return str(error)
    if isinstance(error, SyntaxError):
        return "".join(traceback.format_exception_only(error)).rstrip()
    if isinstance(error, AttributeError) and getattr(error.obj, "__file__", None) == str(file):
        return f"The file has no `{error.name}`. Keep the names that the starter file uses."
    message = f"{type(error).__name__}: {error}".removesuffix(": ")
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(file)]
    if not frames:
        return f"What your code returned could not be used. {message}"
    where = f'File "{file}", line {frames[-1].lineno}, in {frames[-1].name}'
    if isinstance(error, NotImplementedError):
        return f"{where}: this is not written yet."
    return f"{where}\n    {frames[-1].line}\n{message}"


@contextmanager
def _module_for(file: Path) -> Iterator[ModuleType]:
    """An empty module to run the file in. It finds its neighbours as under `python file.py`."""
    folder, path, loaded = file.resolve().parent, sys.path.copy(), set(sys.modules)
    answer = sys.modules["answer"] = ModuleType("answer")
    answer.__file__ = str(file)
    sys.path.append(str(folder))
    try:
        with tempfile.TemporaryDirectory() as scratch, np.errstate(all="ignore"):
            configuration.set_hypothesis_home_dir(scratch)  # not among the student's files
            yield answer
    finally:
        configuration.set_hypothesis_home_dir(None)
        sys.path[:] = path
        for name in sys.modules.keys() - loaded:  # the next student has neighbours of their own
            if name == "answer" or (folder / f"{name}.py").exists():
                del sys.modules[name]
