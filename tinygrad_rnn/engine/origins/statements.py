"""What a function does with its variables, found by running its bytecode on stand-ins for values.

No source text is needed, so this works under `exec` too. An instruction that is not known here
gives an unknown value: a name may be lost that way, but never put on the wrong thing.
"""

import dis
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

from .flow import Flow, falls_through

Result = tuple[int, tuple[int, ...]]  # an instruction, and the way into its result, if unpacked

_VARIABLES = ("FAST", "NAME", "GLOBAL", "DEREF")
_ONLY_POP = ("POP_", "JUMP", "END_FOR", "LIST_", "DICT_", "MAP_ADD", "SET_ADD", "DELETE_")
_COLLECTIONS = ("list", "tuple", "dict", "set", "sorted", "max", "min")
_IDLE = ("NOP", "RESUME", "NOT_TAKEN")


@dataclass(frozen=True)
class Value:
    """A stand-in for something on Python's stack."""

    results: tuple[Result, ...] = ()  # what it may be: two things, for `a if test else b`
    variable: str | None = None  # the variable that it was read from
    label: str | None = None  # that, or W for `self.W` and `W[i]`, or W_f for `W["f"]`
    constant: Any = None
    items: tuple[Value, ...] | None = None  # of a tuple or a list that is written out
    mentions: frozenset[str] = frozenset()  # every variable in its expression


class Statements:
    def __init__(self, flow: Flow) -> None:
        self.names = defaultdict[Result, list[str]](list)  # where each result is stored
        self.returned = defaultdict[Result, list[tuple[int, ...]]](list)  # where, in a tuple
        self.operands: dict[int, tuple[Value, ...]] = {}  # of a call: the callee, then arguments
        self.loads = defaultdict[int, list[str]](list)  # the variables that an instruction reads
        self.stores = defaultdict[int, list[str]](list)  # and those that it binds or deletes
        arriving: dict[int, list[Value]] = {}
        self._stack: list[Value] = []
        self._held: dict[str, tuple[Result, ...]] = {}  # by each variable, in this straight stretch
        for i, each in enumerate(flow.instructions):
            if i in flow.entries or i - 1 in flow.jumps:
                self._held.clear()
            if i in arriving:
                ways = [arriving[i]] + [self._stack] * falls_through(flow.instructions[i - 1])
                self._stack = _merged(ways[0], ways[-1])
            if (target := flow.jumps.get(i, i)) > i:
                change = dis.stack_effect(each.opcode, each.arg, jump=True)
                there = (self._stack + [Value()] * change)[: len(self._stack) + change]
                arriving[target] = _merged(arriving.get(target, there), there)
            self._run(i, each)

    def _pop(self, count: int) -> list[Value]:
        return [self._stack.pop() if self._stack else Value() for _ in range(count)][::-1]

    def _run(self, i: int, each: dis.Instruction) -> None:
        verb, _, noun = each.opname.partition("_")
        change = dis.stack_effect(each.opcode, each.arg, jump=False)
        if verb in ("LOAD", "STORE", "DELETE") and noun.startswith(_VARIABLES):
            self._use_variables(i, each)
        elif verb in ("LOAD", "STORE") and noun in ("ATTR", "SUBSCR"):
            self._use_member(i, each, change)
        elif verb == "LOAD" and ("CONST" in noun or noun == "SMALL_INT"):
            self._stack.append(Value(constant=each.argval))
        elif each.opname in ("CALL", "CALL_KW"):
            callee, _self, *arguments = self._pop(each.argval + 2 + (noun == "KW"))
            self._compute(i, [callee, *arguments[: each.argval]])
            if callee.label == "named" and not callee.variable:  # it returns the same tensor
                self._stack[-1] = self.operands[callee.results[0][0]][0]
            elif callee.variable in _COLLECTIONS:  # the last op inside is not their result
                self._stack[-1] = replace(self._stack[-1], results=())
        elif each.opname == "RETURN_VALUE":
            self._return(self._pop(1)[0])
        elif each.opname.startswith(_ONLY_POP + _IDLE):
            self._pop(-change)
        elif not self._rearrange(each, change):
            self._compute(i, self._pop(1 - change) if change <= 0 else self._stack[-1:])
            self._stack += self._stack[-1:] * (change - 1)
            if each.argrepr == "[]":
                self._stack[-1] = replace(self._stack[-1], label=_item_label(*self.operands[i]))

    def _compute(self, i: int, operands: list[Value]) -> None:
        self.operands[i] = tuple(operands)
        self._stack.append(Value(((i, ()),), mentions=_mentions(operands)))

    def _use_variables(self, i: int, each: dis.Instruction) -> None:
        """One instruction may do two things, as STORE_FAST_LOAD_FAST does."""
        verbs = [word for word in each.opname.split("_") if word in ("LOAD", "STORE", "DELETE")]
        names = each.argval if isinstance(each.argval, tuple) else [each.argval]
        for verb, name in zip(verbs, names, strict=True):
            (self.loads if verb == "LOAD" else self.stores)[i].append(name)
            if verb == "STORE":
                self._store(value := self._pop(1)[0], name)
                self._held[name] = value.results
            elif verb == "LOAD":
                value = Value(self._held.get(name, ()), name, name, mentions=frozenset([name]))
                self._stack += [value] + [Value()] * each.argrepr.endswith("+ NULL")  # for `self`

    def _use_member(self, i: int, each: dis.Instruction, change: int) -> None:
        if each.opname == "STORE_SUBSCR":
            value, *place = self._pop(3)
            self._store(value, _item_label(*place))
        elif each.opname == "STORE_ATTR":
            self._store(self._pop(2)[0], each.argval)
        else:
            self._compute(i, self._pop(1))
            self._stack[-1:] = [replace(self._stack[-1], label=each.argval)] * (1 + change)

    def _rearrange(self, each: dis.Instruction, change: int) -> bool:
        """Run an instruction that only packs, unpacks or moves values, if it is one."""
        count = each.argval
        if each.opname in ("BUILD_TUPLE", "BUILD_LIST"):
            items = self._pop(count)
            self._stack.append(Value(items=tuple(items), mentions=_mentions(items)))
        elif each.opname == "UNPACK_SEQUENCE":
            (whole,) = self._pop(1)
            parts = [Value(tuple((i, (*way, k)) for i, way in whole.results)) for k in range(count)]
            self._stack += (whole.items if whole.items and len(whole.items) == count else parts)[
                ::-1
            ]
        elif each.opname == "SWAP":
            first, *middle, last = self._pop(count)
            self._stack += [last, *middle, first]
        elif each.opname == "COPY":
            self._stack += [*(values := self._pop(count)), values[0]]
        elif each.opname == "GET_ITER":
            self._stack += self._pop(1) * (1 + change)
        else:
            return False
        return True

    def _store(self, value: Value, name: str | None) -> None:
        for result in value.results if is_name(name) else ():
            self.names[result].append(str(name))

    def _return(self, value: Value, way: tuple[int, ...] = ()) -> None:
        for result in value.results:
            self.returned[result].append(way)
        for k, item in enumerate(value.items or ()):
            self._return(item, (*way, k))


def is_name(name: str | None) -> bool:
    """Not `_`, nor what Python or a test runner makes up, such as `.0`."""
    return name is not None and name.strip("_").isidentifier()


def _mentions(values: list[Value]) -> frozenset[str]:
    return frozenset[str]().union(*(value.mentions for value in values))


def _item_label(whole: Value, key: Value) -> str | None:
    if not isinstance(key.constant, str):
        return whole.label
    return f"{whole.label}_{key.constant}" if len(whole.label or "") == 1 else key.constant


def _merged(ours: list[Value], theirs: list[Value]) -> list[Value]:
    """The stack where two ways meet."""
    pairs = zip(ours[::-1], theirs[::-1], strict=False)
    return [a if a is b else _either(a, b) for a, b in pairs][::-1]


def _either(a: Value, b: Value) -> Value:
    """What a variable holds exists whichever way is taken, so nothing shows that it was chosen."""
    results = tuple(result for x in (a, b) if not x.variable for result in x.results)
    return Value(results, mentions=a.mentions | b.mentions)
