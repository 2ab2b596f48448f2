"""Walks over the graph. Each applies ordinary primitives, so they nest in any order."""
