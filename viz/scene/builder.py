"""From groups to a scene: the boxes, wires and rails of the steps shown, with their numbers."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping

from tinygrad_rnn.core.tensor import Array, Tensor

from .. import text
from ..graph.groups import Group, Grouping
from ..graph.pieces import Piece, Pieces, Use
from ..graph.places import Place
from ..labels.equations import Equations
from ..labels.names import Naming
from .elements import Box, Scene, Wire
from .gradients import Measurement, Meter, is_broken, joined
from .limits import LEGIBLE_BOXES
from .lines import label_box
from .rails import Rails
from .style import MODULE_FILLS, Scale


class SceneBuilder:
    def __init__(
        self,
        scene: Scene,
        pieces: Pieces,
        grouping: Grouping,
        column: Mapping[Place, int],
        marks: Mapping[Tensor, str],
    ) -> None:
        self.grouping, self.fold, self.marks = grouping, grouping.fold, marks
        self.scene, self.pieces, self.column = scene, pieces, column
        self.naming = Naming(grouping)
        self.measurement = Measurement(pieces.at)
        self.rails = Rails(grouping, self.naming, self.measurement)
        self.groups = defaultdict[Box, list[Group]](list)  # several in the folded view
        self.hidden = 0
        self._boxes: dict[Hashable, Box] = {}
        self._box_of: dict[Group, Box] = {}
        self._wires: dict[tuple[Box, Box, bool], tuple[Wire, Meter]] = {}
        self._gathered: list[tuple[Meter, Piece, Use]] = []
        self._fills: dict[str, str] = {}
        self._names_outside = Counter(piece.name for piece in self.fold.pieces if not piece.place)

    def add_boxes(self, shorten: bool) -> None:
        """With `shorten`, the middle of a long graph without steps is left out."""
        groups = self.grouping.groups
        if shorten and not self.fold.has_steps and len(groups) > LEGIBLE_BOXES:
            computed = [group for group in groups if group.head.uses]
            ends = {*computed[:3], *computed[-3:]}
            sources = (use.source for group in ends for _, use in self.grouping.inputs(group))
            ends |= {self.grouping.of[x] for x in sources if not x.uses and x in self.grouping.of}
            self.hidden = sum(len(group.members) for group in computed if group not in ends)
            groups = [group for group in groups if group in ends]
        for group in groups:
            column = self._column(group.head)
            if group.head in self.fold.starts and not self.grouping.inputs(group):
                first = self._column(self.fold.users[group.head][0][0])
                if first is not None and self.scene.frames[first].whole_phases:
                    continue
            if column is None or self.scene.frames[column].kind == "step":
                key = (group.role, column) if self.scene.view.folds else group
                self._box_of[group] = box = self._box(key, "op", group.role, column)
                self.groups[box].append(group)

    def _column(self, piece: Piece) -> int | None:
        return self.column[piece.place] if piece.place else None

    def _box(self, key: Hashable, kind: str, role: int, column: int | None) -> Box:
        if key not in self._boxes:
            self._boxes[key] = box = Box(f"box{len(self._boxes)}", kind, role=role, column=column)
            self.scene.boxes.append(box)
            if column is not None:
                self.scene.frames[column].boxes.append(box)
        return self._boxes[key]

    def add_wires(self) -> None:
        for group in self.grouping.groups:
            target, inputs = self._box_of.get(group), self.grouping.inputs(group)
            shown = {
                u.source.role for _, u in inputs if self.grouping.of.get(u.source) in self._box_of
            }
            for piece, use in inputs:
                if use.source in self.fold.weights:
                    self.rails.tap(self._column(piece), piece, use)
                elif origin := self.grouping.of.get(use.source):
                    source = self._box_of.get(origin)
                    if source or (target and (piece.place or use.source.role not in shown)):
                        self._connect(source, target, piece, use)

    def _connect(self, source: Box | None, target: Box | None, piece: Piece, use: Use) -> None:
        """A wire to or from a hidden step ends at the dots on its state's lane."""
        fold, role_of = self.fold, self.grouping.role_of
        state = None
        if use.source.place != piece.place:
            state = piece.role if use.held else fold.lanes.get((piece.role, use.slot))
        carries = None if state is None else role_of[state]
        if source is None or target is None:
            lane = role_of[use.source.role] if source is None else carries
            if not fold.has_steps:
                lane = -1
            elif (
                lane is None or use.held or (source is None and use.source.role not in fold.states)
            ):
                return
            column = self._column(use.source if source is None else piece)
            dots = self._box(("gap", lane, column), "gap", lane, column)
            source, target = source or dots, target or dots
        if (key := (source, target, carries is None)) not in self._wires:
            wire = Wire(f"wire{len(self._wires)}", source, target, carries=carries, held=use.held)
            wire.backwards = state in fold.backwards
            self._wires[key] = wire, Meter()
            self.scene.wires.append(wire)
        wire, meter = self._wires[key]
        wire.cut |= use.is_cut and self.grouping.is_cut_off(self.grouping.of[piece], use.source)
        wire.held &= use.held
        wire.in_cell |= state in fold.cells
        if piece.gathers:
            self._gathered.append((meter, piece, use))
        else:
            wire.uses.append((use.node, use.slot))
            self.measurement.watch(meter, piece, use)

    def measure(self, y: Tensor) -> None:
        seed = self.scene.seed
        outputs = [piece for group in self._box_of for piece in self.grouping.outputs(group)]
        wholes = {piece: Meter() for piece in outputs if piece.gathers}
        for whole, meter in wholes.items():
            for user, use in self.fold.users[whole]:
                self.measurement.watch(meter, user, use)
        if seed is not None:
            wanted = [t for p in (*outputs, *self.fold.weights) for t in (p.tensor, *p.twins)]
            self.measurement.run(y, seed, wanted)
        # A gathered sequence gets only what comes through it, not all that its tensor gets.
        self._through = {
            whole: meter.total if self.fold.users[whole] else seed
            for whole, meter in wholes.items()
        }
        for meter, whole, use in self._gathered:
            if use.part and (total := self._through[whole]) is not None:
                meter.add(use.source, use.part[0].take(total, use.part[1]))
        for wire, meter in self._wires.values():
            wire.gradient = meter.total
            wire.norm = None if wire.gradient is None else text.norm(wire.gradient)
        self.scene.wires = [wire for wire in self.scene.wires if wire.norm or not wire.held]
        self.scene.rails = self.rails.finish(self.marks)
        taps = [tap for rail in self.scene.rails for tap in rail.taps]
        self.scene.scale = Scale.covering(
            [each.norm for each in self.scene.wires] + [each.norm for each in taps]
        )

    def _gradient(self, piece: Piece) -> Array | None:
        if piece.gathers:
            return self._through[piece]
        found = self.measurement.gradients
        parts = [found[tensor] for tensor in (piece.tensor, *piece.twins) if tensor in found]
        return piece.of(sum(parts[1:], parts[0])) if parts else None

    def label(self, tokens: Mapping[Group, str]) -> None:
        equations = Equations(self.naming)
        for box in self.scene.boxes:
            if box.kind == "gap":
                label_box(box, self.scene.view)
            else:
                self._label(box, equations, tokens)

    def _label(self, box: Box, equations: Equations, tokens: Mapping[Group, str]) -> None:
        groups = self.groups[box]
        group = groups[len(groups) // 2]
        outputs = self.grouping.outputs(group)
        members = (piece for each in groups for piece in each.members)
        tensors = {x for piece in members for x in (piece.tensor, *piece.skipped, *piece.twins)}
        box.members = sorted(tensors, key=lambda tensor: tensor.order)
        box.slices = {p.tensor: p.alone for p in group.members if p.alone is not None}
        box.tensor, box.value = outputs[0].tensor, self.fold.value(outputs[0])
        notes = [self.marks[tensor] for tensor in box.members if tensor in self.marks]
        box.kind, box.marked = self.naming.kind(group), bool(notes)
        box.round = self.naming.is_circle(group) and not any(notes)
        box.formula = equations.formula(group)
        names = [equations.name(piece) for piece in outputs]
        box.name = ", ".join(dict.fromkeys(filter(None, names)))
        if len(set(names)) < len(names) and group.form == "start":
            names = [self.naming.state_name(piece) for piece in outputs]
        if box.kind == "module":
            self._style_module(box, group.title, outputs[0])
        every = [piece for each in groups for piece in self.grouping.outputs(each)]
        gradients = [
            joined(self._gradient(piece) for piece in every if piece.role == output.role)
            for output in outputs
        ]
        box.gradient = gradients[0]
        box.alarm = is_broken([*map(self.fold.value, every), *gradients])
        label_box(
            box,
            self.scene.view,
            group.title,
            group.detail,
            token=tokens.get(group, "") if len(groups) == 1 else "",
            states=list(zip(names, gradients, strict=True)),
            notes=[note for note in notes if note],
            pooled=len(groups) > 1,
        )

    def _style_module(self, box: Box, title: str, result: Piece) -> None:
        """A colour for each class, and no name that only repeats and is never referred to."""
        next_fill = MODULE_FILLS[len(self._fills) % len(MODULE_FILLS)]
        box.fill = self._fills.setdefault(title, next_fill)
        unused = not result.place and result.role not in self.naming.referred
        if unused and (not result.name or self._names_outside[result.name] > 1):
            box.name = ""
