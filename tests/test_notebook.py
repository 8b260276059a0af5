"""The tour notebook: its source runs, the notebook matches it, and JupyterLab displays it."""

import os
import runpy
import secrets
import shutil
import socket
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import nbformat
import pytest

DOCS = Path(__file__).parents[1] / "docs"
NOTEBOOK = nbformat.read(DOCS / "tour.ipynb", as_version=4)
CODE = [cell.source for cell in NOTEBOOK.cells if cell.cell_type == "code"]


def test_the_source_runs_and_its_model_learns(capsys):
    tour = runpy.run_path(str(DOCS / "tour.py"))
    printed = capsys.readouterr().out
    assert "[0.25 0.75 1.75]   sum: 2.75" in printed and "1.875   gradient: 2.5" in printed
    assert tour["loss"].item() < 0.5


def test_the_notebook_is_up_to_date():
    fresh = runpy.run_path(str(DOCS / "make_tour.py"))["notebook"]()
    assert fresh.cells == NOTEBOOK.cells, "Run: python docs/make_tour.py"
    nbformat.validate(NOTEBOOK)


@pytest.fixture
def lab(tmp_path):
    """The tour's address in a JupyterLab on loopback, which asks the internet for nothing."""
    if find_spec("jupyterlab") is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("JupyterLab is not installed.")
    home, token = tmp_path, secrets.token_hex()
    shutil.copy(DOCS / "tour.ipynb", home)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
    options = [
        *("--no-browser", "--allow-root", "--expose-app-in-browser"),
        *(f"--ip={address[0]}", f"--port={address[1]}", "--port-retries=0"),
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    folders = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    env = os.environ | {name: str(home / f".{name}") for name in folders} | {"JUPYTER_TOKEN": token}
    command = [sys.executable, "-m", "jupyterlab", *options]
    with subprocess.Popen(command, cwd=home, env=env) as server:
        try:
            deadline = time.monotonic() + 120
            while not listening(address):
                assert server.poll() is None and time.monotonic() < deadline
                time.sleep(0.2)
            yield f"http://{address[0]}:{address[1]}/doc/tree/tour.ipynb?token={token}"
        finally:
            server.terminate()


def listening(address):
    with socket.socket() as client:
        return client.connect_ex(address) == 0


@pytest.fixture
def page(browser, lab):
    """The tour after "Run All Cells". The window is tall, since cells out of view are not drawn."""
    page = browser.new_page(viewport={"width": 1200, "height": 12000})
    page.set_default_timeout(180_000)
    page.goto(lab)
    page.wait_for_function(
        "window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus === 'idle'"
    )
    page.errors = []
    page.on("pageerror", lambda error: page.errors.append(str(error)))
    page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")
    yield page
    page.close()


def outputs(page, call):
    """The displayed result of each cell whose last line starts with `call`."""
    cells = page.locator(".jp-CodeCell")
    numbers = [i for i, code in enumerate(CODE) if code.splitlines()[-1].startswith(call)]
    assert len(numbers) > 1
    return [cells.nth(i).locator(".jp-OutputArea-executeResult") for i in numbers]


def test_jupyterlab_shows_pictures_plots_and_players(page):
    assert page.locator(".jp-OutputArea-executeResult").count() == len(CODE) - 1
    assert page.locator("[data-mime-type='application/vnd.jupyter.stderr']").all_inner_texts() == []

    plots = ("viz.gates", "viz.gradient_flow", "viz.attention_map")
    for output in outputs(page, "viz.draw") + outputs(page, plots):
        assert output.locator("..").locator("img").count() == 1  # not shown twice
        assert output.locator("img").evaluate("i => i.decode().then(() => i.naturalWidth)") > 300
        box = output.locator("img").bounding_box()
        assert box["height"] > 80
        assert box["x"] + box["width"] <= 1200  # the widest has to be scaled down to fit

    first, second = (out.locator("iframe").content_frame for out in outputs(page, "viz.animate"))
    first.get_by_role("button", name="Result").click()
    assert "2.75" in first.locator("#panel").inner_text()
    assert second.locator("#scrubber").input_value() == "0"

    end = first.locator("#scrubber").input_value()
    second.locator("#next").click()
    page.keyboard.press("ArrowRight")  # the key must reach this player, and only this one
    assert [p.locator("#scrubber").input_value() for p in (first, second)] == [end, "2"]
    assert page.errors == []
