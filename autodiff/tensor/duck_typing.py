"""Lets a tensor pass for the array or number that it stands for, inside a transform.

Existing code asks `isinstance(x, float)`, calls `len(x)`, or uses `x` as a key. It must take the
same branches on a tensor as on plain values, or else get an error.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import TYPE_CHECKING, Any

import numpy as np

from autodiff.core import trees
from autodiff.core.caller_bytecode import last_argument, makes_key, use_of_key
from autodiff.core.errors import (
    TraceError,
    UnsupportedError,
    frame_outside,
    is_library,
    is_ours,
    module_of,
    user_line,
)
from autodiff.core.state import state
from autodiff.tensor.gradients import Differentiable
from autodiff.tensor.plain_uses import goes_on_plainly

_INSTEAD_OF_KEY = "Compare it with ==, index an array with it, or make the argument static."


class NoLengthError(TypeError, AttributeError):
    """A TypeError for len(), and an AttributeError for hasattr()."""


class UnsupportedAttributeError(UnsupportedError, AttributeError):
    """The plain value has the attribute, and a tensor does not."""


class _LookUp(threading.local):
    place: tuple[int, int, int] | None = None
    """The last tensor that was hashed by its value although it has a derivative, and where."""


_look_up = _LookUp()


def _is_inside() -> bool:
    return bool(state.depth) or state.decide is not None


def _passes_for_plain(tensor: Any, frame: FrameType | None) -> bool:
    """Whether to tell the code in `frame` that the tensor has a plain value's class.

    Libraries are told the truth, and so is code that would go on to need a plain value.
    """
    if frame is None or is_ours(frame):  # as it is for nearly every call
        return False
    frame = frame_outside(lambda x: x.f_code.co_name in ("__instancecheck__", "isscalar"), frame)
    if frame is not None and module_of(frame) == "functools":  # singledispatch
        frame = frame.f_back
        if frame is not None and is_ours(frame):
            return True
    return frame is not None and not is_library(frame) and not _would_fail(tensor, frame)


def _would_fail(tensor: Any, frame: FrameType) -> bool:
    """Whether the code, told that this is a plain value, would do what a tensor cannot."""
    is_unknown = not tensor.shape and any(x.node.scope for x in trees.flatten(tensor)[0])
    return state.decide is None and goes_on_plainly(frame, is_unknown)


def _is_collections(frame: FrameType) -> bool:
    """Whether the code is in `collections`, whose classes hash for their callers."""
    return module_of(frame).partition(".")[0] == "collections"


def model(tensor: Any) -> Any:
    """An array or a number of the class that the tensor stands for."""
    if tensor._is_mutable():
        return np.empty((0,) * tensor.ndim, tensor.dtype)
    return tensor.dtype.type(0).item() if tensor.weak else tensor.dtype.type(0)


class DuckTyped(Differentiable):
    """The part of `Tensor` that answers `isinstance`, `len`, `hash` and `str`."""

    __slots__ = ("_is_key",)

    _is_key: bool
    """Set once it has been hashed by identity, as it then always must be."""

    if TYPE_CHECKING:

        def __len__(self) -> int: ...
        def __iter__(self) -> Iterator[Any]: ...

    else:

        @property
        def __class__(self) -> type:
            """`isinstance` turns to this when the real class is not the one that it asked for."""
            if (state.depth or state.decide) and _passes_for_plain(self, sys._getframe().f_back):
                return type(model(self))
            return type(self)

        @property
        def __len__(self) -> Callable[[], int]:
            if not self._is_mutable() and (
                is_library(frame := sys._getframe(1)) or not _would_fail(self, frame)
            ):
                self._length()
            return self._length

        @property
        def __iter__(self) -> Callable[[], Iterator[Any]]:
            # Only hasattr() may find none: iter() would go on to index the tensor.
            if (
                not self._is_mutable()
                and last_argument(sys._getframe(1)) == "__iter__"
                and not _would_fail(self, sys._getframe(1))
            ):
                self._length()
            return self._entries

    def _length(self) -> int:
        if not self.shape:
            raise NoLengthError("A 0-d tensor has no len(). Use .size, or .reshape(-1) first.")
        return self.shape[0]

    def _entries(self: Any) -> Iterator[Any]:
        return map(self.__getitem__, range(self._length()))

    def __hash__(self) -> int:
        """By identity, unless the user's code looks a number up in a dict or a set."""
        if self._link is None and not self._node.shape and not hasattr(self, "_is_key"):
            frame = frame_outside(_is_collections, sys._getframe().f_back)
            if frame is not None and self._is_keyed_by_value(frame):
                return hash(
                    self._node.require_value("A key of a dict or a set", _INSTEAD_OF_KEY)[()]
                )
            self._is_key = True
        return object.__hash__(self)

    def _is_keyed_by_value(self, frame: FrameType) -> bool:
        node = self._node
        if node.scope is None and node.dtype.kind != "f":
            return True
        if not _is_inside() or is_library(frame):
            return False
        if node.scope is None and not node.live:
            return True
        use = use_of_key(frame.f_code, frame.f_lasti)
        if use == "store" and state.decide:  # code for plain numbers has no use for identity
            use = "look-up"
        if node.live and use == "look-up":
            _look_up.place = id(self), id(frame), frame.f_lasti
        return use == "look-up" or (use == "store" and node.dtype.kind != "f")

    def _check_found(self, other: Any) -> None:
        """Raise if a dict has just found a live tensor's value among its keys."""
        if _look_up.place is None or _look_up.place[0] not in (id(self), id(other)):
            return
        frame = frame_outside(_is_collections, sys._getframe(2))
        if _look_up.place[1:] == (id(frame), frame.f_lasti):
            raise TraceError(
                f"{user_line()}: a value that is being differentiated was found among the keys of "
                "a dict or a set. What is stored for it has no derivative. Compare it with ==, or "
                "look up t.numpy().item() if none is needed."
            )

    def _as_text(self, convert: Callable[[Any], str]) -> str | None:
        """The plain number's text, if the user's code is making a key of it."""
        frame = sys._getframe(1).f_back
        if self.shape or frame is None or not _is_inside() or is_library(frame):
            return None
        if not makes_key(frame.f_code, frame.f_lasti):
            return None
        value = self.node.require_value("A key made of a number's text", _INSTEAD_OF_KEY)[()]
        return convert(value.item() if self.weak else value)

    def __repr__(self) -> str:
        return self._as_text(repr) or self._description()

    def __str__(self) -> str:
        return self._as_text(str) or self._description()

    def __format__(self, specification: str) -> str:
        if text := self._as_text(lambda value: format(value, specification)):
            return text
        value = self.node.value if specification else None
        return self._description() if value is None else format(value, specification)

    def _description(self) -> str:
        node = self.node
        details = f"dtype={node.dtype}, stop_gradient={not node.live}"
        if node.value is None:
            return f"Tensor(shape={node.shape}, {details})"
        entries = np.array2string(np.asarray(node.value), separator=", ", prefix="Tensor(")
        return f"Tensor({entries}, {details})"


def refuse_missing_attributes(kind: type) -> None:
    """Give the class a property that raises our error for each plain attribute it lacks.

    With a bare AttributeError for `.flags`, the user's `except` could silently take another branch.
    """

    def missing(name: str) -> property:
        def get(tensor: Any) -> Any:
            if not hasattr(model(tensor), name):
                raise AttributeError(f"'Tensor' object has no attribute {name!r}")
            raise UnsupportedAttributeError(
                f"{user_line()}: a tensor has no .{name}. Use NumPy's functions on it, or "
                f"t.numpy().{name} if no derivative is needed."
            )

        return property(get)

    for name in {*dir(np.ndarray), *dir(float), *dir(int)} - set(dir(kind)):
        # Libraries take an object with a numerator for a fraction.
        if not name.startswith("_") and name not in ("numerator", "denominator"):
            setattr(kind, name, missing(name))
