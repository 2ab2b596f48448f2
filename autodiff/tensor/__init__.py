"""`Tensor`, the user's handle on a node: operators, NumPy's protocols, views and assignment.

Nodes never change, so an assignment makes a new node and points the tensor at it. Tensors that are
views of each other share a `Storage` to see that. The class is built up in `contents.py`,
`gradients.py`, `duck_typing.py` and `tensor.py`, in that order.
"""

from autodiff.numpy_api.convert import is_weak
from autodiff.tensor.tensor import Tensor, to_tensor, wrap

__all__ = ["Tensor", "is_weak", "to_tensor", "wrap"]
