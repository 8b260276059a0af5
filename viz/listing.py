"""`equations`, and the listing that it returns. labels/equations.py derives the lines."""

import re

import numpy as np

from tinygrad_rnn.core.tensor import Tensor
from tinygrad_rnn.core.walk import ancestors
from tinygrad_rnn.engine.context import setting

from . import text
from .graph.groups import Grouping
from .graph.pieces import Pieces
from .graph.roles import Fold
from .labels.equations import Derivation, Listed
from .labels.latex import LATEX
from .labels.names import Naming
from .labels.writer import Writer
from .pipeline import require_result
from .scene.frames import phase_headings
from .views import ViewSpec

OPEN = ViewSpec("folded", folds=True, module_height=-2)  # no module hides its equations


def equations(y: Tensor) -> Equations:
    """The equations of one step of y's graph, and those of backpropagation through time.

    `.forward` and `.backward` are lists of strings, and `.latex` is both for a paper or a slide.
    `print` shows them as text, and a notebook typesets them. No `.grad` is read or changed.
    """
    require_result(y, "equations")
    if not y.inputs:
        raise ValueError(
            "No op made this tensor, so it has no equations. Give the result of a computation, "
            "such as its loss, that was not run under no_grad."
        )
    return Equations(y)


class Equations:
    """What `equations` returns: `.forward`, `.backward` and `.notes` as text, and `.latex`."""

    def __init__(self, y: Tensor) -> None:
        seed, nodes = np.ones(y.shape, y.dtype) if y.requires_grad else None, ancestors(y)
        with setting(watcher=None), np.errstate(all="ignore"):
            pieces = Pieces(nodes, seed, every_op=False, keep=())
            fold = Fold(pieces.all)
            writer = Writer(Naming(Grouping(fold, OPEN, ())), pieces)
            self.derivation = found = Derivation(writer, seed, phase_headings(fold))
            self.lines = {"Forward": found.forward(), "Backward": found.backward()}
            given = writer.definitions(fold.pieces)
        self._helpers = [Listed({None: each}, "") for each in given if not isinstance(each, str)]
        self.forward, self.backward = ([*map(_as_text, part)] for part in self.lines.values())
        self.forward[:0] = map(_as_text, self._helpers)
        self.notes = [hint for hint in {x.op.hides_steps: 0 for x in nodes if x.op} if hint]
        self.notes += [each for each in given if isinstance(each, str)]
        if seed is None:
            self.notes.append("There is no backward pass: nothing here has requires_grad=True.")
        elif found.letters.is_seeded:
            self.notes.append(f"{found.letters.loss} is any loss that is computed from the result.")
        if pieces.masked:
            self.notes.append("The masks for padding are left out.")

    @property
    def latex(self) -> str:
        """An `aligned` environment, to be put in display mathematics."""
        rows = []
        for title, part in self.lines.items():
            part = self._helpers * (title == "Forward") + part
            rows += [rf"&\mathbf{{{title}}}"] * bool(part) + [*map(_as_latex, part)]
        rows += ["&" + LATEX.plain(text.literal(note, 400)) for note in self.notes]
        return "\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}"

    def _repr_latex_(self) -> str:
        return f"$${self.latex}$$"

    def __repr__(self) -> str:
        parts = {"Forward": self.forward, "Backward": self.backward}
        blocks = ["\n  ".join([title, *lines]) for title, lines in parts.items() if lines]
        return "\n\n".join(blocks + self.notes)


def _as_text(line: Listed) -> str:
    braced = re.sub(f"{text.DOWN}([^{text.UP}]*[, ].*?){text.UP}", r"_{\1}", line.equation.write())
    return text.plain(braced) + f"   ({line.condition})" * bool(line.condition)


def _as_latex(line: Listed) -> str:
    left, right, _ = line.equation
    condition = rf" \qquad ({LATEX.plain(line.condition.replace(' = ', '='))})" * bool(
        line.condition
    )
    return f"{left.write(LATEX).text} &= {right.write(LATEX).text}{condition}"
