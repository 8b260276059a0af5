"""Decide when each statement runs, which share a loop, and what has to be stored."""

from collections import defaultdict
from dataclasses import dataclass

from .lowering import Program
from .statements import Buffer, Statement, View, assignment, map_views

# "before" and "after" work on all the steps at once. "inputs" is skipped if x needs no gradient.
PHASES = ("start", "before", "loop", "after", "inputs", "end")

Needs = dict[Statement, list[Statement]]


@dataclass(eq=False)
class Block:
    """Matrix products, or else loops over columns that run one row after another."""

    phase: str
    products: list[Statement]
    loops: list[list[Statement]]

    @property
    def statements(self) -> list[Statement]:
        return self.products + [statement for loop in self.loops for statement in loop]


def schedule(program: Program) -> tuple[list[Block], list[Block]]:
    functions = program.forward, program.backward
    for statements in functions:
        _hoist(statements)
    _save_carries(functions)
    forward, backward = map(_blocks, functions)
    _choose_storage(forward, backward)
    return forward, backward


def _needs(statements: list[Statement]) -> Needs:
    """For each statement, the earlier ones that must not be moved past it."""
    needs: Needs = {}
    touched: dict[Buffer, list[tuple[Statement, View, bool]]] = defaultdict(list)
    for statement in statements:
        accesses = [(statement.target, True), *((view, False) for view in statement.reads)]
        needs[statement] = [
            earlier
            for view, writes in accesses
            for earlier, other, wrote in touched[view.buffer]
            if (writes or wrote) and view.overlaps(other)
        ]
        for view, writes in accesses:
            touched[view.buffer].append((statement, view, writes))
    return needs


def _hoist(statements: list[Statement]) -> None:
    """Take out of the time loop each product that needs no state, or that no state needs."""
    step = [statement for statement in statements if statement.phase == "loop"]
    carries = {s.target.buffer for s in statements if s.phase == "start"}
    needs = _needs(step)
    for statement in step:  # a carry's readers come first, but it is not made from them
        if statement.target.buffer in carries:
            needs[statement] = [
                s for s in needs[statement] if any(map(s.target.overlaps, statement.reads))
            ]

    def leading_to(ends: list[Statement]) -> set[Statement]:
        found = set(ends)
        for statement in reversed(step):
            if statement in found:
                found.update(needs[statement])
        return found

    recurrent: set[Statement] = set()
    for s in step:
        if any(view.buffer in carries for view in s.reads) or not recurrent.isdisjoint(needs[s]):
            recurrent.add(s)
    is_input = {s: s.target.buffer.home == ("gradient", 0) for s in step}
    for_state = leading_to([s for s in step if s.target.buffer in carries])
    for_others = leading_to([s for s in step if s.target.buffer.home and not is_input[s]])
    early = leading_to([s for s in step if s.is_product and s not in recurrent])
    for s in step:
        if s not in for_state and s not in for_others and any(is_input.values()):
            s.phase = "inputs"
        elif s in early:
            s.phase = "before"
        elif s not in for_state and (s.is_product or any(n.phase == "after" for n in needs[s])):
            s.phase = "after"


def _save_carries(functions: tuple[list[Statement], ...]) -> None:
    """A carry is overwritten at each step, so whoever reads it later reads a copy."""
    owner = {s.target.buffer: f for f in functions for s in f if s.phase == "start"}
    copies: dict[Buffer, Buffer] = {}

    def saved(view: View) -> View:
        carry = view.buffer
        if carry not in owner or (owner[carry] is function and statement.phase in ("loop", "end")):
            return view
        copies.setdefault(carry, Buffer(carry.name, carry.size, tight=carry.tight))
        return view._replace(buffer=copies[carry])

    for function in functions:
        for statement in function:
            statement.formula = map_views(saved, statement.formula)
    for carry, copy in copies.items():
        owner[carry][:0] = assignment(copy.whole((carry.size,)), carry.whole((carry.size,)))


def _blocks(statements: list[Statement]) -> list[Block]:
    """Each statement goes to the first block that it can: products and loops take turns."""
    blocks = []
    for phase in PHASES:
        needs = _needs([statement for statement in statements if statement.phase == phase])
        turn: dict[Statement, int] = {}
        for statement, earlier in needs.items():
            soonest = max((turn[s] for s in earlier), default=0)
            turn[statement] = soonest + (soonest % 2 == statement.is_product)
        for now in sorted(set(turn.values())):
            members = [statement for statement in needs if turn[statement] == now]
            blocks.append(
                Block(phase, [], _loops(members, needs)) if now % 2 else Block(phase, members, [])
            )
    return blocks


def _loops(statements: list[Statement], needs: Needs) -> list[list[Statement]]:
    """Statements of one shape share a loop, so that their values pass in registers."""
    loops: list[list[Statement]] = []
    place: dict[Statement, int] = {}
    for statement in statements:
        after = [place[s] + (not _in_step(s, statement)) for s in needs[statement] if s in place]
        open_loops = range(max(after, default=0), len(loops))
        alike = (i for i in open_loops if loops[i][0].target.shape == statement.target.shape)
        place[statement] = next(alike, len(loops))
        if place[statement] == len(loops):
            loops.append([])
        loops[place[statement]].append(statement)
    return loops


def _in_step(a: Statement, b: Statement) -> bool:
    """Whether two statements only ever meet at the entry that both are working on."""
    return all(
        view == writer.target and not writer.is_reduction
        for writer, other in ((a, b), (b, a))
        for view in (other.target, *other.reads)
        if view.overlaps(writer.target)
    )


def _choose_storage(forward: list[Block], backward: list[Block]) -> None:
    """Give each of the compiler's arrays no more rows than it needs."""
    users: dict[Buffer, set[Block]] = defaultdict(set)
    for block in forward + backward:
        for statement in block.statements:
            for view in (statement.target, *statement.reads):
                users[view.buffer].add(block)
    for buffer, blocks in users.items():
        if buffer.rows is not None:
            continue
        if not blocks.isdisjoint(forward) and not blocks.isdisjoint(backward):
            buffer.rows = "kept"
        elif len(blocks) == 1 and not any(block.products for block in blocks):
            buffer.rows = "one"
        else:
            buffer.rows = "now" if all(block.phase == "loop" for block in blocks) else "all"
