"""Fold the steps onto each other: which pieces are counterparts, and which carry state.

Counterparts share a role. The roles form a small graph with cycles, and each cycle is a cell.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import count
from typing import Any

import networkx as nx

from tinygrad_rnn.core.tensor import Array, Tensor
from tinygrad_rnn.engine.origins.scopes import NOWHERE, Invocation, Pass

from . import patterns
from .patterns import signature
from .pieces import Piece, Use
from .places import Place


class Fold:
    def __init__(self, pieces: list[Piece]) -> None:
        self.pieces, self._roles = pieces, count()
        self.users = defaultdict[Piece, list[tuple[Piece, Use]]](list)
        for piece in pieces:
            for use in piece.uses:
                self.users[use.source].append((piece, use))
        self._shared = {  # a parameter that only one step reads may be a learned initial state
            piece.tensor
            for piece, users in self.users.items()
            if piece.tensor.is_parameter and len({user.place for user, _ in users}) > 1
        }
        self.lanes: dict[tuple[int, int], int] = {}  # (role, slot) → the state that it reads
        self.lags: dict[tuple[int, int], int] = {}  # and how many steps old that is
        self.starts: dict[Piece, int] = {}  # an initial state → the state that it starts
        self.backwards: set[int] = set()  # states that are handed to the step before
        self.cells: dict[int, int] = {}  # role → the first role of its cycle
        self.weights: dict[Piece, Piece] = {}  # a weight, or a view such as W.T → the weight
        self._assign_roles()
        self._assign_other_roles()
        self._find_lanes()
        self._find_starts()
        self.phases = _spans(pieces)  # the positions of each phase that the result depends on
        self.has_steps = bool(self.phases)
        self._unname_numbers()
        self._merge_copies()
        self._find_weights()
        self.states = set(self.lanes.values())
        self.ops = [p for p in pieces if p.uses and not p.gathers and p not in self.weights]

    def value(self, piece: Piece) -> Array:
        """The numbers that the graph saw, even if an optimiser has changed a leaf since."""
        node = piece.tensor
        for _, use in self.users[piece][:1] if node.op is None else ():
            if use.node.inputs and use.node.inputs[use.slot] is node:
                return piece.of(use.node.saved[use.slot + 1])
        return piece.of(node.saved[0] if node.saved else node.value)

    def reads_table(self, piece: Piece) -> bool:
        """Whether a piece looks up rows of a weight, as an embedding does."""
        picks = patterns.is_lookup(piece.tensor) or (piece.place and patterns.picked(piece.tensor))
        return bool(picks and piece.uses) and piece.uses[0].source in self.weights

    def would_stand(self, start: Piece) -> Place:
        """The step that an initial state stands in for, so that it can be called h₀."""
        return next(
            Place(user.place.phase, user.place.position - self.lags.get((user.role, use.slot), 1))
            for user, use in self.users[start]
            if user.place and (user.role, use.slot) in self.lanes
        )

    def _assign_roles(self) -> None:
        """Line up each step's ops with those of the steps before, as a diff lines up two texts."""
        steps = defaultdict[Place, list[Piece]](list)
        for piece in self.pieces:
            if piece.place and piece.uses:
                steps[piece.place].append(piece)
        templates = defaultdict[int, list[tuple[Hashable, int]]](list)
        known: dict[Hashable, list[int]] = {}
        for place, pieces in sorted(steps.items(), key=lambda item: -len(item[1])):
            signatures = tuple(map(self._signature, pieces))
            if (key := (place.phase, signatures)) not in known:
                known[key] = _align(templates[place.phase], signatures, self._roles)
            for piece, role in zip(pieces, known[key], strict=True):
                piece.role = role

    def _assign_other_roles(self) -> None:
        """Leaves in steps are alike if their users are. What is outside the steps stands alone."""
        leaves: dict[Hashable, int] = {}
        scalars = defaultdict[int, list[Piece]](list)
        for piece in self.pieces:
            if piece.place and not piece.uses and self.users[piece]:
                user, use = self.users[piece][0]
                key = user.role, use.slot, _stem(piece)
                piece.role = leaves.setdefault(key, next(self._roles))
                if piece.tensor.ndim == 0:
                    scalars[piece.role].append(piece)
            elif piece.role < 0:
                piece.role = next(self._roles)
        for alike in scalars.values():
            varies = len({piece.tensor.value.tobytes() for piece in alike}) > 1
            for piece in alike:
                piece.varies = varies or piece.tensor.op is not None

    def _signature(self, piece: Piece) -> Hashable:
        node, loop = piece.tensor, piece.loop
        call = node.call and (node.call.kind, node.call.label)
        how: Hashable = signature(node, self._shared)
        if piece.name and not piece.is_named:
            how = None  # two branches may compute h in different ways
        elif not piece.name and not piece.part and _is_typed(node):
            how = how, node.scope.listing, node.at
        return how, _stem(piece), call, loop and (loop.name, loop.reverse)

    def _find_lanes(self) -> None:
        edges = set[tuple[int, int]]()
        for piece in self.pieces:
            for use in piece.uses:
                source = use.source
                if not (source.place and piece.place and source.place.phase == piece.place.phase):
                    continue
                edges.add((source.role, piece.role))
                if source.place != piece.place and source.uses:
                    self.lanes.setdefault((piece.role, use.slot), source.role)
                    lag = piece.place.position - source.place.position
                    self.lags.setdefault((piece.role, use.slot), lag)
                    if source.place > piece.place:
                        self.backwards.add(source.role)
        self._lanes_of_lone_steps(edges)
        self.cells = cycles(edges)

    def _find_starts(self) -> None:
        """An initial state is what the first step reads where later steps read a state."""
        phases = _spans(self.pieces)
        for piece in list(self.pieces):
            for user, use in list(self.users[piece]) if not (piece.place and piece.uses) else ():
                state = self.lanes.get((user.role, use.slot))
                if state is None or user.place is None:
                    continue
                span = phases[user.place.phase]
                if user.place.position == span[-1 if state in self.backwards else 0]:
                    start = self._start_for(piece, state, user, use)
                    start.role = start.role if start in self.starts else next(self._roles)
                    self.starts.setdefault(start, state)
                    start.place = start.loop = None

    def _start_for(self, piece: Piece, state: int, user: Piece, use: Use) -> Piece:
        """After h = c = zeros, each of the two lanes gets a box of its own."""
        if self.starts.get(piece, state) == state or piece.uses or piece.tensor.requires_grad:
            return piece
        twins = (p for p, s in self.starts.items() if p.tensor is piece.tensor and s == state)
        if (twin := next(twins, None)) is None:
            twin = replace(piece, role=next(self._roles))
            self.pieces.insert(self.pieces.index(piece), twin)
        use.source = twin
        self.users[piece].remove((user, use))
        self.users[twin].append((user, use))
        return twin

    def _lanes_of_lone_steps(self, edges: set[tuple[int, int]]) -> None:
        """A single step hands nothing on, but its initial state bears the name of its result."""
        if self.lanes:
            return
        made = {(p.place, p.name): p for p in self.pieces if p.place and p.name and p.uses}
        for piece in self.pieces if made else ():
            for user, use in self.users[piece] if not piece.uses else ():
                if user.place and piece.name and (state := made.get((user.place, piece.name))):
                    self.lanes[user.role, use.slot] = state.role
                    edges.add((state.role, user.role))

    def _unname_numbers(self) -> None:
        """A plain number that stays the same, such as dt, is written as that number."""
        for piece in self.pieces:
            node = piece.tensor
            is_number = node.scope is NOWHERE and not (node.ndim or node.requires_grad or node.name)
            if is_number and not (piece.varies or piece in self.starts):
                piece.name = None

    def _merge_copies(self) -> None:
        """Each op makes its own tensor of a NumPy array, so x·W_f and x·W_i seem to read two x."""
        by_role = defaultdict[int, list[Piece]](list)
        for piece in self.pieces:
            if not (piece.uses or piece.tensor.requires_grad or piece.tensor.is_parameter):
                by_role[piece.role].append(piece)
        firsts = defaultdict[Hashable, list[dict[Hashable, Piece]]](list)  # the roles that have it
        merged = set()
        for alike in sorted(by_role.values(), key=len, reverse=True):
            if all(piece.tensor.ndim and self.users[piece] for piece in alike):
                contents = {self._content(piece): piece for piece in alike}
                # A branch reads x in only some of the steps.
                others = firsts[next(iter(contents))]
                originals = next((x for x in others if contents.keys() <= x.keys()), contents)
                for content in contents if originals is contents else ():
                    firsts[content].append(contents)
                for content, copy in contents.items():
                    if copy is not originals[content]:
                        self._redirect(copy, originals[content])
                        merged.add(copy)
        self.pieces[:] = [piece for piece in self.pieces if piece not in merged]

    def _content(self, piece: Piece) -> Hashable:
        value, state = self.value(piece), self.starts.get(piece)
        place = piece.place if state is None else self.would_stand(piece)
        name = piece.name if state is None else None  # it takes the name of its state
        return place, state, name, piece.tensor.is_cut, value.shape, hash(value.tobytes())

    def _redirect(self, copy: Piece, original: Piece) -> None:
        original.skipped += (copy.tensor,)
        self.starts.pop(copy, None)
        for user, use in self.users.pop(copy):
            use.source = original
            self.users[original].append((user, use))

    def _find_weights(self) -> None:
        for piece in self.pieces if self.has_steps else ():
            node = piece.tensor
            if piece.place or piece in self.starts:
                continue
            is_view = patterns.is_view(node.op) and not patterns.is_lookup(node)
            if node.op is None and (node.requires_grad or node.is_parameter):
                self.weights[piece] = piece
            elif is_view and piece.uses and piece.uses[0].source in self.weights:
                self.weights[piece] = self.weights[piece.uses[0].source]
        self.weights.pop(self.pieces[-1], None)


def _spans(pieces: Iterable[Piece]) -> list[range]:
    positions = defaultdict[int, list[int]](list)
    for phase, position in {piece.place for piece in pieces if piece.place}:
        positions[phase].append(position)
    found = [positions[phase] for phase in range(max(positions, default=-1) + 1)]
    return [range(min(at), max(at) + 1) if at else range(0) for at in found]


def _is_typed(node: Tensor) -> bool:
    """Whether the user's own instruction made a node, so that its counterparts have the same."""
    return isinstance(node.scope, Invocation) or (isinstance(node.scope, Pass) and not node.call)


def _stem(piece: Piece) -> str | None:
    """A name without its number, since `.named(f"h{t}")` gives one role."""
    return piece.name and piece.name.rstrip("0123456789₀₁₂₃₄₅₆₇₈₉" * piece.is_named)


def _align(
    template: list[tuple[Hashable, int]], signatures: Sequence[Hashable], roles: count[int]
) -> list[int]:
    """The role of each signature. Those that the template lacks join it, with new roles."""
    matcher = SequenceMatcher(None, [each for each, _ in template], signatures, autojunk=False)
    merged, found = [], []
    for change, i, i_end, j, j_end in matcher.get_opcodes():
        new = [] if change == "equal" else [(each, next(roles)) for each in signatures[j:j_end]]
        merged += template[i:i_end] + new
        found += template[i:i_end] if change == "equal" else new
    template[:] = merged
    return [role for _, role in found]


def directed(edges: Iterable[tuple[Hashable, Hashable]], nodes: Iterable[Any] = ()) -> nx.DiGraph:
    graph = nx.empty_graph(nodes, nx.DiGraph)  # DiGraph(edges) would import pandas, slowly
    graph.add_edges_from(edges)
    return graph


def reachable(starts: Iterable[int], graph: nx.DiGraph) -> set[int]:
    """Everything at the end of a path of one edge or more."""
    first = {role for start in starts for role in graph.adj.get(start, ())}
    return set().union(*nx.bfs_layers(graph, list(first)))


def components(roles: Sequence[int], edges: Iterable[tuple[int, int]]) -> list[list[int]]:
    """The roles, in their own order, in groups that no edge joins."""
    order = {role: i for i, role in enumerate(roles)}
    graph = directed([(a, b) for a, b in edges if a in order and b in order], roles)
    groups = (sorted(part, key=order.__getitem__) for part in nx.weakly_connected_components(graph))
    return sorted(groups, key=lambda group: order[group[0]])


def cycles(edges: Iterable[tuple[int, int]]) -> dict[int, int]:
    """For each role on a cycle, the first role of all that it both reaches and is reached by."""
    graph, cells = directed(edges), dict[int, int]()
    for roles in nx.strongly_connected_components(graph):
        if graph.has_edge(first := min(roles), first) or len(roles) > 1:
            cells |= dict.fromkeys(roles, first)
    return cells
