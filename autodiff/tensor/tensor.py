"""The tensor: its operators, its methods, and the protocols through which NumPy finds it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.core import complex_parts
from autodiff.core.arrays import FLOAT32, FLOAT64, clean_dtype
from autodiff.core.catching import is_handled
from autodiff.core.handle import register_wrapper
from autodiff.core.node import BULKY, Node, constant
from autodiff.core.primitive import stop
from autodiff.core.state import setting
from autodiff.numpy_api.convert import as_node, astype, is_weak
from autodiff.numpy_api.indexing import read_key, select
from autodiff.numpy_api.registry import (
    IMPLEMENTATIONS,
    find,
    implements,
    name_of,
)
from autodiff.tensor import access, integer_keys, python_numbers
from autodiff.tensor.dispatch import call, call_ufunc, check_target, follow_order, unshared
from autodiff.tensor.duck_typing import DuckTyped, refuse_missing_attributes
from autodiff.tensor.flat import Flat
from autodiff.tensor.layout import is_permuted
from autodiff.tensor.moving_views import MovingView
from autodiff.tensor.stand_ins import spacing_of_copy
from autodiff.tensor.storage import Storage

_new = object.__new__


def wrap(node: Node, weak: bool = False) -> Tensor:
    """A tensor for a node. With `weak` it stands for a Python number."""
    tensor = _new(Tensor)
    tensor._node = node
    tensor._link = None
    tensor.weak = weak
    return tensor


def _wrap_link(link: access.Link) -> Tensor:
    tensor = _new(Tensor)
    tensor._node, tensor._link, tensor.weak = None, link, False
    return tensor


def to_tensor(data: Any, dtype: Any = None, stop_gradient: bool = True) -> Tensor:
    """A tensor with a copy of `data` and no history. Its derivatives start at itself."""
    return Tensor(data, dtype, stop_gradient)


def _write_entry(link: access.Link, key: Any, value: Any) -> bool:
    """Try `link[key] = value` by the short route for plain ints, and say if that worked."""
    storage, shape = link.storage, link.shape
    index = None if storage.queue is None else integer_keys.as_index(key, shape)
    if index is None:
        return False
    if type(value) is not Tensor:
        node = astype(value, storage.node.dtype)
    elif value._link is None or value._link.storage is not storage:
        node = value.node
    else:
        return False
    return node.dtype is storage.node.dtype and integer_keys.write(
        link, index, shape[len(index) :], node
    )


def _is_foreign(other: Any) -> bool:
    """Whether an operator should leave the job to `other`."""
    return other is None or getattr(other, "__array_ufunc__", True) is None


def _partner(x: Node, other: Any) -> Node | None:
    """The other operand as a node, if it has the floating dtype of `x` and needs no more care."""
    kind = type(other)
    if kind is float or kind is x.dtype.type:
        return constant(x.dtype.type(other))
    if kind is Tensor:
        link = other._link
        return other.node if other.dtype is x.dtype and not (link and link.permuted) else None
    if kind is np.ndarray and other.dtype is x.dtype and other.size <= BULKY:
        return None if other.ndim > 1 and is_permuted(other) else constant(other.copy())
    return None


def _unary(ufunc: np.ufunc) -> Callable[[Tensor], Tensor]:
    def method(self: Tensor) -> Tensor:
        if self.weak:
            return python_numbers.unary(ufunc, self)
        return self.__array_ufunc__(ufunc, "__call__", self)

    return method


def _binary(ufunc: np.ufunc, reflected: bool = False) -> Callable[[Tensor, Any], Tensor]:
    found = IMPLEMENTATIONS.get(ufunc)
    direct = found.direct if found else None
    is_ordinary = ufunc in (np.add, np.subtract, np.multiply)
    divides = ufunc is np.divide

    def method(self: Tensor, other: Any) -> Tensor:
        if direct is not None and (
            is_ordinary
            or not self.weak
            or (divides and not is_handled(python_numbers.DIVISION_ERRORS))
        ):
            link = self._link
            x = self._node if link is None else link.read()
            dtype, kind = x.dtype, type(other)
            if (dtype is FLOAT64 or dtype is FLOAT32) and (link is None or not link.permuted):
                if kind is Tensor:
                    link = other._link
                    y = other._node if link is None else link.read()
                    if y.dtype is dtype and not reflected and (link is None or not link.permuted):
                        return wrap(direct(x, y), self.weak and other.weak)
                elif kind is float or kind is int:
                    y = constant(dtype.type(other))
                    return wrap(direct(y, x) if reflected else direct(x, y), self.weak)
                elif (y := _partner(x, other)) is not None:
                    return wrap(direct(y, x) if reflected else direct(x, y))
        if _is_foreign(other):
            return NotImplemented
        operands = (other, self) if reflected else (self, other)
        if self.weak and is_weak(other):
            return python_numbers.binary(ufunc, *operands)
        return call(ufunc, *operands)

    return method


_equal, _unequal = _binary(np.equal), _binary(np.not_equal)


def _arithmetic(ufunc: np.ufunc) -> tuple[Callable[[Tensor, Any], Tensor], ...]:
    """An operator, its reflection, and its form in place."""

    def in_place(self: Tensor, other: Any) -> Tensor:
        return call(ufunc, self, other, out=self) if self._is_mutable() else NotImplemented

    return _binary(ufunc), _binary(ufunc, reflected=True), in_place


def _method(original: Any) -> Callable[..., Any]:
    def method(self: Tensor, *arguments: Any, **keywords: Any) -> Any:
        if "keepdim" in keywords and "keepdims" not in keywords:  # Paddle's spelling
            keywords["keepdims"] = keywords.pop("keepdim")
        return call(original, self, *arguments, **keywords)

    method.__name__, method.__doc__ = original.__name__, f"{name_of(original)} of this tensor."
    return method


class Tensor(DuckTyped):
    """An array that NumPy's functions and operators work on, and that derivatives flow through."""

    __slots__ = ()
    __array_priority__ = 100.0
    __pandas_priority__ = 5000
    __hash__ = DuckTyped.__hash__

    def __new__(cls, data: Any, dtype: Any = None, stop_gradient: bool = True) -> Any:
        given = (
            np.dtype(dtype).kind == "c" if dtype is not None else complex_parts.holds_complex(data)
        )
        return _new(complex_parts.tensors.kind if given else cls)

    def __init__(self, data: Any, dtype: Any = None, stop_gradient: bool = True) -> None:
        if dtype is not None and isinstance(data, np.ndarray) and data.dtype.kind == "f":
            data = data.astype(clean_dtype(dtype), copy=False)
        node = stop(as_node(data))
        self._node, self.weak = None, False
        node = node if dtype is None else astype(node, dtype)
        self._link = Storage(node, spacing=spacing_of_copy(data))
        self.stop_gradient = stop_gradient

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        direct = None if keywords or method != "__call__" else find(ufunc).direct
        link = self._link
        if direct is not None and (link is None or not link.permuted):
            x = self._node if link is None else link.read()
            if x.dtype is FLOAT64 or x.dtype is FLOAT32:
                if len(inputs) == 1:
                    return wrap(direct(x))
                first = inputs[0] is self
                y = _partner(x, inputs[first]) if len(inputs) == 2 else None
                if y is not None:
                    return wrap(direct(x, y) if first else direct(y, x))
        return call_ufunc(ufunc, method, inputs, keywords)

    def __array_function__(
        self, function: Any, types: Any, arguments: Sequence[Any], keywords: dict[str, Any]
    ) -> Any:
        return call(function, *arguments, **keywords)

    def __getitem__(self, key: Any) -> Tensor:
        shape = self.shape
        if not shape and self._link is None:
            node = self.node
            return wrap(unshared(select(node, read_key(key)), node.serial + 1))
        if type(self._link) is MovingView and (joined := self._link.joined(key)):
            return _wrap_link(self._link.parent)[joined]
        link, index = self._link or self._linked(), integer_keys.as_index(key, shape)
        found: Any = None if index is None else integer_keys.read(link, index, shape[len(index) :])
        if found is None:
            found = access.subscript(link, key)
        return wrap(found) if isinstance(found, Node) else _wrap_link(found)

    def __setitem__(self, key: Any, value: Any) -> None:
        if hasattr(type(value), "_assign_to"):
            value._assign_to(self, key)
            return
        if type(self._link) is MovingView and (joined := self._link.joined(key)):
            _wrap_link(self._link.parent)[joined] = value
            return
        if self._link is not None and _write_entry(self._link, key, value):
            return
        check_target("Assignment", self)
        link, key = self._linked(), read_key(key)
        # `t[a:b] += v` has already written through the view that it now assigns.
        if not (isinstance(value, Tensor) and access.is_same_view(link, key, value._link)):
            access.write_item(link, key, astype(value, self.dtype))

    def __contains__(self, value: Any) -> bool:
        return bool(np.sum(self == value))

    __neg__, __pos__ = _unary(np.negative), _unary(np.positive)
    __abs__, __invert__ = _unary(np.absolute), _unary(np.invert)
    __add__, __radd__, __iadd__ = _arithmetic(np.add)
    __sub__, __rsub__, __isub__ = _arithmetic(np.subtract)
    __mul__, __rmul__, __imul__ = _arithmetic(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic(np.floor_divide)
    __mod__, __rmod__, __imod__ = _arithmetic(np.remainder)
    __pow__, __rpow__, __ipow__ = _arithmetic(np.power)
    __matmul__, __rmatmul__, __imatmul__ = _arithmetic(np.matmul)
    __and__, __rand__, __iand__ = _arithmetic(np.bitwise_and)
    __or__, __ror__, __ior__ = _arithmetic(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _arithmetic(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _arithmetic(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _arithmetic(np.right_shift)
    __divmod__, __rdivmod__ = _binary(np.divmod), _binary(np.divmod, reflected=True)
    __lt__, __le__ = _binary(np.less), _binary(np.less_equal)
    __gt__, __ge__ = _binary(np.greater), _binary(np.greater_equal)

    def __eq__(self, other: Any) -> Any:
        self._check_found(other)
        return False if isinstance(other, str) and not self.shape else _equal(self, other)

    def __ne__(self, other: Any) -> Any:
        return True if isinstance(other, str) and not self.shape else _unequal(self, other)

    all, any = _method(np.all), _method(np.any)
    argmax, argmin, argsort = _method(np.argmax), _method(np.argmin), _method(np.argsort)
    clip, round = _method(np.clip), _method(np.round)
    cumprod, cumsum = _method(np.cumprod), _method(np.cumsum)
    diagonal, dot, trace = _method(np.diagonal), _method(np.dot), _method(np.trace)
    max, min, prod, sum = _method(np.max), _method(np.min), _method(np.prod), _method(np.sum)
    mean, std, var = _method(np.mean), _method(np.std), _method(np.var)
    nonzero, repeat, take = _method(np.nonzero), _method(np.repeat), _method(np.take)
    ravel, squeeze, swapaxes = _method(np.ravel), _method(np.squeeze), _method(np.swapaxes)
    real, imag = property(_method(np.real)), property(_method(np.imag))
    T, mT = property(_method(np.transpose)), property(_method(np.matrix_transpose))
    put, searchsorted = _method(np.put), _method(np.searchsorted)
    choose, argpartition = _method(np.choose), _method(np.argpartition)
    device = "cpu"

    @property
    def flat(self) -> Flat:
        return Flat(self)

    @flat.setter
    def flat(self, values: Any) -> None:
        Flat(self)[:] = values

    def __round__(self, ndigits: int | None = None) -> Any:
        if not self.shape:
            return python_numbers.rounded(self, ndigits)
        return call(np.round, self, ndigits or 0).astype(int if ndigits is None else self.dtype)

    def is_integer(self) -> Any:
        return python_numbers.as_python(np.isfinite(self) & (np.floor(self) == self))

    def conj(self, out: Any = None) -> Tensor:
        """This very tensor, as for a real array. `np.conj` gives a copy."""
        return self if out is None else call(np.conjugate, self, out=out)

    conjugate = conj

    def compress(self, condition: Any, *arguments: Any, **keywords: Any) -> Tensor:
        return call(np.compress, condition, self, *arguments, **keywords)

    def sort(self, axis: int = -1, *arguments: Any, **keywords: Any) -> None:
        self[...] = call(np.sort, self, operator.index(axis), *arguments, **keywords)

    def partition(self, kth: Any, axis: int = -1, *arguments: Any, **keywords: Any) -> None:
        self[...] = call(np.partition, self, kth, operator.index(axis), *arguments, **keywords)

    def reshape(self, *shape: Any, **keywords: Any) -> Tensor:
        return call(np.reshape, self, shape[0] if len(shape) == 1 else shape, **keywords)

    def transpose(self, *axes: Any) -> Tensor:
        return call(np.transpose, self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self, order: str = "C") -> Tensor:
        return self.ravel(order).copy()

    def astype(
        self, dtype: Any, order: str = "K", *, casting: str = "unsafe", copy: bool = True
    ) -> Tensor:
        if np.dtype(dtype).kind == "c":
            return call(np.array, self, dtype, order=order)[()]
        if order != "K":
            return call(np.asarray, self.astype(dtype, casting=casting, copy=copy), order=order)
        if not copy and self.dtype == dtype and not self.weak:
            return self
        node = self.node
        result = wrap(unshared(astype(node, dtype, casting), node.serial + 1))
        return result if self._link is None else follow_order(result, np.copy, (self,), {})

    def copy(self, order: str = "C") -> Tensor:
        """A tensor of its own, which stays in the graph."""
        return call(np.copy, self, order)

    clone = copy

    def __copy__(self) -> Tensor:
        return self.copy("K")

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        if self._link is not None and self._link is self._link.storage and self._link.storage.leaf:
            return Tensor(self, stop_gradient=False)
        return self.copy("K")

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor, (self.numpy(), None, self.stop_gradient)

    def detach(self) -> Tensor:
        """The same value, with no history."""
        return wrap(stop(self.node), self.weak)

    def fill(self, value: Any) -> None:
        self[...] = value

    # Paddle's names, for code that was ported.
    abs, sqrt, square = _method(np.absolute), _method(np.sqrt), _method(np.square)
    exp, log, tanh = _method(np.exp), _method(np.log), _method(np.tanh)
    sin, cos, pow = _method(np.sin), _method(np.cos), _method(np.power)
    add, subtract, matmul = _method(np.add), _method(np.subtract), _method(np.matmul)
    multiply, divide = _method(np.multiply), _method(np.divide)
    cast = astype

    def unsqueeze(self, axis: Any) -> Tensor:
        return call(np.expand_dims, self, axis)

    def dim(self) -> int:
        return self.ndim

    def numel(self) -> int:
        return self.size

    def zero_(self) -> Tensor:
        self.fill(0)
        return self

    def set_value(self, value: Any) -> None:
        """Replace the entries without recording. A leaf stays one, with its `.grad` and hooks."""
        node = as_node(value)
        if node.shape != self.shape:
            raise ValueError(
                f"set_value got shape {node.shape} for a tensor of shape {self.shape}. Give it "
                "that shape, or use .fill, which broadcasts."
            )
        with setting(recording=False):
            self[...] = node


def _overlap(original: Callable[..., bool]) -> None:
    @implements(original)
    def overlap(a: Any, b: Any, max_work: Any = None) -> bool:
        if not (isinstance(a, Tensor) and isinstance(b, Tensor)):
            return False
        layouts = (a._layout(),) * 2 if a is b else (a._layout(), b._layout())
        return original(*layouts, **({} if max_work is None else {"max_work": max_work}))


_overlap(np.shares_memory)
_overlap(np.may_share_memory)
register_wrapper(wrap)
refuse_missing_attributes(Tensor)
