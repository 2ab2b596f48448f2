"""A call to a compiled function, split into what is traced and what chooses the trace."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

from autodiff.core import trees
from autodiff.core.node import Spec
from autodiff.func.boundary import Function


class Call(NamedTuple):
    """A call's arguments, apart from the values of the traced ones. It keys the traces."""

    structure: trees.Structure
    statics: tuple[tuple[int | str, type, Any], ...]
    specs: tuple[Spec, ...]
    weak: tuple[bool, ...]


class Statics:
    """A function's static parameters. Each is static whether passed by position or by name."""

    def __init__(self, function: Function, numbers: Sequence[int], names: Sequence[str]) -> None:
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except (TypeError, ValueError):
            parameters = []
        both = {
            at: parameter.name
            for at, parameter in enumerate(parameters)
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD
            and (at in numbers or parameter.name in names)
        }
        self.numbers, self.names = sorted({*numbers, *both}), sorted({*names, *both.values()})

    def split(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[list[Any], Any, Any]:
        """The traced leaves, their nesting with None for each static argument, and the statics."""
        count = len(args)
        numbers = {number % count for number in self.numbers if -count <= number < count}
        statics: list[Any] = [(number, args[number]) for number in sorted(numbers)]
        statics += [(name, kwargs[name]) for name in self.names if name in kwargs]
        for place, value in statics:
            try:
                hash(value)
            except TypeError:
                raise TypeError(
                    f"Static argument {place!r} is a {type(value).__name__}, which cannot be "
                    "hashed. Pass a tuple, or do not make it static."
                ) from None
        traced = tuple(None if at in numbers else arg for at, arg in enumerate(args))
        named = {name: None if name in self.names else kwargs[name] for name in kwargs}
        leaves, structure = trees.flatten_arguments((traced, named))
        for leaf in leaves:
            if not (hasattr(leaf, "__array__") or isinstance(leaf, int | float | complex)):
                raise TypeError(
                    f"jit traces arrays and numbers, but got a {type(leaf).__name__}. "
                    "Name that argument in static_argnums."
                )
        return leaves, structure, tuple((place, type(value), value) for place, value in statics)
