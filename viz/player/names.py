"""What the player's panel calls each box, and each tensor in a box's formulas."""

from collections import defaultdict

from tinygrad_rnn.core.tensor import Tensor

from ..labels.formulas import ATOM, BLANK, POWER, Term, listing
from ..scene.elements import Box, Scene, Tap, Wire
from .rules import DEEPEST, Scope, expression


class Names:
    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self.into = defaultdict[Box, list[Wire]](list)
        for wire in scene.wires:
            self.into[wire.target].append(wire)
        self._anywhere: dict[Tensor, Term] = {}
        self._in_column = defaultdict[int | None, dict[Tensor, Term]](dict)
        self._slices = defaultdict[int | None, dict[Tensor, Tensor]](dict)
        for box in (*scene.boxes, *(rail.box for rail in scene.rails)):
            self._slices[box.column] |= box.slices
            if is_one(box) and box.tensor is not None:
                term = self._operand(box.name)
                self._anywhere[box.tensor] = self._in_column[box.column][box.tensor] = term

    def at(self, box: Box) -> Scope:
        """A tensor that holds a whole sequence has a name in each step: take this step's."""
        names, readers = self._anywhere | self._in_column[box.column], [box]
        for _ in range(DEEPEST):  # an unnamed box is written out, so its sources need names too
            wires = [wire for reader in readers for wire in self.into[reader]]
            steps = defaultdict[Tensor, dict[Box, str]](dict)  # of sequences that are read whole
            for wire in wires:
                for x in (node.inputs[slot] for node, slot in wire.uses if node.op):
                    if reads_sequence(wire, x):
                        steps[x][wire.source] = _name_of(x, wire.source) or BLANK
                    elif name := _name_of(x, wire.source):
                        names[x] = self._operand(name)
            names |= {x: _listed(x, boxes) for x, boxes in steps.items()}
            readers = list(dict.fromkeys(wire.source for wire in wires if not wire.source.name))
        return Scope(names, self._slices[box.column])

    def term(self, box: Box) -> Term:
        if box.tensor is None:
            return Term(self.where(box) or "the ops left out")
        if box.name or box.kind == "module":
            return Term(box.name or box.lines[0].text)
        return expression(box.tensor, self.at(box))

    def title(self, box: Box) -> str:
        if box.name and box.tensor is not None and BLANK in box.formula:
            names, slices = self.at(box)
            others = {x: term for x, term in names.items() if x is not box.tensor}
            return f"{box.name} = {expression(box.tensor, Scope(others, slices)).text}"
        if box.name and box.formula:
            return f"{box.name} = {box.formula}"
        return box.lines[0].text if box.kind == "module" else self.term(box).text

    def where(self, thing: Box | Tap) -> str:
        return "" if thing.column is None else self.scene.frames[thing.column].title

    def _operand(self, name: str) -> Term:
        """In a formula, "decoder: W⁽²⁾" is W⁽²⁾, and needs brackets to take a power."""
        for heading in self.scene.headings:
            name = name.removeprefix(f"{heading}: ")
        return Term(name, POWER if name[-1] in "⁾ᶠᵇ" else ATOM)


def is_one(box: Box) -> bool:
    """Whether a box's name is that of one tensor, not of a cell's states or a module's weights."""
    if box.kind == "weight":
        return bool(box.name) and len(box.members) <= 1
    return bool(box.name) and not (box.kind == "state" and ", " in box.name)


def reads_sequence(wire: Wire, x: Tensor) -> bool:
    """Whether a wire brings one step of x to an op outside the steps that takes all of x."""
    leaves = wire.target.column is None and wire.source.column is not None
    return leaves and (wire.source.value is None or wire.source.value.size < x.size)


def _listed(x: Tensor, steps: dict[Box, str]) -> Term:
    names = list(steps.values())
    is_all = sum(box.value.size for box in steps if box.value is not None) == x.size
    return Term(f"[{listing(names)}]" if is_all else f"[…, {names[-1]}, …]")


def _name_of(x: Tensor, source: Box) -> str:
    """What x is called, given that it is read from this box. It may stack all the steps."""
    if is_one(source):
        return source.name
    is_first = any(each is source.tensor for each in (x, *x.inputs))
    return source.name.split(", ")[0] if is_first else ""
