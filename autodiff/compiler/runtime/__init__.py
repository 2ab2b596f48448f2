"""Calling a kernel: its arguments, its arena, and what it hands back to Python."""
