"""The time steps behind a tensor, for `history`, `gradient_by_step` and pictures alike.

Each node knows which passes of which loops made it. A loop that `tr.steps` marked is time. Of the
plain ones, runs.py says which are, and here those get the steps that `tr.steps` would have given.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..core.tensor import Tensor
from ..engine import ops
from ..engine.context import Loop, Step
from ..engine.origins.scopes import NOWHERE, Differentiation, Pass, Run, Scope
from .runs import RunInGraph, time_loops


def steps_of(nodes: Sequence[Tensor]) -> dict[Tensor, Step]:
    """The step of each node that has one. `nodes` is `ancestors(y)`."""
    numbering = _Numbering(time_loops(nodes))
    steps = ((node, numbering.step(node.scope)) for node in nodes if not node.is_parameter)
    found = {node: step for node, step in steps if step}
    return _turned_round(found | _steps_of_constants(nodes, found))


def enclosing(step: Step | None) -> Iterator[Step]:
    """A step, then the step of each loop around it."""
    while step is not None:
        yield step
        step = step.loop.outer


class _Numbering:
    def __init__(self, plain: dict[Run, RunInGraph]) -> None:
        self._plain = plain
        self._steps: dict[Scope | None, Step | None] = {None: None}
        self._loops: dict[Run | Loop, Loop] = {}

    def step(self, innermost: Scope) -> Step | None:
        scope: Scope | None = innermost
        unknown = []
        while scope not in self._steps and scope:
            unknown.append(scope)
            scope = scope.outer
        for scope in reversed(unknown):
            self._steps[scope] = self._own_step(scope, self._steps[scope.outer])
        return self._steps[innermost]

    def _own_step(self, scope: Scope, outer: Step | None) -> Step | None:
        if isinstance(scope, Differentiation) and scope.source and not outer:
            return self.step(scope.source)  # a gradient taken after the loop
        if isinstance(scope, Pass) and scope.run in self._plain and scope.run:
            run = self._plain[scope.run]
            if (loop := self._loops.get(scope.run)) is None:
                loop = Loop(run.name, outer, run.reads_backwards, run.length)
                self._loops[scope.run] = loop
            return Step(loop, loop.length - 1 - scope.position if loop.reverse else scope.position)
        if scope.step is None or (scope.outer and scope.outer.step is scope.step):
            return outer
        marked, position = scope.step
        if marked not in self._loops:
            outer = outer.loop.outer if outer and outer.loop is marked else outer
            self._loops[marked] = marked if outer == marked.outer else replace(marked, outer=outer)
        return Step(self._loops[marked], position)


def _steps_of_constants(nodes: Sequence[Tensor], found: dict[Tensor, Step]) -> dict[Tensor, Step]:
    """An array that an op took as it was, such as xₜ, belongs to the one step that uses it."""
    users = defaultdict[Tensor, set[Step | None]](set)
    for node in nodes if found else ():
        for x in node.inputs:
            if x.scope is NOWHERE and not (x.requires_grad or x.name):  # a named one is a state
                users[x].add(found.get(node))
    return {x: step for x, steps in users.items() if len(steps) == 1 for step in steps if step}


def _turned_round(found: dict[Tensor, Step]) -> dict[Tensor, Step]:
    """A loop over `xs[::-1]`, beside one over the tensor `xs`, is that layer's other direction."""
    ends = defaultdict[tuple[Tensor, int], list[tuple[Tensor, Loop]]](list)
    for node, (loop, position) in found.items():
        if position in (0, loop.length - 1) and not loop.reverse and node.op is ops.getitem:
            ends[node.inputs[0], position].append((node, loop))
    turned = {}
    for (x, position), picks in ends.items():
        if position == 0 and x.op in (ops.getitem, ops.flip) and x.shape == x.inputs[0].shape:
            entries = np.arange(x.size).reshape(x.shape)
            for first, loop in picks:
                read = x.op.forward(entries, **x.args)[first.args["index"]]
                for last, other in ends.get((x.inputs[0], loop.length - 1), ()):
                    is_twin = other is not loop and other.length == loop.length > 1
                    if is_twin and np.array_equal(read, entries[last.args["index"]]):
                        turned[loop] = replace(loop, reverse=True)
    return found | {
        node: Step(turned[loop], loop.length - 1 - position)
        for node, (loop, position) in (found.items() if turned else ())
        if loop in turned
    }
