import pytest
from doc_examples import pages_with_examples, run_examples


@pytest.mark.parametrize("page", pages_with_examples(torch=True), ids=lambda page: page.name)
def test_examples_that_need_pytorch_run(page, tmp_path, monkeypatch):
    run_examples(page, tmp_path, monkeypatch)
