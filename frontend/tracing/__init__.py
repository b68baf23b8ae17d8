"""Records what a Python function does to tensors as a graph."""
