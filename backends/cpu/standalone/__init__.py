"""A model as one object file and a header, for programs in C and C++. docs/c.md has the interface.

The file holds kernels, weights, a `runtime` that is the same for all models, and a `description` that this reads.
"""
