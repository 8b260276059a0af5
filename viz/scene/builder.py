"""From groups to a scene: the boxes, wires and rails of the steps shown, with their numbers."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping

from tinygrad_rnn.core.tensor import Tensor

from .. import text
from ..graph.groups import Group
from ..graph.pieces import Piece, Pieces, Use
from ..labels.names import Naming
from ..labels.writer import Writer
from .elements import Box, Scene, Wire
from .frames import column_of, module_frames
from .gradients import Measurement, is_broken, joined
from .limits import LEGIBLE_BOXES
from .lines import label_box, label_sign, number_lines
from .rails import Rails
from .style import MODULE_FILLS


class SceneBuilder:
    """Fills a scene that has its frames. Call the public methods in the order that they stand."""

    def __init__(
        self, scene: Scene, pieces: Pieces, naming: Naming, marks: Mapping[Tensor, str]
    ) -> None:
        self.scene, self.pieces, self.marks = scene, pieces, marks
        self.grouping, self.fold, self.naming = naming.grouping, naming.fold, naming
        self.writer = scene.writer = Writer(self.naming, pieces)
        self.column = column_of(scene.frames, self.fold.phases)
        self.measurement = Measurement(pieces.at, self.fold)
        self.rails = Rails(self.naming, self.measurement)
        self.groups = defaultdict[Box, list[Group]](list)  # several in the folded view
        self.hidden = 0
        self._boxes: dict[Hashable, Box] = {}
        self._box_of: dict[Group, Box] = {}
        self._wires: dict[tuple[Box, Box, bool], Wire] = {}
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
        of = self.grouping.of
        for group in self.grouping.groups:
            target, inputs = self._box_of.get(group), self.grouping.inputs(group)
            shown = {use.source.role for _, use in inputs if of.get(use.source) in self._box_of}
            for piece, use in inputs:
                if use.source in self.fold.weights:
                    self.rails.tap(self._column(piece), piece, use)
                elif origin := of.get(use.source):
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
            elif lane is None or use.held or not (source or use.source.role in fold.states):
                return
            column = self._column(use.source if source is None else piece)
            dots = self._box(("gap", lane, column), "gap", lane, column)
            label_sign(dots, "⋯")
            source, target = source or dots, target or dots
        if (key := (source, target, carries is None)) not in self._wires:
            wire = Wire(f"wire{len(self._wires)}", source, target, carries=carries, held=use.held)
            wire.backwards = state in fold.backwards
            self._wires[key] = wire
            self.scene.wires.append(wire)
        wire = self._wires[key]
        wire.cut |= use.is_cut and self.grouping.is_cut_off(self.grouping.of[piece], use.source)
        wire.held &= use.held
        wire.in_cell |= state in fold.cells
        if not piece.gathers:
            wire.uses.append((use.node, use.slot))
        self.measurement.watch(wire, piece, use)

    def measure(self, y: Tensor) -> None:
        scene, measurement = self.scene, self.measurement
        outputs = [piece for group in self._box_of for piece in self.grouping.outputs(group)]
        if scene.seed is not None:
            measurement.run(y, scene.seed, [*outputs, *self.fold.weights])
        for wire in scene.wires:
            wire.gradient = measurement.total(wire)
            wire.norm = None if wire.gradient is None else text.norm(wire.gradient)
        scene.wires = [wire for wire in scene.wires if wire.norm or not wire.held]
        scene.rails = self.rails.finish(self.marks)

    def label(self, tokens: Mapping[Group, str]) -> None:
        for box, groups in self.groups.items():
            group, when = self._typical(groups)
            box.group, box.expression = group, self.writer.formula(group)
            box.formula = box.expression.text if box.expression else ""
            self._label(box, group, when or (tokens.get(group, "") if len(groups) == 1 else ""))
        if not self.fold.has_steps and not self.scene.view.every_op:
            self.scene.frames = module_frames(self.groups)

    def _typical(self, groups: list[Group]) -> tuple[Group, str]:
        """The step that a folded box shows and, if inner steps differ, those that it holds for."""
        if not (self.scene.view.folds and (place := groups[0].head.place)):
            return groups[0], ""
        forms = defaultdict[Hashable, dict[int, Group]](dict)
        for group in groups:
            assert group.head.place is not None
            t, sources = group.head.place.position, self.grouping.inputs(group)
            reads = (
                (x.role, x.place.position - t)
                for _, use in sources
                if (x := use.source).place and x.place.phase == place.phase
            )
            forms[*(piece.role for piece in group.members), *reads][t] = group
        inner = set(self.fold.phases[place.phase][1:-1])
        steps = max(reversed(forms.values()), key=lambda at: (len(inner & at.keys()), len(at)))
        when = (
            "" if inner <= steps.keys() else f"at t = {text.spans([t + 1 for t in sorted(steps)])}"
        )
        return [*steps.values()][len(steps) // 2], text.literal(when, 30)

    def _label(self, box: Box, group: Group, token: str) -> None:
        groups, outputs = self.groups[box], self.grouping.outputs(group)
        members = (piece for each in groups for piece in each.members)
        tensors = {x for piece in members for x in (piece.tensor, *piece.skipped, *piece.twins)}
        box.members = sorted(tensors, key=lambda tensor: tensor.order)
        box.tensor, box.value = outputs[0].tensor, self.fold.value(outputs[0])
        notes = [self.marks[tensor] for tensor in box.members if tensor in self.marks]
        box.kind, box.marked = self.naming.kind(group), bool(notes)
        box.round = self.naming.is_circle(group) and not any(notes)
        names = [self.naming.name(piece) for piece in outputs]
        box.name = ", ".join(dict.fromkeys(filter(None, names)))
        if len(set(names)) < len(names) and group.form == "start":
            names = [self.naming.state_name(piece) for piece in outputs]
        if box.kind == "module":
            self._style_module(box, group.title, outputs[0])
        every = [piece for each in groups for piece in self.grouping.outputs(each)]
        gradients = [
            joined(self.measurement.gradient(piece) for piece in every if piece.role == output.role)
            for output in outputs
        ]
        box.gradient = gradients[0]
        box.alarm = is_broken([*map(self.fold.value, every), *gradients])
        if box.round:
            label_sign(box, self.writer.sign(group.head))
        else:
            states = list(zip(names, map(self.fold.value, outputs), gradients, strict=True))
            numbers = number_lines(box, self.scene.view, states, pooled=len(groups) > 1)
            label_box(box, self.scene.view, group, token, numbers, notes)

    def _style_module(self, box: Box, title: str, result: Piece) -> None:
        """A colour for each class, and no name that only repeats and is never referred to."""
        next_fill = MODULE_FILLS[len(self._fills) % len(MODULE_FILLS)]
        box.fill = self._fills.setdefault(title, next_fill)
        unused = not result.place and result.role not in self.naming.referred
        if unused and (not result.name or self._names_outside[result.name] > 1):
            box.name = ""
