"""`scipy.stats` under `traceable`: against SciPy's values and their differences."""

import copy

import numpy as np
import pytest
from scipy import stats

from autodiff import UnsupportedError, to_tensor
from autodiff.func import grad, hessian, jacfwd, jacrev, jit, traceable, vmap

SHAPES = {"norm": [], "lognorm": [0.7], "expon": [], "gamma": [2.5], "beta": [2.5, 0.7], "t": [3.5]}
METHODS = ["pdf", "logpdf", "cdf", "logcdf", "sf", "logsf"]
X = np.array([-np.inf, -3, 0.5, 0.6, 1.7, 2.5, 40, np.inf, np.nan])
FROZEN, CDF = stats.gamma(2.5, scale=3.0), stats.norm.cdf
FROZEN_PDF = FROZEN.pdf
COV = np.array([[2.0, 0.3], [0.3, 0.5]])
BIVARIATE = stats.multivariate_normal([1.0, -1.0], COV)


def differences(function, point, step=1e-4):
    def central(h):
        return (function(point + h) - function(point - h)) / (2 * np.sum(h))

    columns = [(4 * central(h) - central(2 * h)) / 3 for h in step * np.eye(len(point))]
    return np.stack(columns, axis=-1)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", SHAPES)
def test_values_and_slopes(name, method):
    def function(p, x):
        return getattr(getattr(stats, name), method)(x, *p[2:], loc=p[0], scale=p[1])

    def inside(p):
        return function(p[1:], p[0] + np.array([0, 1.1]))

    p = np.array([0.5, 2, *SHAPES[name]])
    x = X[np.inf != X] if (name, method[-3:]) == ("gamma", "pdf") else X  # SciPy has NaN there
    found = traceable(function)(to_tensor(p, stop_gradient=False), x).numpy()
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(found, function(p, x), rtol=1e-12)
    point = np.array([1.0, *p])
    expected = differences(inside, point)
    np.testing.assert_allclose(jacrev(traceable(inside))(point), expected, rtol=1e-8, atol=1e-11)


def likelihood(p):
    frozen = stats.t(df=p[0], loc=p[1])
    terms = [
        frozen.logpdf(np.array([0.3, -2])).sum() + frozen.cdf(1.0),
        FROZEN.logpdf(p[0]) + FROZEN_PDF(p[1]) + CDF(p[1], scale=p[0]),
        stats.norm(1, 2).cdf(p[0]) * FROZEN.mean() + stats.norm.ppf(p[1], 1, p[0]),
        stats.lognorm.ppf(0.3, p[1]) + stats.expon(scale=p[0]).ppf(p[1]),
        stats.poisson.logpmf(np.array([0, 3]), p[0]).sum() + stats.poisson(p[1]).pmf(2),
        stats.poisson.cdf(2.5, p[0]) + stats.poisson.sf(3, p[1], loc=1),
        BIVARIATE.pdf(p) + stats.multivariate_normal([0, 0], p).logpdf([0.5, 1]),
        stats.multivariate_normal.logpdf(np.ones((3, 2)), p, COV * p[0] + np.outer(p, p)).sum(),
        stats.multivariate_normal.pdf([0.0, 1.0], p[0], p[1], allow_singular=True)[1],
    ]
    return np.array(terms)


def test_frozen_discrete_and_multivariate_in_every_mode():
    p, f = np.array([2.5, 0.4]), traceable(likelihood)
    np.testing.assert_allclose(jit(f)(p), likelihood(p), rtol=1e-13)
    batch = jit(vmap(jacrev(f)))(np.stack([p + 0.1, p]))
    for found in (jacrev(f)(p), jacfwd(f)(p), batch[1]):
        np.testing.assert_allclose(found, differences(likelihood, p), rtol=1e-8, atol=1e-11)
    np.testing.assert_allclose(jacfwd(jacrev(f))(p), differences(jacrev(f), p), 1e-7, 1e-10)


@pytest.mark.parametrize("shape", [(), (2,), (1, 2), (3, 2), (3, 1, 2), (2, 3, 2)])
def test_multivariate_shapes_are_scipys(shape):
    def function(mean):
        return stats.multivariate_normal.logpdf(np.ones(shape), mean, COV)

    found, expected = jit(traceable(function))(np.zeros(2)), function(np.zeros(2))
    np.testing.assert_allclose(found, expected, rtol=1e-14, strict=True)


@pytest.mark.parametrize("transform", [lambda f: f, jit])
@pytest.mark.parametrize("mode", [jacfwd, jacrev])
def test_edges_at_zero_and_infinity_leave_the_slopes_finite(mode, transform):
    def bins(p, edges):
        return np.diff(stats.gamma.cdf(edges, p[0], scale=p[1]) + stats.norm.cdf(edges, *p))

    p, edges = np.array([0.5, 2.0]), np.array([-np.inf, 0, 1, np.inf])
    found = transform(mode(traceable(bins)))(p, edges)
    np.testing.assert_allclose(found, differences(lambda p: bins(p, edges), p), rtol=1e-8)


def test_tails_zeros_and_invalid_parameters():
    assert hessian(traceable(lambda x: stats.norm.logcdf(x)))(-60.0) == pytest.approx(
        -0.9997226841165853, rel=1e-14
    )
    assert grad(traceable(lambda x: stats.gamma.pdf(x, 2, scale=2)))(0.0) == pytest.approx(0.25)
    assert grad(traceable(lambda mu: stats.poisson.logpmf(0, mu)))(0.0) == -1
    assert np.isnan(grad(traceable(lambda x: stats.norm.pdf(x, scale=-1)))(1.0))
    mixed = hessian(traceable(lambda p: stats.expon.cdf(p[0], scale=p[1])))(np.array([0.0, 2]))
    np.testing.assert_allclose(mixed, [[-0.25, -0.25], [-0.25, 0]])


def test_constants_still_go_to_scipy():
    def function(x):
        drawn = stats.norm(np.zeros(2), 2.0).rvs(random_state=0)
        return x * (drawn[1] + stats.norm.fit(np.arange(4.0))[1] + stats.cauchy.pdf(1.0))

    assert grad(traceable(function))(1.0) == pytest.approx(function(1.0), rel=1e-15)


def test_a_distribution_can_be_seeded_and_copied():
    def function(x):
        frozen = stats.norm(1.0, 2.0)
        frozen.random_state = 3
        assert isinstance(frozen, stats.distributions.rv_frozen)
        return x * copy.deepcopy(frozen).rvs() + copy.copy(stats.norm(x)).logpdf(1.0)

    assert grad(traceable(function))(1.0) == stats.norm(1.0, 2.0).rvs(random_state=3)


def test_what_is_not_supported_raises():
    with pytest.raises(UnsupportedError, match="entropy is not supported"):
        grad(traceable(lambda x: stats.gamma(x).entropy()))(1.0)

    def singular(x):
        return stats.multivariate_normal.pdf([1, 1], cov=np.ones((2, 2)) * x, allow_singular=True)

    with pytest.raises(UnsupportedError, match="singular covariance"):
        grad(traceable(singular))(1.0)
