"""What stands for the classes, matrices and functions of `scipy.sparse` in a traceable function.

A matrix of constants stays SciPy's, in a subclass whose operators give way when they meet a tensor.
"""

from __future__ import annotations

import functools
import inspect
from typing import Any

from autodiff.core import trees
from autodiff.core.errors import UnsupportedError, user_line
from autodiff.core.user_code import package_of
from autodiff.numpy_api.sparse import is_sparse
from autodiff.tensor import Tensor
from autodiff.tracing.array_functions import ArrayFunction
from autodiff.tracing.constants import Function, as_tensor, is_constant, plain
from autodiff.tracing.scipy_api.sparse_functions import FUNCTIONS, Factors, construct
from autodiff.tracing.scipy_api.sparse_tensor import SparseTensor, lift, unsupported

_OPERATORS = [f"__{side}{name}__" for name in ("add", "sub", "mul", "matmul") for side in ("", "r")]
_LIFTING = {*_OPERATORS, "__truediv__", "dot", "multiply"}
_IN_PLACE = {"__imul__", "__itruediv__", "__setitem__", "setdiag"}
_OTHERS = {"__abs__", "__getitem__", "__neg__", "__pow__"}


def _varies(tree: Any) -> bool:
    return any(type(x) is SparseTensor or not is_constant(x) for x in trees.flatten(tree)[0])


def _has_substitute(kind: type) -> bool:
    """A DOK matrix is a dict, and a traceable function copies it as one."""
    return package_of(kind) == "scipy" and hasattr(kind, "tocoo") and not issubclass(kind, dict)


def _adopted(x: Any) -> Any:
    """For one of SciPy's matrices, the same one in the class that stands for its own."""
    kind: Any = type(x)
    if not _has_substitute(kind) or _class_for(kind) is kind:
        return x
    twin: Any = object.__new__(_class_for(kind))
    twin.__dict__ = vars(x)
    return twin


def _on_constants(function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    if not any(isinstance(x, Tensor) for x in trees.flatten((args, kwargs))[0]):
        return _adopted(function(*args, **kwargs))
    args, kwargs = trees.map_leaves(plain, (args, kwargs))
    return as_tensor(_adopted(function(*args, **kwargs)))


def _cannot_take(name: str) -> UnsupportedError:
    return UnsupportedError(
        f"{user_line()}: {name} would put a tensor into a sparse matrix of constants. Make a new "
        "one, as a = a * t and csr_array((values, (rows, columns))) do."
    )


def _method(name: str, original: Function) -> Function:
    @functools.wraps(original)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not _varies((args, kwargs)):
            return _on_constants(functools.partial(original, self), args, kwargs)
        if name not in _LIFTING:
            raise _cannot_take(name) if name in _IN_PLACE else unsupported(f"{name} with a tensor")
        return getattr(lift(self), name)(*args, **kwargs)

    return method


def _assign(self: Any, name: str, value: Any) -> None:
    if not is_constant(value):
        raise _cannot_take(f"Assigning to .{name}")
    object.__setattr__(self, name, plain(value))


def _missing(self: Any, name: str) -> None:
    """A tensor's operators look for this on the object and defer. NumPy's look on the class."""
    if name != "__array_ufunc__":
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")


@functools.cache
def _class_for(original: Any) -> Any:
    if "__traceable_original__" in vars(original):
        return original

    def new(kind: type, *args: Any, **kwargs: Any) -> Any:
        if kind is twin and _varies((args, kwargs)):
            return construct(original, *args, **kwargs)
        return object.__new__(kind)

    def initialise(self: Any, *args: Any, **kwargs: Any) -> None:
        _on_constants(functools.partial(original.__init__, self), args, kwargs)

    members = {
        name: _method(name, member)
        for name, member in inspect.getmembers(original, inspect.isfunction)
        if name in _LIFTING | _IN_PLACE | _OTHERS or not name.startswith("_")
    }
    members |= {
        "__module__": original.__module__,
        "__traceable_original__": original,
        "__new__": new,
        "__init__": initialise,
        "__getattr__": _missing,
        "__setattr__": _assign,
        "__reduce_ex__": lambda self, protocol: (object.__new__, (original,), vars(self)),
    }
    twin = type(original)(original.__name__, (original,), members)
    return twin


def _function_for(original: Function) -> Function:
    name = original.__name__

    @functools.wraps(original)
    def function(*args: Any, **kwargs: Any) -> Any:
        if name in FUNCTIONS and _varies((args, kwargs)):
            return FUNCTIONS[name](original, *args, **kwargs)
        holds_ours = any(type(x) is SparseTensor for x in trees.flatten((args, kwargs))[0])
        if holds_ours and not name.startswith("is"):
            raise unsupported(f"SciPy's {name}")
        result = ArrayFunction(original)(*args, **kwargs)
        if name in ("splu", "factorized"):
            matrix = args[0] if args else kwargs["A"]
            own = getattr(result, "__self__", result)
            if matrix.dtype.kind != "c" and hasattr(own, "L"):
                return Factors(matrix, own) if name == "splu" else Factors(matrix, own).solve
        return _adopted(result)

    return function


def substitute(original: Any) -> Any:
    """What stands for an object of `scipy.sparse`, or else the object itself."""
    if isinstance(original, type):
        return _class_for(original) if _has_substitute(original) else original
    if is_sparse(original):
        return _adopted(original)
    if callable(original) and hasattr(original, "__name__"):
        return _function_for(original)
    return original
