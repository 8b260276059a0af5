"""What each weight is called, so that no two are called the same."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import count

from tinygrad_rnn.core.tensor import Tensor
from tinygrad_rnn.engine.context import ModuleCall

from .. import text
from ..graph.roles import Fold


def name_weights(fold: Fold, cell_marks: Mapping[ModuleCall | None, str]) -> dict[Tensor, str]:
    """Of weights that share a name, a cell's take its mark, and others their module or a number."""
    users, phases = _first_uses(fold)
    owners = {w: user.call if w.is_parameter else None for w, user in users.items()}
    given = {p.tensor: p.name or "" for p in fold.pieces if p.tensor in owners}
    counts, unnamed = Counter(given[w] for w in owners), count(1)
    clashing = (call for w, call in owners.items() if given[w] and counts[given[w]] > 1)
    others = dict.fromkeys(call for call in clashing if call not in cell_marks)
    numbers = {call: i for i, call in enumerate(others, start=1)}
    label_of = {owners[w]: _label(user) for w, user in users.items()}
    labels = Counter(map(label_of.get, others))
    names, seen_in = {}, defaultdict[str | None, set[int]](set)
    for w, call in owners.items():
        name = text.indexed(given[w]) if given[w] else "θ" + text.subscript(next(unnamed))
        if call and call in cell_marks:
            earlier = len(seen_in[given[w]] - {phases[w]})  # a decoder's W is W′, as its h is h′
            seen_in[given[w]].add(phases[w])
            if len(name.partition(text.DOWN)[0]) == 1 and earlier < 3:
                name = name[0] + "′" * earlier + name[1:]
            name += cell_marks[call]
        elif call and call in numbers and len(name) == 1:
            if (label := label_of[call]).isidentifier() and labels[label] == 1:
                name += text.lowered(text.literal(label, 18))
            elif len(numbers) > 1:
                name += text.subscript(numbers[call])
            elif counts[given[w]] > 1:  # a head's b beside a cell's
                name += text.lowered(text.literal(call.kind, 18))
        names[w] = name
    alike = defaultdict[str, list[Tensor]](list)
    for w in (w for w, call in owners.items() if call is None):  # a module's rail says whose it is
        alike[names[w]].append(w)
    for name, weights in alike.items():
        for i, w in enumerate(weights if weights[1:] else (), start=1):
            names[w] = name + text.superscript(f"({i})")
    return names


def _label(user: Tensor) -> str:
    """The attribute of the module that an op ran in, or else the variable that it was called by."""
    call, listing = user.call, user.scope.listing
    if call is None or call.outer or call.label or listing is None:
        return (call and call.label) or ""
    is_called = listing.flow.instructions[user.at].opname.startswith("CALL")
    operands = listing.statements.operands.get(user.at) if is_called else None
    return (operands and "self" not in listing.arguments and operands[0].variable) or ""


def _first_uses(fold: Fold) -> tuple[dict[Tensor, Tensor], dict[Tensor, int]]:
    """The node and the phase in which each weight is first used."""
    users, phases = dict[Tensor, Tensor](), dict[Tensor, int]()
    for piece in fold.pieces:
        for use in piece.uses:
            w = use.source.tensor
            is_weight = use.source in fold.weights or w.is_parameter
            if is_weight and w.op is None and use.source not in fold.starts:
                users.setdefault(w, use.node)
                phases.setdefault(w, piece.place.phase if piece.place else 0)
    return users, phases
