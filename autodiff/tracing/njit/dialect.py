"""What names and calls mean inside `@njit` code."""

from __future__ import annotations

import builtins
import contextlib
import functools
import inspect
import sys
import types
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from autodiff.core import trees
from autodiff.core.arrays import FLOAT32
from autodiff.core.errors import is_ours
from autodiff.core.state import state
from autodiff.core.user_code import is_users, package_of
from autodiff.tensor import Tensor
from autodiff.tracing.capture.rewriting import captured
from autodiff.tracing.capture.unwritten import watching_loops
from autodiff.tracing.constants import Function, is_unknown
from autodiff.tracing.elementwise import like_numba
from autodiff.tracing.namespaces import Globals, Module, own_globals
from autodiff.tracing.njit import internals, library, unsigned, widths
from autodiff.tracing.njit.draws import Draws
from autodiff.tracing.njit.internals import Declared, NumberKind
from autodiff.tracing.njit.numbers import boxed, converted, kind_of
from autodiff.tracing.njit.oracle import Oracle
from autodiff.tracing.njit.rewriting import has_merges, rewritten
from autodiff.tracing.njit.running import NumbaCall, running
from autodiff.tracing.paths import holders

if TYPE_CHECKING:
    from autodiff.tracing.rebinding import Converter

_BUILTINS = {name: own for name, x in vars(builtins).items() if (own := library.numbas_own(x))}


class Dialect:
    """Maps an object to what stands for it in `@njit` code, during one run."""

    def __init__(self, plain: Converter) -> None:
        self._plain, self.ledger = plain, plain.ledger
        self._known: dict[int, tuple[Any, Any]] = {}
        self._draws = Draws(self._is_traced)
        self._prints = 0
        self._arguments: Any = ()
        """Those of the outermost call."""
        self.builtins = (
            plain.builtins | _BUILTINS | {"print": self._print, "__import__": builtins.__import__}
        )

    def __call__(self, thing: Any) -> Any:
        if not (callable(thing) or isinstance(thing, types.ModuleType | Module)):
            return self._plain(thing)
        if id(thing) not in self._known:
            self._known[id(thing)] = thing, self._convert(self._plain.original(thing))
        return self._known[id(thing)][1]

    def _convert(self, thing: Any) -> Any:
        if isinstance(thing, types.ModuleType):
            return Module(self, thing)
        if Draws.serves(thing):
            return functools.partial(self._draws, thing)
        if isinstance(thing, types.FunctionType) and hasattr(thing, "is_converted"):
            return thing
        if isinstance(thing, types.FunctionType) and is_users(thing):
            return self._overloaded(thing, internals.function_overloads(thing), thing)
        return library.numbas_own(thing) or self._plain(thing)

    def dispatcher(self, original: Any) -> Function:
        """What stands for an `@njit` or `@vectorize` function."""
        declared = internals.declared(original)
        if not hasattr(original, "py_func"):
            function = self.function(original.__wrapped__, declared or Declared())
            Oracle(original._dispatcher).warn_if_changed()
            return like_numba(function, self._plain.explorer, original.ufunc)
        if declared is None:
            return self._plain(original.py_func)
        return self.function(original.py_func, declared, original)

    def decorate(self, is_ufunc: bool, first: Any = None, **options: Any) -> Any:
        """`@njit` or `@vectorize`, with or without arguments, on a function defined in the run."""

        def decorator(source: Any) -> Function:
            if options.get("forceobj"):
                return source
            declared = internals.declare(None if source is first else first, options, is_ufunc)
            function = self.function(self._plain.original(source), declared)
            return like_numba(function, self._plain.explorer) if is_ufunc else function

        return decorator(first) if isinstance(first, types.FunctionType) else decorator

    def _copy(self, source: Any, code: types.CodeType) -> Function:
        """Numba assigns to no global and no closure's variable, so nothing is written back."""

        def cell(original: types.CellType) -> types.CellType:
            (content,) = holders.read(original)
            self.ledger.watch(original)
            found = content if content is holders.EMPTY else self(content)
            return original if found is content else types.CellType(found)

        names = Globals(self, own_globals(source))
        cells = tuple(map(cell, source.__closure__ or ()))
        twin = types.FunctionType(code, names, None, self._plain(source.__defaults__), cells)
        twin.__kwdefaults__ = self._plain(source.__kwdefaults__)
        return self._plain.explorer.merging_calls(twin)

    def _print(self, *args: Any) -> None:
        self._prints += 1
        print(*args)

    def _is_traced(self) -> bool:
        return state.compiling or any(map(is_unknown, trees.flatten(self._arguments)[0]))

    def _overloaded(self, original: Any, overloads: Sequence[Function], default: Any) -> Function:
        """Runs what the user's `@overload` picks for the arguments' types, or else `default`."""
        chosen: dict[Any, Function | None] = {}

        def function(*args: Any, **kwargs: Any) -> Any:
            given = tuple(map(internals.type_of, args)) if overloads else ()
            named = {name: internals.type_of(x) for name, x in kwargs.items() if overloads}
            key = given, *named.items()
            if key not in chosen:
                found = _implementation(overloads, given, named) or default
                chosen[key] = found and self.function(found, Declared())
            return (chosen[key] or original)(*args, **kwargs)

        return function

    def attribute(self, name: str, owner: Any) -> Any:
        if isinstance(owner, Tensor | np.ndarray) and name in library.METHODS:
            return functools.partial(library.METHODS[name], owner)
        for extended, overload, is_method in internals.attribute_overloads().get(name, ()):
            kind = internals.type_of(owner)
            matches = isinstance(kind, extended) if isinstance(extended, type) else kind == extended
            if matches and not hasattr(owner, name):
                method = functools.partial(self._overloaded(None, [overload], None), owner)
                return method if is_method else method()
        return getattr(owner, name)

    def function(self, source: Any, declared: Declared, dispatcher: Any = None) -> Function:
        """A copy of the Python function `source` that computes what Numba makes of it."""
        code, variables = source.__code__, declared.variables
        attributes = frozenset([*library.METHODS, *internals.attribute_overloads()])
        attempts = self._plain.attempts
        split = captured(code, for_numba=True) if attempts.rewrites else code
        hooked = rewritten(split, code, code.co_filename, variables, attributes, _owner)
        oracle = dispatcher and Oracle(dispatcher)
        copy: list[Function] = []

        def bound(args: Any, kwargs: dict[str, Any]) -> inspect.BoundArguments:
            arguments = inspect.signature(source, follow_wrapped=False).bind(*args, **kwargs)
            for name, parameter in arguments.signature.parameters.items():
                if parameter.default is not parameter.empty:
                    arguments.arguments.setdefault(name, self._plain(parameter.default))
            arguments.apply_defaults()
            return arguments

        def run(args: Any, kwargs: dict[str, Any]) -> Any:
            signature = None
            if declared.signatures or variables:
                arguments = bound(args, kwargs)
                signature = _convert_arguments(arguments.arguments, declared)
                args, kwargs = arguments.args, arguments.kwargs
            call = NumbaCall(source, lambda: bound(args, kwargs).arguments.values(), declared, self)
            with running.setting(call=call):
                result = copy[0](*args, **kwargs)
            if signature is not None and signature.return_type is not None:
                return converted(result, signature.return_type)
            if kind_of(result) == NumberKind(FLOAT32, False) and has_merges(code):
                return converted(result, call.inferred().result)
            return result

        def compared(args: Any, kwargs: dict[str, Any]) -> Any:
            if not oracle:
                return run(args, kwargs)
            if kwargs:
                arguments = bound(args, kwargs)
                args, kwargs = arguments.args, arguments.kwargs
            return oracle.run(lambda given: run(given, kwargs), args, self._effects)

        @functools.wraps(source)
        def function(*args: Any, **kwargs: Any) -> Any:
            if not copy:  # made late, since a function can be among its own globals
                twin = self._copy(source, hooked)
                is_whole = attempts.is_traced and attempts.rewrites and split is code
                copy.append(watching_loops(attempts, code, twin) if is_whole else twin)
            if running.call is not None:
                return compared(args, kwargs)
            self._arguments = args, kwargs
            with widths.followed(trees.flatten(self._arguments)[0]):
                result = unsigned.handed_out(compared(args, kwargs))
            # A transform keeps the precision of a float32 result, which Python cannot.
            return result if is_ours(sys._getframe(1)) else boxed(result)

        vars(function)["is_converted"] = True
        return function

    def _effects(self) -> int:
        return self._prints + self._draws.count


def _owner(name: str, owner: Any) -> Any:
    if running.call is None:
        return owner
    return types.SimpleNamespace(**{name: running.call.dialect.attribute(name, owner)})


def _convert_arguments(arguments: dict[str, Any], declared: Declared) -> Any:
    """Give them their declared types, and return the signature that was chosen, if any."""
    signature = None
    if declared.signatures:
        signature = internals.choose_signature(declared.signatures, list(arguments.values()))
    chosen = zip(list(arguments), signature.args if signature else (), strict=False)
    for name, numba_type in (*chosen, *declared.variables):
        if name in arguments:
            arguments[name] = converted(arguments[name], numba_type)
    return signature


def _implementation(overloads: Sequence[Function], given: Any, named: dict[str, Any]) -> Any:
    """None if there is none in Python: one that calls C says less than the function's own body."""
    for overload in overloads:
        with contextlib.suppress(Exception):  # this is how an overload declines
            found = overload(*given, **named)
            found = found[1] if isinstance(found, tuple) else found
            if found is not None:
                used = inspect.getclosurevars(found)
                callees = [*used.globals.values(), *used.nonlocals.values()]
                return None if any(map(_is_machine_code, callees)) else found
    return None


def _is_machine_code(thing: Any) -> bool:
    names = ("_Intrinsic", "CFunc", "ExternalFunction")
    is_numbas = package_of(type(thing)) == "numba" and type(thing).__name__ in names
    return is_numbas or hasattr(type(thing), "_restype_")
