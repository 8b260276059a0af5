"""The time steps of a plain `for` loop, worked out from the graph that it left behind.

A loop shows as the same op using the same weight again and again, each time on a result of the
last. Those uses are the beat; the ops between two beats are divided between the two steps.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

from .context import Loop, Step
from .tensor import Tensor

Beat = list[int]  # where the uses of one weight by one op stand in the list of unmarked ops


def steps_of(nodes: Sequence[Tensor]) -> dict[Tensor, Step]:
    """The step, marked or inferred, of each node that has one. `nodes` is `ancestors(y)`."""
    step_of = {node: node.step for node in nodes if node.step is not None}
    ops = [node for node in nodes if node.op is not None and node.step is None]
    inferred: dict[Tensor, Step] = {}
    for beats in _interleaved(_beats(ops)):
        count = _step_count(beats)
        steady = [beat for beat in beats if len(beat) == count]
        if not any(_is_recurrent(ops, beat) for beat in steady):
            _follow_inputs(ops, steady, step_of | inferred, inferred)
            continue
        bounds = _bounds(ops, steady[0], last_use=max(beat[-1] for beat in steady))
        body = ops[bounds[0] : bounds[-1]]
        if count == 2 and not _has_names(body):
            continue  # as likely an expression, such as (a·x + b)·x + c
        first = ops[steady[0][0]]
        name = first.call.path or first.call.kind if first.call else "loop"
        loop = Loop(
            name, reverse=_reads_backwards(ops[bounds[0] : bounds[-1]], count), length=count
        )
        for i in range(bounds[0], bounds[-1]):
            k = bisect_right(bounds, i) - 1
            inferred.setdefault(ops[i], Step(loop, count - 1 - k if loop.reverse else k))
    return step_of | inferred | _inputs_of_steps(nodes, inferred)


def _beats(ops: Sequence[Tensor]) -> list[Beat]:
    uses: dict[Hashable, Beat] = defaultdict(list)
    for i, node in enumerate(ops):
        for slot, x in enumerate(node.inputs):
            if _is_weight(x):
                uses[x, node.op, slot].append(i)
    # x·x·x·x starts by multiplying x with itself, which no weight does.
    repeats = (beat for beat in uses.values() if len(beat) > 1)
    return [beat for beat in repeats if len(set(ops[beat[0]].inputs)) == len(ops[beat[0]].inputs)]


def _has_names(body: Sequence[Tensor]) -> bool:
    """Whether some ops use a Parameter or a weight matrix, or give one name twice."""
    names = [node.name for node in body if node.name]
    weights = (x for node in body for x in node.inputs if _is_weight(x))
    return len(set(names)) < len(names) or any(w.is_parameter or w.ndim > 1 for w in weights)


def _is_weight(x: Tensor) -> bool:
    """A trainable leaf, or a rearrangement of one such as W.T."""
    while x.op is not None and x.op.name in ("transpose", "reshape", "astype"):
        x = x.inputs[0]
    return x.op is None and (x.requires_grad or x.is_parameter)


def _interleaved(beats: list[Beat]) -> list[list[Beat]]:
    """Group the beats that run at the same time: each group is one loop.

    A beat that spans several loops, such as an embedding shared by encoder and decoder, must not
    join them, so short beats form the groups and a longer one joins only if it overlaps one.
    """
    groups: list[tuple[int, int, list[Beat]]] = []
    for beat in sorted(beats, key=lambda beat: beat[-1] - beat[0]):
        met = [i for i, (start, end, _) in enumerate(groups) if start < beat[-1] and beat[0] < end]
        if not met:
            groups.append((beat[0], beat[-1], [beat]))
        elif len(met) == 1:
            groups[met[0]][2].append(beat)
    return [sorted(group) for _, _, group in sorted(groups)]


def _step_count(beats: list[Beat]) -> int:
    """The commonest count, unless those weights are used several times in each step."""
    counts = Counter(map(len, beats))
    common = max(counts, key=lambda count: (counts[count], count))
    periods = [len(beat) for beat in beats if common % len(beat) == 0 and _spans(beat, beats)]
    return min(periods, default=common)


def _spans(beat: Beat, beats: list[Beat]) -> bool:
    """Whether a beat keeps time from the start of the loop to its end."""
    gap = beat[-1] - beat[-2]
    return all(beat[0] - gap < other[0] and other[-1] < beat[-1] + gap for other in beats)


def _is_recurrent(ops: Sequence[Tensor], beat: Beat) -> bool:
    """Whether the last use depends on the one before it, or their results are chained up."""
    reached = _descendants(ops[beat[-2] : 2 * beat[-1] - beat[-2]])
    # In h = 0.9·h + x·W the weight never meets the state, but one h leads to the next.
    names = [node.name for node in reached if node.name]
    return ops[beat[-1]] in reached or len(set(names)) < len(names)


def _descendants(ops: Sequence[Tensor]) -> set[Tensor]:
    """The first of these ops, and those of the others that depend on it."""
    reached = {ops[0]}
    for node in ops[1:]:
        if not reached.isdisjoint(node.inputs):
            reached.add(node)
    return reached


def _look(node: Tensor) -> Hashable:
    """What a node has in common with its counterpart in another step."""
    return node.op, node.name, node.ndim, tuple(id(x) for x in node.inputs if x.is_parameter)


def _bounds(ops: Sequence[Tensor], beat: Beat, last_use: int) -> list[int]:
    """Where each step starts, and where the last one ends.

    The ops between two beats are the tail of one step and the lead-in of the next. The last step
    shows the tail, since no lead-in follows it; the first step shows the lead-in.
    """
    between = [_look(node) for node in ops[beat[-2] : beat[-1]]]
    end, tail = beat[-1], 0
    while end < len(ops) and tail < len(between):
        look = _look(ops[end])
        if look == between[tail]:
            tail += 1
        elif look in between[tail:] and (end <= last_use or _named_soon(ops, end, between[tail:])):
            tail = between.index(look, tail) + 1  # the last step lacks ops that only fed the next
        elif end > last_use:
            break
        end += 1
    lead_in = 0
    while lead_in < min(beat[0], len(between) - 1):
        if _look(ops[beat[0] - lead_in - 1]) != between[-lead_in - 1]:
            break
        lead_in += 1
    # Next to a similar loop, both claim the same ops. Then a step ends on its last named result.
    results = _descendants(ops[beat[-2] : beat[-1]])
    for split in range(tail, len(between) - lead_in - 1, -1):
        if (last := ops[beat[-2] + split - 1]).name and last in results:
            end, tail = end - (tail - split), split
            break
    return [i - min(lead_in, len(between) - tail) for i in beat] + [end]


def _named_soon(ops: Sequence[Tensor], start: int, looks: Sequence[Hashable]) -> bool:
    return any(node.name and _look(node) in looks for node in ops[start : start + len(looks)])


def _reads_backwards(ops: Sequence[Tensor], count: int) -> bool:
    """Whether the steps take their inputs from one sequence by falling index."""
    picks: dict[Tensor, list[int]] = defaultdict(list)
    for node in ops:
        if node.op and node.op.name == "getitem" and not node.inputs[0].is_parameter:
            index = node.args["index"]
            parts = index if isinstance(index, tuple) else (index,)
            picks[node.inputs[0]] += [part for part in parts if type(part) is int][:1]
    return any(len(p) == count and p == list(range(p[0], p[0] - count, -1)) for p in picks.values())


def _follow_inputs(
    ops: Sequence[Tensor], beats: list[Beat], known: dict[Tensor, Step], found: dict[Tensor, Step]
) -> None:
    """A head applied later, as in [head(h) for h in hs], joins the steps that it reads."""
    start, end = beats[0][0], max(beat[-1] for beat in beats)
    for node in ops[start : end + beats[0][1] - start]:
        steps = {known.get(x) for x in node.inputs if x.op is not None and x.requires_grad}
        if len(steps) == 1 and (step := steps.pop()) is not None:
            known[node] = found[node] = step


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
