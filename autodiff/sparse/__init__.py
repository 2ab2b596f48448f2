"""Sparse Jacobians, Hessians and linear systems, with no dense matrix on the way."""

from autodiff.func.roots import register_sparse_jacobian
from autodiff.sparse.functions import hessian, jacobian
from autodiff.sparse.solving import solve
from autodiff.sparse.triplets import jacobian_triplets

register_sparse_jacobian(jacobian_triplets)

__all__ = ["hessian", "jacobian", "solve"]
