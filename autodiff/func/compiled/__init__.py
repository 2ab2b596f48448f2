"""`jit` and its machinery: keys of calls, Dask chunks, Numba dispatchers and reports."""
