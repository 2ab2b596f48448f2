"""`np.fft`."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autodiff.complex_api.tensors import as_complex, implements_complex, joined, real_parts
from autodiff.core.complex_parts import holds_complex
from autodiff.core.errors import ComplexError
from autodiff.numpy_api.convert import as_floating
from autodiff.numpy_api.registry import implements
from autodiff.primitives.fourier import BACKWARD, FORWARD, FROM_REAL, TO_REAL, fourier
from autodiff.tensor import Tensor, wrap
from autodiff.tensor.dispatch import follow_order


def _resized(x: Any, axis: int, length: int) -> Any:
    if length <= x.shape[axis]:
        return x[(slice(None),) * axis + (slice(length),)]
    return np.pad(x, [(0, (length - n) * (at == axis)) for at, n in enumerate(x.shape)])


def _transformed(x: Any, kind: str, axes: Sequence[int], length: int = 0) -> Any:
    given: Any = x if kind == FROM_REAL else np.stack([x.real, x.imag], -1)
    found: Any = wrap(fourier(given.node, kind=kind, axes=tuple(axes), length=length, absent=False))
    return found if kind == TO_REAL else joined(found[..., 0].copy(), found[..., 1].copy())


def _sizes(x: Any, kind: str, lengths: Any, axes: Any) -> tuple[list[int], list[int]]:
    """The axes, and the length of the transform along each."""
    if axes is None:
        axes = range(-(x.ndim if lengths is None else len(lengths)), 0)
    axes = [normalize_axis_index(axis, x.ndim) for axis in axes]
    usual = [x.shape[axis] for axis in axes]
    if kind == TO_REAL and axes:
        usual[-1] = 2 * (usual[-1] - 1)
    lengths = usual if lengths is None else list(lengths)
    if len(lengths) != len(axes) or len(set(axes)) < len(axes):
        raise ValueError(
            f"s is {lengths} and axes is {axes}. Give one length for each distinct axis."
        )
    found = [
        own if n is None else x.shape[axis] if n == -1 else operator.index(n)
        for n, own, axis in zip(lengths, usual, axes, strict=True)
    ]
    if min(found, default=1) < 1:
        raise ValueError(
            f"A Fourier transform of {min(found)} points is empty. Give it at least 1."
        )
    return axes, found


def _transform(kind: str, a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Any:
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f"norm is {norm!r}. Pass 'backward', 'ortho' or 'forward'.")
    if kind == FROM_REAL and holds_complex(a):
        raise TypeError("A real Fourier transform takes a real array. Take z.real, or use fft.")
    x = wrap(as_floating(a)) if kind == FROM_REAL else as_complex(a)
    axes, lengths = _sizes(x, kind, s, axes)
    for axis, length in zip(axes, lengths, strict=True):
        x = _resized(x, axis, length // 2 + 1 if kind == TO_REAL and axis == axes[-1] else length)
    if kind == FROM_REAL:
        x = _transformed(x, kind, axes[-1:], lengths[-1])
    if others := axes[: -1 if kind in (FROM_REAL, TO_REAL) else None]:
        x = _transformed(x, FORWARD if kind in (FORWARD, FROM_REAL) else BACKWARD, others)
    if kind == TO_REAL:
        x = _transformed(x, kind, axes[-1:], lengths[-1])
    is_divided = (norm == "forward") == (kind in (FORWARD, FROM_REAL))
    factor = math.prod(lengths) ** (-0.5 if norm == "ortho" else -float(is_divided))
    return x * factor if kind == TO_REAL else joined(x.real * factor, x.imag * factor)


def _along_one(kind: str, a: Any, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
    return _transform(kind, a, [n], [axis], norm)


def _along_two(kind: str, a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None) -> Any:
    return _transform(kind, a, s, axes, norm)


def _opposite(norm: Any) -> Any:
    return {None: "forward", "backward": "forward", "forward": "backward"}.get(norm, norm)


def hfft(a: Any, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
    return _along_one(TO_REAL, as_complex(a).conj(), n, axis, _opposite(norm))


def ihfft(a: Any, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
    return _along_one(FROM_REAL, a, n, axis, _opposite(norm)).conj()


def _shifted(direction: int, x: Any, axes: Any = None) -> Any:
    axes = range(x.ndim) if axes is None else np.atleast_1d(axes).tolist()
    return np.roll(x, [direction * (x.shape[axis] // 2) for axis in axes], tuple(axes))


TRANSFORMS: dict[str, Callable[..., Any]] = {
    **{
        name + suffix: functools.partial(function, kind)
        for name, kind in {
            "fft": FORWARD,
            "ifft": BACKWARD,
            "rfft": FROM_REAL,
            "irfft": TO_REAL,
        }.items()
        for suffix, function in {"": _along_one, "2": _along_two, "n": _transform}.items()
    },
    "hfft": hfft,
    "ihfft": ihfft,
    "fftshift": functools.partial(_shifted, 1),
    "ifftshift": functools.partial(_shifted, -1),
}
"""By the name that NumPy and SciPy share."""


def _is_complex(*arguments: Any, **keywords: Any) -> None:
    raise ComplexError


def _register(original: Any, function: Callable[..., Any]) -> None:
    @implements_complex(original)
    def in_numpys_order(*arguments: Any, **keywords: Any) -> Any:
        found = function(*arguments, **keywords)
        models = [x.real if isinstance(x, Tensor) else x for x in arguments]
        for part in real_parts([found]):
            follow_order(part, original, models, keywords)
        return found

    implements(original)(_is_complex)


for _name, _function in TRANSFORMS.items():
    _register(getattr(np.fft, _name), _function)
