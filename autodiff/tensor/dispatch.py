"""How a call of one of NumPy's functions reaches its implementation: views, `out=` and `.at`."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.core.arrays import FLOAT32, FLOAT64
from autodiff.core.complex_parts import is_complex
from autodiff.core.errors import ComplexError, TraceError, UnsupportedError, is_ours, user_line
from autodiff.core.handle import wrap
from autodiff.core.node import Node, Shape, constant, next_serial
from autodiff.core.state import state
from autodiff.core.trees import make_sequence
from autodiff.numpy_api.convert import as_boolean, as_node, astype, is_weak
from autodiff.numpy_api.einsum import viewed_operand
from autodiff.numpy_api.indexing import read_key
from autodiff.numpy_api.registry import (
    Implementation,
    complex_refusal,
    find,
    find_complex,
    name_of,
)
from autodiff.primitives.identity import identity
from autodiff.primitives.structure import broadcast, reshape
from autodiff.tensor import access
from autodiff.tensor.contents import STILL_PLAIN, Contents
from autodiff.tensor.journal import journal
from autodiff.tensor.layout import Spacing, spacing_of
from autodiff.tensor.memory_order import REORDERING, elementwise_spacing, leaves_c_order, spacings
from autodiff.tensor.storage import Storage
from autodiff.tensor.ufunc_at import apply_at

_BY_LAYOUT = frozenset(
    [np.reshape, np.ravel, np.array, np.asarray, np.asanyarray, np.ascontiguousarray,
     np.asfortranarray]
)  # fmt: skip
"""These give a view or a copy, as the layout of their first argument allows."""


def unshared(node: Node, start: int, arguments: Sequence[Any] = ()) -> Node:
    """The node, or a copy of it if another tensor may hold it too.

    Each live tensor needs a node of its own, for its hooks and `.grad`. A node may be held if it is
    older than the serial `start`, or an argument's. In a loop's body this goes for all nodes, since
    a node's age tells there whether its tensor was captured.
    """
    shared = (node.live or journal.start >= 0) and (
        node.serial < start or _is_held(node, arguments)
    )
    return identity(node) if shared else node


def _is_held(node: Node, holder: Any) -> bool:
    """Whether a tensor in `holder` has this node, which reading a view may just have made."""
    if isinstance(holder, Contents):
        return holder._link is not None and holder._link.node is node
    return isinstance(holder, list | tuple) and any(_is_held(node, each) for each in holder)


def _wrap_results(result: Any, start: int, arguments: Sequence[Any]) -> Any:
    if type(result) is Node:
        return wrap(unshared(result, start, arguments))
    if isinstance(result, list | tuple):
        results = [_wrap_results(each, start, arguments) for each in result]
        return make_sequence(type(result), results)
    return result


def call(original: Any, *arguments: Any, **keywords: Any) -> Any:
    """One of NumPy's functions on tensors."""
    try:
        return call_real(original, *arguments, **keywords)
    except ComplexError:
        pass
    return call_complex(original, arguments, keywords)


@functools.cache
def _for_complex(original: Any, function: Any) -> Implementation:
    return Implementation(original, function, False, None)


def call_complex(original: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    if (function := find_complex(original)) is None:
        raise complex_refusal(original)
    if isinstance(original, np.ufunc) and len(arguments) > original.nin:
        *arguments, keywords["out"] = arguments
    if isinstance(original, np.ufunc) and (where := keywords.pop("where", True)) is not True:
        return _call_where(original, arguments, where, keywords)
    out = keywords.pop("out", None)
    arguments, keywords, last = _for_complex(original, function).fit(arguments, keywords)
    result, out = function(*arguments, **keywords), last if out is None else out
    if out is None:
        return result
    out = out[0] if isinstance(out, tuple) else out
    check_target(f"{name_of(original)} with out=", out)
    if not np.can_cast(result.dtype, out.dtype, "same_kind"):
        raise TypeError(
            f"A result of {result.dtype} cannot be written to an array of {out.dtype}. Write "
            "`a = a + z` instead of `a += z`, or make the array with dtype=complex."
        )
    out[...] = result
    return out


def call_real(original: Any, *arguments: Any, **keywords: Any) -> Any:
    """As `call`, but raises `ComplexError` for anything complex."""
    implementation = find(original)
    if implementation.direct is not None and not keywords and len(arguments) == original.nin:
        result = _call_on_permuted(implementation.direct, arguments)
        if result is not None:
            return result
    fitted, keywords, out = implementation.fit(arguments, keywords)
    if implementation.view and not fitted:
        fitted = [keywords.pop(implementation.first)]
    if out is not None and original in (np.concatenate, np.stack):
        _require_apart(original, out, fitted[0] if fitted else keywords[implementation.first])
    position = _viewed(implementation, fitted) if implementation.view and out is None else None
    if position is not None:
        result = _call_for_views(implementation, fitted, keywords, position)
    else:
        result = _run(implementation, fitted, keywords)
        if out is None and not (isinstance(result, Contents) and len(result.shape) < 2):
            follow_order(result, original, fitted, keywords)
    if original in _BY_LAYOUT and journal.reshaped is not None:
        arrays = (*fitted[:1], *keywords.values(), result)
        storages = [x._linked().storage for x in arrays if isinstance(x, Contents) and x.shape]
        journal.reshaped += [(storage, storage.version) for storage in storages]
    if implementation.mutable and not result.shape and result is not (fitted or [None])[0]:
        result._linked()
    return result if out is None else _store(original, out, result)


def _call_on_permuted(direct: Callable[..., Node], operands: Sequence[Any]) -> Any:
    """The short route of a ufunc for tensors of one floating dtype, not all in C's order.

    A Python number may be among them. For anything else it gives None.
    """
    nodes: list[Any] = []
    forms: list[tuple[Shape, Shape]] = []
    dtype, permuted = None, False
    for x in operands:
        if isinstance(x, Contents) and not x.weak:
            node, link = x.node, x._link
            if node.dtype.kind != "f" or (forms and node.dtype is not dtype):
                return None
            forms.append((node.shape, () if link is None else link.layout.strides))
            x, dtype, permuted = node, node.dtype, permuted or (link is not None and link.permuted)
        elif type(x) is not float and type(x) is not int:
            return None
        nodes.append(x)
    if not permuted or dtype is None:
        return None
    node = direct(*[x if type(x) is Node else constant(dtype.type(x)) for x in nodes])
    return lay_out(wrap(node), elementwise_spacing(*forms))


def _run(implementation: Implementation, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    start = next_serial()
    result = implementation.function(*arguments, **keywords)
    return _wrap_results(result, start, (*arguments, *keywords.values()))


def _viewed(implementation: Implementation, arguments: Sequence[Any]) -> int | None:
    """The position of the tensor of which NumPy may answer with views."""
    position = viewed_operand(arguments) if implementation.original is np.einsum else 0
    viewed = None if position is None else arguments[position]
    return position if isinstance(viewed, Contents) and viewed._is_mutable() else None


def _call_for_views(
    implementation: Implementation,
    arguments: Sequence[Any],
    keywords: dict[str, Any],
    position: int,
) -> Any:
    """Call a function such as `np.transpose`, whose results may be views of an argument.

    NumPy's own function, run on that argument's layout, shows which of them are.
    """
    parent = arguments[position]._linked()
    # While writes wait, a view gets its node only when it is read.
    result = None if parent.storage.queue else _run(implementation, arguments, keywords)
    plain = [
        parent.layout if at == position else _plain_option(x) for at, x in enumerate(arguments)
    ]
    options = {name: _plain_option(each) for name, each in keywords.items()}
    layouts = implementation.original(*plain, **options)
    if result is None:
        view = access.view_of(parent, layouts, None)
        if view is not None:
            return point_at(wrap(view.storage.node), view)
        result = _run(implementation, arguments, keywords)
    pairs = (
        [(result, layouts)] if isinstance(result, Contents) else zip(result, layouts, strict=True)
    )
    for tensor, layout in pairs:
        view = access.view_of(parent, layout, tensor._node)
        if view is None:
            lay_out(tensor, spacing_of(layout.shape, layout.strides, layout.itemsize))
        elif tensor.dtype == parent.storage.node.dtype:
            point_at(tensor, view)
    return result


def point_at(tensor: Any, link: access.Link) -> Any:
    """Make a new tensor show the entries of a storage or a view, and return it."""
    tensor._node, tensor._link = None, link
    return tensor


def lay_out(tensor: Any, spacing: Spacing) -> Any:
    """Give a new tensor the spacing that NumPy's array would have, and return it."""
    return tensor if spacing is None else point_at(tensor, Storage(tensor.node, spacing=spacing))


def follow_order(
    result: Any, function: Any, arguments: Sequence[Any], keywords: dict[str, Any]
) -> Any:
    """The result of a call, with each new tensor in it laid out as NumPy's function would."""
    parts = result if isinstance(result, list | tuple) else (result,)
    ranks = tuple([len(part.shape) if isinstance(part, Contents) else 0 for part in parts])
    # A product of matrices is always in C's order, though a stack of them may not be.
    if max(ranks, default=0) > 1 + (function is np.matmul) and (
        function in REORDERING or leaves_c_order((*arguments, *keywords.values()))
    ):
        for part, spacing in zip(
            parts, spacings(function, arguments, keywords, ranks), strict=True
        ):
            if isinstance(part, Contents) and part._link is None:
                lay_out(part, spacing)
    return result


def _plain_option(option: Any) -> Any:
    return option.tolist() if isinstance(option, Contents) else option


def check_target(action: str, target: Any) -> None:
    """Raise unless `target` is a tensor that can be written to."""
    if not isinstance(target, Contents) and state.decide:
        raise TraceError(f"{user_line()}: {action} would write into a plain array. {STILL_PLAIN}")
    if not isinstance(target, Contents):
        raise TraceError(
            f"{user_line()}: {action} would write a tensor into a plain array, and drop its "
            "derivative. Write `a = a + t` instead of `a += t`, make the target with "
            "np.zeros_like(t) or np.stack, or wrap the function in autodiff.func.traceable. "
            "t.numpy() gives the value alone."
        )
    if not target._is_mutable() and not _follows_the_standard():
        raise TypeError(
            "A 0-d result is an immutable scalar, as in NumPy. Bind a new name to the new value, "
            "or make a 0-d array with to_tensor."
        )


def _follows_the_standard() -> bool:
    """Whether the caller is written for the Array API, in which a 0-d result is an array."""
    frame: Any = sys._getframe(1)
    while is_ours(frame) and frame.f_back:
        frame = frame.f_back
    namespace = sys.modules.get("autodiff.array_api")
    return namespace is not None and any(x is namespace for x in frame.f_locals.values())


def _require_apart(original: Any, out: Any, parts: Sequence[Any]) -> None:
    """Refuse an `out=` that overlaps a later part, which NumPy would overwrite unread."""
    if any(isinstance(part, Contents) and np.shares_memory(part, out) for part in parts[1:]):
        raise UnsupportedError(
            f"{user_line()}: out= of {name_of(original)} shares memory with a part that is still "
            "to be read. Leave out= out, and assign the result with out[...] = instead."
        )


def _store(original: Any, out: Any, result: Any) -> Any:
    if isinstance(out, tuple):
        if len(out) > 1:
            pairs = zip(out, result, strict=True)
            return tuple(part if to is None else _store(original, to, part) for to, part in pairs)
        out = out[0]
    check_target(f"{name_of(original)} with out=", out)
    if result.shape != out.shape and not isinstance(original, np.ufunc):
        raise ValueError(f"out has shape {out.shape}, but must have shape {result.shape}.")
    access.write_all(out._linked(), broadcast(astype(result, out.dtype, "same_kind"), out.shape))
    return out


def call_ufunc(
    ufunc: np.ufunc, method: str, inputs: Sequence[Any], keywords: dict[str, Any]
) -> Any:
    if method in ("at", "outer") and any(map(is_complex, inputs)):
        return call_complex(getattr(ufunc, method), inputs, keywords)
    if method == "at":
        check_target(f"{name_of(ufunc)}.at", inputs[0])
        return apply_at(ufunc, inputs[0], read_key(inputs[1]), inputs[2:])
    if method == "outer":
        left, right = map(as_node, inputs)
        spread = [reshape(left, left.shape + (1,) * right.ndim), right]
        result = call_ufunc(ufunc, "__call__", spread, keywords)
        return follow_order(result, ufunc.outer, inputs, {})
    if method != "__call__":
        return call(getattr(ufunc, method), *inputs, **keywords)
    if (where := keywords.pop("where", True)) is not True:
        return _call_where(ufunc, inputs, where, keywords)
    dtype = keywords.pop("dtype", None)
    if dtype is None:
        return call(ufunc, *inputs, **keywords)
    if np.dtype(dtype).kind == "c":
        return call_complex(ufunc, inputs, keywords | {"dtype": dtype})
    if np.dtype(dtype) not in (FLOAT64, FLOAT32) or f"{'d' * ufunc.nin}->d" not in ufunc.types:
        raise UnsupportedError(
            f"{name_of(ufunc)} does not support dtype={np.dtype(dtype)} on tensors. Convert the "
            "operands or the result with .astype."
        )
    result = call(ufunc, *(astype(each, dtype) for each in inputs), **keywords)
    return follow_order(result, ufunc, inputs, {})


def _call_where(ufunc: np.ufunc, inputs: Sequence[Any], where: Any, keywords: Any) -> Any:
    """Entries that are left out keep those of `out`, or are 0 where NumPy leaves them unset."""
    mask = wrap(as_node(where))
    if mask.dtype.kind != "b" and hasattr(where, "dtype"):
        raise TypeError(f"where= must be boolean, not {mask.dtype}. Write a comparison, as w != 0.")
    outs = keywords.pop("out", (None,) * ufunc.nout)
    operands = [_harmless(ufunc, wrap(x) if type(x) is Node else x, mask) for x in inputs]
    results = ufunc(*operands, **keywords)
    selected = []
    for result, out in zip(results if ufunc.nout > 1 else [results], outs, strict=True):
        result = result if isinstance(result, Contents) else call(np.asarray, result)
        if out is None:
            out = call(np.where, mask, result, np.zeros((), result.dtype))
        else:
            check_target(f"{name_of(ufunc)} with out=", out)
            np.copyto(out, result, where=wrap(as_boolean(mask)))
        selected.append(out)
    return tuple(selected) if ufunc.nout > 1 else selected[0]


def _harmless(ufunc: np.ufunc, x: Any, mask: Any) -> Any:
    """`x`, with a value that raises no error and no warning where it is left out."""
    if is_weak(x) or type(x) is complex:
        return x
    x = x if hasattr(x, "dtype") else call(np.asarray, x)
    inside = 1 if ufunc is np.arccosh else 0 if ufunc is np.arctanh else 0.5
    return np.where(mask, x, np.array(inside if x.dtype.kind in "fc" or not inside else 1, x.dtype))
