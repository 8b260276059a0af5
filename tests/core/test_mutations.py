"""Tests of the tests: break each derivative rule in turn, and require the op's check to notice."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from op_cases import CASES, DECLARED, check_case, generators

from tinygrad_rnn.engine.ops import SparseGradient


def scaled(share, factor):
    if isinstance(share, SparseGradient):
        return SparseGradient(share.values * factor, share.index)
    return [part * factor for part in share] if isinstance(share, list) else share * factor


def swapped(rule):
    """The last two operands change places: a and b, or out and x. In a joint rule, the shares."""

    def mutant(g, *operands, **args):
        share = rule(g, *operands[:-2], operands[-1], operands[-2], **args)
        return share[::-1] if isinstance(share, list) else share

    return mutant


MUTATIONS = {
    "sign": lambda rule: lambda *operands, **args: scaled(rule(*operands, **args), -1),
    "factor": lambda rule: lambda *operands, **args: scaled(rule(*operands, **args), 1.001),
    "swap": swapped,
}

# These rules read neither swapped operand, or (relu) read the same thing from both.
UNCHANGED_BY_SWAP = {"add", "subtract", "negative", "relu", "where", "getitem", "transpose"}
UNCHANGED_BY_SWAP |= {"broadcast_to", "astype", "gap", "cumsum", "flip", "roll", "tril", "triu"}

RULES = [(name, slot) for name, op in DECLARED.items() for slot, r in enumerate(op.rules) if r]
RULES += [(name, "joint") for name, op in DECLARED.items() if op.joint]
MUTANTS = [
    (name, slot, mutation)
    for name, slot in RULES
    for mutation in MUTATIONS
    if not (mutation == "swap" and (name in UNCHANGED_BY_SWAP or (name, slot) == ("clip", 0)))
]


@pytest.mark.parametrize(("name", "slot", "mutation"), MUTANTS)
def test_a_mutated_rule_is_caught(name, slot, mutation, monkeypatch):
    op, mutate = DECLARED[name], MUTATIONS[mutation]
    if slot == "joint":
        monkeypatch.setattr(op, "joint", mutate(op.joint))
    else:
        rules = (*op.rules[:slot], mutate(op.rules[slot]), *op.rules[slot + 1 :])
        monkeypatch.setattr(op, "rules", rules)

    @settings(phases=[Phase.generate], report_multiple_bugs=False, database=None)
    @given(CASES[name], generators)
    def check(case, rng):
        check_case(case, rng)

    # A swap may also give a gradient of the wrong shape, which the walk refuses.
    caught = (AssertionError, ValueError, IndexError) if mutation == "swap" else AssertionError
    with np.errstate(all="ignore"), pytest.raises(caught):
        check()
