"""Tell apart the weights that share a name, as the W of two Linear layers do."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import count

from tinygrad_rnn.core.tensor import Tensor
from tinygrad_rnn.engine.context import ModuleCall

from .. import text
from ..graph.roles import Fold


def name_weights(fold: Fold, cell_marks: Mapping[ModuleCall | None, str]) -> dict[Tensor, str]:
    """A cell's weights take its layer's mark. Others take their module's name, or a number."""
    owners, phases = _first_uses(fold)
    counts, unnamed = Counter(w.name for w in owners), count(1)
    clashing = (call for w, call in owners.items() if w.name and counts[w.name] > 1)
    others = dict.fromkeys(call for call in clashing if call not in cell_marks)
    numbers = {call: i for i, call in enumerate(others, start=1)}
    labels = Counter(call and call.label for call in others)
    names, seen_in = {}, defaultdict[str | None, set[int]](set)
    for w, call in owners.items():
        name = text.symbol(w.name) if w.name else "θ" + text.subscript(next(unnamed))
        if call and call in cell_marks:
            earlier = len(seen_in[w.name] - {phases[w]})  # a decoder's W is W′, as its h is h′
            seen_in[w.name].add(phases[w])
            if len(name.partition(text.DOWN)[0]) == 1 and earlier < 3:
                name = name[0] + "′" * earlier + name[1:]
            name += cell_marks[call]
        elif call and call in numbers and len(name) == 1:
            if call.label and labels[call.label] == 1 and call.label.isidentifier():
                name += text.lowered(text.literal(call.label, 18))
            elif len(numbers) > 1:
                name += text.subscript(numbers[call])
            elif counts[w.name] > 1:  # a head's b beside a cell's
                name += text.lowered(text.literal(call.kind, 18))
        names[w] = name
    return names


def _first_uses(fold: Fold) -> tuple[dict[Tensor, ModuleCall | None], dict[Tensor, int]]:
    """The module call and the phase in which each weight is first used."""
    owners, phases = dict[Tensor, ModuleCall | None](), dict[Tensor, int]()
    for piece in fold.pieces:
        for use in piece.uses:
            w = use.source.tensor
            is_weight = use.source in fold.weights or w.is_parameter
            if is_weight and w.op is None and use.source not in fold.starts:
                owners.setdefault(w, use.node.call if w.is_parameter else None)
                phases.setdefault(w, piece.place.phase if piece.place else 0)
    return owners, phases
