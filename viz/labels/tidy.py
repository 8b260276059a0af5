"""Formulas as a person would write them: v ⊗ k, and not v[:, None] ⊙ k[None, :].

Each rewrite takes a node whose operands are tidy, and returns an equal tree, or None if it does not
apply. So tidying is tested with everything else, by evaluating the result.
"""

import re
import string
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from typing import Any

import numpy as np

from tinygrad_rnn.core.tensor import Op
from tinygrad_rnn.engine import contraction, ops

from ..graph import patterns
from . import formulas
from .expressions import Apply, Data, Expression, Fitted, Number, Placed, Shape, Steps, Sum, Undrawn
from .formulas import OUTER, named_axes
from .shapes import bare, copied, fitted, long_axes, spelled, uncopied

ONE_HOT = "onehot(target)"
Rewrites = Sequence[Callable[[Apply], Expression | None]]


def tidy(node: Apply, rewrites: Rewrites | None = None) -> Expression:
    """The result of the first rewrite that applies."""
    return next(filter(None, (rewrite(node) for rewrite in rewrites or ALL)), node)


def _apply(shape: Shape, op: Op, *operands: Expression, **args: Any) -> Expression:
    return tidy(Apply(shape, op, list(operands), args))


def _reduced(op: Op, x: Expression, axes: tuple[int, ...]) -> Expression:
    left = tuple(n for i, n in enumerate(x.shape) if i not in axes)
    return _apply(left, op, x, axis=axes, keepdims=False)


def unbroadcast(x: Expression, shape: Shape) -> Expression:
    """x, summed over the axes along which something of this shape was copied."""
    padded = (1,) * (len(x.shape) - len(shape)) + shape
    axes = tuple(i for i, (n, m) in enumerate(zip(x.shape, padded, strict=True)) if n != m)
    return fitted(_reduced(ops.sum, x, axes), shape)


def total(terms: Sequence[Expression]) -> Expression:
    return Sum(terms[0].shape, list(terms)) if terms[1:] else terms[0]


def picked(x: Expression, index: Any, shape: Shape, label: str) -> Expression:
    return tidy(Apply(shape, ops.getitem, [x], {"index": index}, {"index": label}))


def placed(x: Expression, index: Any, shape: Shape, where: str = "") -> Expression:
    if _is_every_entry(index, shape, x.shape):
        return fitted(x, shape)
    return Placed(shape, x, index, where or f"[{formulas.indices(index)}]")


def stopped(x: Expression) -> Expression:
    return _apply(x.shape, ops.stop_gradient, x)


def cast(x: Expression, dtype: Any) -> Expression:
    if np.dtype(dtype).kind != "f":  # which rounds
        return Apply(x.shape, ops.astype, [x], {"dtype": np.dtype(dtype)})
    return Undrawn(x.shape, x, lambda value: value.astype(dtype))


def _is(x: Expression, op: Op) -> Apply | None:
    return x if isinstance(x, Apply) and x.op is op else None


def _equals(x: Expression, number: float) -> bool:
    return isinstance(found := bare(x), Number) and found.value == number


def _before_transposing(x: Expression) -> Expression | None:
    found = _is(x, ops.transpose)
    return found.operands[0] if found and formulas.swaps_last_axes(found) else None


def _is_every_entry(index: Any, before: Shape, after: Shape) -> bool:
    parts = patterns.index_parts(index)
    reorders = (np.ndim(x) or (isinstance(x, slice) and x.step not in (None, 1)) for x in parts)
    return long_axes(before) == long_axes(after) and not any(reorders)


# Ops that do nothing


def _idle_arithmetic(node: Apply) -> Expression | None:
    """1·x, x¹ and 0 + x are x, and so is −(−x). x⁰ is 1."""
    first, last, op = node.operands[0], node.operands[-1], node.op
    if op is ops.negative and (negated := _is(first, ops.negative)):
        return negated.operands[0]
    if op is ops.power and _equals(last, 0):
        return copied(Number((), 1), node.shape)
    if op in (ops.multiply, ops.power) and _equals(last, 1):
        return copied(first, node.shape)
    if (op is ops.multiply and _equals(first, 1)) or (op is ops.add and _equals(first, 0)):
        return copied(last, node.shape)
    return None


def _same_entries(node: Apply) -> Expression | None:
    x, op = node.operands[0], node.op
    if op is ops.broadcast_to:
        return copied(x, node.shape)
    if op is ops.astype:
        return cast(x, node.args["dtype"])
    takes_all = op is ops.getitem and _is_every_entry(node.args["index"], x.shape, node.shape)
    adds_nothing = patterns.sums_or_averages(op) and x.size == node.size
    return fitted(x, node.shape) if op is ops.reshape or takes_all or adds_nothing else None


# Broadcasting, and axes of size 1


def _without_copies(node: Apply) -> Expression | None:
    """An element-wise op broadcasts by itself, so its operands need not be copied first."""
    small = [*map(uncopied, node.operands)]
    if node.op.kind != "elementwise" or small == node.operands:
        return None
    shape = np.broadcast_shapes(*(x.shape for x in small))
    return copied(tidy(replace(node, shape=shape, operands=small)), node.shape)


def _part_of_copies(node: Apply) -> Expression | None:
    """One of many equal steps is what they were copied from."""
    if node.op is not ops.getitem or (small := uncopied(node.operands[0])) is node.operands[0]:
        return None
    *leading, at = patterns.index_parts(node.args["index"]) or [None]
    axis, is_whole = len(leading), all(type(i) is slice and i == slice(None) for i in leading)
    if not (is_whole and type(at) in (int, list) and small.shape[axis] == 1):
        return None
    left = small.shape[:axis] + small.shape[axis + 1 :] if type(at) is int else small.shape
    return copied(fitted(small, left), node.shape)


def _axes_last(node: Apply) -> Expression | None:
    """1 − w[:, None] is (1 − w)[:, None], in which an outer product can find its vector."""
    arrays = [x for x in node.operands if x.size > 1]
    if node.op.kind != "elementwise" or not all(isinstance(x, Fitted) for x in arrays):
        return None
    if len({(x.shape, bare(x).shape) for x in arrays}) != 1:
        return None
    operands = [bare(x) if x in arrays else fitted(x, ()) for x in node.operands]
    return fitted(tidy(replace(node, shape=bare(arrays[0]).shape, operands=operands)), node.shape)


def _reduced_as_given(node: Apply) -> Expression | None:
    """Count the axes of Σ(x[:, None], axis=2) in x itself."""
    x = node.operands[0]
    if not (patterns.sums_or_averages(node.op) and isinstance(x, Fitted) and uncopied(x) is x):
        return None
    old, new = ([i for i, n in enumerate(each.shape) if n != 1] for each in (x, x.x))
    reduced = [i % len(x.shape) for i in named_axes(node) or ()]
    axes = tuple(j for i, j in zip(old, new, strict=True) if i in reduced)
    return fitted(_reduced(node.op, x.x, axes), node.shape)


def _misleading_axes(node: Apply) -> Expression | None:
    """Write the index that adds an axis wherever the formula would mean something else without."""
    if node.op.kind == "elementwise" and (operands := _lined_up_otherwise(node)):
        return replace(node, operands=operands)
    if not any(isinstance(x, Fitted) for x in node.operands):
        return None
    if node.op.kind == "elementwise":  # where each entry meets each other, as in a table of sums
        shapes = [x.shape for x in node.operands]
        scales_matrix = node.op is ops.multiply and node.shape[-2:] in shapes
        matters = all(x.size < node.size for x in node.operands) and not scales_matrix
    elif node.op is ops.transpose:
        matters = not formulas.swaps_last_axes(node)
    elif (axes := named_axes(node)) is not None:
        same_rows = all(x.shape[-1:] == bare(x).shape[-1:] for x in node.operands)
        matters = node.size > 1 and not (axes == (-1,) and same_rows)
    else:
        matters = bool(node.args)
    return replace(node, operands=[spelled(x, matters) for x in node.operands])


def _lined_up_otherwise(node: Apply) -> list[Expression] | None:
    """The operands with their axes written, if NumPy would pair other entries of those shown."""
    operands = [uncopied(_without_kept_axes(x)) for x in node.operands]
    shown = [bare(x).shape for x in operands]
    try:
        if long_axes(np.broadcast_shapes(*shown)) != long_axes(node.shape):
            return None
    except ValueError:  # so the sizes leave no doubt
        return None
    places = [[i for i, n in enumerate(reversed(x)) if n != 1] for x in shown]
    real = [[i for i, n in enumerate(reversed(x.shape)) if n != 1] for x in operands]
    ranks = [sorted(set().union(*each)) for each in (places, real)]
    if [[*map(ranks[0].index, x)] for x in places] == [[*map(ranks[1].index, x)] for x in real]:
        return None
    return [spelled(x, a != b) for x, a, b in zip(operands, places, real, strict=True)]


def _without_kept_axes(x: Expression) -> Expression:
    """`keepdims` is not written, so it is one more way to add an axis."""
    if not (isinstance(x, Apply) and x.args.get("keepdims") and (axes := named_axes(x))):
        return x
    left = tuple(n for i, n in enumerate(x.shape) if i not in [a % len(x.shape) for a in axes])
    return fitted(replace(x, shape=left, args={**x.args, "keepdims": False}), x.shape)


# Products


def _outer_product(node: Apply) -> Expression | None:
    """A column times a row, by broadcasting or by @."""
    if node.op not in (ops.multiply, ops.matmul) or len(long_axes(node.shape[-2:])) < 2:
        return None
    a, b = node.operands
    if node.op is ops.multiply and b.shape[-1:] == (1,):
        a, b = b, a
    if node.op is ops.matmul and isinstance(column := _before_transposing(b), Fitted):
        b = fitted(column, b.shape) if column.shape[-1] == 1 else b
    were_vectors = [isinstance(x, Fitted) for x in (a, b)]
    if not (all if node.op is ops.matmul else any)(were_vectors):
        return None
    rows, columns = node.shape[-2:]
    if a.shape[-2:] != (rows, 1) or b.shape[-2:] not in ((1, columns), (columns,)):
        return None
    vectors = fitted(a, a.shape[:-1]), fitted(b, (*b.shape[:-2], columns))
    return Apply(node.shape, OUTER, [spelled(x, axes=False) for x in vectors])


def _outer_einsum(node: Apply) -> Expression | None:
    if node.op is not ops.einsum or len(node.shape) < 2:
        return None
    *terms, out = contraction.terms(node.args["subscripts"])
    if set(terms) != set(vectors := [out[:-1], out[:-2] + out[-1]]):
        return None
    return Apply(node.shape, OUTER, [spelled(node.operands[terms.index(v)]) for v in vectors])


def _einsum_dots(node: Apply) -> Expression | None:
    """`tr.einsum` spells ... as a, b and so on. Write it as dots where that means the same."""
    if node.op is not ops.einsum or node.labels:
        return None
    letters = node.args["subscripts"]
    spare = "".join(takewhile(letters.__contains__, string.ascii_letters))
    dots = re.sub(f"[{spare}]+", "...", letters) if spare else ""
    with suppress(ValueError):
        inputs, output, _ = contraction.parse(dots, tuple(x.shape for x in node.operands))
        if [*inputs, output] == contraction.terms(letters):
            label = dots.replace("...", "…").replace("->", "→")
            return tidy(replace(node, labels={"subscripts": label}))
    return None


def _transposed(node: Apply) -> Expression | None:
    """(Aᵀ)ᵀ is A, (Aᵀ·B)ᵀ is Bᵀ·A, and (a ⊗ b)ᵀ is b ⊗ a."""
    if (x := _before_transposing(node)) is None:
        return None
    if outer := _is(x, OUTER):
        return Apply(node.shape, OUTER, outer.operands[::-1])
    if (product := _is(x, ops.matmul)) and (a := _before_transposing(product.operands[0])):
        b = product.operands[1]
        if len(a.shape) == len(b.shape) == len(node.shape):
            b = _apply((*b.shape[:-2], *b.shape[:-3:-1]), ops.transpose, b, **node.args)
            return _apply(node.shape, ops.matmul, b, a)
    return _before_transposing(x)


def _vector_times_matrix(node: Apply) -> Expression | None:
    """The sum of M's rows, weighted by v, is v·M."""
    product = _is(node.operands[0], ops.multiply) if node.op is ops.sum else None
    if not product or len(product.shape) != 2 or named_axes(node) != (0,):
        return None
    (column, M), (rows, columns) = sorted(product.operands, key=lambda x: x.size), product.shape
    v = indexed.operands[0] if (indexed := _is(column, ops.getitem)) else bare(column)
    if (v.shape, column.shape, M.shape) != ((rows,), (rows, 1), (rows, columns)):
        return None
    if indexed and not _is_every_entry(indexed.args["index"], v.shape, column.shape):
        return None
    return fitted(_apply((columns,), ops.matmul, v, M), node.shape)


def _squared(node: Apply) -> Expression | None:
    if node.op is ops.multiply and node.operands[0] is node.operands[1]:
        return _apply(node.shape, ops.power, node.operands[0], Number((), 2))
    return None


# Sequences and indices


def _over_steps(node: Apply) -> Expression | None:
    """A reduction along time takes the steps as its arguments: mean(L₁, L₂), or L₁ + L₂."""
    steps, op = node.operands[0], node.op
    is_plain = not (op.notation or node.operands[1:] or node.args.keys() - {"axis", "keepdims"})
    if not (patterns.is_reduction(op) and isinstance(steps, Steps) and is_plain):
        return None
    items, axes = list(steps.items.values()), [i % len(steps.shape) for i in named_axes(node) or ()]
    if steps.time.axis not in axes or not node.size == items[0].size == steps.size / len(items):
        return None
    if op is ops.sum:
        return fitted(Sum(items[0].shape, items, is_series=True), node.shape)
    return replace(node, operands=[replace(steps, is_bare=True)], labels={"axis": ""})


def _scattered(node: Apply) -> Expression | None:
    if node.op is not ops.scatter:
        return None
    patches = zip(node.operands, node.args["indices"], strict=True)
    return total([placed(x, index, node.shape) for x, index in patches])


def _softmax_rules(node: Apply) -> Expression | None:
    """exp(log softmax) is softmax, and the rules of cross-entropy come to softmax − onehot."""
    first, last = node.operands[0], node.operands[-1]
    if node.op is ops.exp and (log := _is(first, ops.log_softmax)):
        return replace(log, op=ops.softmax)
    if not (isinstance(first, Placed) and _has_one_in_each_row(first)):
        return None
    if node.op is ops.sum and named_axes(node) == (-1,):
        return fitted(first.x, node.shape)
    product, minus_g = _is(last, ops.multiply), _is(bare(first.x), ops.negative)
    if not (node.op is ops.subtract and product and minus_g):
        return None
    p, factor = product.operands  # so far, it is −g·onehot − p·(−g)
    if bare(factor) is not minus_g:
        return None
    ones = replace(first, x=Number(first.x.shape, 1)).evaluate({})
    error = _apply(node.shape, ops.subtract, p, Data(node.shape, ONE_HOT, ones))
    return _apply(node.shape, ops.multiply, fitted(minus_g.operands[0], factor.shape), error)


def _has_one_in_each_row(x: Placed) -> bool:
    if x.where != "[target]" or x.x.shape != x.shape[:-1]:
        return False
    rows = np.broadcast_arrays(*patterns.index_parts(x.index))[:-1]
    return not rows or np.array_equal(rows, np.indices(x.x.shape))


# Where each op has a box, none may vanish from it, and few from the formulas that repeat it.
AS_TYPED: Rewrites = [_over_steps, _einsum_dots, _without_copies]
ARITHMETIC: Rewrites = [_idle_arithmetic, *AS_TYPED]
ALL: Rewrites = [
    *(_same_entries, _outer_einsum, *ARITHMETIC, _part_of_copies, _axes_last, _reduced_as_given),
    *(_outer_product, _transposed, _vector_times_matrix, _scattered, _misleading_axes),
]
FOR_RULES: Rewrites = [_squared, _softmax_rules, *ALL]
