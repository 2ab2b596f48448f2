"""A sparse matrix whose values are a tensor, with the interface of SciPy's."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.core.errors import TraceError, UnsupportedError, user_line
from autodiff.core.node import Shape
from autodiff.numpy_api.convert import as_node
from autodiff.numpy_api.sparse import is_sparse, sparse_product
from autodiff.tensor import Tensor, wrap
from autodiff.tracing.constants import plain

FORMATS = ("coo", "csr", "csc")


def scipy_class(format: str, is_matrix: bool) -> Any:
    return getattr(sys.modules["scipy.sparse"], f"{format}_{'matrix' if is_matrix else 'array'}")


def unsupported(what: str) -> UnsupportedError:
    return UnsupportedError(
        f"{user_line()}: {what} is not supported for a sparse matrix that holds tensors. Work on "
        "its triplets, which are .data, .row and .col of .tocoo(), or on .toarray()."
    )


def _refusal(what: str) -> Any:
    def method(*args: Any, **kwargs: Any) -> None:
        raise unsupported(what)

    return method


def tensor_of(x: Any) -> Tensor:
    return x if isinstance(x, Tensor) and not x.weak else wrap(as_node(x))


def _summed(values: Any, places: Any, shape: Shape) -> Tensor:
    total = wrap(as_node(np.zeros(shape, values.dtype)))
    np.add.at(total, places, values)
    return total


class SparseTensor:
    """Triplets, stored in the order of SciPy's format. Rows and columns are plain where known.

    While they are unknown, as for arguments of `jit`, duplicates stay apart in every format.
    """

    __array_ufunc__ = None
    ndim = 2

    def __init__(self, data: Any, row: Any, col: Any, shape: Shape, format: str, is_matrix: bool):
        self._data, self._row, self._col, self._shape = tensor_of(data), row, col, shape
        self._format, self._is_matrix = format, is_matrix

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """For `isinstance` and SciPy's `issparse`."""
        return scipy_class(self._format, self._is_matrix)

    def __repr__(self) -> str:
        return f"<{self.__class__.__name__} of shape {self.shape}, with tensor values>"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.__class__, name):
            raise AttributeError(f"{self!r} has no attribute {name!r}.")
        raise unsupported(f".{name}")

    __array__ = _refusal("This conversion to a plain array")
    __setitem__ = _refusal("Assignment to entries")
    __eq__ = __lt__ = __le__ = __gt__ = __ge__ = _refusal("Comparison")
    __bool__ = _refusal("A truth value")
    __pow__ = _refusal("A power")

    shape = property(lambda self: self._shape)
    format = property(lambda self: self._format)
    dtype = property(lambda self: self._data.dtype)
    nnz = size = property(lambda self: self.data.size)
    row = property(lambda self: self._of("coo")._row)
    col = property(lambda self: self._of("coo")._col)
    coords = property(lambda self: (self.row, self.col))
    indices = property(lambda self: self._compressed()[1])
    T = property(lambda self: self.transpose())

    @property
    def data(self) -> Tensor:
        if self._format != "coo":
            self._require_known(".data of a compressed matrix")
        return self._data

    @data.setter
    def data(self, values: Any) -> None:
        if np.shape(values) != self.data.shape:
            raise ValueError(
                f".data must keep its shape {self.data.shape}, not {np.shape(values)}."
            )
        self._data = tensor_of(values)

    @property
    def indptr(self) -> np.ndarray:
        count = self.shape[self._format == "csc"]
        return np.searchsorted(self._compressed()[0], np.arange(count + 1))

    def _of(self, *formats: str) -> SparseTensor:
        if self._format not in formats:
            raise AttributeError
        return self

    def _compressed(self) -> Any:
        """The index along which the entries are sorted, and then the other."""
        self._of("csr", "csc")._require_known("The compressed structure")
        return (self._row, self._col)[:: 1 if self._format == "csr" else -1]

    @property
    def _is_known(self) -> bool:
        return not (isinstance(self._row, Tensor) or isinstance(self._col, Tensor))

    def _require_known(self, what: str) -> None:
        if not self._is_known:
            raise TraceError(
                f"{user_line()}: {what} needs the matrix's rows and columns, which are unknown "
                "here. Capture them in the function, instead of passing them as arguments."
            )

    def _with(self, data: Any) -> SparseTensor:
        return SparseTensor(data, self._row, self._col, self.shape, self._format, self._is_matrix)

    def _from(self, data: Any, row: Any, col: Any, shape: Shape) -> SparseTensor:
        """The result of an operation that SciPy does in a compressed format."""
        triplets = SparseTensor(data, row, col, shape, "coo", self._is_matrix)
        return triplets.asformat("csc" if self._format == "csc" else "csr")

    def _merged(self, format: str) -> SparseTensor:
        """Sorted, and with duplicates added, if the rows and columns are known."""
        data, row, col = self._data.copy(), self._row, self._col
        if self._is_known:
            keys = col * self.shape[0] + row if format == "csc" else row * self.shape[1] + col
            _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
            data, row, col = _summed(data, places, firsts.shape), row[firsts], col[firsts]
        return SparseTensor(data, row, col, self.shape, format, self._is_matrix)

    def asformat(self, format: str | None, copy: bool = False) -> SparseTensor:
        if format in (None, self._format):
            return self.copy() if copy else self
        if format not in FORMATS:
            raise unsupported(f"The format {format!r}")
        if format != "coo":
            return self._merged(format)
        data = self._data.copy() if copy else self._data
        return SparseTensor(data, self._row, self._col, self.shape, format, self._is_matrix)

    def tocoo(self, copy: bool = False) -> SparseTensor:
        return self.asformat("coo", copy)

    def tocsr(self, copy: bool = False) -> SparseTensor:
        return self.asformat("csr", copy)

    def tocsc(self, copy: bool = False) -> SparseTensor:
        return self.asformat("csc", copy)

    def toarray(self) -> Tensor:
        return _summed(self._data, (self._row, self._col), self.shape)

    def todense(self) -> Tensor:
        if self._is_matrix:
            raise unsupported("A result that is an np.matrix")
        return self.toarray()

    def copy(self) -> SparseTensor:
        return self._with(self._data.copy())

    __copy__ = copy

    def __deepcopy__(self, memo: Any) -> SparseTensor:
        return self.copy()

    def astype(self, dtype: Any, casting: str = "unsafe", copy: bool = True) -> SparseTensor:
        if np.dtype(dtype).kind != "f":
            raise unsupported(f"The dtype {np.dtype(dtype)}")
        return self._with(self._data.astype(dtype, casting=casting, copy=copy))

    def sum_duplicates(self) -> None:
        vars(self).update(vars(self._merged(self._format)))

    def sort_indices(self) -> None:
        order = np.lexsort(self._compressed()[::-1])
        self._data[...] = self._data[order]
        self._row, self._col = self._row[order], self._col[order]

    def eliminate_zeros(self) -> None:
        """They stay, since a value that is zero may have a derivative."""

    def transpose(self, axes: None = None, copy: bool = False) -> SparseTensor:
        if axes not in (None, (1, 0)):
            raise ValueError("The transpose of a sparse matrix takes no axes. Leave them out.")
        format = {"coo": "coo", "csr": "csc", "csc": "csr"}[self._format]
        data = self._data.copy() if copy else self._data
        return SparseTensor(data, self._col, self._row, self.shape[::-1], format, self._is_matrix)

    def diagonal(self, k: int = 0) -> Tensor:
        length = max(0, min(self.shape[0] + min(k, 0), self.shape[1] - max(k, 0)))
        places = np.where(self._col - self._row == k, self._row + min(k, 0), length)
        return _summed(self._data, places, (length + 1,))[:length]

    def trace(self, offset: int = 0) -> Tensor:
        return self.diagonal(offset).sum()

    def sum(self, axis: int | None = None, dtype: None = None, out: None = None) -> Tensor:
        """Along an axis of a `*_matrix`, a tensor with the shape of SciPy's `np.matrix`."""
        if dtype is not None or out is not None:
            raise unsupported("sum with dtype= or out=")
        if axis is None:
            return self._data.sum()
        kept = 1 - np.lib.array_utils.normalize_axis_index(axis, 2)
        sums = _summed(self._data, (self._row, self._col)[kept], (self.shape[kept],))
        return sums.unsqueeze(axis) if self._is_matrix else sums

    def __getitem__(self, key: Any) -> Any:
        parts = tuple(map(plain, key)) if isinstance(key, tuple) else plain(key)
        return rearranged(lambda places: places[0][parts], [self])

    def __neg__(self) -> SparseTensor:
        return self._with(-self._data)

    def __add__(self, other: Any) -> Any:
        if not is_sparse(other):
            if np.shape(other):
                return self.todense() + other
            if isinstance(other, Tensor) or other != 0:
                raise unsupported("Adding a number")
            return self.copy()
        other = lift(other)
        if other.shape != self.shape:
            raise ValueError(
                f"Cannot add sparse matrices of shapes {self.shape} and {other.shape}."
            )
        pairs = (self._data, other._data), (self._row, other._row), (self._col, other._col)
        data, row, col = map(np.concatenate, pairs)
        return self._from(data, row, col, self.shape)

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def multiply(self, other: Any) -> SparseTensor:
        """Entry by entry."""
        if is_sparse(other):
            return self._times_sparse(lift(other))
        if not np.shape(other):
            return self._with(self._data * other)
        factors = np.broadcast_to(tensor_of(other), self.shape)[self._row, self._col]
        return self.tocoo()._with(self._data * factors)

    def _times_sparse(self, other: SparseTensor) -> SparseTensor:
        if other.shape != self.shape:
            raise unsupported("Broadcasting between sparse matrices")
        for each in (self, other):
            each._require_known("A product of sparse matrices")
        left, right = _matches(*(x._row * self.shape[1] + x._col for x in (self, other)))
        data = self._data[left] * other._data[right]
        return self._from(data, self._row[left], self._col[left], self.shape)

    def __mul__(self, other: Any) -> Any:
        return self @ other if self._is_matrix and np.shape(other) else self.multiply(other)

    def __rmul__(self, other: Any) -> Any:
        if is_sparse(other):
            return lift(other) * self
        return self.__rmatmul__(other) if self._is_matrix and np.shape(other) else self * other

    def __truediv__(self, other: Any) -> SparseTensor:
        if is_sparse(other) or np.shape(other):
            raise unsupported("Division by an array")
        return self._with(self._data / other)

    def __imul__(self, other: Any) -> Any:
        if is_sparse(other) or np.shape(other):
            return NotImplemented
        self._data *= other
        return self

    def __itruediv__(self, other: Any) -> SparseTensor:
        self._data[...] = (self / other)._data
        return self

    def __matmul__(self, other: Any) -> Any:
        if not is_sparse(other):
            return wrap(sparse_product(self, other))
        other = lift(other)
        if self.shape[1] != other.shape[0]:
            raise ValueError(
                f"Cannot multiply shapes {self.shape} and {other.shape}: their inner lengths must "
                "be equal. Transpose an operand."
            )
        for each in (self, other):
            each._require_known("A product of sparse matrices")
        left, right = _matches(self._col, other._row)
        data = self._data[left] * other._data[right]
        return self._from(data, self._row[left], other._col[right], (self.shape[0], other.shape[1]))

    def __rmatmul__(self, other: Any) -> Any:
        return lift(other) @ self if is_sparse(other) else wrap(sparse_product(other, self))

    def dot(self, other: Any) -> Any:
        return self @ other if is_sparse(other) or np.shape(other) else self * other


def _matches(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every i and j for which left[i] == right[j]."""
    order = np.argsort(right, kind="stable")
    starts = np.searchsorted(right, left, "left", order)
    ends = np.searchsorted(right, left, "right", order)
    firsts = np.repeat(np.arange(left.size), ends - starts)
    return firsts, order[np.arange(firsts.size) + (ends - np.cumsum(ends - starts))[firsts]]


def lift(matrix: Any) -> SparseTensor:
    """Any sparse matrix as a `SparseTensor`, or a dense one with all its entries stored."""
    if type(matrix) is SparseTensor:
        return matrix
    if len(np.shape(matrix)) != 2:
        raise unsupported(f"The shape {np.shape(matrix)}")
    if not is_sparse(matrix):
        dense = tensor_of(matrix)
        row, col = np.indices(dense.shape).reshape(2, -1)
        return SparseTensor(dense.flatten(), row, col, dense.shape, "coo", False)
    is_matrix, entries = sys.modules["scipy.sparse"].isspmatrix(matrix), matrix.tocoo()
    row, col = entries.row.astype(np.int64), entries.col.astype(np.int64)
    format = matrix.format if matrix.format in FORMATS else "coo"
    return SparseTensor(entries.data, row, col, matrix.shape, format, is_matrix)


def placed(values: Any, places: Any) -> Any:
    """SciPy's matrix or array of `places`, with `values[i - 1]` for each i and zero for each 0."""
    if not is_sparse(places):
        if isinstance(places, np.matrix):
            raise unsupported("A result that is an np.matrix")
        return np.concatenate([np.zeros(1, values.dtype), values])[np.asarray(places).astype(int)]
    found = lift(places)
    at = found._data.numpy().astype(np.int64)
    found._row, found._col = found._row[at > 0], found._col[at > 0]
    return found._with(values[at[at > 0] - 1])


def rearranged(move: Callable[[list[Any]], Any], matrices: list[Any]) -> Any:
    """What `move` makes of the matrices, if it only moves entries. SciPy moves their numbers."""
    numbered, parts, start = [], [], 1
    for matrix in map(lift, matrices):
        matrix._require_known("Rearranging a sparse matrix")
        merged = matrix._merged("coo")
        numbers = np.arange(start, start := start + merged.nnz, dtype=float)
        numbered.append(matrix.__class__((numbers, merged.coords), matrix.shape))
        parts.append(merged.data)
    return placed(np.concatenate(parts), move(numbered))
