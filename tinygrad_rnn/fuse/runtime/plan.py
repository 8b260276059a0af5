"""From a traced step to machine code, by the passes in turn. Results are remembered."""

import threading
from collections.abc import Hashable
from typing import Any, NamedTuple

from ...engine import ops
from ..passes.batching import find_batch
from ..passes.differentiation import differentiate
from ..trace.tracer import StepGraph
from .kernel import Kernel

_MOST_PLANS = 128
_plans: dict[Hashable, Plan] = {}
_lock = threading.Lock()


class Plan(NamedTuple):
    kernel: Kernel
    inputs: list[int]  # their places in the step's nodes
    batch: int | None
    numbers: dict[int, str]  # those written into the code, by their place
    adjustable: frozenset[int]  # the places of the others


def plan_for(step: StepGraph, kind: Any, title: str) -> Plan:
    """`kind` is the cell's class or code. A number that is seen to change becomes an input."""
    key = kind, step.structure()
    with _lock:
        plan = _plans.pop(key, None)
        adjustable = frozenset[int]()
        if plan:
            changed = {i for i, old in plan.numbers.items() if repr(step.nodes[i].value) != old}
            exponents = {node.inputs[1] for node in step.body if node.op is ops.power}
            adjustable = plan.adjustable | {i for i in changed if step.nodes[i] not in exponents}
        # A user's op may close over anything, so its code is traced again.
        if plan is None or changed or any(node.op not in ops.BUILT_IN for node in step.body):
            plan = _compile(step, adjustable, title)
        _plans[key] = plan
        if len(_plans) > _MOST_PLANS:
            del _plans[next(iter(_plans))]
        return plan


def _compile(step: StepGraph, adjustable: frozenset[int], title: str) -> Plan:
    batching = find_batch(step)
    row_step = differentiate(step, batching, adjustable)
    used = {x for node in step.body for x in node.inputs}
    numbers = {
        i: repr(node.value)
        for i, node in enumerate(step.nodes)
        if node.is_number and node in used and i not in adjustable
    }
    inputs = [x.origin for x in row_step.inputs]
    return Plan(Kernel(row_step, title), inputs, batching.size, numbers, adjustable)
