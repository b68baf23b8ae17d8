"""Random programs with views, aliased arguments and in-place writes. NumPy runs the same source, as their oracle."""
