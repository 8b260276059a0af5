"""The time steps behind a tensor, for `history`, `gradient_by_step` and pictures alike.

beats.py finds the unmarked loops. This file settles which of them are time, which lie round
others, and which run backwards.
"""

from bisect import bisect
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from ..core.tensor import Tensor
from ..engine.context import Loop, Step
from .beats import steps_by_beat


def steps_of(nodes: Sequence[Tensor]) -> dict[Tensor, Step]:
    """The step of each node that has one, marked or inferred. `nodes` is `ancestors(y)`."""
    return _turned_round(_nested(steps_by_beat(nodes)))


def _nested(found: dict[Tensor, Step]) -> dict[Tensor, Step]:
    """Sort out the unmarked loops that run round marked ones.

    One that has no state of its own only goes through chunks or examples, and is not time.
    """
    inferred = defaultdict[Loop, list[Tensor]](list)
    for node, step in found.items():
        if node.step is None and node.op:
            inferred[step.loop].append(node)
    marked = sorted(node.order for node in found if node.step) if inferred else []
    for loop, body in inferred.items():
        first, last = min(node.order for node in body), max(node.order for node in body)
        if bisect(marked, first) == bisect(marked, last):
            continue
        reads = [(node, found[x]) for node in body for x in node.inputs if x in found]
        if any(step.loop is loop and step != found[node] and node.size > 1 for node, step in reads):
            inside = {
                step.loop: replace(step.loop, outer=found[node])
                for node, step in reads
                if step.loop not in inferred and not step.loop.outer
            }
            found = {x: Step(inside.get(s.loop, s.loop), s.position) for x, s in found.items()}
        else:
            found = {x: step for x, step in found.items() if step.loop is not loop}
    return found


def _turned_round(found: dict[Tensor, Step]) -> dict[Tensor, Step]:
    """A loop that reads its neighbour's inputs from last to first is that layer's other half."""
    bodies = defaultdict[Step, list[Tensor]](list)
    for node in sorted(found, key=lambda node: node.order):
        bodies[found[node]].append(node)

    def values(loop: Loop, position: int) -> set[bytes]:
        body = bodies.get(Step(loop, position), ())
        return {x.value.tobytes() for node in body for x in node.inputs if x.size > 1}

    def mirrored(a: Loop, b: Loop, t: int) -> bool:
        return bool(values(a, t) & values(b, b.length - 1 - t) - values(b, t))

    turned = {}
    for a, b in pairwise(dict.fromkeys(step.loop for step in bodies)):
        if a.length != b.length or a.reverse or b.reverse or a.outer or b.outer or a in turned:
            continue
        sources = (found.get(x) for node in bodies.get(Step(b, 0), ()) for x in node.inputs)
        follows = any(step and step.loop is a for step in sources)
        if not follows and mirrored(a, b, 0) and mirrored(a, b, a.length - 1):
            turned[b] = replace(b, reverse=True)
    return found | {
        node: Step(turned[loop], loop.length - 1 - position)
        for node, (loop, position) in found.items()
        if loop in turned
    }
