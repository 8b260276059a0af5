"""A plain loop gives what it gives with `tr.steps`, however it is written and wherever it runs."""

from bisect import bisect

from hypothesis import given
from numpy.testing import assert_array_equal
from random_programs import programs, run

import tinygrad_rnn as tr
from tinygrad_rnn.core.walk import ancestors
from tinygrad_rnn.sequences.recorded import enclosing, steps_of


def schedule(y):
    nodes = ancestors(y)
    step_of = steps_of(nodes)
    chains = ([(s.position, s.loop.length) for s in enclosing(step_of.get(x))] for x in nodes)
    return [(x.op and x.op.name, chain) for x, chain in zip(nodes, chains, strict=True)]


@given(programs())
def test_a_plain_loop_has_the_steps_of_a_marked_one(program):
    plain, marked = (run(source, program[2]) for source in program[:2])
    assert schedule(plain["loss"]) == schedule(marked["loss"])
    shares = [tr.gradient_by_step(each["loss"], each["W"]) for each in (plain, marked)]
    assert_array_equal(*shares)
    states = [[h.value for h in tr.history(each["loss"], "h")] for each in (plain, marked)]
    assert_array_equal(*states)


@given(programs())
def test_each_op_is_in_the_pass_that_the_clock_says(program):
    """The marked loop is no oracle by itself, so this one notes when each item is asked for."""
    asked = []

    def timed(items):
        asked[:] = [tr.Tensor(0).order]
        for item in items:
            yield item
            asked.append(tr.Tensor(0).order)

    nodes = ancestors(run(program[1], program[2], lambda items: tr.steps(timed(items)))["loss"])
    step_of = steps_of(nodes)
    for node in nodes:
        if node.op and asked[0] < node.order < asked[-1]:
            assert [*enclosing(step_of[node])][-1].position == bisect(asked, node.order) - 1
