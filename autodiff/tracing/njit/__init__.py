"""Makes the code of an `@njit` function compute on tensors what Numba's dispatcher would return.

`dialect.py` copies the function, and `rewriting.py` hooks its bytecode to `operators.py`.
`library.py` has the functions that Numba computes in its own way, and `oracle.py` checks results.
"""
