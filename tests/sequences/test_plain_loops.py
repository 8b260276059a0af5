"""A plain loop gives what it gives with `tr.steps`, however it is written and wherever it runs."""

import gc
import subprocess
import sys
import weakref
from bisect import bisect
from concurrent.futures import ThreadPoolExecutor
from textwrap import dedent
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_array_equal
from random_programs import PRELUDE, programs, run

import tinygrad_rnn as tr
from tinygrad_rnn.core.walk import ancestors
from tinygrad_rnn.engine.origins import jumps
from tinygrad_rnn.sequences.recorded import enclosing, steps_of


def schedule(y):
    nodes = ancestors(y)
    step_of = steps_of(nodes)
    chains = ([(s.position, s.loop.length) for s in enclosing(step_of.get(x))] for x in nodes)
    return [(x.op and x.op.name, chain) for x, chain in zip(nodes, chains, strict=True)]


@settings(max_examples=max(100, settings.default.max_examples))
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


def lengths(y):
    """The length of each outermost loop behind y."""
    steps = (step for node, step in steps_of(ancestors(y)).items() if not node.is_cut)
    loops = ([*enclosing(step)][-1].loop for step in steps)
    return [loop.length for loop in dict.fromkeys(loops)]


def left_by(source, length=4):
    return run(f"{PRELUDE}h = tr.Tensor(np.ones(3))\n{dedent(source)}", length)


TIME = {
    "a delay of two": "g = h\nfor x in xs:\n    g, h = h, tr.tanh(x @ U + g @ W)\nh = g + h",
    "a computed first state": "h = tr.tanh(h @ V)\nfor x in xs:\n    h = tr.tanh(x @ U + h @ W)",
    "no state at first": """
        h = None
        for _ in [0] * 4:
            if h is None:
                h = tr.tanh(xs[0] @ W)
            else:
                h = tr.tanh(h @ W)""",
    "the output first": """
        L = 0
        for x in xs:
            L = L + (h @ V).sum()
            h = tr.tanh(x @ U + h @ W)
        h = h + L""",
    "one op": "for _ in 'aaaa':\n    h = h @ W",
    "one call, and no variable": """
        hs = [h]
        for token in [1, 1, 1, 1]:
            hs.append(mix(xs[token], hs[-1]))
        h = hs[-1]""",
    "a stack, with the input rebound": """
        cells, states = [nn.RNNCell(3, 3, rng=i) for i in range(2)], [None, None]
        for x in xs:
            for i, each in enumerate(cells):
                x, states[i] = each(x @ W, states[i])
        h = x""",
    "a stack, on equal tokens": """
        for token in "llll":
            for layer in layers:
                h = layer(h @ W)""",
    "branches that share no op": """
        for t in range(4):
            if t % 2 == 0:
                h = h @ W
            if t % 2 == 1:
                h = tr.tanh(h @ W)""",
    "a pass with no op": "for t in range(4):\n    if t in (0, 2):\n        continue\n    h = h @ W",
    "passes with no op, and no counter": """
        for token in "abba":
            try:
                h = {"a": lambda: h @ W}[token]()
            except KeyError:
                continue""",
    "a last pass with no op": "for token in 'aaab':\n    if token == 'a':\n        h = h @ W",
    "nothing but an inner loop": """
        for token in "llll":
            for k in (0, 0):
                h = h @ W""",
    "a test that makes ops": "k = 0\nwhile (h * h).sum() * (k < 4) > 0:\n    h, k = h @ W, k + 1",
    "a loop that ran before with no op": """
        def run(h):
            for M in (W.value, W):
                g = h.value if M is not W else h
                w = 2 * W
                for _ in 'aaaa':
                    g = g @ M
            return g
        h = run(h)""",
    "work before a break": """
        for t in range(9):
            h = h @ W
            if t == 3:
                h = tr.tanh(h @ W)
                break""",
    "work before the break of a while": """
        k = 0
        while True:
            k += 1
            if k < 4:
                h = h @ W
            if k == 4:
                h = tr.tanh(h @ W)
                break
        for _ in 'a':
            if k:
                break""",
    "a walrus": "h = [h := tr.tanh(x @ U + h @ W) for x in xs][-1]",
    "reduce": "import functools\nh = functools.reduce(lambda h, x: mix(x, h), xs, h)",
    "accumulate": """
        import itertools
        h = list(itertools.accumulate(xs, lambda h, x: mix(x, h), initial=h))[-1]""",
    "a generator, stepped by hand": """
        def forever(h):
            while True:
                h = tr.tanh(h @ W)
                yield h
        states = forever(h)
        for _ in range(4):
            h = next(states)""",
    "the last of several updates": """
        for epoch in range(3):
            h = h.detach()
            for x in xs:
                h = mix(x, h)
            h.sum().backward()""",
    "marked, and then plain": """
        for mark in (tr.steps, iter):
            h = h.detach()
            for x in mark(xs):
                h = mix(x, h)""",
    "under detect_anomaly": """
        with tr.detect_anomaly():
            for _ in 'aaaa':
                h = h @ W""",
}


@pytest.mark.parametrize("name", TIME)
def test_a_loop_of_four_passes_has_four_steps(name):
    left = left_by(TIME[name])
    assert lengths(left["h"]) == [4]
    shares, _ = tr.gradient_by_step(left["h"].sum(), left["W"], outside=True)
    assert len(shares) == 4


NOT_TIME = {
    "layers": "for layer in layers:\n    h = tr.tanh(layer(h))",
    "one layer": "for layer in layers[:1]:\n    h = tr.tanh(layer(h))",
    "one matrix": "for M in [W]:\n    h = tr.tanh(h @ M)",
    "a stack of matrices": "for k in range(2):\n    h = tr.tanh(h @ stack[k] + E[k])",
    "a stack of one": "for k in range(1):\n    h = tr.tanh(h @ stack[k])",
    "plain matrices": "for M in [tr.Tensor(np.eye(3), True) for _ in range(3)]:\n    h = h @ M.T",
    "heads": "h = tr.concatenate([tr.tanh(h @ M) for M in (U, V, W)])",
    "a penalty": "for p in (U, V, W):\n    h = h + (p**2).sum()",
    "a sum": "h = sum([h @ W, h @ W, h @ W])",
    "training": "for _ in range(3):\n    h = tr.tanh(xs @ W)\n    h.sum().backward()",
    "a tree": """
        def encode(node):
            if isinstance(node, int):
                return E[node]
            return tr.tanh(sum([encode(child) @ W for child in node]))
        h = encode(((0, 1), (2, (3, 1))))""",
}


@pytest.mark.parametrize("name", NOT_TIME)
def test_other_loops_and_recursions_have_no_steps(name):
    assert lengths(left_by(NOT_TIME[name])["h"]) == []


ABANDONED = {
    "raised": """
        try:
            sum(h * (1 / (t - 2)) for t in tr.steps(range(5)))
        except ZeroDivisionError as error:
            kept = error""",
    "half used": "held = tr.steps(range(5))\nnext(held), next(held)",
    "left by break": "held = tr.steps(range(5))\nfor t in held:\n    if t == 2:\n        break",
    "in a half-used generator": "held = (h * t for t in tr.steps(range(5)))\nnext(held)",
}


@pytest.mark.parametrize("mark", ["tr.steps", "iter"])
@pytest.mark.parametrize("name", ABANDONED)
def test_an_abandoned_loop_affects_nothing_after_it(name, mark):
    left = left_by(f"{dedent(ABANDONED[name])}\nfor x in {mark}(xs):\n    h = mix(x, h)\ng = 2 * W")
    assert lengths(left["h"]) == [4] and lengths(left["g"]) == []


def test_marks_pass_through_a_progress_bar():
    def progress(items):
        for item in items:  # noqa: UP028
            yield item

    h = tr.Tensor(1.0, True)
    for x in progress(tr.steps([1, 2, 3], "decoder", reverse=True)):
        h = h * x
    assert [each.item() for each in tr.history(h, "h", loop="decoder")] == [6, 6, 3]


def test_an_array_read_backwards_is_numbered_as_it_ran():
    left = left_by("for x in xs[::-1]:\n    h = mix(x, h)")
    assert tr.history(left["h"], "h")[-1] is left["h"]
    left = left_by("xs = tr.Tensor(xs)\nfor t in range(3, -1, -1):\n    h = mix(xs[t], h)")
    assert tr.history(left["h"], "h")[0] is left["h"]


def test_falling_token_ids_are_no_direction():
    source = "E = tr.Tensor(np.eye(3), True)\nfor i in (2, 1, 0):\n    h = (E[i] + h) @ W"
    left = left_by(source)
    assert tr.history(left["h"], "h")[-1] is left["h"]


def test_a_graph_is_freed_at_once():
    def run_loop(W):
        h = tr.Tensor(np.ones(3))
        for _ in range(3):
            h = tr.tanh(h @ W)
        return h

    gc.disable()
    try:
        W = tr.Tensor(np.eye(3), True)
        for _ in range(2):
            first = run_loop(W)
            loss = (first @ W).sum()
            [slope] = tr.grad(loss, [W], create_graph=True)
            seen, cut = weakref.ref(first), slope.detach()
            loss.backward()
            tr.history(loss, "h")
            del first, loss, slope
            assert seen() is None and cut.shape == (3, 3)
    finally:
        gc.enable()


@pytest.mark.parametrize("name", ["a walrus", "a stack, on equal tokens", "reduce"])
def test_a_debugger_still_gets_its_events(name):
    source = dedent(TIME[name]) + "\nh = h + sum(h @ V for _ in 'abc').sum()\nlast = 1"
    lines = []

    def tracer(frame, event, argument):
        if frame.f_code.co_filename == "<string>" and "W" in frame.f_globals:
            lines.append(frame.f_lineno)
        return tracer

    before = sys.gettrace()
    sys.settrace(tracer)
    try:
        left = left_by(source)
    finally:
        sys.settrace(before)
    assert schedule(left["h"]) == schedule(left_by(source)["h"])
    assert lines[-1] == PRELUDE.count("\n") + source.count("\n") + 2


def test_threads_have_their_own_steps():
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: left_by(TIME["a computed first state"], n), range(20, 28))
        assert [lengths(left["h"]) for left in results] == [[n] for n in range(20, 28)]


def test_a_notebook_s_statements_are_no_loop_but_its_loops_are():
    shell = pytest.importorskip("IPython").InteractiveShell()
    shell.run_cell("import tinygrad_rnn as tr\nw = tr.Tensor(0.5, True)\nh = w * 1").raise_error()
    shell.run_cell("a = w * h\nb = w * a\nfor _ in range(3):\n    h = w * h + b").raise_error()
    h = shell.user_ns["h"]
    assert lengths(h) == [3] and len(tr.history(h, "h")) == 3
    assert (h.line.number, h.line.text) == (4, "h = w * h + b")


def test_a_script_has_steps(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import tinygrad_rnn as tr\nw = h = tr.Tensor(0.5, True)\n"
        "for _ in range(3):\n    h = w * h\nassert len(tr.history(h, 'h')) == 3"
    )
    subprocess.run([sys.executable, script], check=True)


@pytest.mark.parametrize("mark", ["tr.steps", "iter"])
@pytest.mark.parametrize("score", ["L += h.sum()", "L -= h.sum()", "L = L + (h.sum() - L) / 2"])
def test_examples_are_no_steps_however_they_are_scored(score, mark):
    source = f"L = 0\nfor seq in (xs, -xs):\n    h = np.ones(3)\n    for x in {mark}(seq):\n"
    assert lengths(left_by(f"{source}        h = mix(x, h)\n    {score}")["L"]) == [4, 4]


def test_chunks_are_no_steps_but_substeps_are_no_sequence():
    chunks = "for i in (0, 3):\n    for x in xs[i : i + 3]:\n        h = mix(x, h)"
    assert lengths(left_by(chunks, 6)["h"]) == [3, 3]
    left = left_by("for x in xs:\n    for _ in range(2):\n        h = mix(x, h)")
    L = left["h"].sum()
    assert len(tr.history(L, "h")) == len(tr.gradient_by_step(L, left["W"])) == 4


def test_inputs_that_want_a_gradient_are_no_layers():
    source = (
        "for x in [tr.Tensor(x, True) for x in xs]:\n    h = tr.tanh(x @ W.value + h @ U.value)"
    )
    assert lengths(left_by(source)["h"]) == [4]


def test_a_loop_with_no_op_in_it_is_not_watched():
    """Or else every plain loop of a script would be slowed."""
    source = "for _ in 'ab':\n    h = h @ W\nfor _ in range(500):\n    pass"
    with mock.patch.object(jumps, "ignore", wraps=jumps.ignore) as ignore:
        left_by(source)
    assert 0 < ignore.call_count < 50
