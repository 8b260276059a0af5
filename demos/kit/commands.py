"""Turns a lesson file into a command.

A lesson file defines `lesson(run, …)`, whose other parameters are its options. It may also define
`predict(saved, lines, …)` for --predict, and `answer(saved, …)` for options such as --prompt.
Those two see only the checkpoint, so they work alike straight after training and a week later.
"""

import importlib
import inspect
import sys
import typing
import webbrowser
from collections.abc import Callable, Sequence
from inspect import Parameter
from pathlib import Path
from types import ModuleType
from typing import Any

import typer

from ..catalogue import LESSONS
from . import checkpoints, options
from .checkpoints import Checkpoints, Saved
from .console import UserError, say
from .files import read_lines, write_text
from .page import Page
from .run import Run, Training

# These may change when a run is resumed. Every other setting is fixed by the checkpoint.
BUDGET = {"updates", "seconds", "lr", "fuse"}
Values = dict[str, Any]


def invoke(name: str, function: Callable[..., Any], arguments: Sequence[str]) -> int:
    """Parse the arguments by the function's signature, call it, and return the exit status."""
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.command(context_settings={"help_option_names": ["-h", "--help"]})(function)
    try:
        app(list(arguments), prog_name=f"tinygrad-rnn {name}")
    except SystemExit as stop:
        return int(stop.code or 0)
    return 0


def run_lesson(name: str, arguments: Sequence[str]) -> int:
    lesson = Lesson(name, importlib.import_module(f"..{name}", __package__))

    def command(context: typer.Context, **values: Any) -> None:
        sources = {key: context.get_parameter_source(key) for key in values}
        lesson.start(values, {key for key, s in sources.items() if s and s.name != "DEFAULT"})

    parameters = [_parameter("context", typer.Context), *lesson.parameters()]
    command.__doc__ = (lesson.module.__doc__ or "").split("\n\n")[0]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {p.name: p.annotation for p in parameters}
    return invoke(name, command, arguments)


class Lesson:
    def __init__(self, name: str, module: ModuleType) -> None:
        self.name, self.module = name, module
        self.kind: type[Run] = typing.get_type_hints(module.lesson)["run"]
        self.own, self.shared = _options_of(module.lesson), _options_of(self.kind)
        self.for_predict = _options_of(getattr(module, "predict", None))
        self.for_answer = _options_of(getattr(module, "answer", None))

    def parameters(self) -> list[Parameter]:
        found = self.own | self.for_answer | self.for_predict | self.shared
        # The lesson's own declaration of an option wins over a bare one in `predict` or `answer`.
        found |= self.own
        if hasattr(self.module, "predict"):
            found["predict"] = _parameter("predict", options.Predict, None)
        out, show = _parameter("out", options.Out, None), _parameter("open", options.Open, None)
        return [*found.values(), out, show]

    def start(self, values: Values, given: set[str]) -> None:
        out = values["out"] or Path("out", self.name)
        lines = values.get("predict") and read_lines(values["predict"])
        asked = bool(given & set(self.for_answer))
        if (
            (asked or "predict" in given)
            and not values["resume"]
            and self._trained(out, values, given)
        ):
            say(f"Using the model trained in {out}.")
        else:
            self._teach(out, values, given)
        if asked or "predict" in given:
            saved = checkpoints.find(out)
            assert saved is not None
            if "predict" in given:
                answers = self.module.predict(saved, lines, **_pick(values, self.for_predict))
                write_text(out / "predictions.txt", "".join(f"{line}\n" for line in answers))
                say(f"Wrote {len(answers):,} lines to {out / 'predictions.txt'}")
            if asked:
                answer = self.module.answer(saved, **_pick(values, self.for_answer))
                write_text(out / "answer.txt", f"{answer}\n")
                print(answer)

    def _teach(self, out: Path, values: Values, given: set[str]) -> None:
        if values.get("resume"):
            values = values | self._resumed(out, values, given)
        out.mkdir(parents=True, exist_ok=True)
        page = Page(out, *LESSONS[self.name], command=self._command(values))
        page.record(lesson=self.name, seed=values["seed"])
        extra = {}
        if self.kind is Training:
            settings = self._settings(values)
            extra["checkpoints"] = Checkpoints(out, self.name, settings, _digests(settings))
            if values["resume"]:
                extra["checkpoints"].adopt()
        run = self.kind(out, page, **_pick(values, self.shared), **extra)
        self.module.lesson(run, **_pick(values, self.own))
        show(page.save(), values["open"])

    def _settings(self, values: Values) -> Values:
        """The options that decide what is trained."""
        questions = {"resume", *self.for_answer, *self.for_predict}
        return {key: values[key] for key in self.own | self.shared if key not in questions}

    def _changed(self, saved: Saved, values: Values, given: set[str]) -> list[str]:
        """The settings on this command line that the checkpoint was not trained with."""
        settings = {key: value for key, value in self._settings(values).items() if key in given}
        now, then = settings | _digests(settings), saved.settings | saved.digests
        return [key for key in settings if now[key] != then.get(key)]

    def _trained(self, out: Path, values: Values, given: set[str]) -> bool:
        saved = checkpoints.find(out)
        if saved is None or saved.lesson != self.name:
            say(f"There is no trained {self.name} model in {out}, so training comes first.")
            return False
        if changed := self._changed(saved, values, given - {"fuse"}):
            say(f"The model in {out} had another {_flag(changed[0])}, so training comes first.")
        return not changed

    def _resumed(self, out: Path, values: Values, given: set[str]) -> Values:
        """The checkpoint's settings, for the options that this command line leaves out."""
        saved = checkpoints.find(out)
        if saved is None or saved.lesson != self.name:
            raise UserError(
                f"There is no checkpoint of `{self.name}` in {out} to resume. Give the same --out "
                "as before, or leave out --resume to start afresh."
            )
        if given & {"updates", "seconds"}:  # a new budget replaces the old one whole
            given = given | {"updates", "seconds"}
        earlier = {key: value for key, value in saved.settings.items() if key not in given}
        for key in set(earlier) & set(saved.digests):
            value = earlier[key]
            earlier[key] = [*map(Path, value)] if isinstance(value, list) else Path(value)
        for key in self._changed(saved, values | earlier, set(saved.settings) - BUDGET):
            was = "other contents" if key in saved.digests else repr(saved.settings[key])
            raise UserError(
                f"The checkpoint in {out} was trained with another {_flag(key)} ({was}). Resume "
                "with that, or leave out --resume to start afresh."
            )
        return earlier

    def _command(self, values: Values) -> list[str]:
        """The command line that makes this page again. It names files without their folders."""
        words = ["tinygrad-rnn", self.name]
        for key, parameter in (self.own | self.shared).items():
            value = values[key]
            if value == parameter.default or key == "resume":
                continue
            if isinstance(value, bool):
                words.append(_flag(key if value else f"no_{key}"))
                continue
            for item in value if isinstance(value, list) else [value]:
                words += [_flag(key), item.name if isinstance(item, Path) else str(item)]
        return words


def show(page: Path, open_it: bool | None) -> None:
    say(f"Wrote {page}")
    if open_it or (open_it is None and sys.stdout.isatty()):
        webbrowser.open(page.resolve().as_uri())


def _options_of(function: Callable[..., Any] | None) -> dict[str, Parameter]:
    """A function's options are its parameters that have a default."""
    found = inspect.signature(function, eval_str=True).parameters if function else {}
    return {
        name: p.replace(kind=p.KEYWORD_ONLY)
        for name, p in found.items()
        if p.default is not p.empty
    }


def _parameter(name: str, annotation: Any, default: Any = Parameter.empty) -> Parameter:
    return Parameter(name, Parameter.KEYWORD_ONLY, annotation=annotation, default=default)


def _digests(settings: Values) -> dict[str, list[str]]:
    def is_files(value: Any) -> bool:
        return isinstance(value[0] if isinstance(value, list) and value else value, Path)

    return {key: checkpoints.digests(value) for key, value in settings.items() if is_files(value)}


def _pick(values: Values, names: dict[str, Parameter]) -> Values:
    return {name: values[name] for name in names}


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
