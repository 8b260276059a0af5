"""An order for things that point at each other, even in cycles."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import networkx as nx

from .roles import directed


def in_order[T: Hashable](keys: Mapping[T, Any], edges: Iterable[tuple[T, T]]) -> list[T]:
    """Each after those that point to it and, where that leaves a choice, by its key."""
    parts = nx.condensation(directed(edges, keys))
    members = {i: sorted(part, key=keys.__getitem__) for i, part in parts.nodes("members")}
    order = nx.lexicographical_topological_sort(parts, lambda i: keys[members[i][0]])
    return [thing for i in order for thing in members[i]]
