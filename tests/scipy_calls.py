"""SciPy's own code on tensors. Run with SCIPY_ARRAY_API=1, it prints a verdict for each call."""

import json
import sys
import warnings

import differences
import numpy as np
from scipy import (  # noqa: F401
    cluster,
    constants,
    differentiate,
    fft,
    integrate,
    interpolate,
    linalg,
    ndimage,
    signal,
    spatial,
    special,
    stats,
)
from scipy.optimize import elementwise  # noqa: F401
from scipy.spatial.transform import RigidTransform, Rotation  # noqa: F401

from autodiff import to_tensor
from autodiff.func import jacfwd, jacrev, jit

X = np.random.default_rng(5).uniform(0.2, 0.9, (2, 8))

CALLS = """
special.logsumexp(x, axis=1)
special.logsumexp(a - xp.asarray(X[0]), b=b)
special.softmax(x, axis=0)
special.log_softmax(x, axis=1)
special.erf(x) + special.gammaln(x) + special.expit(x)
special.xlogy(a, b) + special.ndtr(a) + special.digamma(b)
special.rel_entr(a, b)
special.polygamma(1, x)
constants.convert_temperature(x, "C", "F")
constants.lambda2nu(x * 1e8)
integrate.trapezoid(a, b)
integrate.simpson(x, dx=0.3)
integrate.cumulative_trapezoid(x, initial=0)
integrate.cumulative_simpson(a, x=xp.cumulative_sum(b))
integrate.romb(x[:, :5])
integrate.tanhsinh(lambda t: xp.exp(-t * t), a[0], a[0] + b[0]).integral
integrate.cubature(lambda t: xp.exp(-a[0] * t[:, 0]), a[:1] * 0, b[:1]).estimate
differentiate.derivative(xp.sin, a).df
stats.gmean(x, axis=1)
stats.hmean(x, axis=1)
stats.pmean(a, 3, weights=b)
stats.moment(x, order=3, axis=1)
stats.skew(x, axis=1)
stats.kurtosis(x, axis=1, bias=False)
stats.describe(a).variance
stats.variation(x, axis=1)
stats.sem(x, axis=1)
stats.zscore(x, axis=1)
stats.gzscore(a)
stats.zmap(a, b)
stats.gstd(a)
stats.tmean(a, (0.3, 0.8))
stats.tvar(a, (0.3, 0.8))
stats.trim_mean(a, 0.2)
stats.iqr(a)
stats.median_abs_deviation(a)
stats.quantile(a, 0.3)
stats.kstat(a, 3)
stats.lmoment(a)
stats.entropy(a, b)
stats.differential_entropy(a)
stats.circmean(a)
stats.circstd(a)
stats.directional_stats(x.T).mean_direction
stats.boxcox_llf(0.3, a)
stats.yeojohnson_llf(0.3, a)
stats.pearsonr(a, b).pvalue
stats.ttest_1samp(a, 0.5).pvalue
stats.ttest_ind(a, b).statistic
stats.ttest_rel(a, b).statistic
stats.chisquare(a).statistic
stats.bartlett(a, b).statistic
stats.f_oneway(a, b).statistic
stats.jarque_bera(a).statistic
stats.skewtest(a).pvalue
stats.combine_pvalues(a).statistic
stats.rankdata(a) * b
cluster.vq.whiten(x.T)
Rotation.from_rotvec(a[:3]).as_matrix()
Rotation.from_quat(a[:4]).apply(b[:3])
Rotation.from_euler("xyz", a[:3]).as_rotvec()
(Rotation.from_mrp(a[:3]) * Rotation.from_quat(b[:4]).inv()).as_euler("zyx")
Rotation.from_quat(xp.reshape(x, (4, 4))).mean().as_matrix()
RigidTransform.from_exp_coords(a[:6]).apply(b[:3])
fft.fft(x)
fft.irfft(fft.rfft(a) * fft.rfft(b))
fft.fftshift(fft.ifft2(x))
signal.fftconvolve(a, b)
signal.hilbert(a)
signal.resample(a, 12)
signal.freqz(a, b, worN=4)[1]
signal.lp2hp(a[:3], b[:3], 2.0)[0]
signal.bilinear_zpk(-a[:2], -b[:3], 1.0, 2.0)[1]
signal.vectorstrength(a, 0.7)[0]
signal.detrend(a)
elementwise.find_root(lambda t, c: t**3 - c, (0 * a, 0 * a + 1), args=(a,)).x
special.stdtrit(3.0, a)
signal.lfilter(a[:3], b[:2], a)
fft.dct(a)
ndimage.gaussian_filter(x, 1.0)
interpolate.CubicSpline(xp.cumulative_sum(a), b)(1.5)
linalg.expm(x[:, :2])
spatial.distance.cdist(x, x)
""".strip().splitlines()
ALWAYS_COMPILED = ["stats.zscore(x, axis=1)", "Rotation.from_quat(a[:4]).apply(b[:3])"]
"""With --jit, all are tried under `jit`."""


def function_of(call):
    def function(x):
        xp = x.__array_namespace__()
        y = eval(call, globals() | {"xp": xp, "x": x, "a": x[0], "b": x[1]})
        return xp.stack([xp.real(y), xp.imag(y)])

    return function


def verdict(call, compiles):
    """'right', 'compiled', 'wrong', or the class and the text of an error."""
    function = function_of(call)
    slopes = differences.jacobian(function, X)
    try:
        found = [jacrev(function)(X), jacfwd(function)(X)]
        found.insert(0, function(to_tensor(X)).numpy())
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    try:
        found += [jit(jacrev(function))(X)] if compiles else []
    except Exception as error:
        print(call, repr(error)[:300], file=sys.stderr)
    try:
        differences.assert_close(found[0], function(X), 1e-9)
        for jacobian in found[1:]:
            differences.assert_close(jacobian, slopes, 1e-6)
    except AssertionError:
        return "wrong"
    return "compiled" if len(found) == 4 else "right"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(
        json.dumps(
            {call: verdict(call, "--jit" in sys.argv or call in ALWAYS_COMPILED) for call in CALLS},
            indent=0,
        )
    )
