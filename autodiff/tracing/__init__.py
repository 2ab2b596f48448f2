"""Runs code that was written for plain arrays, or for Numba, on tensors.

`traceable.py` is the way in. It calls a copy of the function (`rebinding.py`), in which NumPy's and
Python's names stand for versions that take tensors (`substitutes.py`).
"""
