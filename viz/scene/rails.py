"""Each shared weight once, on a rail with a tap for each step's share of its gradient."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping

from tinygrad_rnn.core.tensor import Array, Tensor
from tinygrad_rnn.engine.context import ModuleCall

from .. import text
from ..graph.pieces import Piece, Use
from ..graph.places import call_chain
from ..labels.names import Naming
from .elements import Box, Rail, Scene, Tap, Wire
from .gradients import Measurement, is_broken, joined
from .lines import label_rail

MOST_RAILS = 32  # past this, the last rail takes all the rest
MOST_WIRES = 2  # from one weight, in a graph with no steps


class Rails:
    def __init__(self, naming: Naming, measurement: Measurement) -> None:
        self.fold, self.naming, self.measurement = naming.fold, naming, measurement
        self._owners: dict[Piece, Piece] = {}  # each weight's first user
        for piece in self.fold.pieces:
            for use in piece.uses if piece not in self.fold.weights else ():
                if weight := self.fold.weights.get(use.source):
                    self._owners.setdefault(weight, piece)
        self._rail_of = self._share_rails()
        self._taps = defaultdict[Hashable, dict[int | None, Tap]](dict)

    def _share_rails(self) -> dict[Piece, Piece | ModuleCall]:
        """A rail for each weight or, if that is too many, for each module at some depth."""
        grouping = self.naming.grouping
        rail_of: dict[Piece, Piece | ModuleCall] = {weight: weight for weight in self._owners}
        chains = {}
        for weight, user in self._owners.items():
            chain = call_chain(user.tensor.call)
            closed = grouping.modules.closed.get(user.tensor.call)
            chains[weight] = chain[: chain.index(closed) + 1] if closed else chain
            if closed and user not in grouping.functions:  # a box that hides its insides
                rail_of[weight] = closed
        depth = max(map(len, chains.values()), default=0)
        while len(set(rail_of.values())) > grouping.view.most_rails and depth:
            rail_of = {weight: (chain[:depth] or [weight])[-1] for weight, chain in chains.items()}
            depth -= 1
        if len(set(rail_of.values())) > MOST_RAILS:
            rest = list(rail_of)[MOST_RAILS - 1 :]
            rail_of |= dict.fromkeys(rest, rest[0])
        return rail_of

    def tap(self, column: int | None, piece: Piece, use: Use) -> None:
        taps = self._taps[self._rail_of[self.fold.weights[use.source]]]
        if column not in taps:
            taps[column] = Tap("", column)
        taps[column].uses.append((use.node, use.slot))
        self.measurement.watch(taps[column], piece, use)

    def finish(self, marks: Mapping[Tensor, str]) -> list[Rail]:
        """The rails with their numbers, once the walk has run."""
        members = defaultdict[Piece | ModuleCall, list[Piece]](list)
        for weight, key in self._rail_of.items():
            members[key].append(weight)
        names = Counter(self.naming.weights[weight.tensor] for weight in self._rail_of)
        rails = []
        for i, (key, weights) in enumerate(members.items()):
            tensors = [weight.tensor for weight in weights]
            box = Box(f"weight{i}", "weight", tensor=tensors[0], members=tensors)
            box.name = self.naming.weights[tensors[0]]
            if isinstance(key, ModuleCall) and len(tensors) > 1:
                box.name = self._module_name(key)
            elif len(tensors) > 1:
                box.name += " … " + self.naming.weights[tensors[-1]]
            elif names[box.name] > 1 and (owner := self._owners[weights[0]].tensor.call):
                box.name = f"{text.literal(owner.path.split('.')[0] or owner.kind)}: {box.name}"
            box.value = joined(map(self.fold.value, weights))
            box.gradient = joined(map(self.measurement.gradients.get, tensors))
            box.alarm = is_broken([box.value, box.gradient])
            notes = [marks[tensor] for tensor in tensors if tensor in marks]
            box.marked = bool(notes)
            label_rail(box, self.naming.view, notes)
            rails.append(Rail(f"rail{i}", box, list(self._taps[key].values())))
            for tap in rails[-1].taps:
                tap.id = f"tap{i}_{'outside' if tap.column is None else tap.column}"
                _fill(tap, self.measurement.total(tap))
        return rails

    def _module_name(self, call: ModuleCall) -> str:
        """A layer's cell goes by its class and mark, as its boxes do, and not by its list index."""
        if call.outer and (mark := self.naming.cell_marks.get(call)) is not None:
            several = len({cell.outer for cell in self.naming.cell_marks if cell}) > 1
            layer = f"{call.outer.path} " if several and call.outer.path else ""
            return text.literal(layer + call.kind) + mark
        return text.literal(call.path or call.kind)


def move_to_rails(scene: Scene) -> None:
    """With no steps, weights are boxes. One that many formulas name would tangle their wires."""
    leaving = defaultdict[Box, list[Wire]](list)
    for wire in scene.wires:
        leaving[wire.source].append(wire)
    computed = {wire.target for wire in scene.wires}
    for box, wires in leaving.items():
        is_weight = box.kind == "weight" and box not in computed and not box.marked
        is_named = all(box.name in wire.target.formula and not wire.cut for wire in wires)
        if is_weight and is_named and len(wires) > MOST_WIRES:
            scene.boxes.remove(box)
            scene.wires = [wire for wire in scene.wires if wire.source is not box]
            label_rail(box, scene.view, [])
            tap = Tap(f"tap_{box.id}", None, [use for wire in wires for use in wire.uses])
            _fill(tap, box.gradient)
            scene.rails.append(Rail(f"rail_{box.id}", box, [tap]))


def _fill(tap: Tap, share: Array | None) -> None:
    if share is not None:
        tap.share, tap.norm = share, text.norm(share)
        tap.label = text.value(share) if share.size == 1 else text.number(tap.norm, 2)
