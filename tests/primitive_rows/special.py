"""Rows for the special functions."""

import numpy as np
import scipy.special
from primitive_case import Case, positive, real


def trigamma(x):
    return scipy.special.polygamma(1, x).astype(x.dtype)


# fmt: off
CASES = [
    Case("gaussian", lambda x: -x * np.exp(-x * x / 2), real(2), rate=0.5, order=1),
    Case("erf", scipy.special.erf, real(2)),
    Case("erfc", scipy.special.erfc, real(2)),
    Case("ndtr", scipy.special.ndtr, real(2)),
    Case("gammaln", scipy.special.gammaln, real(low=1, high=4)),
    Case("polygamma", trigamma, real(low=1, high=4), order=1),
    Case("sinc", np.sinc, real(), order=0),
    Case("i0", scipy.special.i1, real(), order=1),
    Case("xlogy", scipy.special.xlogy, real(2, 1), positive(2)),
    Case("xlog1py", scipy.special.xlog1py, real(2), positive()),
    Case("weighted_inverse", np.divide, real(2), real(2, low=1)),
    Case("weighted_exp", lambda x, y: x * np.exp(y), real(2), real(2)),
]
# fmt: on
