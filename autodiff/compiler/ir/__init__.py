"""The loop IR: indices, scalar values and statements, and the tools that read them."""
