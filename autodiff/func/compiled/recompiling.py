"""Noticing that a function is traced again and again, and saying why."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from autodiff.core import trees
from autodiff.core.caches import BoundedDict
from autodiff.core.errors import RecompileWarning, user_stacklevel
from autodiff.core.graph import Graph
from autodiff.func.boundary import Function
from autodiff.func.compiled.signatures import Signature

_TOO_MANY = 16

repeats = BoundedDict(1024)
"""How often a new `jit` of some code began with a graph that an earlier one had begun with."""

_warned: set[Any] = set()


def _innermost(function: Any) -> Any:
    """What the user wrote, inside any transforms and partials."""
    function = inspect.unwrap(function)
    return _innermost(function.func) if isinstance(function, functools.partial) else function


def name_of(function: Function) -> str:
    inner = _innermost(function)
    return getattr(inner, "__name__", type(inner).__name__)


class Watch:
    """Counts the traces of one compiled function, and warns once if there are too many."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self._calls: dict[Signature, None] = {}
        self._quiet = False

    def note(self, call: Signature, graph: Graph) -> None:
        """Count a new trace. `call` leaves out the size of a mapped batch, which may change."""
        if self._quiet or call in self._calls:
            return
        self._calls[call] = None
        if len(self._calls) == 1:
            self._note_first(graph)
        elif len(self._calls) >= _TOO_MANY:
            self._quiet = True
            changes = " ".join(_changes(list(self._calls)))
            self._warn(f"has been compiled for {_TOO_MANY} kinds of arguments. {changes}")

    def _note_first(self, graph: Graph) -> None:
        inner = _innermost(self._function)
        code = getattr(inner, "__code__", None) or (
            name_of(inner) if hasattr(inner, "__name__") else type(inner)
        )
        # One piece of code can stand for many functions, so only equal graphs count.
        form = hash(tuple((x.primitive.name, str(x.shape)) for x in graph.nodes))
        # Code compares by its text, but a notebook's cell that is run again is no loop.
        key = (id(code) if inspect.iscode(code) else 0, code, form)
        count = repeats[key] = repeats.get(key, 0) + 1
        if count >= _TOO_MANY and code not in _warned:
            _warned.add(code)
            self._warn(
                f"has been made afresh and traced {_TOO_MANY} times. Apply jit once, outside the "
                "loop, and pass what changes as an argument instead of capturing it."
            )

    def _warn(self, text: str) -> None:
        message = f"jit({name_of(self._function)}) {text}"
        warnings.warn(message, RecompileWarning, stacklevel=user_stacklevel())


def _changes(calls: Sequence[Signature]) -> Iterator[str]:
    """For whatever varied most among the calls, a sentence that says so, and advice."""
    seen: dict[tuple[str, str], dict[Any, None]] = {}

    def see(what: str, value: Any, advice: str) -> None:
        seen.setdefault((what, advice), {})[value] = None

    for call in calls:
        see("The arguments' nesting", call.structure, "Stack a list's entries into one array.")
        for place, value in call.statics:
            advice = (
                "Make it an ordinary argument, or pass the same few values. An object is a new "
                "value whenever an attribute that is read changes."
            )
            see(f"Static argument {place!r}", value, advice)
        positional, named = trees.unflatten(call.structure, range(len(call.specs)))
        for place, argument in [*enumerate(positional), *named.items()]:
            specs = [call.specs[leaf] for leaf in trees.flatten(argument)[0]]
            if specs:
                shapes = ", ".join(str(spec.shape) for spec in specs)
                advice = "Pad it to a few sizes, or map over the axis with jit(vmap(f))."
                see(f"The shape of argument {place!r}", shapes, advice)
                dtypes = ", ".join(str(spec.dtype) for spec in specs)
                see(f"The dtype of argument {place!r}", dtypes, "Convert it to one dtype.")
    most = max(map(len, seen.values()))
    for (what, advice), values in seen.items():
        if len(values) == most:
            latest = "; ".join(f"{value!s:.40}" for value in list(values)[-3:])
            examples = "" if what.endswith("nesting") else f" (lately {latest})"
            yield f"{what} keeps changing{examples}. {advice}"
