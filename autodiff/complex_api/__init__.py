"""Complex tensors, each a pair of real ones, and NumPy's functions on them.

The rules, the masks and the compiler see only the real parts. A function is first tried as a real
one, and comes here when it meets something complex.
"""

from autodiff.complex_api import (  # noqa: F401
    eigenvalues,
    elementwise,
    emath,
    fourier,
    linalg,
    linear,
    ordering,
    reductions,
)
