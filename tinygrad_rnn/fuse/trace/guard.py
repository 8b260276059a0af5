"""Has anything changed that the cell can see? If not, its last trace is still true.

Tracing costs more than a small compiled loop. So we note every object that the cell can reach,
through attributes, closures and the globals its code names, and later only compare identities.
Where that cannot be done for sure, the guard is incomplete and the cell is traced on every call.
"""

import dis
import functools
import random
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain
from operator import attrgetter, is_, length_hint
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ...core.tensor import Op, Tensor
from ...engine.ops import BUILT_IN

_MOST_OBJECTS, _MOST_ITEMS, _MOST_BYTES = 2000, 256, 2**18
_LIBRARIES = {__name__.partition(".")[0], "numpy", "builtins", "abc", "typing", "random"}
_IMMUTABLE = (int, float, complex, str, bytes, type(None), type(...), slice, range, frozenset)
_IMMUTABLE_NUMPY = (np.generic, np.dtype, np.ufunc)
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_IMPORT = dis.opmap["IMPORT_NAME"]
_END = (object(),)
_contents = attrgetter("cell_contents")


class Guard:
    def __init__(self, cell: Any) -> None:
        self.is_complete = True
        self._groups: list[Any] = []  # live views of dicts and lists, each followed by _END
        self._spaces: list[dict[str, Any]] = []  # globals, one for each of the names
        self._names: list[str] = []
        self._closures: list[Any] = []
        self._arrays: list[tuple[Any, bytes]] = []
        self._lengths: list[tuple[Any, int]] = []
        self._generators: dict[Any, Any] = {}
        self._iterators: list[tuple[Any, Any]] = []
        self._labels: list[list[Any]] = [[], [], []]
        seen, todo = dict[int, Any](), deque([cell])
        while todo and len(seen) < _MOST_OBJECTS:
            if id(thing := todo.popleft()) not in seen:
                seen[id(thing)] = thing
                todo.extend(self._visit(thing))
        self.is_complete &= not todo
        self._expected = list(self._current())

    def _current(self) -> Iterator[Any]:
        named = map(dict.get, self._spaces, self._names, strict=True)
        return chain(*self._groups, named, map(_contents, self._closures))

    def holds(self) -> bool:
        if not (self.is_complete and all(map(is_, self._current(), self._expected, strict=False))):
            return False
        return not self._arrays or all(array.tobytes() == old for array, old in self._arrays)

    def change(self) -> str | None:
        """What has changed, in words."""
        for label, new, old in zip(
            chain(*self._labels), self._current(), self._expected, strict=False
        ):
            if new is not old:
                return label if isinstance(label, str) else f"`{[None, *label][-1]}`"
        if any(len(items) != length for items, length in self._lengths):
            return "a list or dict"
        if any(array.tobytes() != old for array, old in self._arrays):
            return "a NumPy array"
        if any(repr(_state(rng)) != repr(old) for rng, old in self._generators.items()):
            return "a generator of random numbers"
        if any(_place(iterator) != old for iterator, old in self._iterators):
            return "an iterator"
        return None

    def rewind(self, generators: Iterable[Any]) -> None:
        """Take back what tracing drew, so that the loop gets the plain engine's masks."""
        for rng in generators:
            if rng in self._generators:
                rng.bit_generator.state = self._generators.pop(rng)

    def _visit(self, thing: Any) -> Iterable[Any]:
        """Start to watch one object, and return those that it leads to."""
        if isinstance(thing, (*_IMMUTABLE, *_IMMUTABLE_NUMPY, Tensor)):
            return ()
        if isinstance(thing, Op) and thing in BUILT_IN:
            return ()
        if isinstance(thing, _GENERATORS):
            self._generators[thing] = _state(thing)
            return ()
        if isinstance(thing, np.ndarray):
            if thing.nbytes > _MOST_BYTES or thing.dtype.hasobject:
                self.is_complete = False
            else:
                self._arrays.append((thing, thing.tobytes()))
            return ()
        if isinstance(thing, (tuple, list, set, deque, dict)):
            return self._visit_container(thing)
        if isinstance(thing, Iterator):
            self._iterators.append((thing, _place(thing)))
        return self._visit_object(thing)

    def _visit_object(self, thing: Any) -> Iterable[Any]:
        if isinstance(thing, FunctionType):
            return self._visit_function(thing)
        if isinstance(thing, MethodType):
            return thing.__func__, thing.__self__
        if isinstance(thing, (staticmethod, classmethod)):
            return (thing.__func__,)
        if isinstance(thing, property):
            return (thing.fget,)
        if isinstance(thing, functools.partial):
            return thing.func, thing.args, thing.keywords
        if isinstance(thing, type):
            return self._visit_class(thing)
        if callable(thing) and _is_library(type(thing)) and not hasattr(thing, "forward"):
            owner = getattr(thing, "__self__", None)  # such as `items.append`
            return () if isinstance(owner, ModuleType) else (owner,)
        # Of a module, only the names that code spells out are watched.
        if isinstance(thing, ModuleType) or not hasattr(thing, "__dict__"):
            self.is_complete &= hasattr(thing, "__get__")
            return ()
        self.is_complete &= not any(
            set(vars(c).get("__slots__", ())) - {"_plain", "_sources"} for c in type(thing).__mro__
        )
        return [type(thing), *self._watch_dict(vars(thing))]

    def _visit_container(self, items: Any) -> Iterable[Any]:
        if isinstance(items, dict):
            found = [*self._watch(items.keys(), items, "a dict"), *self._watch_dict(items)]
        else:
            found = self._watch(items, ["a list"] * len(items), "a list")
        if type(items).__dictoffset__:  # a subclass
            found += [type(items), *self._watch_dict(vars(items))]
        return found

    def _watch(self, items: Any, labels: Iterable[Any], whole: Any) -> list[Any]:
        if len(items) > _MOST_ITEMS:
            self.is_complete = False
            self._lengths.append((items, len(items)))
            return []
        if not isinstance(items, tuple):
            self._groups += [items, _END]
            self._labels[0] += [*map(str, labels), whole]
        return list(items)

    def _watch_dict(self, items: Any) -> list[Any]:
        return self._watch(items.values(), (f"`{key}`" for key in items), items)

    def _visit_class(self, cls: type) -> Iterable[Any]:
        if _is_library(cls):
            return ()
        self._watch_dict(vars(cls))
        members = vars(cls).items()
        inner = [x for key, x in members if isinstance(x, FunctionType) or not _is_plumbing(key)]
        return [*cls.__bases__, *inner]

    def _visit_function(self, function: Any) -> Iterable[Any]:
        found = [function.__defaults__, function.__kwdefaults__]
        for name, closure in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            try:
                found.append(closure.cell_contents)
            except ValueError:  # not assigned yet
                self.is_complete = False
                continue
            self._closures.append(closure)
            self._labels[2].append(f"`{name}`")
        if _is_library(function):
            return found
        codes = list(_codes_in(function.__code__))
        names = dict.fromkeys(name for code in codes for name in code.co_names)
        self.is_complete &= not any(_IMPORT in code.co_code[::2] for code in codes)
        self.is_complete &= names.keys().isdisjoint({"value", "_value", "grad", "globals", "eval"})
        spaces = [function.__globals__, *(vars(x) for x in found if isinstance(x, ModuleType))]
        for space in spaces:  # grows, as `np` leads to `np.random`
            is_ours = not _is_library_name(space.get("__name__"))
            for name in filter(space.__contains__, names):
                if is_ours:
                    self._spaces.append(space)
                    self._names.append(name)
                    self._labels[1].append(f"`{name}`")
                found.append(thing := space[name])
                if isinstance(thing, ModuleType) and not any(vars(thing) is s for s in spaces):
                    spaces.append(vars(thing))
        return [x for x in found if not isinstance(x, ModuleType)] + self._watch_dict(
            vars(function)
        )


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes_in(constant)


def _is_library_name(module: Any) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES or str(module).startswith("_cython")


def _is_library(thing: Any) -> bool:
    """Whether a class or function is one whose behaviour depends on its arguments alone."""
    return _is_library_name(thing.__module__)


def _is_plumbing(attribute: str) -> bool:
    return attribute.startswith(("__", "_abc", "_field"))


def _place(iterator: Any) -> Any:
    """As much as an iterator will tell of how far it has got."""
    frame = getattr(iterator, "gi_frame", None)
    return repr(iterator), length_hint(iterator), frame and repr(frame.f_locals)


def _state(rng: Any) -> Any:
    if isinstance(rng, np.random.Generator):
        return rng.bit_generator.state
    if isinstance(rng, random.Random):
        return hash(rng.getstate())
    _, key, *rest = rng.get_state()
    return key.tobytes(), rest
