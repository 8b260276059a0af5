"""The gradients in a picture, all from one run of the engine's own backward walk."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from tinygrad_rnn.core.tensor import Array, Tensor
from tinygrad_rnn.engine.backward import Edge, backpropagate
from tinygrad_rnn.engine.context import setting
from tinygrad_rnn.sequences.timeline import dense_share

from ..graph.pieces import Piece, Use
from ..graph.places import Placement
from ..graph.roles import Fold
from ..graph.slices import replay

Shares = dict[Piece, Array]  # those of different tensors are kept apart, and have a joint norm


def joined(arrays: Iterable[Array | None]) -> Array | None:
    found = [array for array in arrays if array is not None]
    if len(found) > 1:
        return np.concatenate([np.ravel(array) for array in found])
    return found[0] if found else None


def is_broken(arrays: Iterable[Array | None]) -> bool:
    return not all(np.isfinite(array).all() for array in arrays if array is not None)


class Measurement:
    """Say what to `watch`, then `run`. A meter is whatever adds up shares, such as a wire."""

    def __init__(self, at: Placement, fold: Fold) -> None:
        self._at, self._fold = at, fold
        self._gathered: list[tuple[Hashable, Piece, Use]] = []  # these are no edges of the walk
        self._seed: Array | None = None
        self._shares = defaultdict[Hashable, Shares](dict)
        self._watched = defaultdict[tuple[Tensor, int], list[tuple[Hashable, Piece, Use]]](list)
        self.gradients: dict[Tensor, Array] = {}

    def watch(self, meter: Hashable, piece: Piece, use: Use) -> None:
        watchers = self._gathered if piece.gathers else self._watched[use.node, use.slot]
        watchers.append((meter, piece, use))

    def run(self, y: Tensor, seed: Array, pieces: Sequence[Piece]) -> None:
        """Afterwards, `gradient` knows these pieces."""
        wholes = {p for p in pieces if p.gathers} | {whole for _, whole, _ in self._gathered}
        for whole in wholes:
            for user, use in self._fold.users[whole]:
                self.watch(whole, user, use)
        wanted = [tensor for piece in pieces for tensor in (piece.tensor, *piece.twins)]
        wanted += [node.inputs[slot] for node, slot in self._watched if node.inputs]
        with setting(watcher=None):
            self._seed, self.gradients = seed, backpropagate(y, seed, wanted, observe=self._passed)
        for meter, whole, use in self._gathered:
            if use.part and (total := self.gradient(whole)) is not None:
                self.add(meter, use.source, use.part[0].take(total, use.part[1]))

    def gradient(self, piece: Piece) -> Array | None:
        if piece.gathers:  # it gets only what comes through it, not all that its tensor gets
            return self.total(piece) if self._fold.users[piece] else self._seed
        parts = [self.gradients[x] for x in (piece.tensor, *piece.twins) if x in self.gradients]
        return piece.of(sum(parts[1:], parts[0])) if parts else None

    def add(self, meter: Hashable, source: Piece, share: Array) -> None:
        if share.size == source.value.size:  # it may have been read as v[:, None]
            share = share.reshape(source.value.shape)
        _accumulate(self._shares[meter], source, share)

    def total(self, meter: Hashable) -> Array | None:
        """The share of a view such as W.T counts as W's."""
        totals: Shares = {}
        for source, share in self._shares[meter].items():
            if (weight := self._fold.weights.get(source, source)) is not source:
                share = backpropagate(source.tensor, share, [weight.tensor])[weight.tensor]
            _accumulate(totals, weight, np.asarray(share))
        return joined(totals.values())

    def _passed(self, edge: Edge) -> None:
        if not (watchers := self._watched.get((edge.node, edge.slot))):
            return
        share = dense_share(edge)
        steps: dict[tuple[Hashable, Piece], list[int]] = defaultdict(list)
        for meter, piece, use in watchers:
            if (
                use.part and use.source.value.size == share.size
            ):  # one step's rows of something drawn whole
                self.add(meter, use.source, use.part[0].only(share, [use.part[1]]))
            elif use.part:
                self.add(meter, use.source, use.part[0].take(share, use.part[1]))
            elif piece.part and edge.node in self._at.reads:
                steps[meter, use.source].append(piece.part[1])
            else:
                self.add(meter, use.source, share)
        for (meter, source), labels in steps.items():
            self.add(meter, source, self._share_of_steps(edge, labels))

    def _share_of_steps(self, edge: Edge, labels: list[int]) -> Array:
        """What some steps of an op on a whole sequence send to an input that they all share."""
        node, time = edge.node, self._at.time[edge.node]
        at = [i for label in labels for i in time.entries[label]]
        values, seed = list(node.saved[1:]), np.take(edge.incoming, at, time.axis)
        if node.args or not (node.op and node.op.kind):  # it may fit only the whole
            seed = time.only(edge.incoming, labels)  # so zero the other steps
        else:
            for slot, axis in enumerate(self._at.slicer.input_axes(node, time) or ()):
                values[slot] = values[slot] if axis is None else values[slot].take(at, axis)
        return replay(node, values, node.args, seed, [edge.slot])[1][edge.slot]


def _accumulate(shares: Shares, source: Piece, share: Array) -> None:
    old = shares.get(source)
    shares[source] = share if old is None else old + share.reshape(old.shape)
