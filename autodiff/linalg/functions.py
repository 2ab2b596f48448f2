"""The functions as the user calls them. Each takes a matrix, or a stack of shape (..., m, n)."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.complex_api.linalg import through_real
from autodiff.complex_api.tensors import as_complex
from autodiff.core.arrays import FLOAT64
from autodiff.core.complex_parts import holds_complex, join
from autodiff.core.graph import Graph, trace
from autodiff.core.node import Node, Spec
from autodiff.core.primitive import stop
from autodiff.core.state import setting, state
from autodiff.linalg.general import exponential, logarithm
from autodiff.linalg.symmetric import is_symmetric, of_eigenvalues
from autodiff.numpy_api.convert import as_floating
from autodiff.numpy_api.linalg import matrices, square
from autodiff.primitives.arithmetic import sqrt
from autodiff.primitives.checks import check
from autodiff.primitives.linalg.eigenpairs import fixed_eigh
from autodiff.primitives.linalg.spectra import values_of, vectors_of
from autodiff.primitives.linalg.square_roots import (
    orthogonal_factor_p,
    square_root_p,
    symmetric_factor,
)
from autodiff.primitives.linalg.stacks import largest_entry, rounding_of, transposed
from autodiff.primitives.logic import cast, where
from autodiff.primitives.slicing import concat
from autodiff.primitives.structure import reshape
from autodiff.primitives.transcendental import log
from autodiff.special.results import result
from autodiff.tensor import wrap

_ROUNDINGS = 16

# A result that is not defined is NaN, and NaN also arises in steps that a matrix does not need.
_quietly = np.errstate(all="ignore")


def _graph_of(function: Callable[[Node], Node]) -> Graph:
    with setting(recording=True, depth=state.depth + 1):
        return trace(lambda x: [function(x)], [Spec((), FLOAT64)], True, "the function of funm")


def _of_complex(function: Callable[[Any], Any], a: Any) -> Any:
    square(as_complex(a).real.node, function.__name__)
    found = through_real(function, a)
    return join(*(result(part.node, [a]) for part in (found.real, found.imag)))


@_quietly
def expm(a: Any) -> Any:
    """The matrix exponential."""
    if holds_complex(a):
        return _of_complex(expm, a)
    node = square(as_floating(a), "expm")
    return result(exponential(node), [a])


@_quietly
def logm(a: Any) -> Any:
    """The principal matrix logarithm. It is NaN if `a` has a real eigenvalue of 0 or less."""
    if holds_complex(a):
        return _of_complex(logm, a)
    node = square(as_floating(a), "logm")
    if is_symmetric(node):
        return result(of_eigenvalues(node, fixed_eigh(node), _graph_of(log), logarithm), [a])
    return result(logarithm(node), [a])


@_quietly
def sqrtm(a: Any) -> Any:
    """The principal square root of a matrix. It is NaN if `a` has a negative real eigenvalue."""
    if holds_complex(a):
        return _of_complex(sqrtm, a)
    node = square(as_floating(a), "sqrtm")
    if not is_symmetric(node):
        return result(square_root_p(node), [a])
    packed = fixed_eigh(node)
    values = values_of(packed)
    noise = _ROUNDINGS * rounding_of(node) * largest_entry(values)
    packed = concat([vectors_of(packed), where((values < 0) & (values >= -noise), 0, values)], -2)
    return result(of_eigenvalues(node, packed, _graph_of(sqrt), square_root_p), [a])


@_quietly
def funm(a: Any, f: Callable[[Any], Any]) -> Any:
    """The matrix with the eigenvectors of a symmetric `a`, and `f` of each of its eigenvalues.

    `f` takes one number to one number. Derivatives also reach the tensors that it captures.
    """
    node = square(as_floating(a), "funm")
    if not callable(f):
        raise TypeError(
            f"funm takes a function, but got {type(f).__name__}. Write funm(a, np.exp)."
        )

    def on_node(x: Node) -> Node:
        found = as_floating(f(wrap(x)))
        if found.size != 1:
            raise ValueError(
                f"The function given to funm returned shape {found.shape} for one eigenvalue. "
                "Return one number."
            )
        return cast(reshape(found, ()), FLOAT64)

    if not is_symmetric(node):
        skew = largest_entry(stop(node) - transposed(stop(node)))
        is_skew = skew > rounding_of(node) ** 0.75 * largest_entry(node)
        message = "funm needs a symmetric matrix. Pass (a + a.T) / 2, or use expm, logm or sqrtm."
        node = check(~is_skew, node, error=np.linalg.LinAlgError, message=message)
    found = of_eigenvalues(node, fixed_eigh(node), _graph_of(on_node))
    return wrap(found) if found.live or found.scope else result(found, [a])


@_quietly
def polar(a: Any, side: str = "right") -> tuple[Any, Any]:
    """`(u, p)` with `a = u @ p`, or with `a = p @ u` if `side` is "left".

    `u` has orthonormal columns or rows, and `p` is symmetric and positive semidefinite.
    """
    if side not in ("right", "left"):
        raise ValueError(f"side is {side!r}. Pass 'right' for a = u @ p, or 'left' for a = p @ u.")
    node = matrices(a, "polar")
    if node.shape[-2] < node.shape[-1]:
        u = transposed(orthogonal_factor_p(transposed(node)))
    else:
        u = orthogonal_factor_p(node)
    p = symmetric_factor(*(x if side == "right" else transposed(x) for x in (node, u)))
    return result(u, [a]), result(p, [a])
