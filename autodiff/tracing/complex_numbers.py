"""`complex` and `cmath`, for tensors."""

from __future__ import annotations

import cmath
from typing import Any

import numpy as np

from autodiff.complex_api.tensors import as_complex
from autodiff.core import trees
from autodiff.tensor import Tensor
from autodiff.tracing.constants import Function, all_constant, plain


def make_complex(real: Any = 0.0, imag: Any = None) -> Any:
    """`complex(real, imag)` for tensors. The result promotes as a Python number does."""
    if imag is None or np.iscomplexobj(real) or np.iscomplexobj(imag):
        found = as_complex(real if imag is None else real + 1j * imag).reshape(()).copy()[()]
    else:
        found = trees.unflatten(trees.COMPLEX, [1.0 * real, 1.0 * imag])
    found.weak = True
    return found


def _logarithm(z: Any, base: Any = None) -> Any:
    found = np.log(as_complex(z))
    return found if base is None else found / np.log(as_complex(base))


def _of_complex(function: Function) -> Function:
    return lambda z: function(as_complex(z))


_NAMES = ("sqrt", "exp", "log10", "sin", "cos", "tan", "sinh", "cosh", "tanh")
_CMATH: dict[str, Function] = {
    **{name: _of_complex(getattr(np, name)) for name in (*_NAMES, "isnan", "isinf", "isfinite")},
    **{f"a{name}": _of_complex(getattr(np, f"arc{name}")) for name in _NAMES[3:]},
    "log": _logarithm,
    "phase": _of_complex(np.angle),
    "polar": lambda z: (abs(z), np.angle(as_complex(z))),
    "rect": lambda r, phi: make_complex(r * np.cos(phi), r * np.sin(phi)),
}


def _on_tensors(original: Function, ours: Function) -> Function:
    def function(*args: Any) -> Any:
        if all_constant(args):
            return original(*map(plain, args))
        found = ours(*args)
        for leaf in trees.flatten(found)[0]:
            leaf.weak = isinstance(leaf, Tensor) and leaf.dtype != np.float32
        return found

    return function


SUBSTITUTES = {
    getattr(cmath, name): _on_tensors(getattr(cmath, name), ours) for name, ours in _CMATH.items()
}
