"""Numba kernels: arrays in, arrays out. Nothing here knows of graphs.

Importing this package imports neither Numba nor LLVM's engine, and compiles nothing.
"""
