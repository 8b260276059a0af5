"""What `tr.fuse` returns: the same object to all appearances, whose time loops run compiled."""

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

from ...engine.context import now
from ...nn import Module
from .dispatch import run_loop


class _Extra:
    """A property that gives way to a model's own attribute of the same name."""

    def __init__(self, get: Callable[[Any], Any]) -> None:
        self.get = get

    def __get__(self, fused: Any, cls: type) -> Any:
        return self if fused is None else self.get(fused)


def _source(fused: Any) -> str:
    if not fused._sources:
        return "# Nothing is compiled yet. Run this on a sequence first, as with tr.unroll.\n"
    return "\n\n".join(
        f"# The time loop of {title}\n{code}" for code, title in fused._sources.items()
    )


def _compiled(fused: Any, function: Any, /, *args: Any, **keywords: Any) -> Any:
    outer, now.run_loop = now.run_loop, fused.run_loop
    try:
        return function(*args, **keywords)
    finally:
        now.run_loop = outer


class Fused:
    __slots__ = ()
    _plain: Any
    _sources: dict[str, str]

    plain = _Extra(lambda fused: fused._plain)
    source = _Extra(_source)

    def run_loop(self, *loop: Any) -> Any:
        return run_loop(self._sources, *loop)

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        return _compiled(self, self._plain, *args, **keywords)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return wrap, (self._plain,)

    def __repr__(self) -> str:
        return f"fuse({self._plain!r})"


class FusedCallable(Fused):
    """For a function, or any other callable that is not a Module."""

    def __init__(self, plain: Any) -> None:
        self._plain, self._sources = plain, {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._plain, name)


@functools.cache
def _fused_class(cls: type) -> type:
    """A subclass whose methods call the plain module's, with its loops compiled."""

    def method(name: str) -> Callable[..., Any]:
        @functools.wraps(getattr(cls, name))
        def call(self: Any, /, *args: Any, **keywords: Any) -> Any:
            result = _compiled(self, getattr(self._plain, name), *args, **keywords)
            return self if result is self._plain else result

        return call

    members = {name: member for base in cls.__mro__[::-1] for name, member in vars(base).items()}
    methods = {
        name: method(name)
        for name, member in members.items()
        if isinstance(member, FunctionType) and not name.startswith("_")
    }
    return type(cls)(cls.__name__, (Fused, cls), methods | {"__slots__": ("_plain", "_sources")})


def wrap(plain: Any) -> Any:
    if isinstance(plain, Fused):
        return plain
    if isinstance(plain, type) or not callable(plain):
        raise TypeError(
            f"tr.fuse takes a cell, a module or a function, not {plain!r}. Build one first, as "
            "in tr.fuse(nn.LSTM(8, 16))."
        )
    if not isinstance(plain, Module):
        return FusedCallable(plain)
    cls: Any = type(plain)
    fused: Any = object.__new__(_fused_class(cls))
    # The two share one dict of attributes, so neither can fall out of step with the other.
    for name, value in (("__dict__", vars(plain)), ("_plain", plain), ("_sources", {})):
        object.__setattr__(fused, name, value)
    return fused
