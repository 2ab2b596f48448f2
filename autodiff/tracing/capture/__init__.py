"""Turning the loops and branches of a traceable function into those of its graph."""
