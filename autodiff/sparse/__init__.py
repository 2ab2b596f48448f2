"""Sparse Jacobians, Hessians and linear systems, with no dense matrix on the way.

A derivative starts as the graph of a product with it (`linear_maps.py`). If that is a sum of small
blocks, as on a mesh, `terms.py` finds them and `assembly.py` adds them up. Otherwise `pattern.py`
finds the nonzeros, and `compression.py` colours them so that a few products give all.
"""

from autodiff.func.roots import register_sparse_jacobian
from autodiff.sparse.functions import hessian, jacobian
from autodiff.sparse.solving import solve
from autodiff.sparse.triplets import jacobian_triplets

register_sparse_jacobian(jacobian_triplets)

__all__ = ["hessian", "jacobian", "solve"]
