"""What a user meets from outside: help, types, and an import that changes nothing."""

import inspect
import pydoc
import re
import shutil
import subprocess
import sys

from doc_examples import ROOT
from mypy import api

import tinygrad_rnn as tr

PUBLIC = {
    f"{package.__name__}.{name}": getattr(package, name)
    for package in (tr, tr.nn, tr.models, tr.viz)
    for name in package.__all__
    if callable(getattr(package, name))
}
PUBLIC |= {name: getattr(tr.optim, name) for name in ("SGD", "Adam", "AdamW", "clip_grad_norm")}


def test_every_public_name_has_help_of_its_own():
    def own_help(thing):
        doc = thing.__doc__ if inspect.isroutine(thing) else vars(thing).get("__doc__")
        # A named tuple or a dataclass with no docstring makes one of its signature.
        made_up = inspect.isclass(thing) and (doc or "").startswith(f"{thing.__name__}(")
        shown = pydoc.render_doc(thing, renderer=pydoc.plaintext)
        return doc and not made_up and doc.strip().splitlines()[0] in shown

    assert [name for name, thing in PUBLIC.items() if not own_help(thing)] == []


def test_help_spells_types_as_the_source_does():
    """ArrayLike, written out, would fill five lines."""
    pages = {name: pydoc.render_doc(thing) for name, thing in PUBLIC.items()}
    assert [name for name, page in pages.items() if "numpy._typing" in page] == []
    assert str(inspect.signature(tr.maximum)) == "(a, b, /)"


def test_every_method_of_a_tensor_has_help():
    members = {name: getattr(tr.Tensor, name) for name in dir(tr.Tensor) if name[0] != "_"}
    methods = {name: m for name, m in members.items() if callable(m) or isinstance(m, property)}
    assert "tanh" in methods
    assert [name for name, method in methods.items() if not method.__doc__] == []


USERS_CODE = """
from typing import assert_type

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn import nn


class Twice(nn.Module):
    def forward(self, x: tr.Tensor) -> tr.Tensor:
        return 2 * x


a = tr.Tensor([[1.0, 2.0]], requires_grad=True)
assert_type(tr.tanh(a @ np.eye(2) + 1).sum(axis=0).T[0], tr.Tensor)
assert_type(tr.maximum(a, 0).softplus().norm(axis=-1), tr.Tensor)
assert_type(tr.grad(a.sum(), [a]), list[tr.Tensor])
assert_type(nn.Linear(2, 3)(a), tr.Tensor)
assert_type(nn.LSTMCell(2, 3)(a), tuple[tr.Tensor, nn.LSTMState])
assert_type(Twice()(a), tr.Tensor)
a.sum(nonsense=2)  # wrong
a.tanh(a)  # wrong
a.no_such_method()  # wrong
tr.tanh(a, a, a)  # wrong
tr.maximum(a)  # wrong
tr.optimm  # wrong
tr.softmax(a, axis="last")  # wrong
tr.op("twice", np.negative, None, kind="pointwise")  # wrong
nn.Linear(2, 3)(a, a)  # wrong
Twice()("text")  # wrong
"""


def test_a_type_checker_accepts_right_calls_and_rejects_wrong_ones(tmp_path):
    shutil.copytree(ROOT / "tinygrad_rnn", tmp_path / "tinygrad_rnn")
    (tmp_path / "user.py").write_text(USERS_CODE)
    options = ["--strict", "--follow-imports=silent", f"--config-file={ROOT / 'pyproject.toml'}"]
    report, _, _ = api.run([*options, f"--cache-dir={tmp_path}/cache", str(tmp_path / "user.py")])
    wrong = {n for n, line in enumerate(USERS_CODE.split("\n"), 1) if line.endswith("# wrong")}
    assert set(map(int, re.findall(r"user\.py:(\d+): error", report))) == wrong, report


IMPORT_EVERYTHING = """
import ctypes, gc, os, signal, sys, warnings
import matplotlib, numpy as np

class Libc(ctypes.CDLL):
    def __getattr__(self, name):
        assert name != "mallopt", "the allocator was changed"
        return super().__getattr__(name)

def settings():
    return (
        dict(os.environ), np.geterr(), np.get_printoptions(), repr(matplotlib.rcParams),
        gc.get_threshold(), gc.isenabled(), sys.getrecursionlimit(), list(sys.path), sys.excepthook,
        signal.getsignal(signal.SIGINT), list(warnings.filters),
    )

ctypes.CDLL, before = Libc, settings()
from tinygrad_rnn import models, nn, optim, viz
from tinygrad_rnn.viz import animate, draw, gates
assert settings() == before
"""


def test_importing_changes_nothing_in_the_process():
    done = subprocess.run([sys.executable, "-c", IMPORT_EVERYTHING], capture_output=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr.decode()


def test_the_core_can_be_read_in_one_sitting():
    files = (ROOT / "tinygrad_rnn" / "core").glob("*.py")
    assert 0 < sum(len(file.read_text(encoding="utf-8").splitlines()) for file in files) < 450
