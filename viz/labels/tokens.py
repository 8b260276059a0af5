"""Attach the user's tokens to the boxes where each step's input enters and its loss is taken."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from tinygrad_rnn.core.tensor import Array

from .. import text
from ..graph.groups import Group
from ..graph.places import Place
from .names import Naming

Tokens = Sequence[object] | Array  # a token for each step, or a list of them for each phase


def token_labels(naming: Naming, inputs: Tokens | None, targets: Tokens | None) -> dict[Group, str]:
    groups, phases = naming.grouping.groups, naming.fold.phases
    steps = defaultdict[Place | None, list[Group]](list)
    for group in groups:
        steps[group.head.place].append(group)
    labels = {}
    for phase, tokens in enumerate(_lists(inputs, "inputs", phases)):
        for t, token in _by_position(tokens, "inputs", phases[phase]):
            if entry := _entry(steps[Place(phase, t)], naming):
                labels[entry] = token
    stepwise = any(group.head.place and naming.kind(group) == "loss" for group in groups)
    lists = _lists(targets, "targets", phases)
    for phase, tokens in enumerate(lists, start=len(phases) - len(lists)):
        if len(tokens) == 1 and not stepwise:  # many to one
            labels[groups[-1]] = "target " + text.quoted(tokens[0])
            continue
        for t, token in _by_position(tokens, "targets", phases[phase]):
            if step := steps[Place(phase, t)]:
                labels[step[-1]] = "target " + token
    return labels


def _lists(given: Any, what: str, phases: list[range]) -> list[list[object]]:
    """A list of tokens for each phase that has some."""
    if given is None:
        return []
    if not phases:
        raise ValueError(f"This graph has no time steps for `{what}` to label. Leave it out.")
    is_nested = any(isinstance(each, (list, tuple, np.ndarray)) for each in given)
    lists = list(given) if is_nested else [given]
    if len(lists) > len(phases):
        raise ValueError(
            f"`{what}` has {len(lists)} lists, but this graph has {len(phases)} run(s) of "
            "steps. Give the tokens of one sequence, not of a batch."
        )
    return [list(tokens) for tokens in lists]


def _by_position(tokens: list[object], what: str, span: range) -> list[tuple[int, str]]:
    start = span.start if len(tokens) == len(span) else 0
    if start + len(tokens) < span.stop:
        raise ValueError(
            f"`{what}` has {len(tokens)} tokens for {len(span)} steps. Give one for each "
            "step, with None where there is none."
        )
    return [(t, text.quoted(tokens[t - start])) for t in span if tokens[t - start] is not None]


def _entry(step: list[Group], naming: Naming) -> Group | None:
    """The box where a step's input enters: failing that, the first that leads to its state."""
    inputs = (group for group in step if naming.kind(group) == "input")
    early = (group for group in step if group.head.role in naming.grouping.before_state)
    return next(chain(inputs, early), None)
