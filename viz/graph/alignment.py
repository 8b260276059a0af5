"""How one loop reads the steps of another: in step with it, at an offset, or all at once."""

from collections import defaultdict

from tinygrad_rnn.core.tensor import Tensor
from tinygrad_rnn.engine.context import Loop, Step

from . import patterns


def line_up(steps: dict[Tensor, Step]) -> set[tuple[Loop, Loop]]:
    """The pairs (source, reader) that advance together, as layers do and attention does not.

    A loop with no state that reads other steps one by one, as a head on hs[1:] does, joins them.
    """
    reads = defaultdict[tuple[Loop, Loop], dict[int, set[int]]](lambda: defaultdict(set))
    stateful = set[Loop]()
    for node, step in steps.items():
        for other in filter(None, map(steps.get, node.inputs)):
            if other.loop is not step.loop:
                reads[other.loop, step.loop][step.position].add(other.position)
            elif other != step and not patterns.adds(node.op):
                stateful.add(step.loop)
    aligned, moved = set[tuple[Loop, Loop]](), dict[Step, Step]()
    for (source, reader), read in reads.items():
        sizes = set(map(len, read.values()))
        is_one_to_one = len(set[int]().union(*read.values())) == len(read) == reader.length > 1
        if sum(t in at for t, at in read.items()) > 1 and max(sizes) < max(source.length, 2):
            aligned.add((source, reader))
        elif reader not in stateful and sizes == {1} and is_one_to_one:
            moved |= {Step(reader, t): Step(source, *at) for t, at in read.items()}
    steps |= {node: moved[step] for node, step in steps.items() if step in moved}
    return aligned
