"""Jacobians and Hessians as `scipy.sparse.csr_array`, at a cost that is linear in the non-zeros."""

from autodiff.sparse.functions import hessian, jacobian

__all__ = ["hessian", "jacobian"]
