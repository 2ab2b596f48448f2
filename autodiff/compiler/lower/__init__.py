"""From a graph to the IR: what is stored, in which loop, and how each entry is computed."""
