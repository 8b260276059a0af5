"""The panels of a picture: which steps they stand for, and what they are called."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import groupby, takewhile
from operator import index

from tinygrad_rnn.engine.context import ModuleCall

from .. import text
from ..graph.groups import Group
from ..graph.places import Place, call_chain
from ..graph.roles import Fold
from .elements import Box, Frame

Positions = Iterable[int] | slice
LEGIBLE_PHASES = 3


def asked_steps(steps: Positions | None, phases: list[range]) -> list[set[int]]:
    if steps is None:
        return [set(span) for span in phases]
    if not phases:
        raise ValueError(
            "This graph has no time steps, so `steps` has nothing to choose from. Leave it out, "
            "or mark the loop with `for x in tr.steps(xs)`."
        )
    try:
        if isinstance(steps, slice):
            chosen = [set(range(span.stop)[steps]) for span in phases]
        else:
            longest = max(span.stop for span in phases)
            if isinstance(steps, range) and steps.step > 0:
                steps = range(steps.start, min(steps.stop, longest), steps.step)
            asked = [index(step) for step in steps]
            chosen = [{t + span.stop if t < 0 else t for t in asked} for span in phases]
    except TypeError:
        raise TypeError(
            f"`steps` is a range of positions from 0, such as range(4) or [0, 1, 9], not {steps!r}."
        ) from None
    chosen = [{t for t in at if t in span} for at, span in zip(chosen, phases, strict=True)]
    if not any(chosen):
        have = " and ".join(f"range({span.start}, {span.stop})" for span in phases)
        raise ValueError(f"`steps` picks no step of this graph. Its positions are {have}.")
    return chosen


def columns(phases: list[range], shown: list[set[int]], folded: bool) -> list[Frame]:
    """A frame for each step that is shown, and one for each run of steps that are not."""
    frames: list[Frame] = []
    for phase, (span, chosen) in enumerate(zip(phases, shown, strict=True)):
        if frames and not chosen and len(phases) > LEGIBLE_PHASES:
            if not frames[-1].whole_phases:
                frames.append(Frame(f"frame{len(frames)}", "gap", "", frames[-1].phase))
            gap = frames[-1]
            gap.whole_phases = range(gap.phase + 1, phase + 1)
            gap.title = f"+ {len(gap.whole_phases)} more"
            continue
        for is_shown, run in groupby(span, key=chosen.__contains__):
            at = list(run)
            runs = [(t, t) for t in at] if is_shown and not folded else [(at[0], at[-1])]
            for first, last in runs:
                title = f"t = {first + 1}" + (f" … {last + 1}" if last > first else "")
                kind, positions = "step" if is_shown else "gap", range(first, last + 1)
                frames.append(Frame(f"frame{len(frames)}", kind, title, phase, positions))
    return frames


def column_of(frames: list[Frame], phases: list[range]) -> dict[Place, int]:
    places = {Place(f.phase, t): i for i, f in enumerate(frames) for t in f.positions}
    for i, frame in enumerate(frames):
        places |= {Place(phase, t): i for phase in frame.whole_phases for t in phases[phase]}
    return places


def phase_headings(fold: Fold) -> list[str]:
    """What the names of a phase's loops have in common, such as "encoder"."""
    count, names = len(fold.phases), [set[tuple[str, ...]]() for _ in fold.phases]
    stepwise = (piece for piece in fold.pieces if piece.uses and not piece.part)
    homes = {(p.place.phase, p.loop, p.tensor.call) for p in stepwise if p.place and p.loop}
    for phase, loop, call in homes:
        kind = [call_chain(call)[0].kind] if call and call.path == loop.name else []
        names[phase].add((*kind, *loop.name.split(".")))
    shared = [min(each, key=lambda parts: (-len(parts), parts), default=("",)) for each in names]
    if len(set(shared)) < count:  # one model that runs several times, or loops with no names
        sites = {(p.place.phase, p.tensor.scope.listing, p.tensor.at) for p in fold.ops if p.place}
        is_repeated = len({site[1:] for site in sites}) < len(sites) or ("loop",) not in shared
        return [f"{'sequence' if is_repeated else 'loop'} {i + 1}" for i in range(count)]
    fork = len(list(takewhile(lambda parts: len(set(parts)) == 1, zip(*shared, strict=False))))
    return [text.literal(parts[min(fork, len(parts) - 1)]) for parts in shared]


def module_frames(groups: Mapping[Box, list[Group]]) -> list[Frame]:
    """A panel behind each block: an open module whose parts are all closed."""
    members = defaultdict[ModuleCall, list[Box]](list)
    for box, (group, *_) in groups.items():
        call = group.call.outer if group.call else group.head.tensor.call
        if call and group.head.uses:
            members[call].append(box)
    around = {outer for call in members for outer in call_chain(call.outer)}
    blocks = [c for c in members if c not in around and len(members) > 1 and len(members[c]) > 2]
    return [
        Frame(f"frame{i}", "module", text.literal(call.path or call.kind), boxes=members[call])
        for i, call in enumerate(blocks)
    ]
