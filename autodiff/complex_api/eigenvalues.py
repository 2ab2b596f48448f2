"""`np.linalg.eig` and `eigvals`, for real and complex matrices."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from autodiff.complex_api.tensors import as_complex, as_pairs, implements_complex, joined, paired
from autodiff.control.own_rules import with_rule
from autodiff.core.complex_parts import holds_complex
from autodiff.core.node import Node, Nodes, full
from autodiff.numpy_api.convert import as_floating
from autodiff.numpy_api.linalg import square
from autodiff.numpy_api.registry import implements
from autodiff.primitives.elementwise import fill_absent
from autodiff.primitives.linalg.general_spectra import eigensystem
from autodiff.tensor import wrap


def _changes(primals: Nodes, results: Nodes, tangents: Nodes) -> list[Node]:
    """The forward rule. With M = V^-1 dA V, dw = diag(M) and dV = V (M / gaps)."""
    values, vectors, left = paired(results)
    tied: Any = wrap(results[-1].differs(0))
    parts = [wrap(fill_absent(tangent)) for tangent in tangents]
    turned = left @ (joined(*parts) if parts[1:] else parts[0]) @ vectors
    # Tied values share their mean, which no choice of basis affects. Their vectors have none.
    diagonal = np.where(tied, np.diagonal(turned, 0, -2, -1)[..., None], 0)
    shared = np.sum(diagonal, -2) * (1 / np.sum(tied, -2).astype(results[0].dtype))
    own = np.eye(values.shape[-1], dtype=bool)
    gaps = np.where(tied, np.nan, values[..., None, :] - values[..., None])
    mixing = np.where(own, 0, turned * (1 / gaps))
    mixing = np.where(own, _normalising(vectors, vectors @ mixing), mixing)
    pairs = as_pairs(shared, vectors @ mixing, -(mixing @ left))
    found = [fill_absent(part) for pair in pairs for part in (pair.real, pair.imag)]
    return [*found, full(tied.shape, 0, results[-1].dtype)]


def _normalising(vectors: Any, moved: Any) -> Any:
    """The multiple of itself that keeps each vector's length 1, and its largest entry real."""
    stretch = np.sum(vectors.real * moved.real + vectors.imag * moved.imag, -2, keepdims=True)
    pivot = np.argmax(np.where(vectors.imag == 0, abs(vectors.real), -1), -2, keepdims=True)
    turn = np.take_along_axis(moved.imag, pivot, -2) / np.take_along_axis(vectors.real, pivot, -2)
    return joined(-stretch, -turn)


def _eigenpairs(a: Any, name: str) -> list[Any]:
    """The values and the vectors: real if NumPy's would be, and complex if that is unknown."""
    parts = [as_complex(a).real, as_complex(a).imag] if holds_complex(a) else [a]
    operands = [square(as_floating(part), name) for part in parts]
    if not all(x.value is None or np.isfinite(x.value).all() for x in operands):
        raise np.linalg.LinAlgError(f"{name} got a matrix with an infinity or a NaN in it.")
    results = eigensystem(*operands)
    found = paired(with_rule(*operands, *results, rule=_changes, count=len(results)))[:2]
    is_real = len(parts) == 1 and results[1].value is not None and not results[1].value.any()
    return [z.real for z in found] if is_real and _numpys_result()[0].dtype.kind == "f" else found


@functools.cache
def _numpys_result() -> Any:
    """A result of NumPy's own `eig`, for its class, and to see if it can be real."""
    return np.linalg.eig(np.ones((1, 1)))


@implements_complex(np.linalg.eig)
@implements(np.linalg.eig)
def eig(a: Any) -> Any:
    return type(_numpys_result())(*_eigenpairs(a, "eig"))


@implements_complex(np.linalg.eigvals)
@implements(np.linalg.eigvals)
def eigvals(a: Any) -> Any:
    return _eigenpairs(a, "eigvals")[0]
