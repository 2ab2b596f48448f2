"""`jit`: its traces and their keys, Dask arrays, `to_numba`, and reports."""
