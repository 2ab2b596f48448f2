"""The order in memory that NumPy gives a new array, which decides whether a reshape is a view.

NumPy itself is asked, on small models of the operands, and only where the answer may not be C.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.core.handle import Handle
from autodiff.core.node import Node, Shape
from autodiff.tensor.layout import Spacing, is_permuted, make_layout, spacing_of

_LONGEST = 8
"""A model's axes are cut to this length, unless NumPy then rejects the call."""

_LARGEST = 1 << 20
"""No model has more entries. A result that would need one is taken to have C's order."""

REORDERING = frozenset([np.einsum, np.linspace, np.argwhere, np.delete, np.asfortranarray])
"""These may give another order even when all their operands have C's."""


class _Model(NamedTuple):
    """The shape and layout of an operand, from which a small stand-in for NumPy is built."""

    shape: Shape
    strides: Shape
    width: int
    kind: str

    def build(self, longest: int | None) -> np.ndarray:
        """The array, with entries that suit any function: valid indices, definite matrices."""
        shape = tuple(min(length, longest or length) for length in self.shape)
        if math.prod(shape) > _LARGEST:
            raise ValueError("The model is too large.")
        pairs = zip(shape, self.strides or [1] * len(shape), strict=True)
        held = tuple(length if stride else min(length, 1) for length, stride in pairs)
        dtype = {"f": np.float64, "b": np.bool_}.get(self.kind, np.int64)
        spacing = spacing_of(self.shape, self.strides, self.width) if self.strides else None
        array = make_layout(held, spacing, dtype)
        array[...] = self.kind in "fb"
        if self.kind == "f" and array.ndim > 1:
            array += np.eye(held[-2], held[-1])
        return array if held == shape else np.broadcast_to(array, shape)


def _described(argument: Any) -> Any:
    """What of an argument can bear on the result's order, in a form that can be hashed."""
    if isinstance(argument, Handle | Node):
        link = getattr(argument, "_link", None)
        strides = () if link is None else link.layout.strides
        return _Model(argument.shape, strides, 1, argument.dtype.kind)  # type: ignore[union-attr]
    if isinstance(argument, np.ndarray):
        return _Model(argument.shape, argument.strides, argument.itemsize, argument.dtype.kind)
    if isinstance(argument, list | tuple):
        return (list if isinstance(argument, list) else tuple, *map(_described, argument))
    if isinstance(argument, dict):
        return (dict, *map(_described, argument.items()))
    if isinstance(argument, slice):
        return (slice, *map(_described, (argument.start, argument.stop, argument.step)))
    if isinstance(argument, float | np.floating):
        return 0.5
    return argument if argument.__hash__ else _described(np.asarray(argument))


def _built(description: Any, longest: int | None) -> Any:
    if isinstance(description, _Model):
        return description.build(longest)
    if not isinstance(description, tuple):
        return description
    kind, *parts = description
    parts = [_built(part, longest) for part in parts]
    return slice(*parts) if kind is slice else kind(parts)


@functools.lru_cache(maxsize=1024)
def _ask(function: Any, arguments: Any, keywords: Any, ranks: tuple[int, ...]) -> list[Spacing]:
    """Call NumPy's function on the models, and give the spacing of each of its results."""
    # NumPy's einsum loops over every combination of its subscripts.
    for longest in (2,) if function is np.einsum else (_LONGEST, None):
        try:
            with np.errstate(all="ignore"):
                found = function(*_built(arguments, longest), **_built(keywords, longest))
        except (ArithmeticError, IndexError, TypeError, ValueError, Warning):
            continue
        parts = list(map(np.asarray, found if isinstance(found, list | tuple) else [found]))
        if all(part.size for part in parts if part.ndim > 1) and len(parts) == len(ranks):
            return [
                spacing_of(part.shape, part.strides, part.itemsize) if part.ndim == rank else None
                for part, rank in zip(parts, ranks, strict=True)
            ]
    return [None] * len(ranks)


def spacings(
    function: Any, arguments: Sequence[Any], keywords: dict[str, Any], ranks: tuple[int, ...]
) -> list[Spacing]:
    """How NumPy would lay out each result of the call. `ranks` has their numbers of axes."""
    if function is np.einsum and len(arguments) > _LONGEST:
        return [None] * len(ranks)
    if function is np.clip and len(arguments) == 2:  # the method takes one bound alone
        keywords = {"a_max": keywords.get("max")}
    return _ask(function, _described(arguments), _described(keywords), ranks)


@functools.lru_cache(maxsize=1024)
def elementwise_spacing(*operands: tuple[Shape, Shape]) -> Spacing:
    """The spacing of a ufunc's result, from each operand's shape and strides."""
    models = [_Model(shape, strides, 1, "f") for shape, strides in operands]
    rank = max(len(model.shape) for model in models)
    function = np.add if len(models) == 2 else np.positive
    return _ask(function, (tuple, *models), (dict,), (rank,))[0]


def leaves_c_order(arguments: Iterable[Any]) -> bool:
    """Whether any is an array in another order than C's, or asks for Fortran's."""
    for each in arguments:
        if isinstance(each, Handle):
            link = each._link  # type: ignore[attr-defined]
            if link is not None and link.permuted:
                return True
        elif isinstance(each, np.ndarray):
            if is_permuted(each):
                return True
        elif isinstance(each, str):
            if each in ("F", "f"):
                return True
        elif isinstance(each, list | tuple) and leaves_c_order(each):
            return True
    return False
