"""What the player's panel calls each box and step, the loss, and the gradients inside a box."""

from collections import defaultdict

from tinygrad_rnn.core.tensor import Array

from ..graph.pieces import Piece, Use
from ..labels.expressions import Derivative, Expression, Symbol
from ..labels.formulas import TEXT, Term
from ..labels.letters import Letters
from ..labels.writer import Viewpoint
from ..scene.elements import Box, Scene, Tap, Wire

DEPTH = 4  # the panel has no arrows, so it writes out the boxes that have no name
PANEL = Viewpoint(depth=DEPTH)


class Names:
    def __init__(self, scene: Scene) -> None:
        assert scene.writer is not None
        self.scene, self.writer = scene, scene.writer
        self.into = defaultdict[Box, list[Wire]](list)
        for wire in scene.wires:
            self.into[wire.target].append(wire)
        self.rail_of = {weight: rail for rail in scene.rails for weight in rail.box.members}
        self.letters = Letters(self.writer.naming, scene.seed)

    def result(self, box: Box) -> Piece:
        """The piece whose value and gradient a box shows."""
        assert box.group is not None
        return self.writer.grouping.outputs(box.group)[0]

    def owner(self, use: Use) -> Piece:
        """What a use reads. For a view such as Wᵀ, that is the weight itself."""
        return self.writer.fold.weights.get(use.source, use.source)

    def term(self, box: Box) -> Term:
        if box.name or box.kind == "module":
            return TEXT.name(box.name or box.lines[0].text)
        if box.group is None:
            return Term(self.where(box) or "the ops left out")
        return self.writer.subject(self.result(box), PANEL).write(TEXT)

    def formula(self, box: Box) -> Expression | None:
        """A box's formula, with no ⋯ where that can be helped."""
        return self.writer.formula(box.group, DEPTH) if box.group else None

    def sources(self, box: Box) -> list[tuple[str, Array]]:
        """What a box reads, with the weights last."""
        assert box.group is not None
        grouping, fold = self.writer.grouping, self.writer.fold
        read = [self.owner(use) for _, use in grouping.inputs(box.group)]
        drawn = [x for x in read if x in grouping.of] + [x for x in read if x in fold.weights]
        return [(self.writer.subject(x, PANEL).text, fold.value(x)) for x in dict.fromkeys(drawn)]

    def title(self, box: Box) -> str:
        if formula := self.formula(box):
            return f"{box.name} = {formula.text}" if box.name else formula.text
        return box.lines[0].text if box.kind == "module" else self.term(box).text

    def derivative(self, box: Box) -> Derivative:
        """Of a cell, that is for its first state."""
        if box.group is None or (box.kind == "weight" and box.name):
            return self.letters.derivative(Symbol((), box.name))
        return self.derivative_by(self.result(box))

    def derivative_by(self, piece: Piece) -> Derivative:
        return self.letters.derivative(self.writer.subject(piece, PANEL))

    def where(self, box: Box) -> str:
        return "" if box.column is None else self.scene.frames[box.column].title


def step_title(scene: Scene, column: int | None) -> str:
    """Such as "t = 2", or "decoder, t = 2" where there are several runs."""
    if column is None:
        return ""
    frame = scene.frames[column]
    is_one_of_many = len(scene.headings) > 1 and not frame.whole_phases
    return f"{scene.headings[frame.phase]}, {frame.title}" if is_one_of_many else frame.title


def tap_title(scene: Scene, tap: Tap) -> str:
    return step_title(scene, tap.column) or "outside the steps"
