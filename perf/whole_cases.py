"""Cases of one kind: a whole scientific program, against JAX and an adjoint written by hand."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from autodiff import func
from autodiff.core.trees import flatten, unflatten

from . import checks, peers
from . import whole_programs as programs
from .by_hand import BY_HAND
from .case import NUMBA, OURS, Case, Contender, Inputs, joined


def _assigned(array: Any, index: Any, value: Any) -> Any:
    array[index] = value
    return array


def _hvp(t: Any, f: Any) -> Any:
    return lambda x, v, *rest: t.jvp(lambda y: t.grad(f)(y, *rest), (x,), (v,))[1]


def _transforms(library: Any, scan: Any, assigned: Any) -> Any:
    """The `t` of `whole_programs.py`, from `autodiff.func` or from `jax`."""
    own = {name: getattr(library, name) for name in ("grad", "jvp", "vmap", "hessian")}
    return SimpleNamespace(**own, hvp=partial(_hvp, library), scan=scan, assigned=assigned)


def _jax_transforms(unroll: int) -> Any:
    jax = peers.load_jax()
    return _transforms(jax, partial(jax.lax.scan, unroll=unroll), lambda x, at, y: x.at[at].set(y))


class _Derivative(NamedTuple):
    """What a transform of `_PLAIN` gives: the function itself, for the check to run in NumPy."""

    function: Callable[..., Any]
    moved: int = 1
    """How many of its first arguments are differentiated."""


def _analytic_slogdet(matrix: np.ndarray) -> tuple[None, Any]:
    sign, size = np.linalg.slogdet(matrix)
    return None, size + 1j * np.angle(sign)


_OURS = _transforms(func, func.scan, lambda x, at, y: _assigned(x.copy(), at, y))
_PLAIN = SimpleNamespace(
    grad=lambda f, moved=(0,): _Derivative(f, len(moved)),
    hessian=_Derivative,
    hvp=_Derivative,
    scan=checks.plain_scan,
    vmap=lambda f: lambda x: f(x.T).T,
    assigned=_assigned,
)
_ANALYTIC = SimpleNamespace(
    **vars(np) | {"linalg": SimpleNamespace(solve=np.linalg.solve, slogdet=_analytic_slogdet)}
)
_REAL_STEP = 1e-7


@dataclass
class WholeProgram(Case):
    build: Callable[..., programs.Built]
    default_batch: int
    """Its grid's entries, or its points, steps or rows."""
    task: str = "gradient"
    has_loop: bool = False
    suffix: str = ""

    def __post_init__(self) -> None:
        self.name = getattr(self.build, "func", self.build).__name__ + self.suffix

    def inputs(self, batch: int) -> Inputs:
        return tuple(flatten(self.build(np, _PLAIN, self.default_batch)[1])[0])

    def _flat(self, xp: Any, transforms: Any) -> Callable[..., Any]:
        """The derivative, as a function of the arrays that `inputs` gives."""
        function, arguments = self.build(xp, transforms, self.default_batch)
        structure = flatten(arguments)[1]
        return lambda *arrays: function(*unflatten(structure, arrays))

    def contenders(self, library: str, dtype: str = "float64") -> list[Contender]:
        if library == OURS:
            return [Contender(self.task, func.jit(self._flat(np, _OURS)), collect=joined)]
        if library == NUMBA and (by_hand := BY_HAND.get(self.name)):
            return [Contender("by hand", by_hand, collect=lambda x: x.ravel().astype(dtype))]
        if library != "JAX" or self in GROWTH:  # those are compared with our own smaller sizes
            return []
        modes = {self.task: 1} | ({f"{self.task}, unroll 4": 4} if self.has_loop else {})
        numpy = peers.load_jax().numpy
        return [
            peers.jax_contender(mode, self._flat(numpy, _jax_transforms(unroll)), joined)
            for mode, unroll in modes.items()
        ]

    def check(self, inputs: Inputs, result: np.ndarray) -> None:
        """Along one direction, by a complex step. A second derivative takes a real step too."""
        (function, moved), model = self.build(_ANALYTIC, _PLAIN, self.default_batch)
        arrays = [x if x.dtype.kind == "i" else x.astype(float) for x in inputs]
        count, random = len(flatten(model[:moved])[0]), np.random.default_rng(2)
        found, second = result.astype(float), np.zeros(())
        if self.task == "hvp":
            second, model = arrays.pop(1), (model[0], *model[2:])
        elif self.task == "hessian":
            second = random.uniform(-1, 1, arrays[0].shape)
            found = found.reshape(second.size, -1) @ second.ravel()
        # With the result's signs, the terms cannot cancel.
        direction = np.where(found < 0, -1, 1) * random.uniform(0, 1, found.size)
        parts = np.split(direction, np.cumsum([x.size for x in arrays[: count - 1]]))

        def of_moved(*first: np.ndarray) -> complex:
            return function(*unflatten(flatten(model)[1], [*first, *arrays[count:]]))

        def slope(step: float) -> float:
            start = (arrays[0] + step * second, *arrays[1:count])
            moves = tuple(part.reshape(x.shape) for part, x in zip(parts, start, strict=True))
            return checks.complex_step(of_moved, start, moves)

        ours = np.array([found @ direction], result.dtype)
        if self.task == "gradient":
            checks.check_agreement(ours, [slope(0)], "a complex step", result.dtype)
        else:
            expected = (slope(_REAL_STEP) - slope(-_REAL_STEP)) / (2 * _REAL_STEP)
            checks.check_differences(ours, [expected], "a complex step", result.dtype)


CASES = [
    WholeProgram(programs.minimal_surface, 1_000_000),
    WholeProgram(programs.phase_field, 192**3),
    WholeProgram(programs.wave_inversion, 200, has_loop=True),
    WholeProgram(programs.mesh_gradient, 160_000),
    WholeProgram(programs.neighbour_forces, 27_000),
    WholeProgram(programs.mesh_hvp, 160_000, "hvp"),
    WholeProgram(programs.bundle_cost, 200_000),
    WholeProgram(programs.lorenz_96, 2000, has_loop=True),
    WholeProgram(programs.recurrent_network, 1000, has_loop=True),
    WholeProgram(programs.gated_layers, 1024, has_loop=True),
    WholeProgram(programs.long_filter, 40_000, has_loop=True),
    WholeProgram(programs.indexed_loop, 20_000, has_loop=True),
    WholeProgram(programs.ensemble_fit, 5000, has_loop=True),
    WholeProgram(programs.mixture_likelihood, 10_000),
    WholeProgram(programs.cluster_curvature, 10_000, "hvp"),
    WholeProgram(programs.wide_network, 2048),
    WholeProgram(programs.gaussian_process, 500),
    WholeProgram(programs.cluster_hessian, 40, "hessian"),
]

_WRITES = WholeProgram(programs.indexed_writes, 20_000)
GROWTH = [
    _WRITES,
    *(
        replace(case, default_batch=10 * case.default_batch, suffix="_10x")
        for case in (*CASES, _WRITES)
        if case.name
        in ("minimal_surface", "wave_inversion", "mesh_gradient", "indexed_loop", _WRITES.name)
    ),
    WholeProgram(partial(programs.wave_inversion, side=256), 10_000, suffix="_long"),
]
