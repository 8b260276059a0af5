"""The time steps of a plain `for` loop, worked out from the graph that it left behind.

A loop shows as the same op using the same weight, or giving the same name, again and again. Those
repeats are its beats; the ops between two beats are then divided between the two steps.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterator, Sequence
from itertools import pairwise

from ..core.ops import getitem
from ..core.tensor import Tensor
from ..engine.context import Loop, Step

Repeats = list[int]  # where the repeats stand in the list of unmarked ops
MOST_USES = 4  # uses of one weight in one step


def steps_by_beat(nodes: Sequence[Tensor]) -> dict[Tensor, Step]:
    """The step, marked or inferred, of each node that has one. `nodes` is `ancestors(y)`."""
    marked = {node: node.step for node in nodes if node.step is not None}
    ops = [node for node in nodes if node.op is not None and node.step is None]
    uses = _weight_uses(ops)
    weight_beats = [
        part for beat in uses.values() if len(beat) > 1 for part in _split_uses(ops, beat)
    ]
    inferred: dict[Tensor, Step] = {}

    # First the loops in which each step feeds the next.
    chained = [beat for beat in weight_beats if _is_chained(ops, beat)]
    loops = [max(beats, key=_span) for beats in _overlapping(chained)]
    name_beats = [
        beat
        for beat in _name_beats(ops, uses)
        if _is_chained(ops, beat)  # and is not shared by two loops, as h by encoder and decoder:
        and sum(beat[0] <= loop[-1] and loop[0] <= beat[-1] for loop in loops) < 2
    ]
    for beats in _overlapping(chained + name_beats):
        count = _step_count(beats, name_beats)
        reference = max((beat for beat in beats if len(beat) == count), key=_span)
        steady = sorted(b for b in [*beats, *weight_beats] if _keeps_time(b, reference))
        inferred = _divide(ops, steady) | inferred

    # What still repeats is a head on those steps, or a loop whose weights never meet its state.
    rest = [beat for beat in weight_beats if not any(ops[i] in inferred for i in beat)]
    for beats in _overlapping([beat for beat in rest if not _is_fan_out(ops, beat)]):
        steady = [beat for beat in beats if _keeps_time(beat, beats[0])]
        following = _follow_inputs(ops, steady, marked | inferred)
        if not following and len(steady[0]) > 2 and _is_even(steady[0]):
            following = _divide(ops, steady)
        inferred = following | inferred
    return marked | inferred | _inputs_of_steps(nodes, inferred)


def _weight_uses(ops: Sequence[Tensor]) -> dict[Hashable, Repeats]:
    uses: dict[Hashable, Repeats] = defaultdict(list)
    for i, node in enumerate(ops):
        if len(set(node.inputs)) == len(node.inputs):  # x·x is a square, not a weighting
            for slot, x in enumerate(node.inputs):
                if _is_weight(x):
                    uses[x, node.op, slot].append(i)
    return uses


def _split_uses(ops: Sequence[Tensor], beat: Repeats) -> list[Repeats]:
    """Split the repeats of a weight that is used several times in a step, as in w·h + w·x."""
    if all(_links(ops, beat[:2])):  # one after the other, not side by side
        return [beat]
    for count in range(1, min(len(beat) // 2, MOST_USES) + 1):
        uses = [beat[start::count] for start in range(count)]
        if len(beat) % count == 0 and any(all(_links(ops, use)) for use in uses):
            return uses
    return [beat]


def _is_weight(x: Tensor) -> bool:
    """A trainable leaf, or a function of one alone, such as W.T or σ(w)."""
    for _ in range(3):
        x = x.inputs[0] if len(x.inputs) == 1 else x
    return x.op is None and (x.requires_grad or x.is_parameter)


def _name_beats(ops: Sequence[Tensor], uses: dict[Hashable, Repeats]) -> list[Repeats]:
    """Names given again and again, unless each time with fresh weights: those are layers."""
    named: dict[Hashable, Repeats] = defaultdict(list)
    for i, node in enumerate(ops):
        if node.name:
            named[node.name, node.op, node.call and node.call.path].append(i)
    once = {beat[0] for beat in uses.values() if len(beat) == 1}
    again = {i for beat in uses.values() if len(beat) > 1 for i in beat}
    spans = ((b, range(b[-2] + 1, b[-1] + 1)) for b in named.values() if len(b) > 1)
    return [beat for beat, span in spans if once.isdisjoint(span) or not again.isdisjoint(span)]


def _is_chained(ops: Sequence[Tensor], beat: Repeats) -> bool:
    return any(_links(ops, beat))


def _links(ops: Sequence[Tensor], beat: Repeats) -> Iterator[bool]:
    """For each of the last repeats, whether it depends on the one before it."""
    return (ops[j] in _descendants(ops[i : j + 1]) for i, j in pairwise(beat[-4:]))


def _is_fan_out(ops: Sequence[Tensor], beat: Repeats) -> bool:
    """Whether this is one input meeting several weights, as x does for query, key and value."""
    whole_weights = ([x for x in ops[i].inputs if _is_weight(x) and not x.op] for i in beat)
    return all(len(weights) > 1 for weights in whole_weights)


def _span(beat: Repeats) -> int:
    return beat[-1] - beat[0]


def _is_even(beat: Repeats) -> bool:
    return len({j - i for i, j in pairwise(beat[1:])}) == 1


def _keeps_time(beat: Repeats, reference: Repeats) -> bool:
    """Whether two beats take turns from start to end."""
    early, late = sorted([beat, reference])
    alike = len(beat) == len(reference) and 3 * _span(beat) >= 2 * _span(reference)
    return alike and all(map(int.__lt__, late, early[1:]))


def _overlapping(beats: list[Repeats]) -> list[list[Repeats]]:
    """Group the beats that run at the same time: each group is one loop."""
    groups: list[list[Repeats]] = []
    end = -1
    for beat in sorted(beats):
        if beat[0] > end:
            groups.append([])
        groups[-1].append(beat)
        end = max(end, beat[-1])
    return groups


def _step_count(beats: list[Repeats], name_beats: list[Repeats]) -> int:
    """The dominant count, unless a name shows that those weights repeat in a step or skip one."""
    covered = Counter[int]()
    for beat in beats:
        covered[len(beat)] += _span(beat)
    ((common, _),) = covered.most_common(1)
    named = [len(beat) for beat in beats if beat in name_beats]
    return min((n for n in named if common % n == 0 or n == common + 1), default=common)


def _divide(ops: Sequence[Tensor], beats: list[Repeats]) -> dict[Tensor, Step]:
    """Give a step to each op of the loop in which these beats keep time."""
    count, first = len(beats[0]), ops[beats[0][0]]
    bounds = _bounds(ops, beats[0], last_use=max(beat[-1] for beat in beats))
    body = ops[bounds[0] : bounds[-1]]
    if count == 2 and not _has_names(body):
        return {}  # as likely an expression, such as (a·x + b)·x + c
    name = first.call.path or first.call.kind if first.call else "loop"
    loop = Loop(name, reverse=_reads_backwards(body, count), length=count)
    positions = range(count)[:: -1 if loop.reverse else 1]
    numbered = enumerate(body, start=bounds[0])
    return {node: Step(loop, positions[bisect_right(bounds, i) - 1]) for i, node in numbered}


def _has_names(body: Sequence[Tensor]) -> bool:
    """Whether some ops use a Parameter or a weight matrix, or give one name twice."""
    names = [node.name for node in body if node.name]
    weights = (x for node in body for x in node.inputs if _is_weight(x))
    return len(set(names)) < len(names) or any(w.is_parameter or w.ndim > 1 for w in weights)


def _descendants(ops: Sequence[Tensor]) -> set[Tensor]:
    """The first of these ops, and those of the others that depend on it."""
    reached = {ops[0]}
    for node in ops[1:]:
        if not reached.isdisjoint(node.inputs):
            reached.add(node)
    return reached


def signature(node: Tensor, shared: Container[Tensor] | None = None) -> Hashable:
    """What a node has in common with its counterparts in other steps: its op and its weights.

    The weights are its parameters, or only those that are `shared`.
    """
    weights = [x for x in node.inputs if (x.is_parameter if shared is None else x in shared)]
    return node.op, *map(id, weights)


def _named_signature(node: Tensor) -> Hashable:
    return signature(node), node.name, node.ndim


def _bounds(ops: Sequence[Tensor], beat: Repeats, last_use: int) -> list[int]:
    """Where each step starts, and where the last one ends.

    The ops between two beats are the tail of one step and the lead-in of the next. The last step
    shows the tail, since no lead-in follows it; the first step shows the lead-in.
    """
    between = [_named_signature(node) for node in ops[beat[-2] : beat[-1]]]
    end, tail = beat[-1], 0
    while end < len(ops) and tail < len(between):
        found = _named_signature(ops[end])
        if found == between[tail]:
            tail += 1
        elif found in (rest := between[tail:]) and (end <= last_use or _named_soon(ops, end, rest)):
            tail = between.index(found, tail) + 1  # the last step lacks ops that only fed the next
        elif end > last_use:
            break
        end += 1
    lead_in = 0
    while lead_in < min(beat[0], len(between) - 1):
        if _named_signature(ops[beat[0] - lead_in - 1]) != between[-lead_in - 1]:
            break
        lead_in += 1
    # Next to a similar loop, both claim the same ops. Then a step ends on its last named result.
    results = _descendants(ops[beat[-2] : beat[-1]])
    for split in range(tail, len(between) - lead_in - 1, -1):
        if (last := ops[beat[-2] + split - 1]).name and last in results:
            end, tail = end - (tail - split), split
            break
    return [i - min(lead_in, len(between) - tail) for i in beat] + [end]


def _named_soon(ops: Sequence[Tensor], start: int, tail: Sequence[Hashable]) -> bool:
    soon = ops[start : start + len(tail)]
    return any(node.name and _named_signature(node) in tail for node in soon)


def _reads_backwards(ops: Sequence[Tensor], count: int) -> bool:
    """Whether the steps take their inputs from one sequence by falling index."""
    picks: dict[Tensor, list[int]] = defaultdict(list)
    for node in ops:
        if node.op is getitem and not node.inputs[0].is_parameter:
            index = node.args["index"]
            parts = index if isinstance(index, tuple) else (index,)
            picks[node.inputs[0]] += [part for part in parts if type(part) is int][:1]
    return any(len(p) == count and p == list(range(p[0], p[0] - count, -1)) for p in picks.values())


def _follow_inputs(
    ops: Sequence[Tensor], beats: list[Repeats], known: dict[Tensor, Step]
) -> dict[Tensor, Step]:
    """A head applied later, as in [head(h) for h in hs], joins the steps that it reads."""
    found: dict[Tensor, Step] = {}
    period = beats[0][1] - beats[0][0]
    for node in ops[beats[0][0] : max(beat[-1] for beat in beats) + period]:
        steps = {found.get(x) or known.get(x) for x in node.inputs if x.op and not _is_weight(x)}
        if len(steps) == 1 and (step := steps.pop()) is not None:
            found[node] = step
    return found


def _inputs_of_steps(nodes: Sequence[Tensor], inferred: dict[Tensor, Step]) -> dict[Tensor, Step]:
    """A constant leaf, such as x_t, belongs to the one step that uses it."""
    users: dict[Tensor, set[Step | None]] = defaultdict(set)
    for node in nodes if inferred else ():
        for x in node.inputs:
            if x.op is None and x.step is None and not (x.requires_grad or x.is_cut):
                users[x].add(inferred.get(node))
    only = {x: step for x, steps in users.items() if len(steps) == 1 for step in steps if step}
    # An initial state is used by one step too, but shares its name with a tensor that steps make.
    made = {node.name for node in inferred if node.name}
    return {x: step for x, step in only.items() if x.name not in made}
