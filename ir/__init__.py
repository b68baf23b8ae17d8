"""Types, primitives, the graph, its text form and a NumPy interpreter."""
