"""Collapse pieces into the groups that become boxes: formulas, modules and whole cells.

Every choice is made for a role and not for a piece, so that all steps collapse alike.
"""

from collections import Counter
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field
from itertools import chain, count

from tinygrad_rnn.core.tensor import Tensor
from tinygrad_rnn.engine.context import Loop, ModuleCall
from tinygrad_rnn.engine.origins.scopes import Differentiation, Invocation

from ..views import ViewSpec
from . import patterns
from .helpers import differentiation
from .modules import Modules
from .pieces import Piece, Use
from .places import Place, call_chain
from .roles import Fold, directed, reachable

FORMULA_SIZE = 7  # ops in one box

Unit = tuple[str, Hashable]  # a group's form, and the thing that it stands for
NO_UNIT: Unit = "", None


@dataclass(eq=False)
class Group:
    members: list[Piece] = field(default_factory=list)
    form: str = "formula"  # or "module", "gradient", "cell", "start", "memory"
    title: str = ""  # of a module or cell
    detail: str = ""
    call: ModuleCall | None = None
    role: int = -1

    @property
    def head(self) -> Piece:
        return self.members[-1]


class Grouping:
    """`of[piece]` is its group. Weights and constants have none: formulas spell them out."""

    def __init__(
        self, fold: Fold, view: ViewSpec, keep: Collection[Tensor], close_repeats: bool = False
    ) -> None:
        self.fold, self.view = fold, view
        self.modules = Modules(fold, view.module_height, close_repeats)
        self.of: dict[Piece, Group] = {}
        flow = directed({(u.source.role, p.role) for p in fold.pieces for u in p.uses})
        back = flow.reverse(copy=False)
        self.after_state = reachable(fold.states, flow)
        self.before_state = reachable(fold.states, back)
        self.before_steps = reachable({p.role for p in fold.pieces if p.place}, back)
        counts = Counter(p.role for p in fold.pieces if p.place and fold.phases[p.place.phase][1:])
        self._once = {role for role, n in counts.items() if n == 1}  # in one of several steps
        self._units = self._find_units()
        self.functions = self._find_functions()
        drawn = [piece for piece in fold.pieces if not self._is_spelled_out(piece, keep)]
        self._gather(drawn, self._roles_with_boxes(drawn, keep))
        self.role_of: dict[int, int] = {}  # a piece's role → its group's
        self._assign_roles()

    def _find_units(self) -> dict[Piece, Unit]:
        """What collapses whole, whatever is inside."""
        fold, units = self.fold, dict[Piece, Unit]()
        for piece in fold.ops:
            source = piece.uses[0].source
            if patterns.hides_steps(piece.tensor.op):  # a whole loop in one op, and then its parts
                units[piece] = "module", piece
            elif len(piece.uses) == 1 and patterns.hides_steps(source.tensor.op):
                units[piece] = "module", source
            elif self.view.every_op:
                continue
            elif piece.gradient:
                units[piece] = "gradient", piece.gradient
            elif piece.inner:
                units[piece] = "module", piece.inner
            elif call := self.modules.closed.get(piece.tensor.call):
                units[piece] = "module", call
            elif piece.helper:
                units[piece] = "module", piece.helper
            elif units.get(source, NO_UNIT)[0] == "module" and self._only_reshapes(piece):
                units[piece] = units[source]
        if not self.view.every_op:
            self._close_memories(units)
            self._close_gradients(units)
        if self.view.closes_cells:
            self._close_cells(units)
        return units

    def _close_memories(self, units: dict[Piece, Unit]) -> None:
        """What is prepared once from a gathered sequence, for all later steps, joins it."""
        fold = self.fold
        for piece in (p for p in fold.pieces if not p.place):
            inputs = [x for use in piece.uses if (x := use.source).uses and x not in fold.weights]
            if len(inputs) != 1 or piece in units:
                continue
            remembered = inputs[0].gathers or units.get(inputs[0], NO_UNIT)[0] == "memory"
            if remembered and piece.role in self.before_steps and piece not in fold.starts:
                units[piece] = units.setdefault(inputs[0], ("memory", inputs[0]))

    def _close_gradients(self, units: dict[Piece, Unit]) -> None:
        """The unnamed insides of ℓ join the box of ∂ℓ/∂W, if nothing else reads them."""
        for piece in reversed(self.fold.ops):
            readers = {(units.get(user), user.place) for user, _ in self.fold.users[piece]}
            if len(readers) == 1 and not (piece.name or piece.role in self.fold.states):
                ((unit, place),) = readers
                if unit and isinstance(unit[1], Differentiation) and place == piece.place:
                    is_wanted = any(x is piece.tensor for x in unit[1].wanted.values())
                    units |= {} if is_wanted else {piece: unit}

    def _close_cells(self, units: dict[Piece, Unit]) -> None:
        """A cell is the module that a cycle runs through or, if there is none, the cycle."""
        fold = self.fold
        calls = {piece: self.modules.cell.get(piece.tensor.call) for piece in fold.ops}
        cyclic = {(c, fold.cells[p.role]) for p, c in calls.items() if c and p.role in fold.cells}
        homes, modules = {cycle for _, cycle in cyclic}, {(c.kind, c.path) for c, _ in cyclic}
        cells = {call for call in self.modules.cell.values() if (call.kind, call.path) in modules}
        for piece, call in calls.items():
            cycle = fold.cells.get(piece.role)
            if call in cells:
                is_output = cycle is None and piece.name and piece.role not in self.before_state
                if not is_output or all(calls.get(user) is call for user, _ in fold.users[piece]):
                    units[piece] = "cell", call
            elif cycle is not None and cycle not in homes:
                units[piece] = "cell", cycle
        cell_of = {piece.role: thing for piece, (form, thing) in units.items() if form == "cell"}
        for piece, state in fold.starts.items():
            if state in cell_of and piece not in units:
                units[piece] = "start", cell_of[state]

    def _find_functions(self) -> dict[Piece, ModuleCall]:
        """Inside a cell, a simple module is a function in a formula, as in LayerNorm(x)."""
        inside = {unit for piece, unit in self._units.items() if piece.role in self.fold.cells}
        calls = {x for form, x in inside if form == "module" and isinstance(x, ModuleCall)}
        simple = filter(self.modules.is_function, calls)
        functions: dict[Unit, ModuleCall] = {("module", call): call for call in simple}
        for form, x in set(self._units.values()):
            if isinstance(x, Invocation) and x.listing:  # and so is a small helper, anywhere
                functions[form, x] = ModuleCall(x.listing.name, None, None)
        return {piece: functions[unit] for piece, unit in self._units.items() if unit in functions}

    def _only_reshapes(self, piece: Piece) -> bool:
        source = piece.uses[0].source
        alone = len(self.fold.users[source]) == 1 and source.place == piece.place
        alone = alone and not source.helper
        return alone and patterns.reshapes(piece.op) and piece.role not in self.fold.cells

    def _is_spelled_out(self, piece: Piece, keep: Collection[Tensor]) -> bool:
        fold, node = self.fold, piece.tensor
        if piece in fold.weights or (
            differentiation(node) and fold.users[piece] and piece.is_number
        ):
            return True
        if piece.uses or piece in fold.starts or node in keep or not fold.users[piece]:
            return False
        users = [user for user, _ in fold.users[piece]]
        in_module = all(self._units.get(user, NO_UNIT)[0] == "module" for user in users)
        in_module |= not self.view.every_op and all(user.gradient for user in users)
        if node.requires_grad or node.is_parameter:
            return in_module and node.is_parameter
        if node.is_cut:
            return False
        made_inside = piece.inner or any(c in self.modules.closed for c in call_chain(node.call))
        made_inside = made_inside or bool(users[0].gradient and not piece.name)
        if in_module and (made_inside or (piece.name and not node.value.any())):  # or a blank state
            return True
        if piece.place is None and len({user.place for user in users}) > 1:
            return True
        if piece.name:
            return False
        is_late = users[0].role in self.after_state and users[0].role not in self.before_state
        if is_late or piece.role in self._once:
            return True  # a target or a mask; or 0.9·h₀, if NumPy computed that
        feeds_state = any(user.role in self.before_state for user in users)
        if self.view.closes_cells and users[0].place and fold.cells and not feeds_state:
            return True
        shifts = patterns.adds(users[0].op) or patterns.subtracts(users[0].op)
        if fold.has_steps and not users[0].place and shifts:
            return True  # an offset, as in W − γI
        return node.dtype == bool or (node.ndim == 0 and not piece.varies)

    def _roles_with_boxes(self, drawn: list[Piece], keep: Collection[Tensor]) -> set[int]:
        if self.view.every_op:
            return {piece.role for piece in drawn}
        fold, units, boxed = self.fold, self._units, set[int]()
        for piece in (piece for piece in drawn if piece.role not in boxed):
            users = {user for user, _ in fold.users[piece]}
            if unit := units.get(piece):
                users = {other for other in users if units.get(other) != unit}
                if not (users and piece in self.functions):
                    continue
            user = next(iter(users), None)
            owners = {units.get(other, other) for other in users}
            if (
                user is None
                or len(owners) > 1
                or piece.name
                or piece.gathers
                or piece.tensor in keep
                or not piece.uses
                or piece.role in fold.states
                or any(other.place != piece.place for other in users)
                or any(use.cut for _, use in fold.users[piece])
                or self._is_closed(user)
                or (fold.reads_table(piece) and (_takes_input(user) or patterns.adds(user.op)))
            ):
                boxed.add(piece.role)
        self._split_formulas(drawn, boxed)
        return boxed

    def _is_closed(self, piece: Piece) -> bool:
        """Whether a piece lies in a module that takes no ops from outside itself into its box."""
        form, thing = self._units.get(piece, NO_UNIT)
        if form == "cell":
            return isinstance(thing, ModuleCall)
        return form in ("module", "gradient") and piece not in self.functions

    def _split_formulas(self, drawn: list[Piece], boxed: set[int]) -> None:
        """End a formula at a gate, between layers, and where it would grow too long."""
        shown, size, weighted = set(drawn), dict[int, int](), set[int]()
        for piece in drawn:
            unit = self._units.get(piece)
            if piece.role in size or (unit and piece not in self.functions):
                continue
            operands = [use.source for use in piece.uses if use.source in shown]
            inside = [x for x in operands if x.role not in boxed and x.role in size]
            if self._is_gating(piece, operands) and not unit:
                if piece.name or piece.role in self.fold.states:  # h = o ⊙ tanh(C)
                    boxed.update(x.role for x in inside if x.role in weighted)
                else:  # a circle
                    boxed.update([piece.role], [x.role for x in inside])
            brief = self.view.closes_cells and piece.place  # with no formula, none is too long
            is_loss = not _takes_input(piece) and piece.role not in self.before_state
            if not unit and _starts_layer(piece) and (not brief or is_loss):
                boxed.update(x.role for x in inside if x.role in weighted)
            roles = sorted({x.role for x in inside} - boxed, key=lambda role: (size[role], role))
            is_list = patterns.adds(piece.op) and len(piece.uses) > 2  # which elides itself
            if unit or brief or is_list:
                size[piece.role] = max((size[role] for role in roles), default=0)
            else:
                while sum(size[role] for role in roles) >= FORMULA_SIZE:
                    boxed.add(roles.pop())
                size[piece.role] = 1 + sum(size[role] for role in roles)
            if _has_weight(piece) or not weighted.isdisjoint(roles):
                weighted.add(piece.role)

    def _is_gating(self, piece: Piece, operands: list[Piece]) -> bool:
        """Whether a piece is the product of two signals in a cell."""
        in_open_cell = piece.role in self.fold.cells and not self.view.closes_cells
        return in_open_cell and patterns.multiplies(piece.op) and len(set(operands)) == 2

    def _gather(self, drawn: list[Piece], boxed: set[int]) -> None:
        fold, by_unit = self.fold, dict[Hashable, Group]()
        for piece in reversed(drawn):
            if (unit := self._units.get(piece)) and piece not in self.functions:
                if (group := by_unit.get((unit, piece.place))) is None:
                    group = by_unit[unit, piece.place] = _unit_group(*unit, self.modules)
            elif piece.role in boxed or not fold.users[piece]:
                group = Group()
            else:
                group = self.of[fold.users[piece][0][0]]
            group.members.append(piece)
            self.of[piece] = group
        self.groups = list(dict.fromkeys(self.of.values()))[::-1]
        for group in self.groups:
            group.members.reverse()

    def _assign_roles(self) -> None:
        """A group takes its counterpart's role, unless another in its step has taken that."""
        spare = count(max(piece.role for piece in self.fold.pieces) + 1)
        taken = set[tuple[int, Place | None]]()
        for group in self.groups:
            roles, place = [piece.role for piece in group.members], group.head.place
            known = (self.role_of[role] for role in roles if role in self.role_of)
            group.role = next(r for r in chain(known, roles[-1:], spare) if (r, place) not in taken)
            taken.add((group.role, place))
            self.role_of |= dict.fromkeys(roles, group.role)

    def inputs(self, group: Group) -> list[tuple[Piece, Use]]:
        """The uses by which a group reads from outside itself."""
        uses = ((piece, use) for piece in group.members for use in (*piece.uses, *piece.also))
        return [(piece, use) for piece, use in uses if self.of.get(use.source) is not group]

    def is_cut_off(self, group: Group, source: Piece) -> bool:
        """Whether no gradient goes back to a source: from a group or, across time, from its step.

        The wires into one step run together, so ✂ could not be put on just one of them.
        """
        place, users = group.head.place, self.fold.users[source]
        if place and place != source.place:
            return all(use.is_cut for user, use in users if user.place == place)
        return all(use.is_cut for user, use in users if self.of.get(user) is group)

    def outputs(self, group: Group) -> list[Piece]:
        """What a box reports on: a cell's states, or else the last thing that it computes."""
        if group.form == "memory":
            return group.members[:1]
        if group.form == "start":
            starts = {self.fold.starts.get(piece, -1): piece for piece in reversed(group.members)}
            return [starts[state] for state in sorted(starts, reverse=True) if state >= 0]
        states = [piece for piece in group.members if piece.role in self.fold.states]
        if group.form == "cell" and states:
            return states[::-1]
        if group.form not in ("module", "gradient"):
            return [group.head]
        users, inside = self.fold.users, set(group.members)
        used = [p for p in group.members if any(user not in inside for user, _ in users[p])]
        if group.form == "gradient":
            return used[::-1]
        # Of several results, such as (outputs, state), the largest.
        return [max(used[::-1], key=lambda piece: piece.tensor.size, default=group.head)]


def _unit_group(form: str, thing: Hashable, modules: Modules) -> Group:
    if isinstance(thing, ModuleCall) and form != "start":
        detail = "" if form == "cell" or modules.is_simple(thing) else thing.label or ""
        same = detail.replace("_", "") in thing.kind.lower()
        return Group([], form, thing.kind, "" if same else detail, thing)
    if isinstance(thing, Differentiation):
        return Group([], form, "tr.grad")
    if isinstance(thing, Loop):
        return Group([], form, thing.name, f"{thing.length} steps")
    if isinstance(thing, Piece) and thing.tensor.op and form == "module":
        settings = map(repr, thing.tensor.args.values())
        return Group([], form, thing.tensor.op.symbol, ", ".join(settings))
    return Group([], form)


def _has_weight(piece: Piece) -> bool:
    weights = (x.op is None and (x.requires_grad or x.is_parameter) for x in piece.tensor.inputs)
    return (patterns.is_product(piece.op) or patterns.is_lookup(piece.tensor)) and any(weights)


def _starts_layer(piece: Piece) -> bool:
    """Whether an op takes a layer's output as a whole: the next layer, a join, or a loss."""
    if patterns.subtracts(piece.op):
        return any(x.ndim and not x.requires_grad for x in piece.tensor.inputs)
    is_loss = patterns.gives_log_probabilities(piece.op) or patterns.is_power(piece.op)
    return is_loss or _takes_input(piece) or patterns.is_reduction(piece.op)


def _takes_input(piece: Piece) -> bool:
    """Whether an op is how a layer begins: x·W, or [h, x]."""
    return patterns.is_product(piece.op) or patterns.concatenates(piece.op)
