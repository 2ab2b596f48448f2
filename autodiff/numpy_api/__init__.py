"""NumPy's functions, composed from primitives. Importing a module here registers its functions."""

from autodiff.numpy_api import (  # noqa: F401
    arithmetic,
    calculus,
    conditions,
    creation,
    curves,
    elementary,
    joining,
    linalg,
    logic,
    norms,
    products,
    reductions,
    rounding,
    shapes,
    sorting,
    special,
    statistics,
    tensor_products,
)
