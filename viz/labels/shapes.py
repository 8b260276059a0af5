"""An expression in another shape. Broadcasting and axes of size 1 go unwritten by default."""

from typing import Any

from tinygrad_rnn.engine import ops

from .expressions import Apply, Expression, Fitted, Shape


def long_axes(shape: Shape) -> list[int]:
    return [n for n in shape if n != 1]


def bare(x: Expression) -> Expression:
    """What is written for x."""
    return x.x if isinstance(x, Fitted) else x


def uncopied(x: Expression) -> Expression:
    """x before it was broadcast."""
    return fitted(x.x, x.aligned) if isinstance(x, Fitted) and x.shape != x.aligned else x


def fitted(x: Expression, shape: Shape) -> Expression:
    """The entries of x in another shape."""
    if x.shape == shape:
        return x
    if long_axes(x.shape) != long_axes(shape):
        return Apply(shape, ops.reshape, [spelled(x, axes=False)], {"shape": shape})
    if not isinstance(x, Fitted):
        return Fitted(shape, x, shape)
    sizes = (before for before, after in zip(x.aligned, x.shape, strict=True) if after != 1)
    return copied(fitted(x.x, tuple(n if n == 1 else next(sizes) for n in shape)), shape)


def copied(x: Expression, shape: Shape) -> Expression:
    """x, broadcast to a shape."""
    if x.shape == shape:
        return x
    aligned = uncopied(x).shape
    return Fitted(shape, bare(x), (1,) * (len(shape) - len(aligned)) + aligned)


def spelled(x: Expression, axes: bool = True) -> Expression:
    """x with its broadcasting written out and, with `axes`, the index that adds or drops axes."""
    small = uncopied(x)
    if axes and isinstance(small, Fitted) and small.size > 1:
        index = _index_between(small.x.shape, small.shape)
        small = Apply(small.shape, ops.getitem, [small.x], {"index": index})
    if small.shape == x.shape:
        return small
    return Apply(x.shape, ops.broadcast_to, [small], {"shape": x.shape})


def _index_between(old: Shape, new: Shape) -> tuple[Any, ...]:
    """Such as [:, None], from (3,) to (3, 1), or [:, 0] for the way back."""
    if not (old and new):
        return (0,) * len(old) + (None,) * len(new)
    if old == new and len(old) > 1:
        return ()  # a[None], and not a[None, :, :]
    if old[0] == new[0]:
        return slice(None), *_index_between(old[1:], new[1:])
    if old[0] == 1:
        return 0, *_index_between(old[1:], new)
    return None, *_index_between(old, new[1:])
