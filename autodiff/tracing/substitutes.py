"""What the names of Python, NumPy, SciPy and Numba mean inside a traceable function."""

from __future__ import annotations

import builtins
import itertools
import types
from typing import Any

import numpy as np

from autodiff.core.errors import UnsupportedError, user_line
from autodiff.numpy_api.convert import promote
from autodiff.numpy_api.sparse import is_sparse
from autodiff.tensor import Tensor, python_numbers, wrap
from autodiff.tensor.dispatch import follow_order
from autodiff.tensor.duck_typing import model
from autodiff.tracing import complex_numbers, maths
from autodiff.tracing.array_functions import ArrayFunction
from autodiff.tracing.constants import (
    Function,
    all_constant,
    as_tensor,
    is_constant,
    plain,
    stacked,
)
from autodiff.tracing.scipy_api import lookup


class _Joiner:
    """`np.r_` or `np.c_`. NumPy arranges the positions of the entries, and we take them."""

    def __init__(self, original: Any) -> None:
        self._original = original

    def __getitem__(self, key: Any) -> Any:
        parts = list(key) if isinstance(key, tuple) else [key]
        directive = [parts.pop(0)] if parts and isinstance(parts[0], str) else []
        parts = [_spaced(x) if isinstance(x, slice) else stacked(x) for x in parts]
        if all_constant(parts):
            given = [x.item() if getattr(x, "weak", False) else plain(x) for x in parts]
            return as_tensor(self._original[(*directive, *given)])
        if directive in (["r"], ["c"]):
            raise UnsupportedError(
                f"{user_line()}: the directive {directive[0]!r} makes an np.matrix, which cannot "
                "hold tensors. Leave it out, and reshape the result."
            )
        nodes = promote(*parts)
        entries: Any = np.concatenate([wrap(node).ravel() for node in nodes])
        ends = itertools.accumulate(node.size for node in nodes)
        places = [
            np.arange(end - node.size, end).reshape(node.shape)
            for node, end in zip(nodes, ends, strict=True)
        ]
        order = self._original[(*directive, *places)]
        is_in_order = np.array_equal(order.ravel(), np.arange(order.size))
        result = wrap((entries.reshape(order.shape) if is_in_order else entries[order]).node)
        return follow_order(result, self._original.__getitem__, ((*directive, *parts),), {})


def _spaced(part: Any) -> Any:
    """What a slice means to `np.r_`."""
    if isinstance(part.step, complex) and not all_constant((part.start, part.stop)):
        start = 0 if part.start is None else part.start
        return np.linspace(start, part.stop, int(abs(part.step)))
    return np.r_[part]


class TypeOfNumber(type):
    """The metaclass of what stands for `float`, `np.float64` and the like, and equals it."""

    original: Any
    dtype: np.dtype

    def __eq__(cls, other: object) -> bool:
        return cls.original == getattr(other, "original", other)

    def __hash__(cls) -> int:
        return hash(cls.original)

    def __getitem__(cls, key: Any) -> Any:
        """`numba.float64[:]`, in a signature that nothing will read."""
        return cls


class _NumberType(TypeOfNumber):
    """In plain code, where it serves as a conversion, a dtype and a class."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if cls.original is complex and not all_constant((args, kwargs)):
            return complex_numbers.make_complex(*args, **kwargs)
        if cls.original is complex:
            return complex(*map(plain, args), **{name: plain(x) for name, x in kwargs.items()})
        x = stacked(args[0]) if args and issubclass(cls.original, np.generic) else (args or [0])[0]
        if not isinstance(x, Tensor):
            return as_tensor(cls.original(*args, **kwargs))
        if is_constant(x) or (cls.dtype.kind not in "fc" and x.node.scope is None):
            return as_tensor(cls.original(plain(x)))
        if issubclass(cls.original, np.generic):
            return x.astype(cls.dtype, copy=not x.shape)
        if cls.original is int:
            return python_numbers.whole(x.reshape(()))
        return wrap(x.reshape(()).astype(cls.dtype).node, weak=True)

    def __instancecheck__(cls, instance: Any) -> bool:
        return is_instance(instance, cls.original)

    def __subclasscheck__(cls, kind: Any) -> bool:
        return issubclass(original_class(kind), cls.original)

    def __repr__(cls) -> str:
        return repr(cls.original)

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls.original, name)


def _number_type(original: type) -> type:
    """The class that stands for `float`, `np.float64` or the like."""
    bases = (original,) * (original in (float, int, complex))  # so that `case float(x)` binds x
    members = {"original": original, "dtype": np.dtype(original)}
    return _NumberType(original.__name__, bases, members)


def original_class(kind: Any) -> Any:
    """The real class for one that stands for it here. It takes tuples and unions too."""
    if isinstance(kind, tuple):
        return tuple(map(original_class, kind))
    if isinstance(kind, types.UnionType):
        return original_class(kind.__args__)
    if isinstance(kind, ArrayFunction):
        return kind._original
    if isinstance(kind, _NumberType):
        return kind.original
    return vars(kind).get("__traceable_original__", kind) if isinstance(kind, type) else kind


def is_instance(instance: Any, kind: Any) -> bool:
    """A tensor counts as the array or the number that it stands for, and as a tensor."""
    kind = original_class(kind)
    if not isinstance(instance, Tensor):
        return isinstance(instance, kind)
    if isinstance(kind, tuple):
        return any(is_instance(instance, each) for each in kind)
    return kind in type(instance).__mro__ or isinstance(model(instance), kind)


def _has_attribute(thing: Any, name: str) -> bool:
    is_of_arrays = isinstance(thing, Tensor) and hasattr(np.ndarray, name)
    return hasattr(model(thing) if is_of_arrays else thing, name)


def _get_attribute(thing: Any, name: str, *default: Any) -> Any:
    lacks = default and isinstance(thing, Tensor) and not _has_attribute(thing, name)
    return default[0] if lacks else getattr(thing, name, *default)


class _TypeType(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if cls is not _Type:
            return super().__call__(*args, **kwargs)
        if len(args) != 1:
            return type(*args, **kwargs)
        if is_sparse(args[0]):
            return substitute(args[0].__class__)
        kind = type(model(args[0]) if isinstance(args[0], Tensor) else args[0])
        return _BY_ID.get(id(kind), kind)


class _Type(type, metaclass=_TypeType):
    """Stands for `type`, and answers with what stands for `float` and its kin."""

    __traceable_original__ = type

    def __class_getitem__(cls, key: Any) -> Any:
        return type[key]


def _from_iterable(iter: Any, dtype: Any, count: int = -1) -> Any:
    entries = list(iter if count < 0 else itertools.islice(iter, count))
    if all_constant(entries) or len(entries) < count:
        return as_tensor(np.fromiter(map(plain, entries), dtype, count))
    return stacked(entries).astype(dtype)


def _along_axis(func1d: Function, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    rows = np.moveaxis(stacked(arr), axis, -1)
    others, first = rows.shape[:-1], axis % rows.ndim
    results = ArrayFunction(np.array)(
        [func1d(rows[at], *args, **kwargs) for at in np.ndindex(others)]
    )
    results = results.reshape(others + results.shape[1:])
    new = range(len(others), results.ndim)
    return np.moveaxis(results, tuple(new), tuple(range(first, first + len(new))))


_NUMBER_TYPES: tuple[type, ...] = (float, int, complex, np.float64, np.float32, np.int64, np.int32)
_NUMBER_TYPES += (np.complex128, np.complex64)
_BY_IDENTITY: dict[Any, Any] = {
    **{kind: _number_type(kind) for kind in _NUMBER_TYPES},
    **maths.SUBSTITUTES,
    **complex_numbers.SUBSTITUTES,
    type: _Type,
    hasattr: _has_attribute,
    getattr: _get_attribute,
    np.poly1d: ArrayFunction(np.poly1d),
    np.fromiter: _from_iterable,
    np.apply_along_axis: _along_axis,
    isinstance: is_instance,
    issubclass: lambda kind, other: issubclass(original_class(kind), original_class(other)),
    np.isscalar: lambda x: np.isscalar(model(x) if isinstance(x, Tensor) else x),
}
_BY_ID = {id(original): ours for original, ours in _BY_IDENTITY.items()}
_BY_ID |= {id(np.r_): _Joiner(np.r_), id(np.c_): _Joiner(np.c_)}
_BY_ID[id(np.empty)] = ArrayFunction(np.zeros)  # every path must see the same entries
_BY_ID[id(np.empty_like)] = ArrayFunction(np.zeros_like)
BUILTINS = {name: _BY_ID.get(id(value), value) for name, value in vars(builtins).items()}


class _TypedList(list[Any]):
    @classmethod
    def empty_list(cls, item_type: Any, allocated: int = 0) -> _TypedList:
        return cls()


class _TypedDict(dict[Any, Any]):
    @classmethod
    def empty(cls, key_type: Any, value_type: Any, n_keys: int = 0) -> _TypedDict:
        return cls()


_NUMBA: dict[str, Any] = {"prange": range, "List": _TypedList, "Dict": _TypedDict}


def substitute(original: Any) -> Any:
    """What stands for one of those libraries' objects, or else the object itself."""
    if id(original) in _BY_ID:
        return _BY_ID[id(original)]
    module = str(getattr(original, "__module__", None) or "").split(".")
    name = getattr(original, "__name__", "")
    if module[0] == "numba":
        is_number = type(original).__name__ in ("Float", "Integer", "Boolean", "Complex")
        if is_number and module[1:3] == ["core", "types"]:
            return substitute(np.dtype(original.name).type)
        return _NUMBA.get(name, original)
    package = module[1] if module[0] == "scipy" and module[1:] else ""
    if (ours := lookup.substitute(original, package)) is not None:
        return ours
    is_routine = callable(original) and not isinstance(original, type) and bool(name)
    if isinstance(original, np.ufunc) or (is_routine and module[0] in ("numpy", "scipy")):
        return ArrayFunction(original, lookup.FUNCTIONS.get((package, name)))
    return original
