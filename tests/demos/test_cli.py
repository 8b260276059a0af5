import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
from lesson_runner import check_page, lesson_error, read_metrics

from tinygrad_rnn.demos import cli, kit
from tinygrad_rnn.demos.catalogue import LESSONS, module_of
from tinygrad_rnn.demos.cli import main


def test_the_listing_imports_no_lesson_and_nothing_heavy():
    code = "import sys; from tinygrad_rnn.demos.cli import main; main([]); print(*sys.modules)"
    lines = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert [line.split()[0] for line in lines if line.startswith("  ")][:18] == list(LESSONS)
    modules = set(lines[-1].split())
    assert not modules & {"matplotlib", "typer", *map(module_of, LESSONS)}


IMPORT_EVERYTHING = """
import importlib, os, pkgutil, signal, warnings

import matplotlib, numpy

import tinygrad_rnn.demos as demos
from tinygrad_rnn.demos import allocator

def settings():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    plots = dict(dict.items(matplotlib.rcParams))  # reading it as usual would choose a backend
    return dict(os.environ), warnings.filters[:], handlers, plots, numpy.geterr()

allocator.keep_freed_memory = None  # so that a call fails
before = settings()
for module in pkgutil.walk_packages(demos.__path__, f"{demos.__name__}."):
    importlib.import_module(module.name)
assert settings() == before
"""


def test_importing_changes_nothing_in_the_process():
    subprocess.run([sys.executable, "-c", IMPORT_EVERYTHING], check=True)


def test_the_command_sets_the_allocator(monkeypatch):
    calls = []
    monkeypatch.setattr(cli, "keep_freed_memory", lambda: calls.append(1))
    assert main(["--version"]) == 0 and calls == [1]


@pytest.mark.parametrize("name", [*LESSONS, "all", "exercises", "check"])
def test_every_command_has_help(capsys, name):
    assert main([name, "--help"]) == 0
    assert f"Usage: tinygrad-rnn {name}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["txet"], "Did you mean 'text'?"),
        (["text", "--cell", "tree"], "'lstm'"),
        (["text", "--updates", "0"], "--updates"),
        (["text", "--seconds", "nan"], "above zero"),
        (["text", "--temperature", "inf"], "finite"),
        (["text", "--data", "absent.txt"], "does not exist"),
        (["text", "--resume"], "no checkpoint"),
        (["forecast", "--column", "x"], "--data"),
    ],
)
def test_a_mistake_gets_a_message(capsys, tmp_path, arguments, message):
    assert message in lesson_error(capsys, arguments[0], tmp_path, *arguments[1:])


def test_an_output_folder_that_cannot_be_made(capsys, tmp_path):
    (tmp_path / "file").touch()
    assert "Check the path" in lesson_error(capsys, "text", tmp_path / "file" / "out")


def test_a_console_that_is_not_utf8(tmp_path):
    (data := tmp_path / "짧은 글.txt").write_text("짧다", "utf-8")
    command = [sys.executable, "-m", "tinygrad_rnn", "text", "--data", data, "--out", tmp_path]
    done = subprocess.run(
        command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    assert done.returncode == 1
    assert done.stderr.startswith(b"Error: ?? ?.txt has 2 chars")


def test_all_builds_an_index_and_goes_on_past_a_failure(browser, capsys, monkeypatch, tmp_path):
    def works(run: kit.Run):
        run.page.record(quick=run.quick)

    def fails(run: kit.Run):
        raise kit.missing_extra("The data", "demos")

    for name in LESSONS:
        module = SimpleNamespace(lesson=fails if name == "caption" else works)
        monkeypatch.setitem(sys.modules, module_of(name), module)
    assert "`caption` was not built" in lesson_error(capsys, "all", tmp_path, "--quick")
    assert read_metrics(tmp_path)["built"] == [name for name in LESSONS if name != "caption"]
    assert read_metrics(tmp_path / "documents")["quick"]
    assert 'pip install ".[demos]"' in check_page(browser, tmp_path)


def test_a_lesson_with_no_plot_does_not_load_matplotlib(tmp_path):
    script = (
        "import sys; from tinygrad_rnn.demos import cli; "
        "assert not cli.main(['autodiff', '--no-open', '--out', sys.argv[1]]); "
        "assert 'matplotlib' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
