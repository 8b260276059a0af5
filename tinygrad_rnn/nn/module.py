"""Module: a function with parameters, which it finds among its attributes."""

from collections.abc import Iterator, Mapping
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..core.tensor import Array, Tensor, as_tensor
from ..engine.context import ModuleCall, now


class Parameter(Tensor):
    """A tensor that a module trains and saves. It takes the name of the attribute that holds it.

    It holds a copy of `data`. Write to `.data` to change it; set `.requires_grad = False` to freeze
    it.
    """

    is_parameter = True

    def __init__(
        self, data: ArrayLike, name: str | None = None, dtype: DTypeLike | None = None
    ) -> None:
        super().__init__(data, requires_grad=True, name=name, dtype=dtype)


def parameter_if(trained: bool, data: ArrayLike, dtype: DTypeLike) -> Tensor:
    """A Parameter, or else a constant in its place, so that the equations stay the same."""
    return Parameter(data, dtype=dtype) if trained else as_tensor(np.asarray(data, dtype))


class _HasForward[**Arguments, Result](Protocol):
    """Lets a type checker give `module(…)` the arguments and the result of its own `forward`."""

    _label: str | None

    def forward(self, *args: Arguments.args, **keywords: Arguments.kwargs) -> Result: ...


class Module:
    """A function with parameters. Subclass it, set attributes in `__init__`, and define `forward`.

    Parameters and modules may sit in lists and dicts too. `super().__init__()` is not needed.
    """

    training = True
    _label: str | None = None  # its attribute in the parent, which names loops and boxes

    def forward(self, *args: Any, **keywords: Any) -> Any:
        """The computation. Call the module itself, so that pictures know where each op ran."""
        raise NotImplementedError(f"{type(self).__name__} needs a `forward` method.")

    def __call__[**Arguments, Result](
        self: _HasForward[Arguments, Result], *args: Arguments.args, **keywords: Arguments.kwargs
    ) -> Result:
        outer = now.call
        now.call = ModuleCall(type(self).__name__, self._label, outer)
        try:
            return self.forward(*args, **keywords)
        finally:
            now.call = outer

    def __setattr__(self, attribute: str, value: Any) -> None:
        was_parameter = isinstance(vars(self).get(attribute), Parameter)
        if was_parameter and not isinstance(value, Parameter | None):
            raise TypeError(
                f"This would replace the parameter {attribute} with something that is never "
                f"trained or saved. Write `{attribute}.data = …`, or assign an nn.Parameter."
            )
        _name_members(attribute, value)
        super().__setattr__(attribute, value)

    def _descendants(self, prefix: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
        """Every parameter and module below this one, once each even if it is shared."""
        for attribute, value in vars(self).items():
            for path, member in _name_members(attribute, value):
                if id(member) not in seen:
                    seen.add(id(member))
                    yield prefix + path, member
                    if isinstance(member, Module):
                        yield from member._descendants(f"{prefix}{path}.", seen)

    def named_parameters(self) -> list[tuple[str, Parameter]]:
        """Each parameter once, with its path, such as "rnn.cells.0.W_f"."""
        members = self._descendants("", {id(self)})
        return [(path, member) for path, member in members if isinstance(member, Parameter)]

    def parameters(self) -> list[Parameter]:
        """Each parameter once, frozen ones too: what an optimiser takes."""
        return [parameter for _, parameter in self.named_parameters()]

    def modules(self) -> list[Module]:
        """This module and every module inside it."""
        return [self, *(m for _, m in self._descendants("", {id(self)}) if isinstance(m, Module))]

    def zero_grad(self) -> None:
        """Set each parameter's `.grad` to None. Otherwise the next `backward` adds to it."""
        for parameter in self.parameters():
            parameter.grad = None

    def train(self, mode: bool = True) -> Self:
        """Set `.training` here and in every module inside. It switches dropout on or off."""
        for module in self.modules():
            module.training = mode
        return self

    def eval(self) -> Self:
        """`train(False)`. Graphs are still recorded: `tr.no_grad` stops that."""
        return self.train(False)

    def state_dict(self) -> dict[str, Array]:
        """A copy of each parameter's numbers, by its path."""
        return {path: parameter.value.copy() for path, parameter in self.named_parameters()}

    def load_state_dict(self, state: Mapping[str, ArrayLike]) -> None:
        """Take every parameter from `state`, or none if any name or shape is wrong."""
        own = dict(self.named_parameters())
        arrays = {path: np.asarray(value) for path, value in state.items()}
        faults = [f"{path} is missing" for path in own if path not in arrays]
        for path, array in arrays.items():
            if path not in own:
                faults.append(f"{path} is unexpected")
            elif array.shape != own[path].shape:
                faults.append(f"{path} has shape {array.shape} in place of {own[path].shape}")
            elif array.dtype.kind not in "fiub":
                faults.append(f"{path} holds {array.dtype} in place of real numbers")
        if faults:
            more = f"; and {len(faults) - 4} more" if len(faults) > 4 else ""
            raise ValueError(
                f"These weights do not fit this {type(self).__name__}: {'; '.join(faults[:4])}"
                f"{more}. Build the module with the sizes that they were saved from."
            )
        for path, parameter in own.items():
            parameter.data = arrays[path]

    def __repr__(self) -> str:
        named = self.named_parameters()
        title = f"{type(self).__name__} with {sum(p.size for _, p in named):,} parameters"
        return "\n".join([title, *(f"  {path} {p.shape}" for path, p in named)])


def _name_members(attribute: str, value: Any) -> list[tuple[str, Parameter | Module]]:
    """The parameters and modules in an attribute. Any that has no name yet gets its path."""
    members = list(_members(attribute, value))
    for path, member in members:
        if isinstance(member, Parameter):
            member.name = member.name or path
        elif member._label is None:
            member._label = path
    return members


def _members(path: str, value: Any) -> Iterator[tuple[str, Parameter | Module]]:
    if isinstance(value, (Parameter, Module)):
        yield path, value
    elif isinstance(value, (list, tuple, dict)):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if not isinstance(item, (str, int, float)):  # a vocabulary is long, and holds none
                yield from _members(f"{path}.{key}", item)
