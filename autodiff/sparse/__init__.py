"""Sparse Jacobians, Hessians and linear systems, with no dense matrix on the way."""

from autodiff.sparse.functions import hessian, jacobian
from autodiff.sparse.solving import solve

__all__ = ["hessian", "jacobian", "solve"]
