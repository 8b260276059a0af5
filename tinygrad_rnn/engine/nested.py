"""States and outputs may nest tensors in tuples, named tuples, lists and dicts."""

from collections.abc import Callable
from typing import Any


def map_leaves(f: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """Rebuild `tree` with f(leaf, *matching leaves of the others) at each leaf. None stays None."""
    if tree is None:
        return None
    if isinstance(tree, dict):
        return {key: map_leaves(f, tree[key], *(other[key] for other in others)) for key in tree}
    if isinstance(tree, (tuple, list)):
        parts = [map_leaves(f, *matching) for matching in zip(tree, *others, strict=True)]
        return type(tree)(*parts) if hasattr(tree, "_fields") else type(tree)(parts)
    return f(tree, *others)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found
