"""The chain rule inside one box, written out.

There is no table of derivatives here. An op's rule runs on tensors as well as on arrays, so
applying it to stand-ins records a small graph, and that graph is the formula.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tinygrad_rnn.core.tensor import Array, Tensor
from tinygrad_rnn.engine import ops
from tinygrad_rnn.engine.backward import Edge
from tinygrad_rnn.engine.context import setting
from tinygrad_rnn.engine.ops import SparseGradient

from .. import text
from ..graph.axes import is_lookup
from ..labels import formulas
from ..labels.formulas import ATOM, PRODUCT, SUM, Term

LONGEST = 34  # letters in an operand; a longer one loses its innermost parts
DEEPEST = 4  # ops in an operand
_UNSEEN = ("astype", "reshape", "broadcast_to")  # they change no number


class Link(NamedTuple):
    """One line of the working: a formula for the gradient that these edges pass on."""

    formula: str
    edges: list[Edge]
    given: str  # what the formula calls the first edge's incoming gradient
    defines: str = ""  # the letter that it is known by, if it stays inside the box


def links(
    head: Tensor, edges: Mapping[Tensor, list[Edge]], names: Mapping[Tensor, Term]
) -> Iterator[Link]:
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
            term, x = rule(edge, g, names), node.inputs[edge.slot]
            if x in edges:
                arrived[x].append((term, edge, g))
            else:
                yield Link(term.text, [edge], g)


def rule(edge: Edge, g: str, names: Mapping[Tensor, Term]) -> Term:
    """The rule that this edge applied, in terms of `g` and of the op's own operands."""
    node = edge.node
    assert node.op is not None
    stand_ins = [
        Tensor(value, requires_grad=value.dtype.kind == "f") if hasattr(value, "dtype") else value
        for value in _as_matrices(node, np.asarray(edge.incoming), *node.saved)
    ]
    terms = [Term(g), *(expression(x, names) for x in (node, *node.inputs))]
    known = {x: term for x, term in zip(stand_ins, terms, strict=True) if isinstance(x, Tensor)}
    try:
        with setting(recording=True, watcher=None), np.errstate(all="ignore"):
            share = _apply(node, edge.slot, *stand_ins)
    except Exception:  # a user's rule need only work on arrays
        share = None
    if isinstance(share, SparseGradient):
        index = "target" if node.inputs[0].op is ops.log_softmax and is_lookup(node) else None
        return Term(f"{g} at [{formulas.indices(node, index)}], 0 elsewhere", formulas.COMPARISON)
    if not isinstance(share, Tensor):
        return Term(f"the rule of {text.literal(node.op.name)}, given {g}", formulas.COMPARISON)
    term = _term(share, known, depth=12)
    if share.size > np.size(node.saved[edge.slot + 1]):  # the walk undoes broadcasting
        return Term(f"Σ {term.within(PRODUCT)}", SUM)
    return term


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


def expression(x: Tensor, names: Mapping[Tensor, Term]) -> Term:
    """A tensor's name, or as much of its formula as is easy to read."""
    for depth in range(DEEPEST, 1, -1):
        if len(text.plain((term := _term(x, names, depth)).text)) <= LONGEST:
            return term
    return _term(x, names, 1)


def _apply(node: Tensor, slot: int, *operands: Any) -> Any:
    assert node.op is not None
    if node.op.joint:
        return node.op.joint(*operands, **node.args)[slot]
    own = node.op.rules[slot]
    assert own is not None
    return own(*operands, **node.args)


def _as_matrices(node: Tensor, g: Array, *seen: Any) -> tuple[Any, ...]:
    """In a matrix product a vector stands for a row or a column, and the rule then says aᵀ·g."""
    if node.op and node.op.name == "matmul" and node.ndim == 1:
        out, a, b = seen
        if a.ndim == 1:
            return g[None], out[None], a[None], b
        return g[:, None], out[:, None], a, b[:, None]
    return g, *seen


def _term(node: Tensor, names: Mapping[Tensor, Term], depth: int) -> Term:
    if node in names:
        return names[node]
    if node.op is None:
        if node.name:
            return Term(text.symbol(node.name))
        if node.size == 1:
            return formulas.constant(node.value)
        return Term("mask" if node.dtype == bool else "const")
    first, last, name = node.inputs[0], node.inputs[-1], node.op.name
    # The power rule adds a comparison to guard against 0⁻¹. Where it is false, it adds nothing.
    idle = name == "add" and last.dtype == bool and not last.value.any()
    if name in _UNSEEN or idle or (name == "getitem" and first.size == 1):
        return _term(first, names, depth)
    if not depth:
        return Term("…")
    operands = [_term(x, names, depth - 1) for x in node.inputs]
    if name == "multiply" and first is last:
        return Term(operands[0].within(ATOM) + "²", formulas.POWER)
    if name == "exp" and operands[0].binding == ATOM and operands[0].text.startswith("log soft"):
        return Term(operands[0].text.removeprefix("log "))
    if name in ("power", "multiply") and operands[1].text == "1":
        return operands[0]
    return formulas.written(node, operands)
