"""The complex tensor, its parts, and the table of functions that take it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.core import complex_parts
from autodiff.core.complex_parts import holds_complex
from autodiff.core.errors import ComplexError
from autodiff.core.node import Node, Nodes, Shape
from autodiff.numpy_api.convert import is_weak, promote
from autodiff.numpy_api.registry import COMPLEX_IMPLEMENTATIONS, Function
from autodiff.primitives.complex_pairs import Pair, in_pairs
from autodiff.primitives.structure import broadcast
from autodiff.tensor import Tensor, wrap
from autodiff.tensor.backward_pass import run_backward
from autodiff.tensor.dispatch import call_complex, call_ufunc, unshared


def implements_complex(*originals: Any) -> Callable[[Function], Function]:
    """Register the decorated function. It takes what the user passed, and gives tensors."""

    def register(function: Function) -> Function:
        COMPLEX_IMPLEMENTATIONS.update(dict.fromkeys(originals, function))
        return function

    return register


def real_dtype(dtype: Any) -> Any:
    return np.finfo(dtype).dtype if dtype is not None and np.dtype(dtype).kind == "c" else dtype


def parts_of(x: Any) -> tuple[Any, Any]:
    """The real and imaginary parts of a number, an array, a tensor, or nested lists of them."""
    if isinstance(x, list | tuple):
        pairs = [*map(parts_of, x)]
        return type(x)(pair[0] for pair in pairs), type(x)(pair[1] for pair in pairs)
    if x is None:
        return None, None
    return (x.real, x.imag) if holds_complex(x) else (x, 0 if is_weak(x) else np.zeros_like(x))


def as_pairs(*operands: Any) -> list[Pair]:
    """Each operand as a `Pair` of nodes, all in NumPy's common dtype."""
    return in_pairs(promote(*(part for x in operands for part in parts_of(x)), floating=True))


def from_pair(pair: Pair) -> ComplexTensor:
    shape = np.broadcast_shapes(pair.real.shape, pair.imag.shape)
    nodes = (broadcast(node, shape) for node in (pair.real, pair.imag))
    return joined(*(wrap(unshared(node, node.serial + 1)) for node in nodes))


def joined(real: Any, imag: Any) -> ComplexTensor:
    """The complex tensor with these parts. It shares them if they have one dtype and shape."""
    are_tensors = isinstance(real, Tensor) and isinstance(imag, Tensor)
    if not (are_tensors and (real.shape, real.dtype) == (imag.shape, imag.dtype)) or (
        real.dtype.kind != "f"
    ):
        found = from_pair(Pair(*promote(real, imag, floating=True)))
        found.weak = is_weak(real) and is_weak(imag)
        return found
    tensor = object.__new__(ComplexTensor)
    tensor._parts, tensor._link = (real, imag), None
    return tensor


def paired(nodes: Nodes) -> list[ComplexTensor]:
    """A complex tensor for each two nodes in turn. An odd one at the end is left out."""
    return [joined(wrap(pair.real), wrap(pair.imag)) for pair in in_pairs(nodes)]


def as_complex(x: Any) -> Any:
    return x if isinstance(x, ComplexTensor) else from_pair(*as_pairs(x))


def _operator(ufunc: np.ufunc, reflected: bool = False) -> Callable[..., Any]:
    def method(self: ComplexTensor, *others: Any) -> Any:
        if any(x is None or getattr(x, "__array_ufunc__", True) is None for x in others):
            return NotImplemented
        return call_complex(ufunc, (*others, self) if reflected else (self, *others), {})

    return method


def _arithmetic(ufunc: np.ufunc) -> tuple[Callable[..., Any], ...]:
    def in_place(self: ComplexTensor, other: Any) -> Any:
        if not self._is_mutable():
            return NotImplemented
        return call_complex(ufunc, (self, other), {"out": self})

    return _operator(ufunc), _operator(ufunc, reflected=True), in_place


class ComplexTensor(Tensor):
    """A complex tensor: two real tensors, to which it hands views, writes and gradients."""

    __slots__ = ("_parts",)

    _parts: tuple[Tensor, Tensor]

    def __init__(self, data: Any, dtype: Any = None, stop_gradient: bool = True) -> None:
        data = np.asarray(data) if not isinstance(data, Tensor | list | tuple) else data
        dtype = real_dtype(dtype) or as_pairs(data)[0].real.dtype
        real, imag = (Tensor(part, dtype, stop_gradient) for part in parts_of(data))
        self._parts, self._link = (real, imag), None

    @property
    def _node(self) -> Node:
        raise ComplexError

    @property
    def real(self) -> Tensor:
        return self._parts[0]

    @real.setter
    def real(self, value: Any) -> None:
        self._parts[0][...] = value

    @property
    def imag(self) -> Tensor:
        return self._parts[1]

    @imag.setter
    def imag(self, value: Any) -> None:
        self._parts[1][...] = value

    @property
    def weak(self) -> bool:
        return self.real.weak and self.imag.weak

    @weak.setter
    def weak(self, flag: bool) -> None:
        self.real.weak = self.imag.weak = flag

    @property
    def shape(self) -> Shape:
        return self.real.shape

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(self.real.dtype, 1j)

    def _is_mutable(self) -> bool:
        return self.real._is_mutable()

    def _layout(self) -> np.ndarray:
        return self.real._layout()

    def _each(self, function: Callable[[Tensor], Any]) -> ComplexTensor:
        return joined(*map(function, self._parts))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        if method == "__call__":
            return call_complex(ufunc, inputs, keywords)
        return call_ufunc(ufunc, method, inputs, keywords)

    def __getitem__(self, key: Any) -> ComplexTensor:
        return self._each(lambda part: part[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        real, imag = parts_of(value)
        # The first assignment could change the second's source.
        if isinstance(imag, Tensor) and np.may_share_memory(imag, self.real):
            imag = imag.copy()
        self.real[key], self.imag[key] = real, imag

    __neg__, __pos__, __abs__ = map(_operator, (np.negative, np.positive, np.absolute))
    __add__, __radd__, __iadd__ = _arithmetic(np.add)
    __sub__, __rsub__, __isub__ = _arithmetic(np.subtract)
    __mul__, __rmul__, __imul__ = _arithmetic(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic(np.divide)
    __pow__, __rpow__, __ipow__ = _arithmetic(np.power)
    __matmul__, __rmatmul__, __imatmul__ = _arithmetic(np.matmul)
    __eq__, __ne__ = _operator(np.equal), _operator(np.not_equal)
    __hash__ = object.__hash__

    def conj(self, out: Any = None) -> Any:
        return call_complex(np.conjugate, (self,), {"out": out})

    conjugate = conj

    def astype(
        self, dtype: Any, order: str = "K", *, casting: str = "unsafe", copy: bool = True
    ) -> Any:
        if not np.can_cast(self.dtype, dtype, casting) or np.dtype(dtype).kind not in "bc":  # type: ignore[arg-type]
            raise TypeError(
                f"Casting {self.dtype} to {np.dtype(dtype)} would lose a part of it. Take z.real "
                "or abs(z) first."
            )
        if np.dtype(dtype).kind == "b":
            return self != 0
        return self._each(lambda part: part.astype(real_dtype(dtype), order, copy=copy))

    def detach(self) -> ComplexTensor:
        return self._each(Tensor.detach)

    def __deepcopy__(self, memo: dict[int, Any]) -> ComplexTensor:
        return self._each(lambda part: part.__deepcopy__(memo))

    def numpy(self) -> np.ndarray:
        return np.asarray(complex_parts.plain_complex(self.real.numpy(), self.imag.numpy()))

    def _plain(self, purpose: str) -> Any:
        return complex_parts.plain_complex(*(part._plain(purpose) for part in self._parts))

    def _numbers(self, purpose: str) -> Any:
        return complex_parts.plain_complex(*(part._numbers(purpose) for part in self._parts))

    def _stays_tensor(self) -> bool:
        return any(part._stays_tensor() for part in self._parts)

    def __complex__(self) -> complex:
        self._require_one_entry()
        return complex(self._plain("complex()").item())

    def __float__(self) -> float:
        raise TypeError("A complex tensor is no float. Take z.real or abs(z).")

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __format__(self, specification: str) -> str:
        return format(self._numbers("format()"), specification) if specification else str(self)

    def __repr__(self) -> str:
        details = f"dtype={self.dtype}, stop_gradient={self.stop_gradient}"
        if any(part.node.value is None for part in self._parts):
            return f"Tensor(shape={self.shape}, {details})"
        return (
            f"Tensor({np.array2string(self.numpy(), separator=', ', prefix='Tensor(')}, {details})"
        )

    __str__ = __repr__

    # The tape. The gradient is df/dx + i df/dy, which is just those of the parts.

    @property
    def stop_gradient(self) -> bool:
        return all(part.stop_gradient for part in self._parts)

    @stop_gradient.setter
    def stop_gradient(self, stopped: bool) -> None:
        self.real.stop_gradient = self.imag.stop_gradient = stopped

    @property
    def is_leaf(self) -> bool:
        return all(part.is_leaf for part in self._parts)

    @property
    def grad(self) -> Any:
        return joined_gradients(self.real.grad, self.imag.grad)

    @grad.setter
    def grad(self, value: Any) -> None:
        self.real.grad, self.imag.grad = parts_of(value)

    def clear_gradient(self, set_to_zero: bool = True) -> None:
        for part in self._parts:
            part.clear_gradient(set_to_zero)

    clear_grad = clear_gradient

    def retain_grads(self) -> None:
        for part in self._parts:
            part.retain_grads()

    def backward(self, grad_tensor: Any = None, retain_graph: bool = False) -> None:
        tensors, seeds = seeded_parts([self], [grad_tensor])
        run_backward([tensor.node for tensor in tensors], seeds, retain_graph)

    def set_value(self, value: Any) -> None:
        for part, own in zip(self._parts, parts_of(value), strict=True):
            part.set_value(own)


def joined_gradients(real: Any, imag: Any) -> ComplexTensor | None:
    if real is None and imag is None:
        return None
    return joined(0.0 if real is None else real, 0.0 if imag is None else imag)


def real_parts(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Each real tensor, and both parts of each complex one."""
    return [x for tensor in tensors for x in getattr(tensor, "_parts", [tensor])]


def seeded_parts(outputs: Sequence[Tensor], seeds: Sequence[Any]) -> tuple[list[Tensor], list[Any]]:
    """The real outputs of a pass, with their seeds. None, which means 1, seeds the real part."""
    pairs: list[tuple[Tensor, Any]] = []
    for output, seed in zip(outputs, seeds, strict=True):
        if not isinstance(output, ComplexTensor):
            pairs.append((output, seed))
        elif seed is None or not holds_complex(seed):
            pairs.append((output.real, seed))
        else:
            pairs += zip(output._parts, parts_of(seed), strict=True)
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


complex_parts.register(ComplexTensor, joined)
