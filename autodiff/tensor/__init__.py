"""The user's handle on a node: operators, NumPy's protocols, views and assignment."""

from autodiff.numpy_api.convert import is_weak
from autodiff.tensor.tensor import Tensor, to_tensor, wrap

__all__ = ["Tensor", "is_weak", "to_tensor", "wrap"]
