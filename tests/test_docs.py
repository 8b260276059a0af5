import re

import pytest
from doc_examples import PAGES, ROOT, pages_with_examples, run_examples

import tinygrad_rnn as tr


@pytest.mark.parametrize("page", pages_with_examples(torch=False), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    run_examples(page, tmp_path, monkeypatch)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"), flags=re.S)
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


@pytest.mark.parametrize("package", [tr, tr.nn, tr.models, tr.viz], ids=lambda p: p.__name__)
def test_the_api_page_has_every_public_name(package):
    words = set(re.findall(r"\w+", (ROOT / "docs" / "api.md").read_text(encoding="utf-8")))
    assert set(package.__all__) - words - {"ops"} == set()
