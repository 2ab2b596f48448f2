"""Special functions whose values come from SciPy. This package is imported on first use."""
