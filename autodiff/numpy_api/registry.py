"""The table from NumPy's functions to ours.

An implementation takes what the user passed and returns a node, a list or tuple of nodes, or a
plain value. It has NumPy's parameter names and order, but lists only those that it supports:
the ones after a gap are keyword-only. It never sees `out`.
"""

from __future__ import annotations

import difflib
import inspect
import sys
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

import numpy as np

from autodiff.core.errors import UnsupportedError
from autodiff.core.primitive import Primitive, fast_path
from autodiff.core.user_code import parameters_of

Function = TypeVar("Function", bound=Callable[..., Any])

REMEDY = (
    "Write it with supported operations, give it a derivative with autodiff.func.custom_jvp, or "
    "call it on t.numpy() if no derivative is needed."
)
_TRACEABLE = "Wrap the function that calls it in autodiff.func.traceable."
_SPELLINGS = {
    "dim": ("axis", "axes"),
    "dims": ("axes", "axis"),
    "dim0": ("axis1",),
    "dim1": ("axis1",),
    "dim2": ("axis2",),
    "perm": ("axes",),
    "p": ("ord",),
    "unbiased": ("ddof",),
}
"""PyTorch's and Paddle's keywords, with NumPy's for the same."""
_UFUNC_DEFAULTS = {"where": True, "casting": "same_kind", "order": "K", "subok": True}


class Implementation:
    """Our function for one of NumPy's, and what is needed to fit a call to it."""

    def __init__(
        self,
        original: Any,
        function: Callable[..., Any],
        view: bool,
        direct: Callable[..., Any] | None,
        mutable: bool = False,
    ) -> None:
        self.original, self.function, self.view = original, function, view
        if isinstance(direct, Primitive):
            direct = fast_path(direct, getattr(original, "nin", sys.maxsize))
        self.direct = direct
        parameters = inspect.signature(function).parameters.values()
        self.mutable = mutable
        self.takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
        self.first = next(iter(parameters)).name
        self.keywords = {each.name for each in parameters}
        self.most_positional = sum(
            sys.maxsize if each.kind is each.VAR_POSITIONAL else each.kind < each.KEYWORD_ONLY
            for each in parameters
        )

    def fit(
        self, arguments: Sequence[Any], keywords: dict[str, Any]
    ) -> tuple[Sequence[Any], dict[str, Any], Any]:
        """The arguments and keywords to call `function` with, and `out`."""
        if len(arguments) <= self.most_positional and self.keywords.issuperset(keywords):
            return arguments, keywords, None
        if self.takes_any and "out" not in keywords:
            return arguments, keywords, None
        defaults = {each.name: each.default for each in parameters_of(self.original)}
        surplus = arguments[self.most_positional :]
        names = list(defaults)[self.most_positional :]
        if len(surplus) > len(names):
            raise UnsupportedError(
                f"{name_of(self.original)} takes {self.most_positional} positional arguments on "
                "tensors. Pass the others by keyword."
            )
        keywords = dict(zip(names, surplus, strict=False), **keywords)
        out = keywords.pop("out", None)
        if isinstance(self.original, np.ufunc):
            defaults |= _UFUNC_DEFAULTS
        for name in [name for name in keywords if name not in self.keywords]:
            value, default = keywords.pop(name), defaults.get(name, inspect.Parameter.empty)
            if value is not default and not (isinstance(value, str) and value == default):
                raise UnsupportedError(
                    f"{name_of(self.original)} does not support {name}= on tensors. "
                    + _instead_of(name, defaults)
                )
        return arguments[: self.most_positional], keywords, out


def _instead_of(keyword: str, known: Collection[str]) -> str:
    """Advice for a keyword that is not supported, given NumPy's `known` parameters."""
    if keyword == "where":
        return "Select with np.where instead."
    if keyword in known or not known:
        return "Leave it out."
    meant = [name for name in _SPELLINGS.get(keyword, ()) if name in known]
    meant = meant or difflib.get_close_matches(keyword, known)
    if meant:
        return f"NumPy calls it {meant[0]}=."
    return f"Nor does NumPy, whose parameters are {', '.join(known)}."


IMPLEMENTATIONS: dict[Any, Implementation] = {}
COMPLEX_IMPLEMENTATIONS: dict[Any, Callable[..., Any]] = {}
"""For calls that hold something complex. These take and give tensors."""
SCIPY_UFUNCS: dict[str, Callable[..., Any]] = {}
"""By name, since SciPy is never imported: each is registered when it first meets a tensor."""
COMPLEX_SCIPY_UFUNCS: dict[str, Callable[..., Any]] = {}
"""Likewise, those whose result is complex. They take real or complex tensors."""


def implements(
    *originals: Any,
    view: bool = False,
    direct: Callable[..., Any] | None = None,
    mutable: bool = False,
) -> Callable[[Function], Function]:
    """Register the decorated function for NumPy's functions, ufuncs or methods of ufuncs.

    `view` says that NumPy may answer with views of the first argument. `direct` does the whole
    job on nodes when all operands have one floating dtype. `mutable` says that a 0-d result is an
    array and not a scalar.
    """

    def register(function: Function) -> Function:
        for original in originals:
            if original in IMPLEMENTATIONS:
                raise ValueError(f"{name_of(original)} is implemented already.")
            IMPLEMENTATIONS[original] = Implementation(original, function, view, direct, mutable)
        return function

    return register


def find(original: Any) -> Implementation:
    found = IMPLEMENTATIONS.get(original)
    if found is None and _is_scipys(original):
        function = SCIPY_UFUNCS.get(original.__name__) or find_complex(original)
        if function is not None:
            found = IMPLEMENTATIONS[original] = Implementation(original, function, False, None)
    if found is None:
        remedy = _TRACEABLE if _traceable_helps(original) else REMEDY
        raise UnsupportedError(f"{name_of(original)} is not supported on tensors. {remedy}")
    return found


def find_complex(original: Any) -> Callable[..., Any] | None:
    found = COMPLEX_IMPLEMENTATIONS.get(original)
    if found is None and _is_scipys(original):
        return COMPLEX_SCIPY_UFUNCS.get(original.__name__)
    return found


def _traceable_helps(original: Any) -> bool:
    return original is np.apply_along_axis or type(original).__name__ == "DUFunc"


def _is_scipys(original: Any) -> bool:
    # With SCIPY_ARRAY_API set, the public module holds wrappers around the ufuncs.
    modules = map(sys.modules.get, ("scipy.special", "scipy.special._ufuncs"))
    return any(getattr(module, original.__name__, None) is original for module in modules)


def name_of(original: Any) -> str:
    owner = getattr(original, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"{name_of(owner)}.{original.__name__}"
    module = "numpy" if getattr(np, original.__name__, None) is original else None
    module = module or ("scipy.special" if _is_scipys(original) else None)
    module = module or getattr(original, "__module__", None)
    module = "numpy.emath" if module == "numpy.lib.scimath" else module
    return (
        f"{module.replace('numpy', 'np', 1)}.{original.__name__}" if module else original.__name__
    )


def complex_refusal(original: Any, option: str = "") -> UnsupportedError:
    """The error for a function, or an `option` of one, that takes no complex tensors."""
    what = f"does not support {option} for" if option else "is not supported on"
    return UnsupportedError(
        f"{name_of(original)} {what} complex tensors. Apply it to z.real and z.imag, or to abs(z)."
    )
