"""Turns the loops and branches of a traceable function into those of its graph.

`rewriting.py` splits the source into blocks, and `drivers.py` runs them. On an unknown value, a
driver hands them to `branches.py` or `loops.py`, which trace them in a region (`regions.py`).
"""
