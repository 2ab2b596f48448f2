"""What stands for SciPy's objects inside a traceable function. `lookup.py` is the way in."""
