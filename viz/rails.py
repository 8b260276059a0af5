"""Each shared weight once, on a rail with a tap for each step's share of its gradient."""

from collections import Counter, defaultdict
from collections.abc import Hashable

import numpy as np

from tinygrad_rnn.context import Call

from . import text
from .grouping import Grouping
from .labels import label_rail
from .measuring import Measurement, Meter, in_terms_of, joined
from .naming import Naming
from .pieces import Piece, Use
from .scene import Box, Rail, Tap

MAX_RAILS = 16  # past this, the weights of one module share a rail


class Rails:
    def __init__(self, grouping: Grouping, naming: Naming, measurement: Measurement) -> None:
        self.fold, self.naming, self.measurement = grouping.fold, naming, measurement
        self._owners: dict[Piece, Call | None] = {}
        for view, weight in self.fold.weights.items():
            for _, use in self.fold.users[view][:1]:
                self._owners.setdefault(weight, use.node.call)
        self._rail_of = self._share_rails()
        self._taps = defaultdict[Hashable, dict[int | None, tuple[Tap, Meter]]](dict)

    def _share_rails(self) -> dict[Piece, Hashable]:
        """A rail for each weight or, if that is too many, for each module at some depth."""
        paths = {w: (c.path or c.kind).split(".") if c else [] for w, c in self._owners.items()}
        rail_of: dict[Piece, Hashable] = {weight: weight for weight in paths}
        depth = max(map(len, paths.values()), default=0)
        while len(set(rail_of.values())) > MAX_RAILS and depth:
            rail_of = {w: ".".join(path[:depth]) or w for w, path in paths.items()}
            depth -= 1
        return rail_of

    def tap(self, column: int | None, piece: Piece, use: Use) -> None:
        taps = self._taps[self._rail_of[self.fold.weights[use.source]]]
        if column not in taps:
            taps[column] = Tap("", column), Meter()
        taps[column][0].uses.append((use.node, use.slot))
        self.measurement.watch(taps[column][1], piece, use)

    def finish(self) -> list[Rail]:
        """The rails with their numbers, once the walk has run."""
        members = defaultdict[Hashable, list[Piece]](list)
        for weight in sorted(self._rail_of, key=self._first_use):
            members[self._rail_of[weight]].append(weight)
        names = Counter(self.naming.weight_names[weight.tensor] for weight in self._rail_of)
        rails = []
        for i, (key, weights) in enumerate(members.items()):
            tensors, owner = [weight.tensor for weight in weights], self._owners[weights[0]]
            box = Box(f"weight{i}", "weight", tensor=tensors[0], members=tensors)
            box.name = self.naming.weight_names[tensors[0]]
            if len(tensors) > 1:
                box.name = f"{text.literal(key)} ({len(tensors)} tensors)"
            elif names[box.name] > 1 and owner:
                box.name = f"{text.literal(owner.path or owner.kind)}: {box.name}"
            box.value = joined(map(self.fold.value, weights))
            box.gradient = joined(map(self.measurement.gradients.get, tensors))
            box.alarm = not all(
                np.isfinite(a).all() for a in (box.value, box.gradient) if a is not None
            )
            label_rail(box)
            rails.append(Rail(f"rail{i}", box))
            for column, (tap, meter) in self._taps[key].items():
                tap.id = f"tap{i}_{'outside' if column is None else column}"
                self._read(tap, meter)
                rails[-1].taps.append(tap)
        return rails

    def _first_use(self, weight: Piece) -> int:
        return min((use.node.order for _, use in self.fold.users[weight]), default=0)

    def _read(self, tap: Tap, meter: Meter) -> None:
        by_weight = Meter()
        for view, share in meter.sums.items():
            assert isinstance(view, Piece)
            weight = self.fold.weights[view].tensor
            by_weight.add(weight, in_terms_of(weight, view.tensor, share))
        tap.share = by_weight.total
        if tap.share is not None:
            tap.norm = text.norm(tap.share)
            scalar = tap.share.size == 1
            tap.label = text.value(tap.share) if scalar else text.number(tap.norm, 2)
