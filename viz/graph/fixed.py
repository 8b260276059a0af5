"""What a loop computes from its weights alone. It is the same in every step, and so has no t."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence, Set

from tinygrad_rnn.core.tensor import Tensor
from tinygrad_rnn.engine.context import Step
from tinygrad_rnn.engine.origins.scopes import NOWHERE

from . import patterns


def fixed_nodes(
    nodes: Sequence[Tensor], steps: Mapping[Tensor, Step], names: Mapping[Tensor, str]
) -> dict[Tensor, Tensor]:
    """Each such node that is named, leads to one that is, or is a view, with its first copy.

    A named array that no step rebinds is one too, though each op makes its own tensor of it.
    """
    weights = {x for x in nodes if x.op is None and x.requires_grad and x not in steps}
    first, copies = dict[Tensor, Tensor](), defaultdict[Hashable, list[Tensor]](list)
    ran_in, known = defaultdict[Hashable, set[Step]](set), {names.get(x) for x in weights}
    sites: dict[Tensor, Hashable] = {}

    def add(node: Tensor, *key: Hashable) -> None:
        (alike := copies[steps[node].loop, *key]).append(node)
        first[node] = alike[0]

    for node in nodes:
        tensors = {x for x in node.inputs if x.op or x.requires_grad}
        from_weights = tensors and all(x in weights or x in first for x in tensors)
        if node not in steps:
            if from_weights and all(x in tensors or not x.ndim for x in node.inputs):
                weights.add(node)
            continue
        ran_in[site := (steps[node].loop, node.scope.listing, node.at, node.op)].add(steps[node])
        for x in node.inputs:
            if x.scope is NOWHERE and x.ndim and x in steps and not x.name and x in names:
                sites[x] = site
                if names[x] not in _changing(node):
                    add(x, names[x], x.value.tobytes())
        if from_weights and not _takes_data(node, tensors, known):
            inputs = (first.get(x, x) if x in tensors else x.value.tobytes() for x in node.inputs)
            add(node, node.op, repr(node.args), *map(_key, inputs))
            sites[node] = site
            known.add(names.get(node))
    fixed = set[Tensor]()
    for alike in reversed(copies.values()):
        node, found_in = alike[0], {steps[x] for x in alike}
        everywhere = found_in >= ran_in[sites[node]] and len(found_in) > 1
        if everywhere and (node in fixed or node in names or _views_weight(node)):
            fixed.update(alike, (x for each in alike for x in each.inputs if x in steps))
    return {node: first.get(node, node) for node in fixed}


def _key(x: Tensor | bytes) -> Hashable:
    return id(x) if isinstance(x, Tensor) else x  # == on tensors compares their entries


def _views_weight(node: Tensor) -> bool:
    while patterns.is_view(node.op):
        node = node.inputs[0]
    return node.op is None


def _takes_data(node: Tensor, tensors: set[Tensor], known: set[str | None]) -> bool:
    """Whether a constant or an index may be a step's own, though equal in all the steps here."""
    index = patterns.index_parts(node.args.get("index", ()))
    picks = any(not (isinstance(x, slice) or x is None or x is ...) for x in index)
    if not (listing := node.scope.listing) or patterns.is_lookup(node):
        return True
    if tensors.issuperset(node.inputs) and (node.ndim > 1 or not picks):  # W[k], but not E[token]
        return False
    operands = listing.statements.operands.get(node.at, ())
    mentions = set[str]().union(*(x.mentions for x in operands))
    return bool((mentions - known - {"self"}) & _changing(node))


def _changing(node: Tensor) -> Set[str]:
    """The variables that a step may bind: its loop's, or all those of a function that it calls."""
    if not (listing := node.scope.listing):
        return set()
    own = {*listing.arguments}.union(*listing.statements.stores.values())
    return loops[0].variables if (loops := listing.loops[node.at]) else own
