"""What the names of Python, NumPy, SciPy and Numba mean inside a traceable function."""

from __future__ import annotations

import builtins
import contextlib
import functools
import itertools
import math
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff import special
from autodiff.core import trees
from autodiff.core.errors import UnsupportedError
from autodiff.numpy_api.convert import as_node, holds_tensors
from autodiff.numpy_api.registry import IMPLEMENTATIONS
from autodiff.tensor import Tensor, wrap
from autodiff.tensor.calls import call
from autodiff.tracing import scipy_linalg

Function = Callable[..., Any]


def as_tensor(x: Any) -> Any:
    """Inside, every float array is a tensor, so that any of them can take a tensor's entries."""
    is_floats = type(x) in (np.ndarray, np.memmap) and x.dtype.kind == "f" and x.itemsize in (4, 8)
    return Tensor(x) if is_floats else x


def _stacked(x: Any) -> Any:
    return wrap(as_node(x)) if isinstance(x, list | tuple) and holds_tensors(x) else x


def is_constant(x: Any) -> bool:
    return not isinstance(x, Tensor) or not (x.node.live or x.node.scope)


def _all_constant(tree: Any) -> bool:
    return all(map(is_constant, trees.flatten(tree)[0]))


def _plain(x: Any) -> Any:
    return x.numpy()[()] if isinstance(x, Tensor) else x


class ArrayFunction:
    """One of NumPy's or SciPy's functions, which also takes lists of tensors."""

    def __init__(self, original: Any, ours: Function | None = None) -> None:
        self._original, self._ours = original, ours

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._original, name)
        return ArrayFunction(found) if callable(found) and not name.startswith("_") else found

    def __eq__(self, other: object) -> bool:
        return self._original == getattr(other, "_original", other)

    def __hash__(self) -> int:
        return hash(self._original)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            result = self._apply(args, kwargs)
        except UnsupportedError:
            if not _all_constant((args, kwargs)):
                raise
            result = self._on_constants(args, kwargs)
        if type(result) in (tuple, list) or hasattr(result, "_fields"):
            with contextlib.suppress(TypeError):  # SciPy's results have fields that are not entries
                return trees.map_leaves(as_tensor, result)
        return as_tensor(result)

    def _apply(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        original = self._original
        if not holds_tensors([*args, *kwargs.values()]):
            return original(*args, **kwargs)
        if original in IMPLEMENTATIONS and not isinstance(original, np.ufunc):
            return call(original, *args, **{k: v for k, v in kwargs.items() if k != "like"})
        if not isinstance(original, np.ufunc) and _all_constant((args, kwargs)):
            return self._on_constants(args, kwargs)
        return (
            self._ours(*args, **kwargs) if self._ours else original(*map(_stacked, args), **kwargs)
        )

    def _on_constants(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The library's own code, on tensors that would be plain arrays outside."""
        leaves, nesting = trees.flatten((args, kwargs))
        copies = list(map(_plain, leaves))
        plain, keywords = trees.unflatten(nesting, copies)
        result = self._original(*plain, **keywords)
        for leaf, array in zip(leaves, copies, strict=True):
            if isinstance(leaf, Tensor) and leaf.shape:
                if not np.array_equal(leaf.numpy(), array, equal_nan=True):
                    leaf[...] = array
                result = leaf if result is array else result
        return result


class _Joiner:
    """`np.r_` or `np.c_`."""

    def __init__(self, original: Any, join: Function) -> None:
        self._original, self._join = original, join

    def __getitem__(self, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        if _all_constant(parts):
            return as_tensor(self._original[trees.map_leaves(_plain, key)])
        if isinstance(parts[0], str):
            raise UnsupportedError(f"The directive {parts[0]!r} takes no tensors. Use np.stack.")
        return self._join([np.r_[x] if isinstance(x, slice) else _stacked(x) for x in parts])


class _NumberType(type):
    """Stands for `float`, `np.float64` and the like: as a conversion, a dtype and a class."""

    original: Any
    dtype: np.dtype

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        x = _stacked(args[0]) if args and issubclass(cls.original, np.generic) else (args or [0])[0]
        if not isinstance(x, Tensor):
            return as_tensor(cls.original(*args, **kwargs))
        if is_constant(x) or (cls.dtype.kind != "f" and x.node.scope is None):
            return as_tensor(cls.original(_plain(x)))
        if issubclass(cls.original, np.generic):
            return x.astype(cls.dtype)
        return wrap(x.reshape(()).astype(cls.dtype).node, weak=True)

    def __instancecheck__(cls, instance: Any) -> bool:
        return is_instance(instance, cls.original)

    def __eq__(cls, other: object) -> bool:
        return cls.original == getattr(other, "original", other)

    def __hash__(cls) -> int:
        return hash(cls.original)

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls.original, name)

    def __getitem__(cls, key: Any) -> Any:
        """`numba.float64[:]`, in a signature that nothing will read."""
        return cls


def _number_type(original: type) -> type:
    return _NumberType(original.__name__, (), {"original": original, "dtype": np.dtype(original)})


def original_class(kind: Any) -> Any:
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
    """A tensor also counts as the array or the number that it stands for."""
    if isinstance(instance, Tensor):
        model = np.empty(0) if instance.shape else instance.dtype.type(0)
        if isinstance(model.item() if instance.weak else model, original_class(kind)):
            return True
    return isinstance(instance, original_class(kind))


def _extreme(original: Function, pairwise: np.ufunc) -> Function:
    def extreme(*args: Any, **kwargs: Any) -> Any:
        entries = list(args[0] if len(args) == 1 else args)
        if "key" in kwargs or not any(isinstance(entry, Tensor) for entry in entries):
            return original(entries, **kwargs)
        result = functools.reduce(pairwise, entries)
        weak = all(type(x) in (int, float) or getattr(x, "weak", False) for x in entries)
        return wrap(result.node, weak)

    return extreme


def _on_tensors(original: Function, ours: Function) -> Function:
    def function(*args: Any, **kwargs: Any) -> Any:
        args = tuple(list(arg) if hasattr(arg, "__next__") else arg for arg in args)
        if _all_constant(args):
            return original(
                *(trees.map_leaves(_plain, args) if holds_tensors(args) else args), **kwargs
            )
        result = ours(*args, **kwargs)
        # The `math` module gives Python floats, which take the precision of what they meet.
        return (
            wrap(result.node, result.dtype != np.float32) if isinstance(result, Tensor) else result
        )

    return function


def _whole(rounding: Function) -> Function:
    return lambda x: NUMBER_TYPES[int](rounding(x))


def _round(x: Any, ndigits: int | None = None) -> Any:
    return _whole(np.rint)(x) if ndigits is None else np.round(x, ndigits)


def _gamma(x: Any) -> Any:
    return np.where((x < 0) & (np.floor(x) % 2 == 1), -1, 1) * np.exp(special.gammaln(x))


def _is_close(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    gap = abs(a - b)
    within = gap <= np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    return (a == b) | (within & np.isfinite(gap))


def _from_iterable(iter: Any, dtype: Any, count: int = -1) -> Any:
    entries = list(iter if count < 0 else itertools.islice(iter, count))
    if _all_constant(entries) or len(entries) < count:
        return as_tensor(np.fromiter(map(_plain, entries), dtype, count))
    return _stacked(entries).astype(dtype)


def _along_axis(func1d: Function, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    rows = np.moveaxis(_stacked(arr), axis, -1)
    others, first = rows.shape[:-1], axis % rows.ndim
    results = ArrayFunction(np.array)(
        [func1d(rows[at], *args, **kwargs) for at in np.ndindex(others)]
    )
    results = results.reshape(others + results.shape[1:])
    new = range(len(others), results.ndim)
    return np.moveaxis(results, tuple(new), tuple(range(first, first + len(new))))


def _decorator(function: Any = None, *args: Any, **options: Any) -> Any:
    """`@njit`, with or without arguments, on a function that is defined inside."""
    return function if hasattr(function, "__code__") else _decorator


_SAME_NAME = "sqrt cbrt exp exp2 expm1 log2 log10 log1p sin cos tan sinh cosh tanh fabs fmod "
_SAME_NAME += "copysign degrees radians isnan isinf isfinite ldexp"
_MATH: dict[str, Function] = {
    **{name: getattr(np, name) for name in _SAME_NAME.split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2")},
    **{f"a{name}h": getattr(np, f"arc{name}h") for name in ("sin", "cos", "tan")},
    **{name: _whole(getattr(np, name)) for name in ("floor", "ceil", "trunc")},
    "log": lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base),
    "pow": lambda x, y: (1.0 * x) ** y,
    "hypot": lambda *sides: (
        np.hypot(*sides) if len(sides) == 2 else np.linalg.norm(_stacked(sides))
    ),
    "dist": lambda p, q: np.linalg.norm(np.subtract(_stacked(p), _stacked(q))),
    "remainder": lambda x, y: x - np.rint(x / y) * y,
    "modf": np.modf,
    "frexp": np.frexp,
    "fsum": sum,
    "isclose": _is_close,
    "erf": special.erf,
    "erfc": special.erfc,
    "lgamma": special.gammaln,
    "gamma": _gamma,
}
NUMBER_TYPES = {
    kind: _number_type(kind) for kind in (float, int, np.float64, np.float32, np.int64, np.int32)
}
_BY_IDENTITY: dict[Any, Any] = {
    **NUMBER_TYPES,
    **{getattr(math, name): _on_tensors(getattr(math, name), ours) for name, ours in _MATH.items()},
    min: _extreme(min, np.minimum),
    max: _extreme(max, np.maximum),
    round: _on_tensors(round, _round),
    np.poly1d: ArrayFunction(np.poly1d),
    np.fromiter: _from_iterable,
    np.apply_along_axis: _along_axis,
    isinstance: is_instance,
    issubclass: lambda kind, other: issubclass(original_class(kind), original_class(other)),
    np.isscalar: lambda x: not x.shape if isinstance(x, Tensor) else np.isscalar(x),
}
_BY_ID = {id(original): ours for original, ours in _BY_IDENTITY.items()}
_BY_ID |= {id(np.r_): _Joiner(np.r_, np.hstack), id(np.c_): _Joiner(np.c_, np.column_stack)}
_BY_ID[id(np.empty)] = ArrayFunction(np.zeros)  # every path must see the same entries
_BY_ID[id(np.empty_like)] = ArrayFunction(np.zeros_like)
BUILTINS = {name: _BY_ID.get(id(value), value) for name, value in vars(builtins).items()}

_SCIPY: dict[tuple[str, str], Function] = {
    **{("special", name): getattr(special, name) for name in special.__all__},
    **{("linalg", name): getattr(scipy_linalg, name) for name in scipy_linalg.NAMES},
}


class _TypedList(list[Any]):
    @classmethod
    def empty_list(cls, item_type: Any, allocated: int = 0) -> _TypedList:
        return cls()


class _TypedDict(dict[Any, Any]):
    @classmethod
    def empty(cls, key_type: Any, value_type: Any, n_keys: int = 0) -> _TypedDict:
        return cls()


_NUMBA: dict[str, Any] = {
    "njit": _decorator,
    "jit": _decorator,
    "prange": range,
    "List": _TypedList,
    "Dict": _TypedDict,
}


def substitute(original: Any) -> Any:
    """What stands for one of those libraries' objects, or else the object itself."""
    if id(original) in _BY_ID:
        return _BY_ID[id(original)]
    module = str(getattr(original, "__module__", None) or "").split(".")
    name = getattr(original, "__name__", "")
    if module[0] == "numba":
        if module[1:3] == ["core", "types"] and type(original).__name__ in (
            "Float",
            "Integer",
            "Boolean",
        ):
            return substitute(np.dtype(original.name).type)
        return _NUMBA.get(name, original)
    is_routine = callable(original) and not isinstance(original, type) and bool(name)
    if isinstance(original, np.ufunc) or (is_routine and module[0] in ("numpy", "scipy")):
        return ArrayFunction(
            original, _SCIPY.get((module[1], name)) if module[1:] and module[0] == "scipy" else None
        )
    return original
