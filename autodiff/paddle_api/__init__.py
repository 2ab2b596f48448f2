"""Paddle's `autograd.functional`: `vjp`, `jvp`, `vhp`, and lazy or dense Jacobians and Hessians.

`autodiff` exports these. They take a function and tensors, where `autodiff.func` follows JAX.
"""
