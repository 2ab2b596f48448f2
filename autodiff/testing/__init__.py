"""Checking derivative rules against differences, and finding where a NaN came from."""

from autodiff.testing.checks import double_grad_check, grad_check, triple_grad_check
from autodiff.testing.nan import find_nan

__all__ = ["double_grad_check", "find_nan", "grad_check", "triple_grad_check"]
