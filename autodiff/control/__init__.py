"""Loops, branches and calls of a graph. Their rules are loops and calls too."""

from autodiff.control import scan  # noqa: F401 (it declares the primitive that `steps` applies)
