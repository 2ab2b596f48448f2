"""An antireflection coating of six layers on glass, designed by gradient.

The fields are complex. The thicknesses and the reflectance are real, and so is the gradient.

Usage: python examples/thin_film.py [plot.png]
"""

import sys

import numpy as np
from scipy.optimize import minimize

from autodiff.func import jit, value_and_grad, vmap

GLASS, INDICES = 1.52, np.array([1.38, 2.3] * 3)  # MgF2 and TiO2, from the air inwards
WAVELENGTHS = np.linspace(420, 700, 281)  # nm


def reflectance(thicknesses, wavelength):
    """At normal incidence. Each layer's matrix carries the two fields across it."""
    fields = np.array([1, GLASS])
    for index, thickness in zip(INDICES[::-1], thicknesses[::-1], strict=True):
        phase = 2 * np.pi * index * thickness / wavelength
        cos, sin = np.cos(phase), 1j * np.sin(phase)
        fields = np.stack([np.stack([cos, sin / index]), np.stack([sin * index, cos])]) @ fields
    return abs((fields[0] - fields[1]) / (fields[0] + fields[1])) ** 2


def spectrum(thicknesses):
    return vmap(reflectance, in_axes=(None, 0))(thicknesses, WAVELENGTHS)


merit = jit(value_and_grad(lambda thicknesses: np.log(np.mean(spectrum(thicknesses)))))
starts = np.random.default_rng(0).uniform(10, 120, (20, len(INDICES)))
designs = [minimize(merit, start, jac=True, bounds=[(0, 200)] * len(start)) for start in starts]
design = min(designs, key=lambda each: each.fun)
bare = ((GLASS - 1) / (GLASS + 1)) ** 2
print(f"thicknesses: {np.round(design.x, 1)} nm")
print(f"the mean reflectance falls from {bare:.2%} to {np.exp(design.fun):.3%}")

if len(sys.argv) > 1:
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(6, 3.5), layout="constrained")
    axes.axhline(100 * bare, color="grey", label="bare glass")
    axes.semilogy(WAVELENGTHS, 100 * spectrum(design.x), label="coated")
    axes.set(xlabel="wavelength, nm", ylabel="reflectance, %")
    axes.legend()
    figure.savefig(sys.argv[1])
