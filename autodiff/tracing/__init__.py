"""Running code that was written for plain arrays on tensors: other names, and every path."""
