"""Lay out one step, for all the steps of a phase to copy.

Each cycle of roles is a cell, laid out along its state's lanes. The cells are stacked in the order
that they feed each other, and whatever is not in a cell goes below, between or above them.
"""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from statistics import mean, median_low

from .arranging import Block, Size, arrange
from .folding import cycles, reachable
from .scene import Box, Wire

TIER_GAP = 32


def template(boxes: Sequence[Box], wires: Sequence[Wire], roomy: bool) -> Block:
    """`boxes` are those of a phase's steps, and `wires` those that end at them."""
    sizes: dict[int, Size] = {}
    for box in boxes:
        width, height = sizes.get(box.role, (0, 0))
        sizes[box.role] = max(width, box.width), max(height, box.height)
    inner = (w for w in wires if w.carries is None and w.source.column == w.target.column)
    edges = list(dict.fromkeys((wire.source.role, wire.target.role) for wire in inner))
    carried = (w for w in wires if w.carries in sizes and not w.held)
    readers = defaultdict[int, dict[int, bool]](dict)  # state → the roles that read it
    for wire in carried:
        assert wire.carries is not None
        readers[wire.carries][wire.target.role] = wire.backwards
    after = defaultdict[int, set[int]](set)
    for a, b in edges:
        after[a].add(b)
    cell_of = cycles({role: after[role] | set(readers.get(role, ())) for role in sizes})

    tiers = []
    for roles in _tiers(list(sizes), cell_of, after):
        if roles[0] in cell_of:
            tiers.append(_cell(roles, sizes, edges, readers))
        else:
            tiers.append(arrange(roles, sizes, edges, "BT"))
    return _stack(tiers, cell_of, edges, sizes, TIER_GAP + 8 * roomy)


def _tiers(
    roles: list[int], cell_of: Mapping[int, int], after: Mapping[int, set[int]]
) -> list[list[int]]:
    """From the bottom up: what comes before the first cell, that cell, what follows it, …"""
    cells = list(dict.fromkeys(cell_of[role] for role in roles if role in cell_of))
    members = {cell: [role for role in roles if cell_of.get(role) == cell] for cell in cells}
    follows = {cell: reachable(members[cell], after) for cell in cells}
    cells.sort(
        key=lambda cell: sum(not follows[c].isdisjoint(members[cell]) for c in cells if c != cell)
    )
    between: list[list[int]] = [[] for _ in range(len(cells) + 1)]
    for role in roles:
        if role not in cell_of:
            leads_to = reachable([role], after)
            under = [i for i, cell in enumerate(cells) if not leads_to.isdisjoint(members[cell])]
            between[min(under, default=len(cells))].append(role)
    tiers = [between[0]]
    for cell, above in zip(cells, between[1:], strict=True):
        tiers += [members[cell], above]
    return [tier for tier in tiers if tier]


def _cell(
    roles: list[int],
    sizes: Mapping[int, Size],
    edges: list[tuple[int, int]],
    readers: Mapping[int, dict[int, bool]],
) -> Block:
    states = [role for role in roles if role in readers]
    lanes: list[list[int]] = []
    for state in states:
        taken = {role for lane in lanes for role in lane} | set(states) - {state}
        lanes.append(_lane(state, readers[state], [e for e in edges if e[0] in roles], taken))
    entries = [(i, role) for i, s in enumerate(states) for role in readers[s] if role in roles]
    block = arrange(roles, sizes, edges, "LR", lanes, entries)
    fed = [block.centres[b][1] for a, b in edges if b in roles and a not in roles]
    _, top, _, bottom = block.bounds()
    upside_down = bool(fed) and mean(fed) < (top + bottom) / 2
    backwards = any(back for state in states for back in readers[state].values())
    block.mirror(-1 if backwards else 1, -1 if upside_down else 1)
    return block


def _lane(
    state: int, starts: Mapping[int, bool], edges: list[tuple[int, int]], taken: set[int]
) -> list[int]:
    """The shortest way from the old state to the new one that no other lane has taken."""
    paths = deque([role] for role in starts if role not in taken)
    seen = set(taken)
    while paths:
        if (path := paths.popleft())[-1] == state:
            return path
        for a, b in reversed(edges):
            if a == path[-1] and b not in seen:
                seen.add(b)
                paths.append([*path, b])
    return [state]


def _stack(
    tiers: list[Block],
    cell_of: Mapping[int, int],
    edges: list[tuple[int, int]],
    sizes: Mapping[int, Size],
    gap: float,
) -> Block:
    """Cells are centred. The rest stands over or under what it is wired to, as far as it fits."""
    floor, half = 0.0, 0.0
    for tier in tiers:
        left, top, right, bottom = tier.bounds()
        tier.move(-(left + right) / 2, floor - bottom)
        floor, half = tier.bounds()[1] - gap, max(half, (right - left) / 2)
    fixed = {r: c for tier in tiers for r, c in tier.centres.items() if r in cell_of}
    for tier in tiers:
        links = [(a, b) for edge in edges for a, b in (edge, edge[::-1]) if b in fixed]
        offsets = [fixed[b][0] - tier.centres[a][0] for a, b in links if a in tier.centres]
        if offsets and fixed.keys().isdisjoint(tier.centres):
            left, _, right, _ = tier.bounds()
            wish = min(offsets, key=abs) if len(set(offsets)) == 2 else median_low(offsets)
            slack = 40 if half > right else 0
            tier.move(min(max(wish, -half - slack - left), half + slack - right), 0)
    return Block({role: centre for tier in tiers for role, centre in tier.centres.items()}, sizes)
