"""The graph: nodes, the primitives that make them, and the state that governs recording."""
