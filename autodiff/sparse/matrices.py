"""SciPy, which only this package needs."""

from __future__ import annotations

from typing import Any


def scipy_sparse() -> Any:
    try:
        import scipy.sparse
    except ImportError as error:
        raise ImportError(
            "autodiff.sparse needs SciPy. Run `pip install scipy`, or in a clone of this library, "
            "`pip install '.[sparse]'`."
        ) from error
    return scipy.sparse
