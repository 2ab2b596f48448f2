"""Splits a call of a compiled function into the traced arrays and the key of their trace."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np

from autodiff.core import trees
from autodiff.core.caller_bytecode import attributes_read
from autodiff.core.errors import is_library, is_ours, module_of
from autodiff.core.node import Spec
from autodiff.core.user_code import parameters_of
from autodiff.func.boundary import Function
from autodiff.func.snapshots import Snapshot, dict_keys
from autodiff.func.splitting import replaced
from autodiff.tensor import is_weak
from autodiff.tensor.stand_ins import APART, Arrangement
from autodiff.tracing.njit import widths

_BY_COMPUTED_NAME = {"__dict__", "attrgetter", "getattr", "getmembers", "vars"}


class Signature(NamedTuple):
    """All that matters about a call but the values of its traced arguments. It keys the traces."""

    structure: trees.Structure
    statics: tuple[tuple[int | str, Snapshot], ...]
    dict_keys: tuple[Snapshot, ...]
    weak: tuple[bool, ...]
    boxed: tuple[bool, ...]
    """Whether each leaf is a 0-d array, which unlike a scalar can be written to."""
    widths: tuple[Any, ...]
    """For Numba's functions, each leaf's dtype if it holds integers other than int64."""
    specs: tuple[Spec, ...] = ()
    arrangement: Arrangement = APART
    """The arguments' layouts and overlaps, if a first trace has shown that they matter."""

    def on(self, arrays: Iterable[Any]) -> Signature:
        """This signature with the specs of these arrays or nodes, one for each traced leaf."""
        return Signature(*self[:6], tuple([Spec(each.shape, each.dtype) for each in arrays]))

    @property
    def is_current(self) -> bool:
        """Whether no static argument has changed since."""
        return all(static.is_current for _, static in self.statics)


class Attributes:
    """The attribute names that the traces of one function have read.

    Only those go into a key, so a counter or a log in a static object causes no new trace.
    """

    def __init__(self) -> None:
        self.read: frozenset[str] | None = None
        """None while any attribute may matter."""

    @contextmanager
    def watching(self, has_changed: bool) -> Iterator[None]:
        """Collect the names while a trace runs. It is slow, so it starts once `has_changed`."""
        before, self.read = self.read, None
        if (before is None and not has_changed) or sys.getprofile() is not None:
            yield
            return
        is_own: dict[CodeType, bool] = {}

        def note(frame: FrameType, event: str, _: Any) -> None:
            if event == "call" and frame.f_code not in is_own and not is_ours(frame):
                is_own[frame.f_code] = not is_library(frame) or module_of(frame) == "dataclasses"

        sys.setprofile(note)
        try:
            yield
        finally:
            sys.setprofile(None)
        if all(_BY_COMPUTED_NAME.isdisjoint(code.co_names) for code, own in is_own.items() if own):
            self.read = frozenset(before or ()).union(*map(attributes_read, is_own))


class Statics:
    """A function's static parameters. Each is static whether passed by position or by name."""

    def __init__(self, function: Function, numbers: Sequence[int], names: Sequence[str]) -> None:
        both = {
            at: parameter.name
            for at, parameter in enumerate(parameters_of(function))
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD
            and (at in numbers or parameter.name in names)
        }
        self.numbers, self.names = sorted({*numbers, *both}), sorted({*names, *both.values()})
        self.attributes = Attributes()
        self._keeps_widths = widths.reaches_numba(function)

    def places(self, count: int) -> list[int]:
        """The static positions among `count` arguments, ascending."""
        return sorted({number % count for number in self.numbers if -count <= number < count})

    def split(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[list[Any], Signature]:
        """The traced leaves, and the call without specs. Its nesting has None for each static."""
        numbers = self.places(len(args)) if self.numbers else []
        statics: list[Any] = [(number, args[number]) for number in numbers]
        statics += [(name, kwargs[name]) for name in self.names if name in kwargs]
        for place, value in statics:
            try:
                hash(value)
            except TypeError:
                raise TypeError(
                    f"Static argument {place!r} is a {type(value).__name__}, which cannot be "
                    "hashed. Pass a tuple, or do not make it static."
                ) from None
        if statics:
            args = replaced(args, numbers, [None] * len(numbers))
            kwargs = {name: None if name in self.names else kwargs[name] for name in kwargs}
        leaves, structure = trees.flatten_arguments((tuple(args), kwargs))
        for leaf in leaves:
            if not (hasattr(leaf, "__array__") or isinstance(leaf, int | float | complex)):
                raise TypeError(
                    f"jit traces arrays and numbers, but got a {type(leaf).__name__}. "
                    "Pass its numbers in a tuple, a list, a dict or a dataclass, or name that "
                    "argument in static_argnums."
                )
        read = self.attributes.read
        snapshots = tuple([(at, Snapshot(value, read)) for at, value in statics]) if statics else ()
        weak = tuple(map(is_weak, leaves))
        boxed = tuple([type(x) is np.ndarray and not x.ndim for x in leaves])
        small = tuple(map(widths.of_argument, leaves)) if self._keeps_widths else ()
        return leaves, Signature(structure, snapshots, dict_keys(structure), weak, boxed, small)
