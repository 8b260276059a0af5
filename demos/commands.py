"""Turns a lesson file into a command.

A lesson file defines `lesson(run, …)`, whose other parameters are its options. It may also define
`predict(saved, lines, …)` for --predict, and `answer(saved, …)` for options such as --prompt.
Those two see only the checkpoint and the options that they name, so they work alike straight after
training and a week later. If there is a `load(saved)`, they get its result in place of `saved`.
`screen(lines, …)` refuses lines that no model could answer, before any time goes on training.
"""

import importlib
import inspect
import os
import sys
import typing
import webbrowser
from collections.abc import Callable, Sequence
from inspect import Parameter
from pathlib import Path
from types import ModuleType
from typing import Any

import typer

from . import options
from .catalogue import LESSONS, module_of
from .console import UserError, invoke, say
from .data.files import read_lines, write_text
from .report.page import Page
from .training import checkpoints
from .training.checkpoints import Checkpoints
from .training.reuse import digests_of, flag, is_trained, resumed
from .training.run import Run, Training

Values = dict[str, Any]


def run_lesson(name: str, arguments: Sequence[str]) -> int:
    lesson = Lesson(name, importlib.import_module(module_of(name)))
    parameters = [_parameter("_parsed", typer.Context), *lesson.parameters()]

    def command(_parsed: typer.Context, **values: Any) -> None:
        sources = {key: _parsed.get_parameter_source(key) for key in values}
        lesson.start(values, {key for key, s in sources.items() if s and s.name != "DEFAULT"})

    command.__doc__ = (lesson.module.__doc__ or "").split("\n\n")[0]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {p.name: p.annotation for p in parameters}
    repeatable = {flag(p.name) for p in parameters if p.annotation in (options.Data, options.Test)}
    return invoke(name, command, _spread(arguments, repeatable))


def _spread(arguments: Sequence[str], repeatable: set[str]) -> list[str]:
    """A shell turns `--data reviews.*` into `--data A B`, which means `--data A --data B`."""
    words = list[str]()
    for word in arguments:
        if len(words) >= 2 and words[-2] in repeatable and not word.startswith("-"):
            words.append(words[-2])
        words.append(word)
    return words


class Lesson:
    """A lesson file, and what its functions' signatures say about its options."""

    def __init__(self, name: str, module: ModuleType) -> None:
        self.name, self.module = name, module
        self.kind: type[Run] = typing.get_type_hints(module.lesson)["run"]
        self.own, self.shared = _options_of(module.lesson), _options_of(self.kind)
        self.options = self.own | self.shared
        self.for_predict = self._named_by("predict")
        self.for_answer = self._named_by("answer")
        # Options that ask something of a trained model, and so do not decide what is trained.
        self.questions = (self.for_answer | self.for_predict).keys() - self.shared.keys()

    def _named_by(self, function: str) -> dict[str, Parameter]:
        """The lesson's options that one of the module's other functions takes."""
        names = inspect.signature(getattr(self.module, function, lambda: None)).parameters
        return {name: p for name, p in self.options.items() if name in names}

    def parameters(self) -> list[Parameter]:
        common = {"predict": options.Predict} if hasattr(self.module, "predict") else {}
        common |= {"out": options.Out, "open": options.Open}
        return [*self.options.values(), *(_parameter(n, kind, None) for n, kind in common.items())]

    def start(self, values: Values, given: set[str]) -> None:
        """Train if need be, then answer. `given` names the options that were typed."""
        out = values["out"] or Path("out", self.name)
        lines = _inputs(values["predict"], out) if "predict" in given else None
        if lines and (screen := getattr(self.module, "screen", None)):
            screen(lines, **_pick(values, self._named_by("screen")))
        asked = bool(given & self.questions & self.for_answer.keys())
        if not asked and lines is None:
            return self._teach(out, values, given)
        typed = given - {"fuse", *self.for_answer, *self.for_predict}
        settings = {key: value for key, value in self._settings(values).items() if key in typed}
        if values["resume"] or not is_trained(out, self.name, settings):
            self._teach(out, values, given)
        saved = checkpoints.find(out)
        saved = self.module.load(saved) if hasattr(self.module, "load") else saved
        if lines is not None:
            answers = self.module.predict(saved, lines, **_pick(values, self.for_predict))
            write_text(out / "predictions.txt", "".join(f"{line}\n" for line in answers))
            say(f"Wrote {len(answers):,} line(s) to {out / 'predictions.txt'}")
        if asked:
            answer = self.module.answer(saved, **_pick(values, self.for_answer))
            write_text(out / "answer.txt", f"{answer}\n")
            print(answer)

    def _teach(self, out: Path, values: Values, given: set[str]) -> None:
        extra: Values = {}
        if self.kind is Training:
            if values["resume"]:
                values = values | resumed(out, self.name, self._settings(values), given)
            settings = self._settings(values)
            extra["checkpoints"] = Checkpoints(out, self.name, settings, digests_of(settings))
            if values["resume"]:
                extra["checkpoints"].adopt()
        page = Page(out, *LESSONS[self.name], command=self._command(values))
        page.record(lesson=self.name, seed=values["seed"])
        run = self.kind(page, **_pick(values, self.shared), **extra)
        self.module.lesson(run, **_pick(values, self.own))
        show(page.save(), values["open"])

    def _settings(self, values: Values) -> Values:
        return {key: values[key] for key in self.options if key not in {"resume", *self.questions}}

    def _command(self, values: Values) -> list[str]:
        """The command line that makes this page again. It names files without their folders."""
        words = ["tinygrad-rnn", self.name]
        for key, parameter in self.options.items():
            value = values[key]
            if value == parameter.default or key == "resume":
                continue
            if isinstance(value, bool):
                words.append(flag(key if value else f"no_{key}"))
                continue
            for item in value if isinstance(value, list) else [value]:
                words += [flag(key), item.name if isinstance(item, Path) else _as_typed(item)]
        return words


def _as_typed(value: Any) -> str:
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def show(page: Path, open_it: bool | None) -> None:
    say(f"Wrote {page}")
    # With no screen, `webbrowser` would start a text browser and take over the terminal.
    screen = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & set(os.environ)
    if open_it or (open_it is None and sys.stdout.isatty() and screen):
        webbrowser.open(page.resolve().as_uri())


def _inputs(path: Path, out: Path) -> list[str]:
    if path.resolve() == (out / "predictions.txt").resolve():
        raise UserError(f"The answers would overwrite {path}. Copy it under another name first.")
    return read_lines(path)


def _options_of(function: Callable[..., Any]) -> dict[str, Parameter]:
    """A function's options are its parameters that have a default."""
    found = inspect.signature(function, eval_str=True).parameters
    return {name: p for name, p in found.items() if p.default is not p.empty}


def _parameter(name: str, annotation: Any, default: Any = Parameter.empty) -> Parameter:
    return Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, annotation=annotation, default=default)


def _pick(values: Values, names: dict[str, Parameter]) -> Values:
    return {name: values[name] for name in names}
