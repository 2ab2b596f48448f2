"""A tensor's contents: its node, its flag, its entries, and its plain value."""

from __future__ import annotations

import importlib
import math
import sys
import weakref
from typing import Any

import numpy as np

from autodiff.core.arrays import MASKED
from autodiff.core.errors import TraceError, check_flag, scipy_routine, user_line
from autodiff.core.handle import GradientCell, Handle
from autodiff.core.node import Node, Shape
from autodiff.core.state import state
from autodiff.numpy_api.convert import as_boolean
from autodiff.numpy_api.sparse import is_sparse_product
from autodiff.tensor.access import Link
from autodiff.tensor.storage import Storage
from autodiff.transforms.path import is_leaf

_KEEP_TENSORS = (
    "Join tensors with np.stack instead of np.array, and use NumPy's functions instead of math's. "
    "Wrap code that was written for plain arrays in autodiff.func.traceable."
)
STILL_PLAIN = (
    "This code is out of traceable's reach: a library's routine, or an array that came from "
    "integers or from a library's object. Pass such an array through np.asarray(a, float) first, "
    "and give a routine a derivative with autodiff.func.custom_jvp."
)
_STANDARDS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
_BRANCH = "Use np.where instead of branching, or wrap the function in autodiff.func.traceable."


class Contents(Handle):
    """The base of `Tensor`: where its node is, its shape, and conversions to plain values.

    A fresh result holds `_node` directly. Once it is viewed or edited, `_link` leads to a storage.
    """

    __slots__ = ("__weakref__", "_cell", "_link", "_node")

    _cell: GradientCell
    """Unset until it is needed, as most tensors never have a `.grad`."""
    _link: Link | None
    _node: Any

    @property
    def node(self) -> Node:
        return self._node if self._link is None else self._link.read()

    def _linked(self) -> Link:
        """The tensor's storage or view. It gets a storage now if it has neither."""
        if self._link is None:
            self._link, self._node = Storage(self._node), None
        return self._link

    def _is_mutable(self) -> bool:
        """Whether it stands for an array, a 0-d one included, and not for a scalar."""
        return self._link is not None or self._node.shape != ()

    def _layout(self) -> np.ndarray:
        return self._linked().layout if self._is_mutable() else np.empty((), np.bool_)

    @property
    def shape(self) -> Shape:
        return self._node.shape if self._link is None else self._link.shape

    @property
    def dtype(self) -> np.dtype:
        return (self._node if self._link is None else self._link.storage.node).dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def stop_gradient(self) -> bool:
        """Whether derivatives ignore this tensor. Setting it affects later uses only."""
        return not self.node.live

    @stop_gradient.setter
    def stop_gradient(self, stopped: bool) -> None:
        check_flag(stopped, "stop_gradient")
        node = self.node
        if node.live != stopped:
            return
        if node.dtype.kind != "f":
            raise TypeError(
                f"A tensor of dtype {node.dtype} has no gradient. Make it a float first, with "
                "to_tensor(data, dtype=np.float64, stop_gradient=False)."
            )
        if not isinstance(self._link, Storage):
            self._link, self._node = Storage(node), None
        self._link.set_live(not stopped)
        if not stopped and is_leaf(self._link.node):
            self._receive_gradients(self._link.node)

    def _own_cell(self) -> GradientCell:
        if not hasattr(self, "_cell"):
            self._cell = GradientCell()
        return self._cell

    def _receive_gradients(self, node: Node) -> None:
        node.own_notes().grad = weakref.ref(self._own_cell())

    def numpy(self) -> np.ndarray:
        """A fresh, writable copy of the value, with no derivative."""
        remedy = "Return the tensor from the function, and read the result."
        return np.array(self.node.require_value(".numpy()", remedy), order="C")

    def item(self: Any, *index: Any) -> Any:
        if not self._stays_tensor():
            return self._numbers(".item()").item(*index)
        positions = np.arange(self.size).reshape(self.shape)
        entry = self.reshape(-1)[positions.item(*index)]
        entry.weak = True
        return entry

    def tolist(self: Any) -> Any:
        if not self._stays_tensor():
            return self._numbers(".tolist()").tolist()
        return [row.tolist() for row in self] if self.shape else self.item()

    def _stays_tensor(self) -> bool:
        """Whether `.item()` must give a tensor, as a traceable function's variable does."""
        node = self.node
        varies = node.live or node.scope is not None
        return state.decide is not None and varies and node.dtype.kind == "f"

    def _numbers(self, purpose: str) -> Any:
        """The value for `.item()` and `.tolist()`. Outside a transform it may be live."""
        if state.depth or scipy_routine():
            return self._plain(purpose)
        return self.node.require_value(purpose, _KEEP_TENSORS)

    def _plain(self, purpose: str) -> Any:
        """The value, unless handing it out would lose a derivative."""
        node = self.node
        remedy = f"{_KEEP_TENSORS} Where a value is known, .numpy() gives it without a derivative."
        remedy = STILL_PLAIN if state.decide else remedy
        if (node.live or node.scope) and (routine := scipy_routine()):
            remedy = (
                f"SciPy's {routine} works on plain arrays only. Give the call a derivative with "
                "autodiff.func.custom_jvp or implicit_root. In autodiff.func.traceable, logsumexp, "
                "the direct solvers, and COO, CSR and CSC arrays work as they are. Many more do if "
                "SCIPY_ARRAY_API=1 is set before SciPy is imported."
            )
        value = node.require_value(purpose, remedy)
        if node.live and state.recording:
            raise TraceError(f"{user_line()}: {purpose} would drop a tensor's derivative. {remedy}")
        return value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        caller = sys._getframe(1)
        if is_sparse_product(caller):
            return np.array(None)
        try:
            value = self._plain("Converting to a plain array")
        except TraceError as error:
            # The operators of these arrays convert a tensor, where others would defer to it.
            module = caller.f_globals.get("__name__", "")
            if module.startswith("numpy.ma."):
                error.args = (f"{user_line()}: {MASKED}",)
            elif module.startswith("pandas."):
                error.args = (
                    f"{user_line()}: pandas cannot hold a tensor. Call .to_numpy() on the Series "
                    "or DataFrame that meets it, as in frame.to_numpy() @ x.",
                )
            raise
        if copy is False:
            raise ValueError("A tensor never shares memory with an array. Leave out copy=False.")
        return np.array(value, dtype)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        """The functions of the Array API standard, on tensors."""
        # By name, as it is built on tensors, and is loaded only when a library asks for it.
        namespace = importlib.import_module("autodiff.array_api")
        if api_version not in (None, *_STANDARDS):
            raise ValueError(f"api_version is {api_version!r}. Pass one of {_STANDARDS}, or None.")
        return namespace

    def to_device(self, device: Any, /, *, stream: Any = None) -> Any:
        """This very tensor, since the only device is "cpu"."""
        np.empty(0).to_device(device, stream=stream)
        return self

    def __dlpack__(self, /, **options: Any) -> Any:
        return np.array(self._plain("Exporting through DLPack")).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()

    def _require_one_entry(self) -> None:
        """Raise NumPy's TypeError for an array, which code catches to tell it from a number."""
        if self.size != 1:
            raise TypeError(
                f"A tensor of shape {self.shape} cannot be converted to one Python number. Use "
                "NumPy's functions instead of math's, or .astype."
            )

    def __float__(self) -> float:
        self._require_one_entry()
        return float(self._plain("float()"))

    def __int__(self) -> int:
        self._require_one_entry()
        # An integer is piecewise constant, so it has no derivative to lose.
        remedy = "Use .astype(int), which gives a tensor, as int() does in autodiff.func.traceable."
        return int(self.node.require_value("int()", remedy))

    __trunc__ = __int__

    def __index__(self) -> int:
        if self.weak and self.dtype.kind == "b":  # as in (low, high)[x > 0]
            return int(bool(self))
        if self.shape or self.dtype.kind != "i":
            raise TypeError(
                f"Only a 0-d integer tensor is an index, not {self.dtype} of shape {self.shape}."
            )
        remedy = "Pass a length as a plain int, and make a plain array a tensor to index it."
        return int(self.node.require_value("A plain index or length", remedy))

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError(
                f"The truth value of a tensor of shape {self.shape} is ambiguous. Use np.any or "
                "np.all, or select entries with np.where."
            )
        node = as_boolean(self)
        if node.scope is not None and sys._getframe(1).f_code.co_name == "is_lazy_array":
            # How array-api-compat finds out whether to use code that needs no values.
            raise TypeError("This tensor has no value.")
        decision = state.decide and state.decide(node)
        if decision is None:
            return bool(node.require_value("An `if`, `while` or bool()", _BRANCH))
        return decision

    @property
    def _numba_type_(self) -> None:
        """Numba asks for this of an argument that it does not know."""
        # Its dispatcher first probes from C, where any other error would be printed and ignored.
        if not str(sys._getframe(1).f_globals.get("__name__")).startswith("numba."):
            raise AttributeError("_numba_type_")
        raise TraceError(
            f"{user_line()}: a compiled Numba function cannot take a tensor. Wrap the function "
            "that calls it in autodiff.func.traceable (which cannot enter @guvectorize or "
            "@jitclass), or pass t.numpy() if no derivative is needed."
        )
