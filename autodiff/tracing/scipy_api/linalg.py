"""Functions of `scipy.linalg` on tensors, with SciPy's arguments.

`overwrite_*` only allows SciPy something, and `check_finite` would need values, so neither acts.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from autodiff import linalg
from autodiff.complex_api.tensors import as_complex
from autodiff.core.complex_parts import holds_complex
from autodiff.core.errors import UnsupportedError
from autodiff.linalg import polar  # noqa: F401 (one of NAMES)
from autodiff.numpy_api.convert import as_node, promote
from autodiff.numpy_api.linalg import square
from autodiff.primitives.linalg import solving
from autodiff.primitives.structure import reshape
from autodiff.tensor import wrap

NAMES = ["cho_factor", "cho_solve", "cholesky", "det", "expm", "funm", "inv", "logm", "norm"]
NAMES += ["polar", "solve", "solve_triangular", "sqrtm"]
"""Those of `scipy.linalg` that this module stands for."""


def _tensor(x: Any) -> Any:
    return as_complex(x) if holds_complex(x) else wrap(as_node(x))


def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"trans is {trans!r}; pass 0, 1, 2, 'N', 'T' or 'C'.")
    if trans not in (0, "N"):
        a, lower = _tensor(a).mT, not lower
    a, b = promote(as_node(a), as_node(b), floating=True)
    columns = reshape(b, (b.size, 1)) if b.ndim == 1 else b
    if columns.shape[-2:-1] != square(a, "solve_triangular").shape[-1:]:
        raise ValueError(
            f"solve_triangular got shapes {a.shape} and {b.shape}; b needs a row for each of a's."
        )
    x = solving.solve_triangular(a, columns, lower, unit_diagonal)
    return wrap(reshape(x, x.shape[:-1]) if b.ndim == 1 else x)


def cholesky(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    return np.linalg.cholesky(_tensor(a), upper=not lower)


def cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    return cholesky(a, lower), lower


def cho_solve(
    c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    factor, lower = c_and_lower
    halfway = solve_triangular(factor, b, "N" if lower else "T", lower)
    return solve_triangular(factor, halfway, "T" if lower else "N", lower)


def solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Any:
    a = _tensor(a)
    if assume_a in ("pos", "positive definite"):
        return cho_solve(cho_factor(a, lower), b)
    if assume_a in ("sym", "symmetric"):
        half = np.tril(a) if lower else np.triu(a).mT
        a = half + np.tril(half, -1).mT
    elif assume_a not in (None, "gen", "general"):
        raise UnsupportedError(f"solve does not support assume_a={assume_a!r}. Leave it out.")
    return np.linalg.solve(a.mT if transposed else a, _tensor(b))


def det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return np.linalg.det(_tensor(a))


def inv(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return np.linalg.inv(_tensor(a))


def norm(
    a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Any:
    return np.linalg.norm(_tensor(a), ord, axis, keepdims)


def _without_estimate(name: str, disp: bool) -> None:
    if not disp:
        raise UnsupportedError(
            f"{name} on tensors gives no estimate of its error. Leave out disp=."
        )


def expm(A: Any) -> Any:
    return linalg.expm(A)


def logm(A: Any, disp: bool = True) -> Any:
    _without_estimate("logm", disp)
    return linalg.logm(A)


def sqrtm(A: Any, disp: bool = True, blocksize: int = 64) -> Any:
    _without_estimate("sqrtm", disp)
    return linalg.sqrtm(A)


def funm(A: Any, func: Any, disp: bool = True) -> Any:
    _without_estimate("funm", disp)
    return linalg.funm(A, func)
