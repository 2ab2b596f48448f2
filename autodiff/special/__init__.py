"""What NumPy lacks, under SciPy's names. Tensors give tensors, and plain data gives arrays."""

from autodiff.special.elementwise import (
    digamma,
    erf,
    erfc,
    expit,
    gammaln,
    log_expit,
    ndtr,
    polygamma,
    sigmoid,
    softplus,
    xlogy,
)
from autodiff.special.reductions import log_softmax, logsumexp, softmax

__all__ = [
    "digamma",
    "erf",
    "erfc",
    "expit",
    "gammaln",
    "log_expit",
    "log_softmax",
    "logsumexp",
    "ndtr",
    "polygamma",
    "sigmoid",
    "softmax",
    "softplus",
    "xlogy",
]
