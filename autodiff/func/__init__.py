"""Transforms of plain NumPy functions, with JAX's signatures. They nest in any order.

Each flattens its arguments, calls the function on tensors, hands the recorded graph to a walk in
`transforms/` or `control/`, and nests the results again.
"""

from autodiff.func.branches import cond
from autodiff.func.checkpoints import checkpoint
from autodiff.func.compiled.compilation import jit
from autodiff.func.custom_forward import custom_jvp
from autodiff.func.custom_reverse import custom_vjp
from autodiff.func.jacobians import hessian, jacfwd, jacobian, jacrev
from autodiff.func.loops import fori_loop, scan, while_loop
from autodiff.func.mapping import vmap
from autodiff.func.products import grad, hvp, jvp, stop_gradient, value_and_grad, vjp
from autodiff.func.roots import implicit_root
from autodiff.tracing.traceable import traceable

__all__ = [
    "checkpoint",
    "cond",
    "custom_jvp",
    "custom_vjp",
    "fori_loop",
    "grad",
    "hessian",
    "hvp",
    "implicit_root",
    "jacfwd",
    "jacobian",
    "jacrev",
    "jit",
    "jvp",
    "scan",
    "stop_gradient",
    "traceable",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]
