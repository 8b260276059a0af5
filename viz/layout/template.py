"""Lay out one step, for all the steps of a phase to copy.

Each cycle of roles is a cell, laid out along its state's lanes. The cells are stacked in the order
that they feed each other, and whatever is not in a cell goes below, between or above them.
"""

from collections import defaultdict
from enum import Flag, auto
from itertools import combinations, pairwise
from statistics import mean

import networkx as nx

from ..graph.roles import components, cycles, directed, reachable
from ..scene.elements import Box, Point, Wire
from .blocks import GRID, BoxBlock, Size, arrange, snap

STAGGER = 32  # of two cells that read the same input, so that wires can pass beside each
ROW_WIDTH, ROW_GAP = 600, 48  # of an upright step


class Shape(Flag):
    STACKED = 0
    FLAT = auto()  # the whole step runs from left to right, as a cell does
    TIGHT = auto()  # a box may stand over or under the one that feeds it
    UPRIGHT = auto()  # the whole step runs upwards


class Template:
    """`boxes` are those of a phase's steps, and `wires` those that end at them."""

    def __init__(self, boxes: list[Box], wires: list[Wire], shape: Shape, gap: float) -> None:
        self.shape = shape
        self.sizes: dict[int, Size] = {}
        self.columns = defaultdict[int, set[int | None]](set)
        for box in boxes:
            width, height = self.sizes.get(box.role, (0, 0))
            self.sizes[box.role] = max(width, box.width), max(height, box.height)
            self.columns[box.role].add(box.column)
        self.circles = {box.role for box in boxes if box.round}
        inner = (w for w in wires if w.carries is None and w.source.column == w.target.column)
        self.edges = list(dict.fromkeys((wire.source.role, wire.target.role) for wire in inner))
        self.readers = defaultdict[int, dict[int, bool]](dict)  # state → role → runs backwards
        for wire in wires:
            if wire.carries in self.sizes and not wire.held:
                self.readers[wire.carries][wire.target.role] = wire.backwards
        self.after = directed(self.edges, self.sizes)  # within one step
        carried = [(state, role) for state, roles in self.readers.items() for role in roles]
        self.cell_of = cycles([*self.edges, *carried])
        if Shape.FLAT in shape and self.cell_of:
            self.cell_of = dict.fromkeys(self.sizes, 0)
        if Shape.UPRIGHT in shape:
            self.cell_of, tiers = {}, [[self._upright()]]
        else:
            tiers = [self._lay_out(roles) for roles in self._tiers()]
        self.shared = {r for tier in tiers if len(tier) > 1 for b in tier for r in b.centres}
        self.block = self._stack(tiers, gap)

    def has_detours(self) -> bool:
        """Whether some wire has to go round a box on its way up, and so needs room at the side."""
        for a, b in self.edges:
            xs, ys = zip(self.block.centres[a], self.block.centres[b], strict=True)
            halves = [self.sizes[role][0] / 2 - GRID for role in (a, b)]
            left = max(x - half for x, half in zip(xs, halves, strict=True))
            right = min(x + half for x, half in zip(xs, halves, strict=True))
            if all(self.block.in_the_way([x], ys) - {a, b} for x in (left, right)):
                return True
        return False

    def _tiers(self) -> list[list[int]]:
        """From the bottom up: what comes before the first cell, that cell, what follows it, …"""
        members = defaultdict[int | None, list[int]](list)
        for role in self.sizes:
            members[self.cell_of.get(role)].append(role)
        loose = members.pop(None, [])
        feeds = [reachable(roles, self.after) - set(roles) for roles in members.values()]
        cells = sorted(members.values(), key=lambda c: sum(not fed.isdisjoint(c) for fed in feeds))
        tiers = [tier for cell in cells for tier in ([], cell)] + [[]]  # room between the cells
        for role in loose:
            leads_to = reachable([role], self.after)
            under = [i for i, cell in enumerate(cells) if not leads_to.isdisjoint(cell)]
            tiers[2 * min(under, default=len(cells))].append(role)
        return [tier for tier in tiers if tier]

    def _lay_out(self, roles: list[int]) -> list[BoxBlock]:
        """One block, or several for one spot: an image at the first step, and words at the rest."""
        if roles[0] in self.cell_of:
            return [self._cell(roles)]
        parts = components(roles, self.edges)
        steps = [set().union(*(self.columns[role] for role in part)) for part in parts]
        if not all(a.isdisjoint(b) for a, b in combinations(steps, 2)):
            parts = [roles]
        return [arrange(part, self.sizes, self.edges, "BT") for part in parts]

    def _upright(self) -> BoxBlock:
        """Rows of a few boxes. Each state has a row of its own, which its old value enters by."""
        rows, row_of = defaultdict[int, list[int]](list), dict[int, int]()
        sources = {role: [a for a, b in self.edges if b == role] for role in self.sizes}
        for role in self.sizes:
            row = max((row_of[a] + 1 for a in sources[role] if a in row_of), default=0)
            while rows[row] and (
                sum(self.sizes[r][0] + ROW_GAP for r in (*rows[row], role)) > ROW_WIDTH
                or any(r in self.readers for r in (*rows[row], role))
            ):
                row += 1
            rows[row].append(role)
            row_of[role] = row
        centres, y = dict[int, Point](), 0.0
        for _, roles in sorted(rows.items()):
            under = {r: [centres[a][0] for a in sources[r] if a in centres] for r in roles}
            x = -sum(self.sizes[role][0] + ROW_GAP for role in roles) / 2
            half = max((self.sizes[role][1] / 2 for role in roles), default=0) + ROW_GAP / 2
            for role in sorted(roles, key=lambda role: mean(under[role] or [0])):
                width = self.sizes[role][0] + ROW_GAP
                centres[role], x = (snap(x + width / 2), snap(y - half)), x + width
            y -= 2 * half
        return BoxBlock(centres, self.sizes)

    def _cell(self, roles: list[int]) -> BoxBlock:
        states = [role for role in roles if role in self.readers]
        lanes: list[list[int]] = []
        for state in states:
            taken = {role for lane in lanes for role in lane} | set(states) - {state}
            lanes.append(self._lane(state, set(roles) - taken))
        entries = [(i, r) for i, h in enumerate(states) for r in self.readers[h] if r in roles]
        block = arrange(roles, self.sizes, self.edges, "LR", lanes, entries)
        self._tuck_circles(block, {role for lane in lanes for role in lane})
        if Shape.TIGHT in self.shape:
            block.squeeze(self.edges)
        fed = [block.centres[b][1] for a, b in self.edges if b in roles and a not in roles]
        read = [block.centres[a][1] for a, b in self.edges if a in roles and b not in roles]
        middle = mean(block.bounds()[1::2])
        entrance, exit = mean(fed or [middle]), mean(read or [middle])
        if entrance < (middle if entrance == exit else exit):  # inputs below, outputs above
            block.mirror(1, -1)
        self._clear_the_way_up(block, states)
        if any(backwards for state in states for backwards in self.readers[state].values()):
            block.mirror(-1, 1)
        return block

    def _lane(self, state: int, free: set[int]) -> list[int]:
        """The shortest way from the old state to the new one, through roles that are `free`."""
        ways = directed([("old", role) for role in self.readers[state] if role in free], ["old"])
        ways.add_edges_from((a, b) for a, b in reversed(self.edges) if b in free)
        paths = nx.single_source_shortest_path(ways, "old")
        return list(paths[state][1:]) if state in paths else [state]

    def _tuck_circles(self, block: BoxBlock, on_lanes: set[int]) -> None:
        """A circle stands in line with the gate that feeds it, or with the state that it feeds."""
        at = block.centres
        for a, b in self.edges:
            if a in at and a not in on_lanes and b in on_lanes and self.circles & {a, b}:
                circle, box = (b, a) if b in self.circles else (a, b)
                (old, y), (x, box_y) = at[circle], at[box]
                swept = block.in_the_way([old, x - 3 * GRID, x + 3 * GRID], [y - 20, y + 20])
                clear = swept | block.in_the_way([x], [y, box_y]) <= {a, b}
                if clear and abs(y - box_y) >= self.sizes[box][1] / 2 + 4 * GRID:
                    at[circle] = x, y
        block.close_up()

    def _clear_the_way_up(self, block: BoxBlock, states: list[int]) -> None:
        """A state that stands under another steps to the right, so that its output can rise."""
        for state in states:
            x, y = block.centres[state]
            over = [r for r, (cx, cy) in block.centres.items() if cx == x and cy < y]
            if over and block.centres.keys().isdisjoint(self.after[state]):
                clear = max(self.sizes[role][0] for role in over) / 2 + 16
                block.centres[state] = x + snap(clear), y

    def _stack(self, tiers: list[list[BoxBlock]], gap: float) -> BoxBlock:
        """Cells are centred. The rest stands over or under what it is wired to, if it fits."""
        floor, half = 0.0, 0.0
        for tier in tiers:
            for block in tier:
                left, _, right, bottom = block.bounds()
                block.move(-(left + right) / 2, floor - bottom)
                half = max(half, (right - left) / 2)
            top = min(block.bounds()[1] for block in tier)
            for block in tier:
                block.move(0, top - block.bounds()[1])
            floor = top - gap
        blocks = [block for tier in tiers for block in tier]
        for lower, upper in pairwise(blocks):
            both = all(next(iter(block.centres)) in self.cell_of for block in (lower, upper))
            if both and not any(a in lower.centres and b in upper.centres for a, b in self.edges):
                lower.move(STAGGER, 0)
                upper.move(-STAGGER, 0)
        fixed = {r: c for block in blocks for r, c in block.centres.items() if r in self.cell_of}
        for block in blocks:
            block.move(self._pull(block, fixed, half), 0)
        return BoxBlock({r: c for block in blocks for r, c in block.centres.items()}, self.sizes)

    def _pull(self, block: BoxBlock, fixed: dict[int, Point], half: float) -> float:
        """How far sideways a block goes, towards the boxes of cells that it is wired to."""
        links = [(a, b) for edge in self.edges for a, b in (edge, edge[::-1]) if b in fixed]
        links = [(a, b) for a, b in links if a in block.centres and a not in fixed]
        if not links:
            return 0
        offsets = [fixed[b][0] - block.centres[a][0] for a, b in links]
        first_x = fixed[links[0][1]][0]
        column = [b for a, b in links if b in self.after[a] and fixed[b][0] == first_x]
        if len(column) > 1 and len({self.cell_of[b] for b in column}) == 1:
            # One wire rises beside a column of gates, with a branch to each.
            return offsets[0] - max(self.sizes[b][0] for b in column) / 2 - 4 * GRID
        if len({self.cell_of[b] for _, b in links}) == 1:
            left, _, right, _ = block.bounds()
            slack = half + (48 if half > right and Shape.TIGHT not in self.shape else 0)
            return min(max(offsets[0], -slack - left), slack - right)
        return mean(offsets)
