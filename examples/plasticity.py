"""The consistent tangent of von Mises plasticity with saturating hardening, at 100,000 points.

Only the return mapping is written. Its Newton iteration runs for the points that yield.

Usage: python examples/plasticity.py [plot.png]
"""

import sys

import numpy as np

from autodiff.func import cond, implicit_root, jacobian, jit, vmap

BULK, SHEAR = 160e3, 80e3  # MPa
FIRST_YIELD, SATURATION, SPEED = 250.0, 200.0, 150.0
VOLUME = np.array([1.0, 1, 1, 0, 0, 0])  # in Mandel's notation, a tensor is a vector of 6


def strength(plastic):
    return FIRST_YIELD + SATURATION * (1 - np.exp(-SPEED * plastic))


flow = implicit_root(
    lambda step, trial, plastic: trial - 3 * SHEAR * step - strength(plastic + step)
)


def stress(strain, plastic):
    """For a trial elastic strain, and the plastic strain so far."""
    dilation = VOLUME @ strain
    deviator = 2 * SHEAR * (strain - dilation / 3 * VOLUME)
    trial = np.sqrt(1.5 * deviator @ deviator)

    def returned():
        return deviator * (1 - 3 * SHEAR * flow(0.0, trial, plastic) / trial)

    return BULK * dilation * VOLUME + cond(trial > strength(plastic), returned, lambda: deviator)


tangent = jit(vmap(jacobian(stress)))  # (points, 6, 6)

random = np.random.default_rng(0)
strains, plastics = random.normal(0, 1e-3, (100_000, 6)), random.uniform(0, 0.01, 100_000)
strains[0] = 0  # where the norm has no derivative, and is not needed
tangents = tangent(strains, plastics)
softened = tangents[:, 5, 5] < 2 * SHEAR
print(f"{np.sum(softened):,} of {len(tangents):,} points yield")
print(f"their mean shear stiffness is {np.mean(tangents[softened, 5, 5]) / 2:,.0f} MPa")

if len(sys.argv) > 1:
    import matplotlib.pyplot as plt

    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.5), layout="constrained")
    path, fresh = np.outer(np.linspace(0, 0.02, 400), np.eye(6)[5]), np.zeros(400)
    left.plot(path[:, 5], jit(vmap(stress))(path, fresh)[:, 5])
    left.set(xlabel="shear strain", ylabel="shear stress, MPa", title="One step of pure shear")
    along = tangent(path, fresh)
    right.semilogy(path[:, 5], along[:, 5, 5], label="along the shear")
    right.semilogy(path[:, 5], along[:, 4, 4], label="across it")
    right.set(xlabel="shear strain", ylabel="MPa", title="The consistent tangent")
    right.legend()
    figure.savefig(sys.argv[1])
