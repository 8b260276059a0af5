"""Cells as people type them from papers. Each takes a number of steps, and returns a loss."""

import numpy as np
from graph_gallery import data, weight

import tinygrad_rnn as tr

ZERO = np.zeros(4)


def gates(names):
    """A function that gives x·W + h·U + b with the weights of one gate."""
    shapes = {"W": (3, 4), "U": (4, 4), "b": (4,)}
    p = {a + k: weight(f"{a}_{k}", *shape) for a, shape in shapes.items() for k in names}
    return lambda k, x, h: x @ p["W" + k] + h @ p["U" + k] + p["b" + k]


def lstm(steps, peepholes=False):
    gate, h, C, p = gates("figo"), ZERO, ZERO, weight("p", 4)
    for x in tr.steps(data(steps, 3)):
        f, i = (tr.sigmoid(gate(k, x, h)).named(k) for k in "fi")
        C = (f * C + i * tr.tanh(gate("g", x, h)).named("g")).named("C")
        o = tr.sigmoid(gate("o", x, h) + p * C if peepholes else gate("o", x, h)).named("o")
        h = (o * tr.tanh(C)).named("h")
    return h.sum()


def peephole(steps):
    return lstm(steps, peepholes=True)


def gru(steps):
    gate, h = gates("zrh"), ZERO
    for x in tr.steps(data(steps, 3)):
        z, r = (tr.sigmoid(gate(k, x, h)).named(k) for k in "zr")
        h = ((1 - z) * h + z * tr.tanh(gate("h", x, r * h)).named("h_tilde")).named("h")
    return h.sum()


def slstm(steps):
    """The result does not depend on m, so m's gradient is rounding noise."""
    gate, h, c, n, m = gates("fizo"), ZERO, ZERO, ZERO, ZERO
    for x in tr.steps(data(steps, 3)):
        log_i, log_f = (gate(k, x, h).named(f"{k}_tilde") for k in "if")
        z, o = tr.tanh(gate("z", x, h)).named("z"), tr.sigmoid(gate("o", x, h)).named("o")
        old, m = m, tr.maximum(log_f + m, log_i).named("m")
        i, f = tr.exp(log_i - m).named("i"), tr.exp(log_f + old - m).named("f")
        c, n = (f * c + i * z).named("c"), (f * n + i).named("n")
        h = (o * c / n).named("h")
    return h.sum()


def lru(steps):
    a, b = weight("lambda_re", 4), weight("lambda_im", 4)
    B_re, B_im, re, im = weight("B_re", 3, 4), weight("B_im", 3, 4), ZERO, ZERO
    for x in tr.steps(data(steps, 3)):
        re, im = (a * re - b * im + x @ B_re).named("h_re"), a * im + b * re + x @ B_im
        im = im.named("h_im")
    return (re * im).sum()


def rwkv(steps):
    W_k, W_v, w, u = weight("W_k", 3, 4), weight("W_v", 3, 4), weight("w", 4), weight("u", 4)
    a, b, loss = ZERO, ZERO, 0
    for x in tr.steps(data(steps, 3)):
        k, v = (x @ W_k).named("k"), (x @ W_v).named("v")
        loss = loss + ((a + tr.exp(u + k) * v) / (b + tr.exp(u + k))).named("y").sum()
        a, b = (w * a + tr.exp(k) * v).named("a"), (w * b + tr.exp(k)).named("b")
    return loss


CELLS = [lstm, peephole, gru, slstm, lru, rwkv]
