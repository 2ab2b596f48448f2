"""Questions that only private parts of Numba can answer. Numba is imported on the first call."""

from __future__ import annotations

import contextlib
import functools
import types
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.core.user_code import is_users
from autodiff.tensor import Tensor
from autodiff.tracing.constants import Function
from autodiff.tracing.namespaces import own_globals
from autodiff.tracing.njit.widths import dtype_for_numba


class NumberKind(NamedTuple):
    """The type of a number, or of an array of any rank."""

    dtype: np.dtype
    is_array: bool


class Declared(NamedTuple):
    """What a decorator said about a function."""

    signatures: Sequence[Any] = ()
    variables: tuple[tuple[str, Any], ...] = ()
    raises: bool = True
    """Whether dividing a number by zero raises."""


class Inferred(NamedTuple):
    """The types that Numba infers for a function's operators and its result."""

    operands: dict[tuple[int, Function], list[list[Any]]]
    """By line and operator, the types of the operands of each use, in order."""
    result: Any


@functools.cache
def _context() -> Any:
    from numba.core.registry import cpu_target

    cpu_target.typing_context.refresh()
    return cpu_target.typing_context


@functools.lru_cache(maxsize=256)
def dtype_of(numba_type: Any) -> np.dtype | None:
    """None unless it is the type of a real number."""
    import numba

    plain = numba.types.unliteral(numba_type)
    is_real = isinstance(plain, numba.types.Integer | numba.types.Float | numba.types.Boolean)
    return np.dtype(plain.name) if is_real else None


def _type(kind: NumberKind) -> Any:
    import numba

    number = numba.from_dtype(kind.dtype)
    return numba.types.Array(number, 1, "C") if kind.is_array else number


def type_of(value: Any) -> Any:
    """The type of what `value` stands for, which is `pyobject` if Numba has none."""
    import numba

    if isinstance(value, Tensor):
        number = numba.from_dtype(dtype_for_numba(value))
        return numba.types.Array(number, value.ndim, "C") if value.shape else number
    if isinstance(value, tuple):
        kind = vars(type(value)).get("__traceable_original__", type(value))
        return numba.types.BaseTuple.from_types(list(map(type_of, value)), kind)
    if isinstance(value, list) and value:
        return numba.types.List(type_of(value[0]), reflected=True)
    try:
        return numba.typeof(value)
    except (ValueError, numba.NumbaError):
        return numba.types.pyobject


@functools.cache
def resolve(function: Function, *kinds: NumberKind) -> tuple[list[Any], np.dtype | None] | None:
    """The dtypes to which Numba converts the operands, and that of the result, if it takes them."""
    import numba
    from numba.np.numpy_support import ufunc_find_matching_loop

    context, given = _context(), tuple(map(_type, kinds))
    with contextlib.suppress(numba.NumbaError, ValueError):
        if isinstance(function, np.ufunc):
            loop = ufunc_find_matching_loop(function, [numba.from_dtype(x.dtype) for x in kinds])
            return loop and (
                list(map(np.dtype, loop.ufunc_sig[: function.nin])),
                dtype_of(loop.outputs[0]),
            )
        found = context.resolve_function_type(context.resolve_value_type(function), given, {})
        if found is not None:
            result = getattr(found.return_type, "dtype", found.return_type)
            return list(map(dtype_of, found.args)), dtype_of(result)
    return None


@functools.cache
def unify(*dtypes: np.dtype) -> np.dtype | None:
    """The dtype that Numba gives a variable that is assigned all of these."""
    return dtype_of(_context().unify_types(*(_type(NumberKind(each, False)) for each in dtypes)))


def declared(dispatcher: Any) -> Declared | None:
    """For an `@njit` or `@vectorize` function. None if it runs on Python's objects."""
    inner = getattr(dispatcher, "_dispatcher", dispatcher)
    if inner.targetoptions.get("forceobj"):
        return None
    is_ufunc = inner is not dispatcher
    is_fixed = not is_ufunc and not dispatcher._can_compile
    return Declared(
        dispatcher.nopython_signatures if is_fixed else (),
        tuple(inner.locals.items()),
        not is_ufunc and inner.targetoptions.get("error_model", "python") == "python",
    )


def declare(signatures: Any, options: dict[str, Any], is_ufunc: bool) -> Declared:
    """From a decorator's arguments, in which a type of number stands for its dtype."""
    import numba
    from numba.core import sigutils, typing

    listed = signatures if isinstance(signatures, list) else [signatures]
    parsed = [sigutils.normalize_signature(each) for each in listed if isinstance(each, str)]
    variables = options.get("locals", {}).items()
    return Declared(
        [typing.signature(result, *arguments) for arguments, result in parsed],
        tuple(
            (name, numba.from_dtype(np.dtype(x))) for name, x in variables if isinstance(x, type)
        ),
        not is_ufunc and options.get("error_model", "python") == "python",
    )


def choose_signature(signatures: Sequence[Any], arguments: Sequence[Any]) -> Any:
    """The one that the dispatcher would take, or None. A tensor may stand for any layout."""
    import numba

    def loose(kind: Any) -> Any:
        if not isinstance(kind, numba.types.Array):
            return kind
        is_whole = isinstance(kind.dtype, numba.types.Integer) and len(signatures) == 1
        return numba.types.Array(numba.int64 if is_whole else kind.dtype, kind.ndim, "A")

    cases = [each.replace(args=tuple(map(loose, each.args))) for each in signatures]
    given = [loose(type_of(each)) for each in arguments]
    return _context().resolve_overload("call", cases, given, {}, unsafe_casting=True)


def is_compiled_for(dispatcher: Any, arguments: Sequence[Any]) -> bool:
    """Whether a call would compile nothing, and so would freeze no global."""
    import numba

    given = tuple(map(type_of, arguments))
    return not dispatcher._can_compile or any(
        each[: len(given)] == given
        and all(isinstance(rest, numba.types.Omitted) for rest in each[len(given) :])
        for each in dispatcher.signatures
    )


def frozen_values(dispatcher: Any) -> Iterator[tuple[str, Any]]:
    """The globals and closure values in its compiled code, unless that came from Numba's cache."""
    for compiled in dispatcher.overloads.values():
        yield from _frozen_values(compiled.type_annotation, dispatcher.py_func.__code__.co_filename)


@functools.lru_cache(maxsize=128)
def _frozen_values(annotation: Any, filename: str) -> list[tuple[str, Any]]:
    """What was inlined from another file has other globals."""
    from numba.core import ir

    blocks = getattr(annotation, "blocks", {})
    values = [each.value for block in blocks.values() for each in block.find_insts(ir.Assign)]
    named = [each for each in values if isinstance(each, ir.Global | ir.FreeVar)]
    return list({x.name: x.value for x in named if x.loc.filename == filename}.items())


def _users_overloads(templates: Any) -> Iterator[Any]:
    return (each for each in templates if is_users(getattr(each, "_overload_func", len)))


def function_overloads(function: Any) -> list[Function]:
    """The functions that the user has decorated with `@overload(function)`."""
    from numba.core.typing.templates import builtin_registry

    kinds = [kind for key, kind in builtin_registry.globals if key is function]
    templates = [each for kind in kinds for each in getattr(kind, "templates", ())]
    return [each._overload_func for each in _users_overloads(templates)]


def attribute_overloads() -> dict[str, list[tuple[Any, Function, bool]]]:
    """By name: the type that it extends, the user's function, and whether it is a method."""
    from numba.core.typing.templates import builtin_registry

    return _attribute_overloads(len(builtin_registry.attributes))


@functools.lru_cache(maxsize=1)
def _attribute_overloads(count: int) -> dict[str, list[tuple[Any, Function, bool]]]:
    from numba.core.typing.templates import builtin_registry

    found: dict[str, list[tuple[Any, Function, bool]]] = {}
    for each in _users_overloads(builtin_registry.attributes[:count]):
        entry = each.key, each._overload_func, getattr(each, "is_method", False)
        found.setdefault(each._attr, []).append(entry)
    return found


def _detached(thing: Any, copies: dict[int, Any]) -> Any:
    """A copy whose helpers are copies too, so that compiling them freezes nothing of the user's."""
    import numba

    if id(thing) in copies or not isinstance(thing, numba.core.dispatcher.Dispatcher):
        return copies.get(id(thing), thing)
    options = {key: value for key, value in thing.targetoptions.items() if key != "parallel"}
    twin = copies[id(thing)] = type(thing)(thing.py_func, thing.locals, options)
    twin.py_func = twin._compiler.py_func = _with_detached_helpers(thing.py_func, copies)
    if not thing._can_compile:
        for signature in thing.nopython_signatures:
            twin.compile(signature)
        twin.disable_compile()
    return twin


def _with_detached_helpers(function: Any, copies: dict[int, Any]) -> Any:
    names = dict(own_globals(function))
    used = set(function.__code__.co_names) & names.keys()
    names |= {name: _detached(names[name], copies) for name in used}
    cells = [types.CellType(_detached(x.cell_contents, copies)) for x in function.__closure__ or ()]
    return types.FunctionType(function.__code__, names, None, function.__defaults__, tuple(cells))


@functools.lru_cache(maxsize=256)
def infer(function: Any, arguments: tuple[Any, ...], variables: Any) -> Inferred:
    """Numba's type inference, with today's globals. It finds nothing where Numba would fail."""
    from numba.core import bytecode, compiler, compiler_lock, ir, registry, targetconfig

    target, flags = registry.cpu_target, compiler.Flags()
    target.options.parse_as_flags(flags, {"nopython": True})
    context = _context(), target.target_context
    state = compiler.Compiler(*context, None, arguments, None, flags, dict(variables)).state
    try:
        with (
            compiler_lock.global_compiler_lock,
            targetconfig.ConfigStack().enter(flags),
            warnings.catch_warnings(action="ignore"),
        ):
            copy = _with_detached_helpers(function, {})
            state.func_id = bytecode.FunctionIdentity.from_function(copy)
            compiler.ExtractByteCode().run_pass(state)
            state.lifted, state.lifted_from = (), None
            passes = compiler.DefaultPassBuilder.define_untyped_pipeline(state)
            passes.add_pass(compiler.NopythonTypeInference)
            passes.finalize()
            passes.run(state)
    except Exception:
        return Inferred({}, None)
    operands = defaultdict(list)
    for _, block in sorted(state.func_ir.blocks.items()):
        for each in (statement.value for statement in block.find_insts(ir.Assign)):
            if isinstance(each, ir.Expr) and each.op in ("binop", "inplace_binop", "unary"):
                names = [each.value] if each.op == "unary" else [each.lhs, each.rhs]
                operands[each.loc.line, each.fn].append([state.typemap[x.name] for x in names])
    return Inferred(dict(operands), state.return_type)


@functools.lru_cache(maxsize=256)
def natively(function: Any, count: int, keywords: tuple[str, ...] = ()) -> Function:
    """Numba's own version of a library's function, for `count` arguments and then the keywords."""
    import numba

    names = [f"_{position}" for position in range(count)]
    passed = ", ".join([*names, *(f"{name}={name}" for name in keywords)])
    source = f"lambda {', '.join([*names, *keywords])}: function({passed})"
    return numba.njit(eval(source, {"function": function}))
