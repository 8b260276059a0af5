"""Tensors are known by the user's own variables."""

import argparse
import ast
import asyncio
import copy
import dataclasses
import inspect
import tarfile
from textwrap import dedent

import numpy as np
import pytest
from random_programs import PRELUDE, run

import tinygrad_rnn as tr
from tinygrad_rnn.core.walk import ancestors
from tinygrad_rnn.engine.origins.listing import Listing
from tinygrad_rnn.sequences.recorded import steps_of
from tinygrad_rnn.sequences.variables import Variables

# Each leaves `y`, and a dict `known` of every op or weight that should have a name.
PROGRAMS = {
    "tuples": "a, (b, c) = 2 * U, (U @ V, -V)\ny = a + b + c\nknown = dict(a=a, b=b, c=c)",
    "a swap": "a = 2 * U\na, b = a * 3, a * 4\ny = a + b\nknown = dict(a=a, b=b)",
    "a branch": "a = U * 2 if xs.size else V * 2\ny = (b := a @ a) + a\nknown = dict(a=a, b=b)",
    "library calls": """
        a = tr.softmax(U, axis=0)
        b = layers[0](a)
        y = b.var() + 1
        known = dict(a=a, b=b)""",
    "returned": """
        def pair(u):
            return u * 2, (u * 3, u * 4)
        a, (b, c) = pair(U)
        y = tr.gelu(a) + tr.gelu(b) + tr.gelu(c)
        known = dict(a=a, b=b, c=c)""",
    "one function, called twice": """
        def gate(M):
            out = tr.sigmoid(M)
            return out
        f, i = gate(U), gate(V)
        y = tr.gelu(f) + tr.gelu(i)
        known = dict(f=f, i=i)""",
    "unpacked": """
        f, i = (tr.sigmoid(M) for M in (U, V))
        q, k, v = W
        y = f * i + q * tr.tanh(k) + v.sum()
        known = dict(f=f, i=i, q=q, k=k, v=v)""",
    "made for the arguments": """
        def double(u):
            return 2 * u
        y = np.add(*map(double, (U, V)))
        known = {}""",
    "a choice": """
        a, b = U * 2, V * 2
        z = b if xs.size else a
        y = tr.gelu(a) + tr.gelu(z)
        known = dict(a=a, b=b)""",
    "two ways to return": """
        def pair(swap):
            p, q = U * 2, V * 2
            if swap:
                return q, p
            return p, q
        f, i = pair(True)
        y = tr.gelu(f) + tr.gelu(i)
        known = dict(q=f, p=i)""",
    "lists": """
        outs = list(map(layers[0], xs))
        parts = tr.split(U, 3)
        y = tr.stack(outs) + tr.concatenate(parts)
        known = {}""",
    "an argument that is no variable": "y = softplus(U @ V) * 2\nknown = {}",
    "weights": """
        def weight():
            w = tr.Tensor(np.eye(3), True)
            return w
        class Model:
            pass
        model, W_f = Model(), weight()
        model.W_i, P, params = weight(), {"o": weight()}, {"W_c": weight()}
        y = W_f @ model.W_i @ P["o"] @ params["W_c"]
        known = dict(W_f=W_f, W_i=model.W_i, P_o=P["o"], W_c=params["W_c"])""",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_each_tensor_has_its_own_variable_and_no_other_has_one(name):
    left = run(PRELUDE + dedent(PROGRAMS[name]), 3)
    nodes = ancestors(left["y"])
    names = Variables(nodes, steps_of(nodes)).names()
    wanted = {x: name for name, x in left["known"].items()} | {left["y"]: "y"}
    earlier = {x for x in names if names[x] in left["known"] and x not in wanted}
    assert len(earlier) == (name == "a swap")
    assert {x: names[x] for x in names if not x.is_parameter and x not in earlier} == wanted


def gated(mark=iter):
    W, h = tr.Tensor(np.eye(3) / 2, True), np.ones(3)
    for x in mark(np.arange(12.0).reshape(4, 3) / 10):
        f, i = (tr.sigmoid(k * h @ W) for k in (1, 2))
        h = f * h + i * x
        h = tr.tanh(h)
    return h


def test_history_finds_a_variable_as_each_step_left_it():
    h = gated()
    assert [x.op.name for x in tr.history(h, "h")] == ["tanh"] * 4
    assert tr.history(h, "h")[-1] is h
    assert [len(tr.history(h, name)) for name in "fix"] == [4, 4, 4]
    with pytest.raises(ValueError, match=r"\['f', 'h', 'i', 'k', 'x'\]"):
        tr.history(h, "c")


def test_the_last_step_is_named_though_nothing_reads_it_by_name():
    W, state = tr.Tensor(np.eye(3), True), [tr.Tensor(np.ones(3))]
    for _ in range(3):
        (h,) = state
        state = [tr.tanh(h @ W)]
    assert len(tr.history(tr.gelu(state[0]), "h")) == 3


@pytest.mark.parametrize("asked_first", [False, True])
def test_what_history_lists_has_its_gradient(asked_first):
    loss = gated().sum()
    early = tr.history(loss, "f") if asked_first else None
    loss.backward()
    found = early or tr.history(loss, "f")
    for f, gradient in zip(found, tr.grad(loss, found), strict=True):
        np.testing.assert_allclose(f.grad, gradient.value)


def test_named_overrides_a_variable():
    w, h = tr.Tensor(0.5, True), 1.0
    for _ in range(2):
        h = (w * h).named("s")
    assert tr.history(h, "s")[-1] is h


def test_a_copy_has_no_name_from_python_s_own_code():
    y = copy.deepcopy([tr.Tensor(1.0, True)])[0] * 2
    assert list(Variables(ancestors(y), {}).names().values()) == ["y"]


@pytest.mark.parametrize("module", [argparse, asyncio.base_events, dataclasses, tarfile])
def test_any_code_can_be_listed(module):
    """Each `for` statement in some of Python's own modules is a loop that holds its whole body."""
    source = inspect.getsource(module)
    codes, found = [compile(source, "module", "exec")], set()
    for code in codes:
        codes += [each for each in code.co_consts if inspect.iscode(each)]
        listing = Listing(code)
        for each, loops in zip(listing.flow.instructions, listing.loops, strict=True):
            if any(not loop.is_hidden for loop in loops):
                found.add(each.positions.lineno)
    loops = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.For)]
    lines = {x.lineno for loop in loops for x in loop.body if isinstance(x, ast.Assign)}
    assert lines and lines <= found


def test_a_variable_has_no_history_that_it_never_held():
    source = "a = b = np.ones(3)\nfor x in xs:\n    p, q = x @ U + a @ W, x @ V + b @ W\n"
    left = run(PRELUDE + source + "    z = p if x.size == 0 else q\n    a, b = b, z * p", 4)
    assert {z.inputs[0].inputs[1] for z in tr.history(left["b"] + left["a"], "z")} == {left["V"]}
    with pytest.raises(ValueError, match="'a' takes over what 'b' held"):
        tr.history(left["b"], "a")


def test_history_has_the_gradient_of_a_loss_that_was_scaled_on_the_way():
    loss = gated().sum()
    (loss / 4).backward()
    np.testing.assert_allclose(tr.history(loss, "h")[-1].grad, 0.25)
    assert loss.grad is None
