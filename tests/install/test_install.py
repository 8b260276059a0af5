"""The project as users get it: installed in a clean environment, away from the checkout."""

import json
import os
import subprocess
import sys
import tomllib
import venv
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*command, cwd=None, env=None):
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True)
    output = (done.stdout + done.stderr).decode(errors="replace")
    assert done.returncode == 0, output
    return output


def install(folder, *requirements):
    """A new environment with only these requirements. Returns its folder of scripts."""
    venv.create(folder)
    scripts = folder / ("Scripts" if os.name == "nt" else "bin")
    pip = [sys.executable, "-m", "pip", "--python", scripts / "python"]
    run(*pip, "install", "--quiet", "--no-compile", *requirements)
    return scripts


@pytest.fixture
def clone(tmp_path):
    run("git", "clone", "--quiet", ROOT, tmp_path / "clone")
    return tmp_path / "clone"


def run_main_job(scripts, home):
    """With no `dot` on PATH, on an ASCII console, beside a user's viz.py, in an awkward folder."""
    home.mkdir()
    for name in ("viz.py", "demos.py"):
        (home / name).write_text("raise SystemExit('the wrong module was imported')")
    env = os.environ | {"PATH": str(scripts), "PYTHONIOENCODING": "ascii", "PYTHONPATH": str(home)}
    assert "unroll" in run(scripts / "tinygrad-rnn", cwd=home, env=env)
    run(scripts / "tinygrad-rnn", "unroll", "--out", home / "결과 1", cwd=home, env=env)
    assert (home / "결과 1" / "unrolled.png").read_bytes().startswith(b"\x89PNG")
    assert "image/svg+xml" in (home / "결과 1" / "index.html").read_text(encoding="utf-8")
    assert json.loads((home / "결과 1" / "metrics.json").read_bytes())
    return env


def test_the_wheel_with_the_oldest_numpy(clone, tmp_path):
    run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, clone)
    (wheel,) = tmp_path.glob("*.whl")
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    source = run("git", "ls-files", "tinygrad_rnn", "viz", "demos", cwd=clone).split()
    assert packed == {f"tinygrad_rnn/{name.removeprefix('tinygrad_rnn/')}" for name in source}
    assert "tinygrad_rnn/py.typed" in packed

    declared = tomllib.loads((clone / "pyproject.toml").read_text())["project"]["dependencies"]
    oldest = next(line for line in declared if line.startswith("numpy")).replace(">=", "==")
    scripts = install(tmp_path / "env", wheel, oldest, "pytest", "hypothesis")
    env = run_main_job(scripts, tmp_path / "내 수업 folder")
    engine_tests = [
        "tests/core",
        "tests/engine/test_functions.py",
        "tests/sequences/test_unrolling.py",
    ]
    run(scripts / "pytest", "-q", *engine_tests, "tests/nn/test_recurrent.py", cwd=clone, env=env)


def test_a_git_url_with_no_extras(clone, tmp_path):
    scripts = install(tmp_path / "새 env", f"git+{clone.as_uri()}")
    env = run_main_job(scripts, tmp_path / "home")

    # In a checkout, Python imports the checkout's folder in place of the installed one.
    where = "from tinygrad_rnn import viz; print(viz.draw.__module__, viz.__file__)"
    assert str(clone / "viz") in run(scripts / "python", "-c", where, cwd=clone)

    run(scripts / "tinygrad-rnn", "text", "--updates", "3", cwd=tmp_path / "home", env=env)
    with pytest.raises(AssertionError, match=r"pip install .*\[demos\]") as refusal:
        run(scripts / "tinygrad-rnn", "sentiment", cwd=tmp_path / "home", env=env)
    assert "Traceback" not in str(refusal.value)
