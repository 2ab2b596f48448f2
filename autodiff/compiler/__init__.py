"""Graph, to simplified graph, to a program for one sample, to a Numba kernel."""
