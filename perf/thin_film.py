"""The reflectance of a layered film by complex transfer matrices, with its gradient."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from . import checks
from .case import Inputs
from .programs import ProgramCase

_GLASS, _INDICES = 1.52, [1.38 - 0.001j, 2.3 - 0.01j] * 4
_STEP = 1e-6


def by_matrices(xp: Any, thicknesses: Any, wavelength: Any) -> Any:
    """Lengths are in micrometres."""
    total = None
    for layer, index in enumerate(_INDICES):
        phase = 2 * np.pi * index * thicknesses[layer] / wavelength
        cos, sin = xp.cos(phase), 1j * xp.sin(phase)
        matrix = xp.stack([xp.stack([cos, sin / index]), xp.stack([sin * index, cos])])
        total = matrix if total is None else total @ matrix
    assert total is not None
    electric, magnetic = total[:, 0] + _GLASS * total[:, 1]
    return abs((electric - magnetic) / (electric + magnetic)) ** 2


def by_entries(xp: Any, thicknesses: Any, wavelength: Any) -> Any:
    """The same with no matrices, which suits JAX better."""
    electric, magnetic = 1.0, _GLASS
    for layer, index in reversed(list(enumerate(_INDICES))):
        phase = 2 * np.pi * index * thicknesses[layer] / wavelength
        cos, sin = xp.cos(phase), 1j * xp.sin(phase)
        electric, magnetic = (
            cos * electric + sin / index * magnetic,
            sin * index * electric + cos * magnetic,
        )
    return abs((electric - magnetic) / (electric + magnetic)) ** 2


def _forward(jax: Any, function: Any) -> Any:
    """`value_and_grad` in forward mode."""
    paired = jax.jacfwd(lambda *arguments: (function(*arguments),) * 2, has_aux=True)
    return lambda *arguments: paired(*arguments)[::-1]


@dataclass
class ThinFilm(ProgramCase):
    name: str
    is_mean: bool
    """Whether it is the mean over the wavelengths, or else the reflectance at each."""
    default_batch = 20_000

    def inputs(self, batch: int) -> Inputs:
        thicknesses = np.random.default_rng(0).uniform(0.02, 0.15, len(_INDICES))
        return thicknesses, np.linspace(0.4, 0.8, batch)

    def _derivative(self, library: Any, transform: Any, sample: Any) -> Callable[..., Any]:
        if not self.is_mean:
            return library.vmap(transform(sample), (None, 0))
        return transform(lambda *arguments: library.vmap(sample, (None, 0))(*arguments).mean())

    def modes(self, xp: Any, transforms: Any) -> dict[str, Any]:
        if xp is np:
            ours = self._derivative(transforms, transforms.value_and_grad, partial(by_matrices, xp))
            return {self.task: ours}
        ways = {"reverse": transforms.value_and_grad, "forward": partial(_forward, transforms)}
        return {
            f"{mode}, {film.__name__}": self._derivative(transforms, transform, partial(film, xp))
            for mode, transform in ways.items()
            for film in (by_matrices, by_entries)
        }

    def collect(self, result: Any) -> np.ndarray:
        """Each row has a value, and then its gradient."""
        value, gradient = map(np.asarray, result)
        return np.column_stack([value.reshape(-1), gradient.reshape(value.size, -1)])

    def check(self, inputs: Inputs, result: np.ndarray) -> None:
        thicknesses, wavelengths = (x.astype(float) for x in inputs)

        def values(offset: Any) -> np.ndarray:
            found = by_entries(np, thicknesses + offset, wavelengths)
            return found.mean(keepdims=True) if self.is_mean else found

        slopes = [(values(x) - values(-x)) / (2 * _STEP) for x in _STEP * np.eye(len(_INDICES))]
        checks.check_agreement(result[:, 0], values(0), "NumPy", result.dtype)
        expected = np.column_stack(slopes)
        checks.check_differences(result[:, 1:], expected, "finite differences", result.dtype)


CASES = [ThinFilm("thin_film", is_mean=False), ThinFilm("thin_film_merit", is_mean=True)]
