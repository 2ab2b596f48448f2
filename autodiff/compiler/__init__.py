"""From a graph to a kernel, with a folder for each stage. `pipeline.py` runs them in order."""
