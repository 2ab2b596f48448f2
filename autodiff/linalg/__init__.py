"""Functions of matrices, under SciPy's names. Tensors give tensors, and plain data gives arrays."""

from autodiff.linalg.functions import expm, funm, logm, polar, sqrtm

__all__ = ["expm", "funm", "logm", "polar", "sqrtm"]
