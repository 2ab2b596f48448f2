"""The functions of np.linalg that factorise matrices."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from autodiff.core.errors import UnsupportedError
from autodiff.core.handle import Handle
from autodiff.core.node import Node, constant, full
from autodiff.numpy_api.convert import as_floating, as_node, promote
from autodiff.numpy_api.products import matmul
from autodiff.numpy_api.registry import implements
from autodiff.primitives.checks import check
from autodiff.primitives.linalg import determinants, eigenpairs, qr, singular_pairs, solving
from autodiff.primitives.linalg.cholesky import cholesky_p
from autodiff.primitives.linalg.pseudoinverse import pseudoinverse
from autodiff.primitives.linalg.stacks import transposed
from autodiff.primitives.slicing import entry_along
from autodiff.primitives.structure import broadcast, reshape, sum_over

# NumPy does not export its named tuples.
SlogdetResult: Any = type(np.linalg.slogdet(np.empty((0, 0))))
EighResult: Any = type(np.linalg.eigh(np.empty((0, 0))))
_QRResult: Any = type(np.linalg.qr(np.empty((0, 0))))
_SVDResult: Any = type(np.linalg.svd(np.empty((0, 0))))


def square(a: Node, name: str) -> Node:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise LinAlgError(
            f"{name} needs a square matrix or a stack of them, but the shape is {a.shape}. "
            "Reshape it to (..., n, n)."
        )
    return a


@implements(np.linalg.det)
def det(a: Any) -> Node:
    return determinants.det_p(square(as_floating(a), "det"))


@implements(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    return SlogdetResult(*determinants.slogdet(square(as_floating(a), "slogdet")))


@implements(np.linalg.inv)
def inv(a: Any) -> Node:
    return solving.inverse_p(square(as_floating(a), "inv"), checked=True)


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Node:
    a, b = promote(square(as_floating(a), "solve"), as_floating(b))
    if not b.shape or b.shape[max(b.ndim - 2, 0)] != a.shape[-1]:
        size = a.shape[-1]
        raise ValueError(
            f"solve needs b of shape ({size},) or (..., {size}, m) for a of shape {a.shape}, but "
            f"got {b.shape}. For a stack of vectors, write solve(a, b[..., None])[..., 0]."
        )
    if b.ndim > 1:
        return solving.solve(a, b)
    return reshape(solving.solve(a, reshape(b, (*b.shape, 1))), a.shape[:-1])


@implements(np.linalg.cholesky)
def cholesky(a: Any, *, upper: bool = False) -> Node:
    a = square(as_floating(a), "cholesky")
    return transposed(cholesky_p(transposed(a))) if upper else cholesky_p(a)


def reads_lower(triangle: Any) -> bool:
    """Whether `UPLO` says to read the lower triangle."""
    if triangle not in ("L", "U", "l", "u"):
        raise ValueError(f"UPLO is {triangle!r}. Pass 'L' or 'U', for the triangle to read.")
    return triangle.upper() == "L"


@implements(np.linalg.eigh)
def eigh(a: Any, UPLO: str = "L") -> Any:
    return EighResult(*eigenpairs.eigh(square(as_floating(a), "eigh"), reads_lower(UPLO)))


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Node:
    return eigenpairs.eigvalsh(square(as_floating(a), "eigvalsh"), reads_lower(UPLO))


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: Any) -> Any:
    given, a = a, square(as_node(a), "matrix_power")
    try:
        n = operator.index(n)
    except TypeError as error:
        raise TypeError(f"matrix_power needs an integer exponent, not {n!r}.") from error
    if n == 0:
        return broadcast(constant(np.eye(a.shape[-1], dtype=a.dtype)), a.shape)
    if n == 1 and isinstance(given, Handle):
        return given
    result = base = a if n > 0 else inv(a)
    for bit in f"{abs(n):b}"[1:]:
        result = matmul(result, result)
        if bit == "1":
            result = matmul(result, base)
    return result


def matrices(a: Any, name: str) -> Node:
    a = as_floating(a)
    if a.ndim < 2:
        raise LinAlgError(
            f"{name} needs a matrix or a stack of them, but the shape is {a.shape}. "
            "Add an axis with None."
        )
    return a


@implements(np.linalg.svdvals)
def svdvals(x: Any) -> Node:
    return singular_pairs.svdvals(matrices(x, "svdvals"))


@implements(np.linalg.svd)
def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    a = matrices(a, "svd")
    if compute_uv and full_matrices and a.shape[-2] != a.shape[-1]:
        raise UnsupportedError(
            f"np.linalg.svd of shape {a.shape} with full_matrices=True has vectors that are "
            "arbitrary, and so have no derivative. Pass full_matrices=False."
        )
    return _SVDResult(*singular_pairs.svd(a)) if compute_uv else svdvals(a)


@implements(np.linalg.qr)
def factorise_qr(a: Any, mode: str = "reduced") -> Any:
    a = matrices(a, "qr")
    if mode == "raw" or (mode == "complete" and a.shape[-2] > a.shape[-1]):
        raise UnsupportedError(
            f"np.linalg.qr of shape {a.shape} with mode={mode!r} has entries that depend on the "
            "algorithm, and so have no derivative. Pass mode='reduced'."
        )
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"mode is {mode!r}. Pass 'reduced', 'complete' or 'r'.")
    q, r = qr.qr(a)
    return r if mode == "r" else _QRResult(q, r)


@implements(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None) -> Node:
    return pseudoinverse(matrices(a, "pinv"), 1e-15 if rcond is None else float(rcond))


@implements(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Node, ...]:
    """For full rank only, since the shape of NumPy's residuals depends on the rank."""
    a, b = promote(as_floating(a), as_floating(b))
    if a.ndim != 2 or b.ndim not in (1, 2) or a.shape[0] != b.shape[0]:
        raise LinAlgError(
            f"lstsq got shapes {a.shape} and {b.shape}. Pass (m, n), and (m,) or (m, k)."
        )
    rounding, rank = float(np.finfo(np.float64).eps), min(a.shape)
    cutoff = rounding * max(a.shape) if rcond is None else rounding if rcond < 0 else float(rcond)
    values, inverse = svdvals(a), pseudoinverse(a, cutoff)
    if rank:
        deficient = entry_along(values, 0, -1) <= cutoff * entry_along(values, 0, 0)
        message = (
            "lstsq on tensors needs a matrix of full rank, as the solution jumps where the rank "
            "changes. Remove the dependent columns, or add a ridge term."
        )
        inverse = check(~deficient, inverse, error=LinAlgError, message=message)
    x, residuals = matmul(inverse, b), full((0,), 0, a.dtype)
    if a.shape[0] > a.shape[1]:
        misfit = b - matmul(a, x)
        residuals = reshape(sum_over(misfit * misfit, [0]), b.shape[1:] or (1,))
    return x, residuals, constant(np.int64(rank)), values
