"""The gradients in a picture, all from one run of the engine's own backward walk."""

from collections import defaultdict
from collections.abc import Hashable, Iterable

import numpy as np

from tinygrad_rnn.core.tensor import Array, Tensor
from tinygrad_rnn.engine.backward import Edge, backpropagate
from tinygrad_rnn.engine.context import setting
from tinygrad_rnn.sequences.timeline import dense_share

from ..graph.pieces import Piece, Use
from ..graph.places import Placement
from ..graph.slices import replay


class Meter:
    """Adds up shares. Those of different tensors are kept side by side, and have a joint norm."""

    def __init__(self) -> None:
        self.sums: dict[Hashable, Array] = {}

    def add(self, key: Hashable, share: Array) -> None:
        self.sums[key] = (
            share if (old := self.sums.get(key)) is None else old + share.reshape(old.shape)
        )

    @property
    def total(self) -> Array | None:
        return joined(self.sums.values())


def joined(arrays: Iterable[Array | None]) -> Array | None:
    found = [array for array in arrays if array is not None]
    if len(found) > 1:
        return np.concatenate([np.ravel(array) for array in found])
    return found[0] if found else None


def is_broken(arrays: Iterable[Array | None]) -> bool:
    return not all(np.isfinite(array).all() for array in arrays if array is not None)


class Measurement:
    """Say what to `watch`, then `run`."""

    def __init__(self, at: Placement) -> None:
        self._at = at
        self._watched = defaultdict[tuple[Tensor, int], list[tuple[Meter, Piece, Use]]](list)
        self.gradients: dict[Tensor, Array] = {}

    def watch(self, meter: Meter, piece: Piece, use: Use) -> None:
        self._watched[use.node, use.slot].append((meter, piece, use))

    def run(self, y: Tensor, seed: Array, wanted: Iterable[Tensor]) -> None:
        inputs = [node.inputs[slot] for node, slot in self._watched if slot >= 0 and node.inputs]
        with setting(watcher=None, step=None), np.errstate(all="ignore"):
            self.gradients = backpropagate(y, seed, [*wanted, *inputs], observe=self._passed)

    def _passed(self, edge: Edge) -> None:
        if not (watchers := self._watched.get((edge.node, edge.slot))):
            return
        share = dense_share(edge)
        steps = defaultdict[tuple[Meter, Piece], list[int]](list)
        for meter, piece, use in watchers:
            if use.part and not use.source.place:  # one step's rows of something drawn whole
                meter.add(use.source, use.part[0].only(share, [use.part[1]]))
            elif use.part:
                meter.add(use.source, use.part[0].take(share, use.part[1]))
            elif piece.part and edge.node in self._at.reads:
                steps[meter, use.source].append(piece.part[1])
            else:
                meter.add(use.source, share)
        for (meter, source), labels in steps.items():
            meter.add(source, self._share_of_steps(edge, labels))

    def _share_of_steps(self, edge: Edge, labels: list[int]) -> Array:
        """What some steps of an op on a whole sequence send to an input that they all share."""
        node, time = edge.node, self._at.time[edge.node]
        assert node.op is not None
        at = [i for label in labels for i in time.entries[label]]
        values, seed = list(node.saved[1:]), np.take(edge.incoming, at, time.axis)
        if node.args or not node.op.kind:  # it may fit only the whole, so zero the other steps
            seed = time.only(edge.incoming, labels)
        else:
            for slot, axis in enumerate(self._at.slicer.input_axes(node, time) or ()):
                values[slot] = values[slot] if axis is None else values[slot].take(at, axis)
        return replay(node, values, node.args, seed, [edge.slot])[1][edge.slot]


def in_terms_of(weight: Tensor, view: Tensor, share: Array) -> Array:
    """The share of a view such as W.T, shaped like W."""
    return share if view is weight else np.asarray(backpropagate(view, share, [weight])[weight])
