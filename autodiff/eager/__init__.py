"""The tape's interface: `grad`, `backward`, the recording modes and `PyLayer`."""

from autodiff.eager.layers import PyLayer
from autodiff.eager.modes import enable_grad, is_grad_enabled, no_grad, set_grad_enabled
from autodiff.eager.passes import backward, grad

__all__ = [
    "PyLayer",
    "backward",
    "enable_grad",
    "grad",
    "is_grad_enabled",
    "no_grad",
    "set_grad_enabled",
]
