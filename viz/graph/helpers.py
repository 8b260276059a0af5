"""Calls that formulas show as one term: a small function such as softplus(u), and `tr.grad`."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence

from tinygrad_rnn.core.tensor import Tensor
from tinygrad_rnn.engine.origins.scopes import Differentiation, Invocation, Scope

MOST_OPS = 12


def helper_calls(nodes: Sequence[Tensor], keep: Collection[Tensor]) -> dict[Tensor, Invocation]:
    """For each op inside a call of such a function, the outermost such call.

    The term must mean one thing: a function of its first argument alone, the same at every call.
    """
    bodies, around = defaultdict[Invocation, list[Tensor]](list), dict[Scope, list[Invocation]]()
    for node in nodes:
        if node.op:
            if node.scope not in around:
                around[node.scope] = [x for x in node.scope.chain() if _is_function(x)]  # type: ignore[misc]
            for call in around[node.scope][:MOST_OPS]:
                bodies[call].append(node)
    forms = defaultdict[object, set[Hashable]](set)
    for call, body in bodies.items():
        is_hidden = nodes[-1] is not body[-1] and not any(x.name or x in keep for x in body[:-1])
        if None not in forms[call.listing]:
            forms[call.listing].add(_form(call, body) if is_hidden else None)
    calls = [x for x in bodies if len(found := forms[x.listing]) == 1 and None not in found]
    functions = {call.listing: call.listing.name for call in calls if call.listing}
    names = Counter([*functions.values(), *{x.op.symbol for x in nodes if x.op and calls}])
    calls = [call for call in calls if call.listing and names[call.listing.name] == 1]
    calls.sort(key=lambda call: len(bodies[call]))
    home, leaky = {node: call for call in calls for node in bodies[call]}, set[object]()
    for node in nodes if calls else ():
        inner = (x for x in node.inputs if x in home and x is not bodies[home[x]][-1])
        leaky.update(home[x].listing for x in inner if home[x] is not home.get(node))
    return {node: call for node, call in home.items() if call.listing not in leaky}


def inner_gradients(
    nodes: Sequence[Tensor], steps: Mapping[Tensor, Hashable]
) -> dict[Tensor, Differentiation]:
    """For each op that `tr.grad` made, that call, unless its ops are the point of the picture.

    They are if it gave the result itself, or went back through several steps.
    """
    bodies, calls = defaultdict[int, list[Tensor]](list), dict[int, Differentiation]()
    for node in nodes:
        if node.op and (call := differentiation(node)):
            bodies[call.of.order].append(node)
            calls.setdefault(call.of.order, call)
    return {
        node: calls[key]
        for key, body in bodies.items()
        if body[-1] is not nodes[-1] and len(set(map(steps.get, body))) == 1
        for node in body
    }


def differentiation(node: Tensor) -> Differentiation | None:
    """The call of `tr.grad` that made a node, perhaps in a rule of the user's."""
    scope = node.scope
    while isinstance(scope, Invocation) and scope.outer:
        scope = scope.outer
    return scope if isinstance(scope, Differentiation) else None


def _is_function(scope: Scope) -> bool:
    if not (isinstance(scope, Invocation) and scope.listing and scope.listing.arguments):
        return False
    return scope.listing.name.isidentifier() and scope.listing.arguments[0] != "self"


def _form(call: Invocation, body: list[Tensor]) -> Hashable:
    """What a call did to its one input; None if it is not of that kind."""
    if not (call.listing and 1 < len(body) <= MOST_OPS and len({x.call for x in body}) == 1):
        return None
    number = {node: i for i, node in enumerate(body)}
    reads = [(x, node) for node in body for x in node.inputs if x not in number]
    reads = [(x, node) for x, node in reads if x.op or x.ndim or x.requires_grad]
    statements, argument = call.listing.statements, call.listing.arguments[0]
    for x, node in reads:
        operands = statements.operands.get(node.scope.instruction(node.at, call), ())
        if x is not reads[0][0] or not any(argument in each.mentions for each in operands):
            return None
    last = body[-1].scope.instruction(body[-1].at, call)
    if not reads or statements.returned.get((last, ())) != [()]:
        return None
    words: dict[Tensor, object] = {reads[0][0]: argument} | {x: [i] for x, i in number.items()}
    inputs = [words[x] if x in words else x.item() for node in body for x in node.inputs]
    return *(node.op for node in body), repr([inputs, *(node.args for node in body)])
