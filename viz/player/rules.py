"""The chain rule inside one box, written out.

There is no table of derivatives here. An op's rule runs on tensors as well as on arrays, so
applying it to stand-ins records a small graph, and that graph is the formula.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tinygrad_rnn.core.tensor import Array, Tensor
from tinygrad_rnn.engine.backward import Edge
from tinygrad_rnn.engine.context import setting
from tinygrad_rnn.engine.ops import SparseGradient

from .. import text
from ..graph import patterns
from ..labels import formulas
from ..labels.formulas import ATOM, PRODUCT, SUM, Term

LONGEST = 34  # letters in an operand; a longer one loses its innermost parts
DEEPEST = 4  # ops in an operand


class Scope(NamedTuple):
    """What one box's formulas call tensors, and its ops on whole sequences as one step has them."""

    names: Mapping[Tensor, Term]
    slices: Mapping[Tensor, Tensor]


class Link(NamedTuple):
    """One line of the working: a formula for the gradient that these edges pass on."""

    formula: str
    edges: list[Edge]
    given: str  # what the formula calls the first edge's incoming gradient
    defines: str = ""  # the letter that it is known by, if it stays inside the box


def links(head: Tensor, edges: Mapping[Tensor, list[Edge]], scope: Scope) -> Iterator[Link]:
    """Follow g from the head through the ops that are the keys of `edges`, last to first."""
    arrived = defaultdict[Tensor, list[tuple[Term, Edge, str]]](list)
    letters = ("δ" + ("′" * n if n < 3 else text.superscript(f"({n})")) for n in range(len(edges)))
    for node in sorted(edges, key=lambda node: -node.order):
        if node is head:
            g = "g"
        elif not arrived[node]:
            continue
        else:
            terms, sources, given = zip(*arrived[node], strict=True)
            g = " + ".join(term.within(SUM) for term in terms) if terms[1:] else terms[0].text
            if g != given[0]:  # a sum, for one, passes its gradient on as it is
                yield Link(g, list(sources), given[0], defines=(letter := next(letters)))
                g = letter
        for edge in edges[node]:
            term, x = rule(edge, g, scope), node.inputs[edge.slot]
            if x in edges:
                arrived[x].append((term, edge, g))
            else:
                yield Link(term.text, [edge], g)


def rule(edge: Edge, g: str, scope: Scope) -> Term:
    """The rule that this edge applied, in terms of `g` and of the op's own operands."""
    node = scope.slices.get(edge.node, edge.node)
    assert node.op is not None
    incoming = np.asarray(edge.incoming) if node is edge.node else np.ones_like(node.value)
    stand_ins = [
        Tensor(value, requires_grad=value.dtype.kind == "f") if hasattr(value, "dtype") else value
        for value in _as_matrices(node, incoming, *node.saved)
    ]
    terms = [Term(g), *(expression(x, scope) for x in (edge.node, *edge.node.inputs))]
    known = {x: term for x, term in zip(stand_ins, terms, strict=True) if isinstance(x, Tensor)}
    try:
        with setting(recording=True, watcher=None), np.errstate(all="ignore"):
            share = _apply(node, edge.slot, *stand_ins)
    except Exception:  # a user's rule need only work on arrays
        share = None
    if isinstance(share, SparseGradient):
        return Term(f"{_sparse(node, share, g)}, 0 elsewhere", formulas.COMPARISON)
    if not isinstance(share, Tensor):
        return Term(f"the rule of {text.literal(node.op.name)}, given {g}", formulas.COMPARISON)
    term = _term(share, Scope(known, {}), depth=12)
    if share.size > np.size(node.saved[edge.slot + 1]):  # the walk undoes broadcasting
        return Term(f"Σ {term.within(PRODUCT)}", SUM)
    return term


def _sparse(node: Tensor, share: SparseGradient, g: str) -> str:
    if not patterns.indexes(node.op):
        return f"{g} at the entries that {formulas.operator(node)} took"
    is_loss = patterns.gives_log_probabilities(node.inputs[0].op) and patterns.is_lookup(node)
    return f"{g} at [{formulas.indices(share.index, 'target' if is_loss else None)}]"


def slope(edge: Edge) -> Array | None:
    """∂out/∂input at this run's values, if the rule only multiplies each entry of g by it."""
    node, shape = edge.node, np.shape(edge.incoming)
    if isinstance(edge.share, SparseGradient) or np.shape(edge.share) != shape:
        return None
    probe = np.linspace(2, 3, node.size).reshape(shape)
    with setting(recording=False, watcher=None), np.errstate(all="ignore"):
        local, probed = (_apply(node, edge.slot, g, *node.saved) for g in (probe**0, probe))
        alike = np.shape(local) == shape and np.allclose(probed, probe * local, 1e-4, 0, True)
    return np.asarray(local) if alike else None


def expression(x: Tensor, scope: Scope) -> Term:
    """A tensor's name, or as much of its formula as is easy to read."""
    for depth in range(DEEPEST, 1, -1):
        if len(text.plain((term := _term(x, scope, depth)).text)) <= LONGEST:
            return term
    return _term(x, scope, 1)


def _apply(node: Tensor, slot: int, *operands: Any) -> Any:
    assert node.op is not None
    if node.op.joint:
        return node.op.joint(*operands, **node.args)[slot]
    own: Any = node.op.rules[slot]  # never None, since a gradient went along this edge
    return own(*operands, **node.args)


def _as_matrices(node: Tensor, g: Array, *seen: Any) -> tuple[Any, ...]:
    """In a matrix product a vector stands for a row or a column, and the rule then says aᵀ·g."""
    if patterns.is_matmul(node.op) and node.ndim == 1:
        out, a, b = seen
        if a.ndim == 1:
            return g[None], out[None], a[None], b
        return g[:, None], out[:, None], a, b[:, None]
    return g, *seen


def _term(node: Tensor, scope: Scope, depth: int) -> Term:
    if node in scope.names:
        return scope.names[node]
    if node.op is None:
        if node.name:
            return Term(text.symbol(node.name))
        if node.size == 1:
            return formulas.constant(node.value)
        return Term("mask" if node.dtype == bool else "const")
    first, last, op = node.inputs[0], node.inputs[-1], node.op
    # The power rule adds a comparison to guard against 0⁻¹. Where it is false, it adds nothing.
    idle = patterns.adds(op) and last.dtype == bool and not last.value.any()
    if patterns.changes_no_number(op) or idle or (patterns.indexes(op) and first.size == 1):
        return _term(first, scope, depth)
    if not depth:
        return Term("…")
    operands = [_term(x, scope, depth - 1) for x in node.inputs]
    inner = operands[0]
    if patterns.multiplies(op) and first is last:
        return Term(inner.within(ATOM) + "²", formulas.POWER)
    if patterns.is_exp(op) and inner.binding == ATOM and inner.text.startswith("log soft"):
        return Term(inner.text.removeprefix("log "))
    if (patterns.is_power(op) or patterns.multiplies(op)) and operands[1].text == "1":
        return inner
    return formulas.written(scope.slices.get(node, node), operands)
