"""A Python `if` on an unknown value: each path is run and undone, and the results are merged."""
