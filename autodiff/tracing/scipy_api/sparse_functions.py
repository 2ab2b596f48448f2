"""The constructors and functions of `scipy.sparse` on tensors, with SciPy's arguments."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from autodiff.core import trees
from autodiff.core.errors import TraceError, user_line
from autodiff.core.node import Node, Shape
from autodiff.numpy_api.convert import as_node, promote
from autodiff.numpy_api.sparse import checked_places, is_sparse, solve_triplets
from autodiff.primitives.slicing import concat
from autodiff.primitives.structure import reshape
from autodiff.tensor import Tensor, wrap
from autodiff.tracing.constants import Function, as_tensor, is_constant, plain, stacked
from autodiff.tracing.scipy_api import sparse_tensor
from autodiff.tracing.scipy_api.sparse_tensor import SparseTensor, lift, tensor_of, unsupported


def _known(index: Node) -> Any:
    return wrap(index) if index.scope else np.array(index.value)


def _shape(given: Any, *indices: Any) -> Shape:
    if given is not None:
        return tuple(map(operator.index, given))
    nodes = list(map(as_node, indices))
    if any(node.scope for node in nodes):
        raise TraceError(
            f"{user_line()}: the shape of this sparse matrix would depend on indices that are "
            "unknown here. Pass shape=."
        )
    return tuple(int(node.value.max()) + 1 for node in nodes)


def _expanded(starts: Any, count: int) -> Any:
    """The row of each of `count` entries, from CSR's `indptr`."""
    node, entries = as_node(starts), np.arange(count)
    if node.scope:
        return np.searchsorted(starts, entries, "right") - 1
    if node.ndim != 1 or node.value[0] or node.value[-1] != count or any(np.diff(node.value) < 0):
        raise ValueError(f"indptr must be a vector that rises from 0 to the {count} values given.")
    return np.searchsorted(node.value, entries, "right") - 1


def _from_parts(parts: tuple[Any, ...], shape: Any, format: str, is_matrix: bool) -> SparseTensor:
    data = tensor_of(parts[0])
    if len(parts) == 2 and len(parts[1]) == 2:
        places, shape, format = parts[1], _shape(shape, *parts[1]), "coo"
    elif len(parts) == 3 and format != "coo":
        order, count = slice(None, None, 1 if format == "csr" else -1), len(parts[2]) - 1
        places = (_expanded(parts[2], data.size), parts[1])[order]
        shape = _shape(shape) if shape is not None else (count, *_shape(None, parts[1]))[order]
        if shape[order][0] != count:
            raise ValueError(f"indptr has {count + 1} entries; give it {shape[order][0] + 1}.")
    else:
        raise unsupported("This form of the constructor")
    if len(shape) != 2:
        raise unsupported(f"The shape {shape}")
    row, col = map(_known, checked_places(data.shape, places[0], places[1], shape))
    return SparseTensor(data, row, col, shape, format, is_matrix)


def construct(
    kind: type, arg1: Any, shape: Any = None, dtype: Any = None, copy: bool = False
) -> SparseTensor:
    """What SciPy's class `kind` makes of these arguments."""
    format, _, family = kind.__name__.partition("_")
    if isinstance(arg1, tuple):
        found = _from_parts(arg1, shape, format, family == "matrix")
    else:
        found = lift(stacked(arg1))
        if shape is not None and _shape(shape) != found.shape:
            raise ValueError(f"shape={shape} is not the matrix's own {found.shape}. Leave it out.")
    found = found.asformat(format, copy).astype(found.dtype if dtype is None else dtype, copy=False)
    found._is_matrix = family == "matrix"
    return found


def _solve(matrix: Any, b: Any) -> Tensor:
    entries, b = lift(matrix).tocoo(), tensor_of(b)
    if entries.shape != b.shape[:1] * 2:
        raise ValueError(
            f"Cannot solve with shapes {entries.shape} and {b.shape}: the matrix must be square, "
            "and b needs a row for each of its rows."
        )
    return wrap(solve_triplets(entries.data, entries.row, entries.col, b))


def _spsolve(A: Any, b: Any, permc_spec: Any = None, use_umfpack: bool = True) -> Tensor:
    if is_sparse(b) and b.shape[1:] not in ((), (1,)):
        raise unsupported("A sparse right side with several columns")
    x = _solve(A, b.toarray() if is_sparse(b) else b)
    return x[:, 0] if x.shape[1:] == (1,) else x


class Factors:
    """What `splu` returns. `plain` is SciPy's own, for a matrix that is a constant."""

    def __init__(self, matrix: Any, plain: Any = None) -> None:
        self._matrix, self._plain, self.shape = lift(matrix).copy(), plain, matrix.shape

    def __getattr__(self, name: str) -> Any:
        if name not in ("L", "U", "nnz", "perm_c", "perm_r"):
            raise AttributeError(name)
        if self._plain is None:
            raise unsupported(f"splu's .{name}")
        return getattr(self._plain, name)

    def solve(self, rhs: Any, trans: str = "N") -> Any:
        if trans not in ("N", "T", "H"):
            raise ValueError(f"trans is {trans!r}; pass 'N', 'T' or 'H'.")
        if self._plain is not None and is_constant(rhs):
            return as_tensor(self._plain.solve(plain(rhs), trans))
        return _solve(self._matrix if trans == "N" else self._matrix.T, rhs)


def _on_blocks(original: Function, *args: Any, **kwargs: Any) -> Any:
    """For a function whose first argument holds matrices, of which it only moves the entries."""
    (blocks, nesting), dtype = trees.flatten(args[0]), kwargs.pop("dtype", None)
    found = sparse_tensor.rearranged(
        lambda x: original(trees.unflatten(nesting, x), *args[1:], **kwargs), blocks
    )
    return found if dtype is None else found.astype(dtype)


def _on_diagonals(original: Function, diagonals: Any, *args: Any, **kwargs: Any) -> Any:
    """For a function that puts the entries of its first argument along diagonals."""
    leaves, nesting = trees.flatten(diagonals)
    ends, dtype = np.cumsum([np.size(x) for x in leaves]), kwargs.pop("dtype", None)
    numbers = [
        np.arange(end - np.size(x) + 1.0, end + 1).reshape(np.shape(x))[()]
        for x, end in zip(leaves, ends, strict=True)
    ]
    values = wrap(concat([reshape(x, (x.size,)) for x in promote(*leaves, floating=True)], 0))
    found = sparse_tensor.placed(
        values, original(trees.unflatten(nesting, numbers), *args, **kwargs)
    )
    return found if dtype is None else found.astype(dtype)


def _kron(original: Function, A: Any, B: Any, format: str | None = None) -> Any:
    a, b = (lift(x).tocoo() for x in (A, B))
    row, col = (
        np.ravel(x[:, None] * length + y)
        for x, y, length in zip(a.coords, b.coords, b.shape, strict=True)
    )
    shape = a.shape[0] * b.shape[0], a.shape[1] * b.shape[1]
    given = [each for each, x in ((a, A), (b, B)) if is_sparse(x)]
    is_matrix = all(each._is_matrix for each in given)
    data = np.outer(a.data, b.data).ravel()
    return SparseTensor(data, row, col, shape, "coo", is_matrix).asformat(format)


FUNCTIONS: dict[str, Function] = {
    "spsolve": lambda original, *args, **kwargs: _spsolve(*args, **kwargs),
    "splu": lambda original, A, *args, **kwargs: Factors(A),
    "factorized": lambda original, A: Factors(A).solve,
    "kron": _kron,
    **dict.fromkeys(["diags", "diags_array", "spdiags"], _on_diagonals),
    **dict.fromkeys(
        ["block_array", "block_diag", "bmat", "hstack", "tril", "triu", "vstack"], _on_blocks
    ),
}
"""By name: (SciPy's function, its arguments) -> the result, if some of the arguments vary."""
