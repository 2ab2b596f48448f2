"""Splits a complex number, array or tensor into two real parts, and joins them again.

No node is complex, so every transform does this to its arguments and results.
"""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from autodiff.core.handle import Handle


class Parts(NamedTuple):
    """A real and an imaginary part side by side. They may be anything, such as two shapes."""

    real: Any
    imag: Any


tensors = SimpleNamespace(kind=None, join=None)
"""The class of complex tensors, and how two real ones make one."""


def register(kind: type, join: Callable[[Any, Any], Any]) -> None:
    tensors.kind, tensors.join = kind, join


def is_complex(x: Any) -> bool:
    return type(x) is complex or getattr(getattr(x, "dtype", None), "kind", None) == "c"


def holds_complex(x: Any) -> bool:
    """Whether it is complex, or is nested lists or tuples with something complex in them."""
    if isinstance(x, list | tuple):
        return any(holds_complex(each) for each in x if type(each) is not float)
    return is_complex(x)


def split(x: Any) -> Parts:
    """The real and imaginary parts. An array's are copies, as views would seem to overlap."""
    if isinstance(x, Handle | complex | np.generic) or hasattr(x, "dask"):
        return Parts(x.real, x.imag)
    array = np.asanyarray(x)
    return Parts(array.real.copy("K"), array.imag.copy("K"))


def plain_complex(real: Any, imag: Any) -> Any:
    """`real + 1j * imag`, but exact for infinities and signed zeros."""
    if type(real) is float and type(imag) is float:
        return complex(real, imag)
    found = np.empty(np.broadcast(real, imag).shape, np.result_type(real, imag, 1j))
    found.real, found.imag = real, imag
    return found if found.shape else found[()]


def join(real: Any, imag: Any) -> Any:
    """The complex number, array or tensor with these parts, or `Parts` if they are no numbers."""
    numbers = (Handle, np.ndarray, np.generic, float)
    if hasattr(real, "dask"):
        return real + 1j * imag
    if not (isinstance(real, numbers) and isinstance(imag, numbers)):
        return Parts(real, imag)
    is_plain = not (isinstance(real, Handle) or isinstance(imag, Handle))
    return plain_complex(real, imag) if is_plain else tensors.join(real, imag)
