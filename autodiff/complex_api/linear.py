"""Functions that are linear in their arrays, and so act on the parts one by one."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.complex_api.tensors import (
    ComplexTensor,
    as_complex,
    implements_complex,
    joined,
    parts_of,
    real_dtype,
)
from autodiff.core import trees
from autodiff.core.complex_parts import holds_complex
from autodiff.numpy_api.convert import as_node
from autodiff.numpy_api.registry import complex_refusal, find
from autodiff.tensor import Tensor, wrap
from autodiff.tensor.dispatch import call_real

_ALSO_DATA = {"append", "constant_values", "default", "initial", "prepend", "to_begin", "to_end"}
_OF_FIRST = """
    around array array_split asanyarray asarray ascontiguousarray asfortranarray atleast_1d
    atleast_2d atleast_3d block broadcast_to column_stack concatenate copy cumsum cumulative_sum
    delete diag diagflat diagonal diff dsplit dstack ediff1d empty_like expand_dims flip fliplr
    flipud gradient hsplit hstack matrix_transpose mean moveaxis nan_to_num pad ravel repeat reshape
    roll rollaxis rot90 round split squeeze stack sum swapaxes take take_along_axis tile trace
    transpose trapezoid tril triu unstack vsplit vstack zeros_like
"""
_DATA: dict[Any, Sequence[str] | None] = {
    **dict.fromkeys([getattr(np, name) for name in _OF_FIRST.split()]),
    **dict.fromkeys([np.add.reduce, np.add.accumulate, np.lib.stride_tricks.sliding_window_view]),
    **dict.fromkeys([np.linalg.diagonal, np.linalg.trace, np.linalg.matrix_transpose]),
    np.append: ("arr", "values"),
    np.insert: ("arr", "values"),
    np.compress: ("a",),
    np.extract: ("arr",),
    np.where: ("x", "y"),
    np.select: ("choicelist",),
    np.linspace: ("start", "stop"),
    np.interp: ("fp", "left", "right"),
    np.full: ("fill_value",),
    np.full_like: ("a", "fill_value"),
    np.copyto: ("dst", "src"),
    np.put: ("a", "v"),
    np.fill_diagonal: ("a", "val"),
    np.put_along_axis: ("arr", "values"),
}
"""For each function, the parameters that are its arrays. None is for the first alone."""
_WRITING = (np.copyto, np.put, np.fill_diagonal, np.put_along_axis)


def _as_tensors(part: Any) -> Any:
    return wrap(as_node(part)) if isinstance(part, np.ndarray) else part


def _by_parts(original: Any, names: Sequence[str] | None, *arguments: Any, **keywords: Any) -> Any:
    """Call `original` on the real parts and on the imaginary parts, and join the results."""
    implementation = find(original)
    arguments, keywords, _ = implementation.fit(arguments, keywords)  # type: ignore[assignment]
    signature = inspect.signature(implementation.function)
    given = signature.bind(*arguments, **keywords).arguments
    data = given.keys() & {*(names or [implementation.first]), *_ALSO_DATA}
    dtype = given.get("dtype")
    if any(holds_complex(given[name]) for name in given.keys() - data - {"dtype"}):
        raise complex_refusal(original, "such an argument")
    if (dtype is not None and np.dtype(dtype).kind != "c") or (
        original in _WRITING and not isinstance(given[implementation.first], ComplexTensor)
    ):
        raise TypeError(f"np.{original.__name__} would lose an imaginary part. Take z.real first.")
    if original is np.pad and given.get("mode") in ("maximum", "median", "minimum"):
        raise complex_refusal(original, f"mode={given['mode']!r}")
    if original is np.full_like and dtype is None and not holds_complex(given["a"]):
        raise TypeError("np.full_like would lose an imaginary part. Pass dtype=complex.")
    found = []
    for side in (0, 1):
        own = given | {name: _as_tensors(parts_of(given[name])[side]) for name in data}
        bound = inspect.BoundArguments(
            signature, own | ({"dtype": real_dtype(dtype)} if dtype else {})
        )
        found.append(trees.flatten(call_real(original, *bound.args, **bound.kwargs)))
    (reals, nesting), (imags, _) = found
    return trees.unflatten(nesting, map(joined, reals, imags))


for _original, _names in _DATA.items():
    implements_complex(_original)(functools.partial(_by_parts, _original, _names))


@implements_complex(np.ones_like)
def ones_like(a: Any, *arguments: Any, **keywords: Any) -> Any:
    return _by_parts(np.full_like, _DATA[np.full_like], a, 1, *arguments, **keywords)


def _of_sizes(original: Any, *arguments: Any, **keywords: Any) -> Any:
    return ComplexTensor(original(*arguments, **keywords))


for _original in (np.empty, np.eye, np.identity, np.ones, np.zeros):
    implements_complex(_original)(functools.partial(_of_sizes, _original))


@implements_complex(np.broadcast_arrays)
def broadcast_arrays(*args: Any) -> Any:
    shape = np.broadcast_shapes(*map(np.shape, args))
    return tuple(np.broadcast_to(x, shape) for x in args)


def _product(original: Any, *arguments: Any, **keywords: Any) -> Any:
    """Linear in each of its arrays, so the sum over every choice of their parts."""
    places = [at for at, x in enumerate(arguments) if holds_complex(x)]
    if any(map(holds_complex, keywords.values())) or not places:
        raise complex_refusal(original, "arrays by keyword, or dtype=")
    sums: list[Any] = [None, None]
    for sides in itertools.product((0, 1), repeat=len(places)):
        chosen = {at: parts_of(arguments[at])[side] for at, side in zip(places, sides, strict=True)}
        term = call_real(
            original, *(chosen.get(*each) for each in enumerate(arguments)), **keywords
        )
        turns, part = divmod(sum(sides), 2)
        term = -term if turns % 2 else term
        sums[part] = term if sums[part] is None else sums[part] + term
    return joined(*sums)


def _conjugating(original: Any, position: int, *arguments: Any, **keywords: Any) -> Any:
    own = [
        as_complex(x).conj() if at == position and holds_complex(x) else x
        for at, x in enumerate(arguments)
    ]
    return _product(original, *own, **keywords)


_PRODUCTS = [getattr(np, name) for name in ("convolve", "cross", "dot", "einsum", "inner", "kron")]
_PRODUCTS += [np.matmul, np.matvec, np.outer, np.tensordot]
_PRODUCTS += [np.linalg.cross, np.linalg.matmul, np.linalg.outer, np.linalg.tensordot]
for _original in _PRODUCTS:
    implements_complex(_original)(functools.partial(_product, _original))
for _original in (np.vdot, np.vecdot, np.vecmat, np.linalg.vecdot, np.correlate):
    _position = int(_original is np.correlate)
    implements_complex(_original)(functools.partial(_conjugating, _original, _position))


def _at(ufunc: np.ufunc, target: Tensor, key: Any, value: Any) -> None:
    if not isinstance(target, ComplexTensor):
        raise TypeError(f"np.{ufunc.__name__}.at would lose an imaginary part. Take z.real first.")
    for part, own in zip(parts_of(target), parts_of(value), strict=True):
        ufunc.at(part, key, own)


def _outer(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    return ufunc(as_complex(a)[(..., *[None] * np.ndim(b))], b)


_ufunc: np.ufunc
for _ufunc in (np.add, np.subtract):
    implements_complex(_ufunc.at)(functools.partial(_at, _ufunc))
for _ufunc in (np.add, np.subtract, np.multiply, np.divide, np.power):
    implements_complex(_ufunc.outer)(functools.partial(_outer, _ufunc))
