"""NumPy's functions, composed from primitives. Importing a module here registers its functions."""

from autodiff.numpy_api import (  # noqa: F401
    arithmetic,
    creation,
    elementary,
    joining,
    logic,
    norms,
    products,
    reductions,
    shapes,
    special,
    statistics,
    tensor_products,
)
