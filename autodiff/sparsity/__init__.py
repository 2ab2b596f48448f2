"""From a graph to the pattern and the values of its sparse derivative.

A derivative starts as the graph of a product with it (`linear_maps.py`). If that is a sum of small
blocks, as on a mesh, `terms.py` finds them and `assembly.py` adds them up. Otherwise `pattern.py`
finds the nonzeros, and `compression.py` colours them so that a few products give all.
"""
