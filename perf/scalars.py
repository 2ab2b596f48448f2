"""A NumPy function on another library's scalars, which object arrays hold one to an entry."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np


class Scalar:
    """Wraps a scalar of CasADi or Dr.Jit, which NumPy would otherwise take for an array."""

    def __init__(self, expression: Any, library: Any) -> None:
        self.expression, self.library = expression, library

    def apply(self, operation: Callable[..., Any], *others: Any) -> Any:
        if any(isinstance(other, np.ndarray) for other in others):
            return NotImplemented
        return Scalar(operation(self.expression, *map(_expression, others)), self.library)

    def __getattr__(self, name: str) -> Any:
        """NumPy computes `np.sin(entry)` as `entry.sin()`."""
        if not isinstance(getattr(np, name, None), np.ufunc):
            raise AttributeError(name)
        return partial(self.apply, getattr(self.library, name.replace("arc", "a")))

    def __bool__(self) -> bool:
        raise TypeError("a symbol has no truth value")

    def __eq__(self, other: object) -> bool:
        raise TypeError("symbols cannot be compared")  # by identity, it would be another function

    def __neg__(self) -> Any:
        return self.apply(operator.neg)

    def __abs__(self) -> Any:
        return self.apply(getattr(self.library, "fabs", abs))


def _add_operator(name: str) -> None:
    operation = getattr(operator, name)
    setattr(Scalar, f"__{name}__", lambda x, y: x.apply(operation, y))
    setattr(Scalar, f"__r{name}__", lambda x, y: x.apply(lambda a, b: operation(b, a), y))


for _name in ("add", "sub", "mul", "truediv", "pow"):
    _add_operator(_name)


def _expression(value: Any) -> Any:
    return value.expression if isinstance(value, Scalar) else float(value)


def on_scalars(
    function: Callable[[Any], Any], entries: Sequence[Any], shape: tuple[int, ...], library: Any
) -> tuple[list[Any], tuple[int, ...]]:
    """The entries and the shape of the function's result, given those of its argument."""
    argument = np.array([Scalar(x, library) for x in entries]).reshape(shape)
    with np.errstate(all="ignore"):  # NumPy would report flags that the library's own code raised
        result = np.asarray(function(argument))
    return [*map(_expression, result.ravel())], result.shape
