"""From a graph to the IR, in two passes, which `program.py` runs.

`fusion.py` makes a `Plan`, which says which nodes are stored, and in which loops. Every other node
is fused: it is computed anew wherever it is read. `lowering.py` follows the plan and writes the
statements. Both get one entry of a node from `entries.py`.
"""
