"""NumPy's order of complex numbers: by their real parts, and then by their imaginary parts."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from autodiff.complex_api.reductions import along_one
from autodiff.complex_api.tensors import as_complex, implements_complex, joined


def _compare(strictly: np.ufunc, ufunc: np.ufunc, a: Any, b: Any) -> Any:
    a, b = as_complex(a), as_complex(b)
    by_real = strictly(a.real, b.real) & ~(np.isnan(a.imag) | np.isnan(b.imag))
    return by_real | ((a.real == b.real) & ufunc(a.imag, b.imag))


for _strictly, _or_equal in ((np.less, np.less_equal), (np.greater, np.greater_equal)):
    for _ufunc in (_strictly, _or_equal):
        implements_complex(_ufunc)(functools.partial(_compare, _strictly, _ufunc))


@implements_complex(np.argsort)
def argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a, axis = (as_complex(a).ravel(), 0) if axis is None else (as_complex(a), axis)
    order = np.argsort(a.imag, axis, kind, stable=stable)
    for key in (a.real, 2 * np.isnan(a.real) + np.isnan(a.imag)):
        within = np.argsort(np.take_along_axis(key, order, axis), axis)
        order = np.take_along_axis(order, within, axis)
    return order


@implements_complex(np.sort)
def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    return np.take_along_axis(as_complex(a), argsort(a, axis, kind, stable=stable), axis)


def _register_extreme(extreme: Any, position: Any, *others: Any) -> None:
    def winners(a: Any, axis: Any) -> tuple[Any, Any, tuple[int, ...]]:
        """The rows to reduce, which entries are extreme or else NaN, and the kept shape."""
        rows, kept = along_one(as_complex(a), axis)
        leads, spoilt = rows.real == extreme(rows.real, 0), np.isnan(rows)
        imag = np.where(leads, rows.imag, -np.inf if extreme is np.max else np.inf)
        return rows, np.where(np.any(spoilt, 0), spoilt, leads & (imag == extreme(imag, 0))), kept

    @implements_complex(position)
    def find(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        _, wins, kept = winners(a, axis)
        return np.argmax(wins, 0).reshape(kept) if keepdims else np.argmax(wins, 0)

    @implements_complex(extreme, *others)
    def reduce(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        rows, wins, kept = winners(a, axis)
        first = np.take_along_axis(rows, np.argmax(wins, 0, keepdims=True), 0)[0, ...]
        # Each offset is 0, and shares the derivative among ties. Their sum could overflow.
        is_tied, count = wins & np.isfinite(rows), np.sum(wins, 0).astype(rows.real.dtype)
        offsets = np.sum(np.where(is_tied, first - rows, 0), 0)
        found = first - joined(offsets.real / count, offsets.imag / count)
        return found.reshape(kept) if keepdims else found


_register_extreme(np.max, np.argmax, np.amax)
_register_extreme(np.min, np.argmin, np.amin)
