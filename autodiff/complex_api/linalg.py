"""Linear algebra on complex matrices, mostly through real ones of twice the size."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.complex_api.tensors import (
    ComplexTensor,
    as_complex,
    as_pairs,
    from_pair,
    implements_complex,
    joined,
    paired,
)
from autodiff.control.own_rules import with_rule
from autodiff.core.complex_parts import plain_complex
from autodiff.core.node import Node, Nodes, Spec
from autodiff.numpy_api.linalg import EighResult, SlogdetResult, reads_lower, square
from autodiff.numpy_api.norms import infinite_if_singular
from autodiff.numpy_api.registry import complex_refusal
from autodiff.primitives.callbacks import callback
from autodiff.primitives.elementwise import fill_absent
from autodiff.primitives.kinks import unknown_beyond
from autodiff.primitives.linalg.solving import inverse_p
from autodiff.primitives.linalg.spectra import least_gaps
from autodiff.tensor import wrap

_LARGEST_EXPANDED = 4
_TIE_ROUNDINGS = 16


def _square(a: Any, name: str) -> ComplexTensor:
    a = as_complex(a)
    square(a.real.node, name)
    return a


def _in_rows(a: Any) -> Any:
    """A real matrix of twice the height: each row's real parts, and then its imaginary parts."""
    return np.stack([a.real, a.imag], -2).reshape(*a.shape[:-2], 2 * a.shape[-2], a.shape[-1])


def embedded(a: Any) -> Any:
    """The real matrix with a block [[x, -y], [y, x]] for each x + iy. Products keep that form."""
    columns = np.stack([_in_rows(a), _in_rows(joined(-a.imag, a.real))], -1)
    return columns.reshape(*a.shape[:-2], 2 * a.shape[-2], 2 * a.shape[-1])


def _from_rows(rows: Any) -> ComplexTensor:
    return joined(rows[..., ::2, :].copy(), rows[..., 1::2, :].copy())


def through_real(function: Callable[..., Any], a: Any, *arguments: Any, **keywords: Any) -> Any:
    """A matrix function of complex `a`, from the same function of `embedded(a)`."""
    return _from_rows(function(embedded(as_complex(a)), *arguments, **keywords)[..., ::2])


implements_complex(np.linalg.pinv)(functools.partial(through_real, np.linalg.pinv))


@implements_complex(np.linalg.inv)
def inv(a: Any) -> Any:
    a = _square(a, "inv")
    return solve(a, np.eye(a.shape[-1], dtype=a.real.dtype))


@implements_complex(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    a, b = map(from_pair, as_pairs(_square(a, "solve"), b))
    if not b.shape or b.shape[max(b.ndim - 2, 0)] != a.shape[-1]:
        np.linalg.solve(a.real, b.real)  # which explains
    found = _from_rows(np.linalg.solve(embedded(a), _in_rows(b if b.ndim > 1 else b[:, None])))
    return found if b.ndim > 1 else found[..., 0]


def _hermitian(a: Any, is_lower: bool) -> ComplexTensor:
    """The Hermitian matrix that has one triangle of a, and the real part of its diagonal."""
    strict = np.tril(a, -1) if is_lower else np.triu(a, 1)
    return strict + strict.mT.conj() + np.where(np.eye(a.shape[-1], dtype=bool), a.real, 0)


@implements_complex(np.linalg.cholesky)
def cholesky(a: Any, *, upper: bool = False) -> Any:
    factor = through_real(np.linalg.cholesky, _hermitian(_square(a, "cholesky"), not upper))
    return factor.mT.conj() if upper else factor


@implements_complex(np.linalg.svdvals)
def svdvals(x: Any) -> Any:
    values = np.linalg.svdvals(embedded(as_complex(x)))
    return values[..., ::2] / 2 + values[..., 1::2] / 2


@implements_complex(np.linalg.svd)
def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    if compute_uv:
        raise complex_refusal(np.linalg.svd, "singular vectors")
    return svdvals(a)


@implements_complex(np.linalg.cond)
def cond(x: Any, p: Any = None) -> Any:
    """As in NumPy, a singular matrix gives infinity."""
    with np.errstate(all="ignore"):
        if p in (None, 2, -2):
            values = svdvals(x)
            found = (
                values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
            )
        else:
            rows = inverse_p(embedded(_square(x, f"cond with p={p!r}")).node, checked=False)
            inverse = _from_rows(wrap(rows)[..., ::2])
            found = np.linalg.matrix_norm(x, ord=p) * np.linalg.matrix_norm(inverse, ord=p)
        return wrap(infinite_if_singular(found.node, embedded(as_complex(x)).node))


@implements_complex(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[Any]) -> Any:
    return functools.reduce(np.matmul, map(as_complex, arrays))


@implements_complex(np.linalg.matrix_power)
def matrix_power(a: Any, n: Any) -> Any:
    a = _square(a, "matrix_power")
    return a if operator.index(n) == 1 else through_real(np.linalg.matrix_power, a, n)


def by_numpy(
    a: ComplexTensor,
    function: Callable[[np.ndarray], Sequence[np.ndarray]],
    shapes: Sequence[tuple[int, ...]],
    rule: Callable[..., Sequence[Any]],
) -> list[ComplexTensor]:
    """Complex tensors of `shapes`, computed by NumPy's `function` on the values of `a`.

    `rule(a, its tangent, *results)` gives their tangents.
    """

    def on_parts(real: Any, imag: Any) -> list[Any]:
        found = function(plain_complex(real, imag))
        return [np.array(part, real.dtype)[()] for z in found for part in (z.real, z.imag)]

    def changes(primals: Nodes, results: Nodes, tangents: Nodes) -> list[Node]:
        found = rule(*paired([*primals, *map(fill_absent, tangents), *results]))
        return [fill_absent(part) for pair in as_pairs(*found) for part in (pair.real, pair.imag)]

    operands = a.real.node, a.imag.node
    specs = tuple(Spec(shape, a.real.dtype) for shape in shapes for _ in range(2))
    results = callback(*operands, function=on_parts, specs=specs)
    return paired(with_rule(*operands, *results, rule=changes, count=len(results)))


def _expanded(a: Any, rows: Sequence[int]) -> Any:
    """The determinant of those rows of the last columns, by cofactors."""
    column = a.shape[-1] - len(rows)
    if len(rows) == 1:
        return a[..., rows[0], column].copy()[()]
    terms = [a[..., row, column] * _expanded(a, [x for x in rows if x != row]) for row in rows]
    return sum(terms[2::2], terms[0]) - sum(terms[3::2], terms[1])


def _relative_change(a: Any, change: Any) -> Any:
    """The tangent of log(det(a))."""
    return np.sum(inv(a).mT * change, (-2, -1))


@implements_complex(np.linalg.det)
def det(a: Any) -> Any:
    a = _square(a, "det")
    if 0 < a.shape[-1] <= _LARGEST_EXPANDED:
        return _expanded(a, range(a.shape[-1]))

    def rule(a: Any, change: Any, result: Any) -> list[Any]:
        return [result * _relative_change(a, change)]

    return by_numpy(a, lambda a: [np.linalg.det(a)], [a.shape[:-2]], rule)[0]


@implements_complex(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    def rule(a: Any, change: Any, sign: Any, size: Any) -> list[Any]:
        relative = _relative_change(a, change)
        return [1j * sign * relative.imag, relative.real]

    a = _square(a, "slogdet")
    sign, size = by_numpy(a, np.linalg.slogdet, [a.shape[:-2]] * 2, rule)
    return SlogdetResult(sign, size.real)


@implements_complex(np.linalg.eigh)
def eigh(a: Any, UPLO: str = "L") -> Any:
    is_lower, a = reads_lower(UPLO), _square(a, "eigh")
    size, rounding = a.shape[-1], float(np.finfo(a.dtype).eps)

    def decompose(a: np.ndarray) -> Any:
        is_bad = ~np.isfinite(a).all((-2, -1), keepdims=True)
        values, vectors = np.linalg.eigh(np.where(is_bad, 0, a), "L" if is_lower else "U")
        return np.where(is_bad[..., 0], np.nan, values), np.where(is_bad, np.nan, vectors)

    def rule(a: Any, change: Any, values: Any, vectors: Any) -> list[Any]:
        turned = vectors.mT.conj() @ change @ vectors
        gaps = values.real[..., None, :] - values.real[..., None]
        largest = np.max(abs(values.real.detach()), -1, initial=0)[..., None, None]
        tied, own = abs(gaps) <= _TIE_ROUNDINGS * rounding * largest, np.eye(size, dtype=bool)
        # Tied values share their mean, which no choice of basis affects. Their vectors have none.
        diagonal = np.diagonal(turned.real, 0, -2, -1)[..., None]
        shared = np.sum(np.where(tied, diagonal, 0), -2) / np.sum(tied, -2).astype(gaps.dtype)
        first, second = (abs(gaps) <= least * largest for least in least_gaps(gaps.dtype))
        unknown = np.where(second, wrap(unknown_beyond(gaps.node, order=0)), 0)
        inverse = np.where(own, 0, 1 / np.where(first, np.nan, gaps) + unknown)
        moved = vectors @ joined(turned.real * inverse, turned.imag * inverse)
        # LAPACK keeps one row of the vectors real, which fixes their phases.
        row = (..., slice(0, 1) if is_lower else slice(size - 1, size), slice(None))
        fixed = vectors.real[row]
        phase = np.where(abs(fixed) > rounding**0.5, moved.imag[row] / fixed, 0)
        return [shared, moved - joined(-vectors.imag * phase, vectors.real * phase)]

    values, vectors = by_numpy(_hermitian(a, is_lower), decompose, [a.shape[:-1], a.shape], rule)
    return EighResult(values.real, vectors)


@implements_complex(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    return eigh(a, UPLO)[0]
