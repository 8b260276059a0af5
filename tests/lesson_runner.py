"""Runs lessons as a user does, and checks their pages."""

import json
from pathlib import Path

from tinygrad_rnn.demos.cli import main


def run_lesson(name, out, *arguments):
    """Run a lesson in this process, and return its metrics. Pass --quick, --updates and so on."""
    assert main([name, "--out", str(out), *map(str, arguments)]) == 0
    return read_metrics(out)


def read_metrics(out):
    def refuse(constant):
        raise AssertionError(f"metrics.json holds {constant}, which is not JSON")

    text = Path(out, "metrics.json").read_text(encoding="utf-8")
    return json.loads(text, parse_constant=refuse)


def lesson_error(capsys, name, out, *arguments):
    """Run a lesson that must refuse, and return what it said, on one line."""
    capsys.readouterr()
    assert main([name, "--out", str(out), *map(str, arguments)]) != 0
    return " ".join(capsys.readouterr().err.replace("│", " ").split())


def check_page(browser, out):
    """Open index.html at a phone's width. It must be whole by itself. Returns its text."""
    address = Path(out, "index.html").resolve().as_uri()
    page, errors, requests = browser.new_page(viewport={"width": 390, "height": 800}), [], []
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("request", lambda request: requests.append(request.url))
    try:
        page.goto(address)
        assert errors == []
        assert [url for url in requests if not url.startswith(("data:", "blob:"))] == [address]
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        for link in page.eval_on_selector_all("a", "all => all.map(a => a.getAttribute('href'))"):
            assert link.startswith(("#", "http")) or Path(out, link).exists()
        return page.inner_text("body")
    finally:
        page.close()
