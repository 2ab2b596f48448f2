"""Numba's meaning for the code of `@njit` functions: the truth is what the dispatcher returns."""
