"""What a loop computes from its weights alone. It is the same in every step, and so has no t."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

from tinygrad_rnn.core.tensor import Tensor
from tinygrad_rnn.engine.context import Loop, Step

from . import patterns


def fixed_nodes(
    nodes: Sequence[Tensor], steps: Mapping[Tensor, Step], names: Mapping[Tensor, str]
) -> dict[Tensor, Tensor]:
    """Each such node that is named, leads to one that is, or is a view, with its first copy."""
    weights = {x for x in nodes if x.op is None and x.requires_grad and x not in steps}
    first, copies = dict[Tensor, Tensor](), defaultdict[Hashable, list[Tensor]](list)
    positions, known = defaultdict[Loop, set[int]](set), {names.get(x) for x in weights}
    for node in nodes:
        if node.op and (step := steps.get(node)):
            positions[step.loop].add(step.position)
        tensors = {x for x in node.inputs if x.op or x.requires_grad}
        if not tensors or not all(x in weights or x in first for x in tensors):
            continue
        if node not in steps:
            weights.update([node] if all(x in tensors or not x.ndim for x in node.inputs) else [])
        elif not _takes_data(node, tensors, known):
            inputs = (first.get(x, x) if x in tensors else x.value.tobytes() for x in node.inputs)
            alike = copies[steps[node].loop, node.op, repr(node.args), *map(_key, inputs)]
            alike.append(node)
            first[node] = alike[0]
            known.add(names.get(node))
    fixed = set[Tensor]()
    for alike in reversed(copies.values()):
        node = alike[0]
        everywhere = len({steps[x] for x in alike}) == len(positions[steps[node].loop]) > 1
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
    statements, loops = listing.statements, listing.loops[node.at]
    own = {*listing.arguments}.union(*statements.stores.values())  # of a function that a step calls
    mentions = set[str]().union(*(x.mentions for x in statements.operands.get(node.at, ())))
    return bool((mentions - known - {"self"}) & (loops[0].variables if loops else own))
