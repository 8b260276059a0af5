"""Write tour.ipynb from tour.py, where `# %%` starts a code cell and `# %% [markdown]` prose."""

import re
from pathlib import Path

import nbformat
from nbformat import v4

SOURCE = Path(__file__).with_name("tour.py")
KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}


def notebook() -> nbformat.NotebookNode:
    cells = []
    for part in re.split(r"(?m)^# %%", SOURCE.read_text(encoding="utf-8"))[1:]:
        kind, text = part.split("\n", 1)
        if "[markdown]" in kind:
            cell = v4.new_markdown_cell(re.sub(r"(?m)^# ?", "", text).strip())
        else:
            cell = v4.new_code_cell(text.strip())
        cell.id = f"cell-{len(cells)}"  # random ids would change the file at every run
        cells.append(cell)
    return v4.new_notebook(cells=cells, metadata={"kernelspec": KERNEL})


if __name__ == "__main__":
    nbformat.write(notebook(), SOURCE.with_suffix(".ipynb"))
