"""Rewrites from a graph to an equal one that compiles better."""
