"""What stands for the distributions of `scipy.stats`, frozen or not."""

from __future__ import annotations

import functools
import inspect
import math
import types
from typing import Any

import numpy as np
from scipy import stats

from autodiff.core.arrays import FLOAT64
from autodiff.core.errors import UnsupportedError, user_line
from autodiff.core.node import Node
from autodiff.core.primitive import stop
from autodiff.numpy_api.convert import as_node, astype
from autodiff.primitives.checks import check
from autodiff.tensor import wrap
from autodiff.tracing.array_functions import ArrayFunction
from autodiff.tracing.constants import Function, all_constant
from autodiff.tracing.scipy_api import distributions as formulas
from autodiff.tracing.scipy_api.linalg import solve_triangular

_SINGULAR = 1e6 * np.finfo(float).eps
"""SciPy counts an eigenvalue below this share of the largest as 0."""


def _bound(names: tuple[str, ...], defaults: dict[str, int], formula: Function) -> Function:
    """A function of SciPy's arguments. Like SciPy's, it works in float64 and never warns."""
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature(
        [inspect.Parameter(name, kind) for name in names]
        + [inspect.Parameter(name, kind, default=value) for name, value in defaults.items()]
    )

    def method(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        with np.errstate(all="ignore"):
            return wrap(formula(*(astype(x, FLOAT64) for x in bound.args)))

    return method


def _continuous(family: formulas.Family, method: str) -> Function:
    def formula(x: Node, *others: Node) -> Node:
        return formulas.continuous(family, method, x, others[:-2], *others[-2:])

    return _bound(
        ("q" if method == "ppf" else "x", *family.shapes), {"loc": 0, "scale": 1}, formula
    )


def _mean_and_covariance(mean: Any, cov: Any) -> tuple[Any, Any]:
    """As a vector and a matrix. A covariance may be given as one variance, or as its diagonal."""
    cov = cov.covariance if isinstance(cov, stats.Covariance) else 1 if cov is None else cov
    cov = wrap(astype(cov, FLOAT64))
    mean = wrap(astype(np.zeros(cov.shape[:1] or 1) if mean is None else mean, FLOAT64))
    if mean.size == 1:
        mean, cov = mean.reshape(1), cov.reshape((1, 1) if cov.size == 1 else cov.shape)
    cov = cov * np.eye(mean.size) if cov.ndim == 0 else np.diag(cov) if cov.ndim == 1 else cov
    if mean.ndim != 1 or cov.shape != mean.shape * 2:
        raise ValueError(
            f"multivariate_normal got a mean of shape {mean.shape} and a covariance of shape "
            f"{cov.shape}. Pass a vector, and a square matrix of its length."
        )
    return mean, cov


def _regular(cov: Any) -> Any:
    values = np.linalg.eigvalsh(wrap(stop(cov.node)))
    message = (
        f"{user_line()}: multivariate_normal has no derivative for a singular covariance. Write "
        "the density within the subspace that it spans."
    )
    condition = as_node(values[0] > _SINGULAR * values[-1])
    return wrap(check(condition, cov.node, error=UnsupportedError, message=message))


def _normal_logpdf(x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Any:
    mean, cov = _mean_and_covariance(mean, cov)
    x, size = wrap(astype(x, FLOAT64)), mean.size
    if x.ndim < 2:
        x = x.reshape((-1, 1) if size == 1 else (1, -1))
    factor = np.linalg.cholesky(_regular(cov) if allow_singular else cov)
    distances = x - mean
    white = solve_triangular(factor, distances.reshape(-1, size).T, lower=True)
    scale = np.sum(np.log(np.diagonal(factor))) + size * math.log(math.tau) / 2
    found = np.sum(white * white, axis=0) * -0.5 - scale
    return wrap(found.reshape([length for length in distances.shape[:-1] if length != 1]).node)


def _normal_pdf(*args: Any, **kwargs: Any) -> Any:
    return np.exp(_normal_logpdf(*args, **kwargs))


_METHODS: dict[type, dict[str, Function]] = {
    **{
        type(getattr(stats, name)): {
            method: _continuous(family, method) for method in family.formulas
        }
        for name, family in formulas.FAMILIES.items()
    },
    type(stats.poisson): {
        method: _bound(("k", "mu"), {"loc": 0}, functools.partial(formulas.poisson, method))
        for method in formulas.POISSON_METHODS
    },
    type(stats.multivariate_normal): {"logpdf": _normal_logpdf, "pdf": _normal_pdf},
}
_NORMAL_PARAMETERS = ("mean", "cov", "allow_singular")
_FROZEN_NORMAL = type(stats.multivariate_normal())


def _attribute(owner: Any, name: str, ours: Function | None = None) -> Any:
    found = getattr(owner, name)
    return ArrayFunction(found, ours) if isinstance(found, types.MethodType) else found


class _StandIn:
    """It passes for SciPy's object, if there is one, and hands assignments on to it."""

    _original: Any

    def __init__(self, **attributes: Any) -> None:
        vars(self).update(attributes)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self if self._original is None else self._original)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # `copy` asks before there are attributes
            raise AttributeError(name)
        return self._find(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._original is not None:
            setattr(self._original, name, value)
        if self._original is None or name in vars(self):
            vars(self)[name] = value


class _Distribution(_StandIn):
    """Such as `stats.norm`."""

    def __init__(self, original: Any) -> None:
        super().__init__(_original=original)

    def _find(self, name: str) -> Any:
        if name == "freeze":
            return self
        return _attribute(self._original, name, _METHODS[type(self._original)].get(name))

    def __call__(self, *args: Any, **kwargs: Any) -> _FrozenDistribution:
        is_constant = all_constant((args, kwargs))
        original = ArrayFunction(self._original)(*args, **kwargs) if is_constant else None
        if self._original is stats.multivariate_normal:
            named = dict(zip(_NORMAL_PARAMETERS, args, strict=False), **kwargs)
            args, kwargs = (), {k: named[k] for k in _NORMAL_PARAMETERS if k in named}
        return _FrozenDistribution(self._original, args, kwargs, original)


class _FrozenDistribution(_StandIn):
    """Such as `stats.norm(loc, scale)`. SciPy's own is the `original`, if nothing in it varies."""

    def __init__(self, family: Any, args: Any, kwds: dict[str, Any], original: Any) -> None:
        super().__init__(_family=family, _original=original, args=args, kwds=kwds)

    def _find(self, name: str) -> Any:
        method = _METHODS[type(self._family)].get(name)
        if method is None and self._original is not None:
            return _attribute(self._original, name)
        if method is None:
            return self._other(name)

        def ours(*args: Any, **kwargs: Any) -> Any:
            return method(*args, *self.args, **kwargs, **self.kwds)

        return ours if self._original is None else _attribute(self._original, name, ours)

    def _other(self, name: str) -> Any:
        if self._family is stats.multivariate_normal and name in ("mean", "cov"):
            both = _mean_and_covariance(self.kwds.get("mean"), self.kwds.get("cov"))
            return both[name == "cov"]
        if name.startswith("_") or not hasattr(self._family, name):
            raise AttributeError(name)
        raise UnsupportedError(
            f"{user_line()}: {name} is not supported for a distribution whose parameters are "
            f"tensors, which has {', '.join(_METHODS[type(self._family)])}. Write its formula."
        )


def _unbound(function: Function) -> Function:
    """For a method that was bound outside, such as `cdf = stats.norm.cdf`."""

    def method(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        if type(owner) in (_Distribution, _FrozenDistribution):
            return getattr(owner, function.__name__)(*args, **kwargs)
        return ArrayFunction(function)(owner, *args, **kwargs)

    return method


def substitute(original: Any) -> Any:
    kind = type(original)
    if kind in _METHODS:
        return _Distribution(original)
    if kind is _FROZEN_NORMAL:
        given = {name: getattr(original, name) for name in _NORMAL_PARAMETERS}
        return _FrozenDistribution(stats.multivariate_normal, (), given, original)
    if kind is types.FunctionType and original.__qualname__.count(".") == 1:
        return _unbound(original)
    if isinstance(original, stats.distributions.rv_frozen) and type(original.dist) in _METHODS:
        is_constant = all_constant((original.args, original.kwds))
        return _FrozenDistribution(
            original.dist, original.args, original.kwds, original if is_constant else None
        )
    return None
