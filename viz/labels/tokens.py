"""Attach the user's tokens to the boxes where each step's input enters and its loss is taken."""

from collections import defaultdict
from itertools import chain
from typing import Any

import numpy as np

from .. import text
from ..graph.groups import Group
from ..graph.places import Place
from .names import Naming


def token_labels(
    naming: Naming, phases: list[range], inputs: Any, targets: Any
) -> dict[Group, str]:
    groups, steps = naming.grouping.groups, defaultdict[Place, list[Group]](list)
    for group in groups:
        if group.head.place:
            steps[group.head.place].append(group)
    labels = {}
    stepwise = any(group.head.place and naming.kind(group) == "loss" for group in groups)
    for what, given in (("inputs", inputs), ("targets", targets)):
        if given is None:
            continue
        if not phases:
            raise ValueError(f"This graph has no time steps for `{what}` to label. Leave it out.")
        lists = list(given) if _is_nested(given) else [given]
        first = 0 if what == "inputs" else len(phases) - len(lists)
        if len(lists) > len(phases):
            raise ValueError(
                f"`{what}` has {len(lists)} lists, but this graph has {len(phases)} run(s) of "
                "steps. Give the tokens of one sequence, not of a batch."
            )
        for phase, tokens in enumerate(map(list, lists), start=first):
            span = phases[phase]
            if what == "targets" and len(tokens) == 1 and not stepwise:  # many to one
                labels[groups[-1]] = "target " + text.quoted(tokens[0])
                continue
            start = span.start if len(tokens) == len(span) else 0
            if start + len(tokens) < span.stop:
                raise ValueError(
                    f"`{what}` has {len(tokens)} tokens for {len(span)} steps. Give one for each "
                    "step, with None where there is none."
                )
            for t in span:
                if tokens[t - start] is not None and (step := steps[Place(phase, t)]):
                    token = text.quoted(tokens[t - start])
                    if what == "targets":
                        labels[step[-1]] = "target " + token
                    elif entry := _entry(step, naming):
                        labels[entry] = token
    return labels


def _entry(step: list[Group], naming: Naming) -> Group | None:
    """The box where a step's input enters: failing that, the first that leads to its state."""
    inputs = (group for group in step if naming.kind(group) == "input")
    early = (group for group in step if group.head.role in naming.grouping.before_state)
    return next(chain(inputs, early), None)


def _is_nested(tokens: Any) -> bool:
    return any(isinstance(each, (list, tuple, np.ndarray)) for each in tokens)
