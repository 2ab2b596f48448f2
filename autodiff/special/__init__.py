"""What NumPy lacks, under SciPy's names. Each function takes tensors or plain arrays."""

from autodiff.special.logistic import expit, sigmoid

__all__ = ["expit", "sigmoid"]
